import pytest
from django.db import connection, models
from django.db.migrations.state import ModelState, ProjectState
from django.test.utils import isolate_apps

from agents_app.db.text_index import AddTextIndex
from agents_app.models.search import Searchable
from agents_app.search import ranking, terms


class Shelf:
    def __init__(self, model):
        self.rows = model.objects

    def add(self, *texts, tenant=""):
        rows = [
            self.rows.model(text=t, tenant=tenant, **terms.columns(t, len(tenant))) for t in texts
        ]
        self.rows.bulk_create(rows)

    def matches(self, query, limit=5):
        return ranking.search(self.rows.filter(tenant=""), query, limit, [0, 99])

    def search(self, query, limit=5):
        return [self.rows.get(pk=match.pk).text for match in self.matches(query, limit)]


@pytest.fixture
def shelf(db):
    """A table of searchable texts, which goes with the test's transaction."""
    with isolate_apps("agents_app"):

        class Note(Searchable):
            tenant = models.TextField()
            text = models.TextField()

            class Meta:
                app_label = "agents_app"

    editor, state = connection.schema_editor(), ProjectState()
    editor.deferred_sql = []  # SQLite's editor cannot be entered in a transaction.
    editor.create_model(Note)
    state.add_model(ModelState.from_model(Note))
    AddTextIndex("note").database_forwards("agents_app", editor, state, state)
    return Shelf(Note)
