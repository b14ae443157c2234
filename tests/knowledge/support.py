from agents_app.knowledge import documents, search
from agents_app.testing import run_until_idle
from tests.turns.support import answer_of


def shelve(name="help", tenant="", groups=(), **texts):
    """A collection with an indexed text file for each keyword."""
    collection = documents.collection_named(name, tenant, groups)
    for key, text in texts.items():
        documents.put(collection, key, text.encode(), "upload")
    run_until_idle()
    return collection


def titles(query, **options):
    return [hit.title for hit in search("help", query, **options)]


def sources(run):
    return [part for part in answer_of(run).parts if part["type"].startswith("source-")]
