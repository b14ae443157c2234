from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from agents_app.errors import AgentsError
from agents_app.knowledge import documents
from agents_app.models import Collection, Document
from agents_app.results import RunError
from agents_app.services import knowledge
from agents_app.services.validation import checked_tenant

State = Document.Status


class Command(BaseCommand):
    help = "Put a folder's files into a collection, and return once they can be searched."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("collection", help="Its name. It is created if need be.")
        parser.add_argument("path", help="A folder, or one file.")
        parser.add_argument("--tenant", default="", help="Use this tenant's collection.")
        parser.add_argument(
            "--group", action="append", default=[], help="Limit it to this group. May be repeated."
        )
        parser.add_argument(
            "--prune", action="store_true", help="Remove imported files that the folder lacks."
        )

    def handle(self, *args: Any, **options: Any) -> None:
        if not (path := Path(options["path"])).exists():
            raise CommandError(f"There is no folder or file at {path}.")
        if options["prune"] and not path.is_dir():
            raise CommandError("--prune needs a folder. With one file it would remove all others.")
        try:
            tenant, groups = checked_tenant(options["tenant"]), options["group"]
            members = documents.groups_named(groups)
            collection = documents.collection_named(options["collection"], tenant, groups)
            collection.groups.add(*members)
            imported = knowledge.import_folder(collection, path)
            self.wait(collection)
        except AgentsError as error:
            raise CommandError(str(error)) from None
        stored = collection.documents.filter(origin=Document.Origin.FOLDER)
        columns = collection.documents.order_by("key").values_list("key", "status", "problem")
        rows = [row for row in columns if row[0] in imported.keys]
        for problem in imported.refused:
            self.stderr.write(f"Not read: {problem}")
        for key, status, problem in rows:
            if problem:
                failed = status == State.FAILED
                self.stderr.write(f"Not read: {problem}" if failed else f"In “{key}”: {problem}")
        ready = sum(status == State.READY for _key, status, _problem in rows)
        if not ready:
            raise CommandError(f"No file in {path} could be read.")
        indexed = imported.changed - (len(rows) - ready)
        unread = len(imported.refused) + len(rows) - ready
        self.stdout.write(
            f"{collection}: {indexed} indexed, {ready - indexed} unchanged, {unread} not read."
        )
        gone = set(stored.values_list("key", flat=True)) - imported.keys
        if gone and options["prune"]:
            if not imported.is_complete:
                raise CommandError("Nothing was removed, because a folder could not be listed.")
            for key in gone:
                documents.remove(stored.filter(key=key))
            self.stdout.write(f"{len(gone)} removed.")
        elif gone and path.is_dir():
            self.stdout.write(f"{len(gone)} imported earlier, and not in this folder: see --prune.")

    def wait(self, collection: Collection) -> None:
        try:
            knowledge.wait_until_indexed(collection)
        except RunError as error:
            if error.run.error_code != "embedding":
                raise CommandError(f"Indexing did not finish. {error}") from None
            self.stderr.write(f"{error} Workers will try again.")
