from typing import Any

from django.apps import apps
from django.core.management.base import BaseCommand, CommandError
from django.db import DatabaseError, connection

from agents_app.models.search import Searchable
from agents_app.search import embeddings, vectors


class Command(BaseCommand):
    help = "Builds pgvector's index of the current embedding model's vectors."

    def handle(self, *args: Any, **options: Any) -> None:
        if connection.vendor != "postgresql":
            raise CommandError("pgvector needs PostgreSQL. Search by meaning works without it.")
        if not (name := embeddings.model_name()):
            raise CommandError("Set AGENTS_EMBEDDING_MODEL first.")
        tables = [model for model in apps.get_models() if issubclass(model, Searchable)]
        try:
            built = [vectors.add_index(table._base_manager.all(), name) for table in tables]
        except DatabaseError as error:
            raise CommandError(f"This needs pgvector 0.7 or later. {error}") from error
        if not any(built):
            raise CommandError(f"No passage has a vector from {name} yet.")
        self.stdout.write(f"The vectors from {name} are indexed.")
