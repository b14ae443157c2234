"""How often search puts the right passage first, and how its time grows with the passages.

python -m benchmarks.search quality FOLDER   # of xquad.LANGUAGE.json files
python -m benchmarks.search speed

With AGENTS_EMBEDDING_MODEL and AGENTS_EMBEDDING_BASE_URL set, "quality" measures hybrid search.
"""

import argparse
import json
import os
import random
import secrets
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from itertools import accumulate
from pathlib import Path

import django
import psutil
from django.apps import apps
from django.core.management import call_command
from django.db import connection
from django.db.migrations.state import ProjectState

from benchmarks.stack import Postgres, Redis

MAX_GROWTH, FAST_MS = 3, 50
VOCABULARY, TOPICS, TOPIC_WORDS = 200_000, 2000, 40
LETTERS = "e" * 12 + "t" * 9 + "aoin" * 7 + "shr" * 6 + "dl" * 4 + "uc" * 3 + "mwfgyp" * 2 + "bvk"


def set_index(*, present: bool) -> None:
    from agents_app.db.text_index import AddTextIndex

    state, operation = ProjectState.from_apps(apps), AddTextIndex("passage")
    change = operation.database_forwards if present else operation.database_backwards
    with connection.schema_editor() as editor:
        change("agents_app", editor, state, state)


def processor_seconds() -> float:
    """Of this process and its PostgreSQL session. A busy machine moves it less than the clock."""
    if connection.vendor == "sqlite":
        return time.process_time()
    used = psutil.Process(connection.connection.info.backend_pid).cpu_times()
    return time.process_time() + used.user + used.system


def store(name: str, texts: list[str]) -> None:
    """One document with these passages, as indexing would leave it."""
    from agents_app.knowledge import documents
    from agents_app.models import Passage
    from agents_app.search import terms

    collection = documents.collection_named(name)
    key = str(collection.documents.count())
    document = collection.documents.create(key=key, title=key, status="ready")
    within = {"collection": collection, "document": document}
    Passage.objects.bulk_create(
        Passage(**within, number=number, text=text, **terms.columns(text, collection.pk))
        for number, text in enumerate(texts, 1)
    )


def quality(options: argparse.Namespace) -> bool:
    from agents_app.knowledge import search
    from agents_app.search import bm25

    bm25.SAMPLE = options.sample or bm25.SAMPLE
    for path in sorted(options.folder.glob(f"xquad.{options.language}.json")):
        name, articles = path.stem.replace(".", "-"), json.loads(path.read_text())["data"]
        paragraphs = (paragraph for article in articles for paragraph in article["paragraphs"])
        files = {f"p{number}.txt": paragraph for number, paragraph in enumerate(paragraphs)}
        with tempfile.TemporaryDirectory() as folder:
            for file, paragraph in files.items():
                Path(folder, file).write_text(paragraph["context"])
            call_command("import_knowledge", name, folder)
        right = [
            [hit.title for hit in search(name, question["question"], limit=1)] == [file]
            for file, paragraph in files.items()
            for question in paragraph["qas"]
        ]
        print(f"{path.name}: {statistics.mean(right):.1%} of {len(right)} first", flush=True)
    return True


class Language:
    """Words follow Zipf's law, the common ones are short, and each passage has a topic."""

    def __init__(self) -> None:
        self.random = chance = random.Random(1)
        self.words = [
            "".join(chance.choices(LETTERS, k=len(str(rank)) + chance.randint(1, 4)))
            for rank in range(VOCABULARY)
        ]
        self.weights = list(accumulate(1 / (rank + 2.7) for rank in range(VOCABULARY)))
        self.topics = [chance.sample(self.words[200:50_000], TOPIC_WORDS) for _ in range(TOPICS)]

    def common(self, count: int) -> list[str]:
        return self.random.choices(self.words, cum_weights=self.weights, k=count)

    def passage(self) -> str:
        count = self.random.randint(60, 140)
        topical = self.random.choices(self.random.choice(self.topics), k=count // 5)
        return " ".join(self.common(count - len(topical)) + topical)

    def question(self, passage: str) -> str:
        return " ".join(self.random.sample(passage.split(), 6) + self.common(3))


def speed(options: argparse.Namespace) -> bool:
    from agents_app.knowledge import search

    language, medians = Language(), []
    texts: list[str] = []
    for size in (options.passages // 10, options.passages):
        set_index(present=False)  # Building it afterwards is quicker.
        while len(texts) < size:
            batch = [language.passage() for _ in range(min(1000, size - len(texts)))]
            store("speed", batch)
            texts += batch
        set_index(present=True)
        with connection.cursor() as cursor:
            cursor.execute("ANALYZE")
        asked = texts[:: max(size // 200, 1)]
        frequent = [" ".join(language.random.sample(language.words[:50], 3)) for _ in asked]
        kinds = {"questions": [language.question(text) for text in asked], "common": frequent}
        for kind, queries in kinds.items():
            times, right, before = [], 0, processor_seconds()
            for text, query in zip(asked, queries, strict=True):
                started = time.perf_counter()
                found = search("speed", query)
                times.append((time.perf_counter() - started) * 1000)
                right += found[0].text == text
            medians.append(statistics.median(times))
            slow = statistics.quantiles(times, n=20)[-1]
            share = f", {right / len(asked):.0%} first" if kind == "questions" else ""
            used = (processor_seconds() - before) * 1000 / len(asked)
            figures = f"median {medians[-1]:.1f} ms, p95 {slow:.1f} ms, processor {used:.1f} ms"
            print(f"{size:,} {kind}: {figures}{share}", flush=True)
    pairs = zip(medians[:2], medians[2:], strict=True)
    return all(large <= max(MAX_GROWTH * small, FAST_MS) for small, large in pairs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sqlite", action="store_true", help="in place of PostgreSQL")
    commands = parser.add_subparsers(required=True)
    command = commands.add_parser("quality")
    command.add_argument("folder", type=Path)
    command.add_argument("--language", default="*")
    command.add_argument("--sample", type=int, help="below 240, it ranks as in a large collection")
    command.set_defaults(measure=quality)
    command = commands.add_parser("speed")
    command.add_argument("--passages", type=int, default=100_000)
    command.set_defaults(measure=speed)
    options = parser.parse_args()
    with ExitStack() as stack:
        for name in ("DATABASE_URL", "REDIS_URL"):  # never the database of a real site
            os.environ.pop(name, None)
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        os.environ |= {"DJANGO_SETTINGS_MODULE": "agentsite.settings", "AGENTS_DATA_DIR": folder}
        if not options.sqlite:
            os.environ["DATABASE_URL"] = stack.enter_context(Postgres()).url()
            os.environ["REDIS_URL"] = stack.enter_context(Redis()).url
            os.environ |= {"SECRET_KEY": secrets.token_urlsafe(50), "ALLOWED_HOSTS": "localhost"}
        django.setup()
        call_command("migrate", verbosity=0)
        met = options.measure(options)
        connection.close()
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
