"""Importing a folder, waiting for a collection, and opening a document that has been cited."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from uuid import UUID

from django.utils.translation import gettext as _

from agents_app.auth import tenants
from agents_app.auth.access import permits
from agents_app.auth.staff import staff_tenants
from agents_app.cleaning import clean_text
from agents_app.errors import AgentsError, InvalidInput, NotFound
from agents_app.knowledge import access, documents
from agents_app.models import Collection, Conversation, Document

from . import waiting


@dataclass
class Imported:
    keys: set[str] = field(default_factory=set)  # of every file that is in the folder
    changed: int = 0
    refused: list[str] = field(default_factory=list)
    is_complete: bool = True  # False if a folder could not be listed


def import_folder(collection: Collection, path: Path) -> Imported:
    """Store the files under a folder, or one file, for indexing. Hidden ones are left out."""
    root, result = (path if path.is_dir() else path.parent).resolve(), Imported()
    for file in _files(root, result) if path.is_dir() else [root / path.name]:
        result.keys.add(key := clean_text(file.relative_to(root).as_posix()))
        try:
            if not (file.is_file() and file.resolve().is_relative_to(root)):
                raise InvalidInput(_("“%s” is not a file inside the folder.") % key)
            documents.check_size(key, file.stat().st_size)
            data = file.read_bytes()
            result.changed += documents.put(collection, key, data, Document.Origin.FOLDER)
        except OSError as error:
            result.refused.append(f"“{key}”: {error.strerror}.")
        except AgentsError as error:
            result.refused.append(str(error))
    return result


def _files(root: Path, result: Imported) -> Iterator[Path]:
    def unlisted(error: OSError) -> None:
        result.is_complete = False
        result.refused.append(f"“{clean_text(str(error.filename))}”: {error.strerror}.")

    for folder, folders, files in os.walk(root, onerror=unlisted):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        links = [name for name in folders if Path(folder, name).is_symlink()]
        yield from (Path(folder, name) for name in sorted(files + links) if name[0] != ".")


def wait_until_indexed(collection: Collection) -> None:
    """Does the work if no worker will. Raises a ``RunError`` if it fails or is cancelled."""
    from agents_app.search import embeddings

    collection.refresh_from_db()
    if (
        collection.documents.filter(status=Document.Status.PENDING).exists()
        or collection.embedded_with != embeddings.model_name()
        or ((run := documents.latest_run(collection)) and not run.ended)
    ):
        waiting.wait(documents.start(collection))


def cited_document(user: Any, visitor_key: str, document_id: UUID) -> Document:
    """Its id cannot be guessed, and the reader must still be within its collection's limits."""
    rows = Document.objects.defer("content").select_related("collection")
    document = rows.filter(pk=document_id).first()
    if document is None or not _may_read(user, visitor_key, document.collection):
        raise NotFound(_("This document has been removed, or you may not read it."))
    return document


def _may_read(user: Any, visitor_key: str, collection: Collection) -> bool:
    tenant = collection.tenant
    if not user.is_authenticated:
        chats = Conversation.objects.filter(visitor=visitor_key).select_related("agent")
        return (
            bool(visitor_key)
            and access.open_to(None).filter(pk=collection.pk).exists()
            and any(
                permits(chat.user, chat.agent, chat.tenant)
                for chat in (chats.filter(tenant=tenant) if tenant else chats)
            )
        )
    if access.open_to(user).filter(pk=collection.pk).exists() and tenants.belongs(user, tenant):
        return True
    if not (getattr(user, "is_staff", False) and user.has_perm("agents_app.view_document")):
        return False
    return (limit := staff_tenants(user)) is None or tenant in limit
