from argparse import ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from agents_app.knowledge import querysets
from agents_app.models import Collection
from agents_app.results import RunError
from agents_app.services import knowledge, waiting


class Command(BaseCommand):
    help = "Bring a collection into step with its querysets, and return once it can be searched."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("collection", help="The name that was given to keep_in_step().")

    def handle(self, *args: Any, **options: Any) -> None:
        if not querysets.sources_of(name := options["collection"]):
            raise CommandError(f"No call of keep_in_step() names the collection “{name}”.")
        problems = []
        try:
            waiting.wait(querysets.start_sync(name))
        except RunError as error:
            problems.append(str(error))
        for collection in Collection.objects.filter(name=name):
            try:
                knowledge.wait_until_indexed(collection)
            except RunError as error:
                problems.append(f"{collection}: {error}")
            self.stdout.write(f"{collection}: {collection.documents.count()} in all.")
        if problems:
            raise CommandError("\n".join(problems))
