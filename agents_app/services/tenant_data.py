"""Exporting and deleting all that is stored for a tenant. Neither checks anyone's permissions."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from typing import IO, Any
from zipfile import ZIP_DEFLATED, ZipFile

from django.apps import apps
from django.contrib.auth import get_user_model
from django.core.serializers.json import DjangoJSONEncoder
from django.db import connection
from django.db.models import Model, Q, QuerySet
from django.utils.translation import gettext as _

from agents_app.db.locking import holding
from agents_app.errors import InvalidInput
from agents_app.files import storage
from agents_app.models import (
    AgentRecord,
    Attachment,
    Conversation,
    LogBatch,
    Memory,
    Run,
    Schedule,
    StateHold,
    WebhookEndpoint,
)
from agents_app.models.runs import UNFINISHED
from agents_app.models.tenancy import tenant_path

from . import deletion
from .validation import checked_tenant

CHUNK = 50
NOT_EXPORTED = (LogBatch, StateHold)  # a copy of messages, and a lock
SECRET_FIELDS: dict[type[Model], set[str]] = {
    WebhookEndpoint: {"secret", "previous_secret"},
    Attachment: {"path"},
}


def rows_of(tenant: str) -> dict[type[Model], QuerySet[Any]]:
    """For each of the app's tables that holds tenants' data, this tenant's rows."""
    if not checked_tenant(tenant):
        raise InvalidInput(_("Give a tenant's key. The empty one names none."), field="tenant")
    return {
        model: model._base_manager.filter(Q((path, tenant))).order_by()
        for model in apps.get_app_config(Run._meta.app_label).get_models()
        if (path := tenant_path(model))
    }


def export_tenant(tenant: str, target: str | os.PathLike[str] | IO[bytes]) -> dict[str, int]:
    """Write a zip file, a row or a file at a time. Returns the number of rows in each table."""
    tables = rows_of(tenant)
    counts: dict[str, int] = {}
    with ZipFile(target, "w", ZIP_DEFLATED) as archive:
        for name, rows in _contents(tables):
            counts[name] = 0
            with archive.open(f"{name}.jsonl", "w", force_zip64=True) as lines:
                for row in rows:
                    lines.write(json.dumps(row, cls=DjangoJSONEncoder).encode() + b"\n")
                    counts[name] += 1
        missing = []
        for file in tables[Attachment].defer("text").iterator(CHUNK):
            if (data := storage.read(file)) is None:
                missing.append(str(file.pk))
            else:
                archive.writestr(f"files/{file.pk}", data)
        for stored in _of_skills("StoredFile", tables[Conversation], "id", "data", chunk=1):
            archive.writestr(f"files/{stored['id']}", bytes(stored["data"]))
        manifest = {"tenant": tenant, "rows": counts, "missing_files": missing}
        archive.writestr("manifest.json", json.dumps(manifest, indent=2))
    return counts | ({"missing_files": len(missing)} if missing else {})


def _contents(tables: dict[type[Model], QuerySet[Any]]) -> Iterator[tuple[str, Iterable[Any]]]:
    users = get_user_model()
    referring: dict[Any, list[QuerySet[Any, Any]]] = {users: [], AgentRecord: []}
    for model, rows in tables.items():
        if model in NOT_EXPORTED:
            continue
        left_out = {*SECRET_FIELDS.get(model, ()), *getattr(model, "NOT_EXPORTED", ())}
        fields = [field for field in model._meta.fields if field.name not in left_out]
        yield str(model._meta.model_name), rows.values(*(f.attname for f in fields)).iterator(CHUNK)
        for field in fields:
            referring.get(field.related_model, []).append(rows.values(field.attname))
    for name, model, label in ("user", users, users.USERNAME_FIELD), ("agent", AgentRecord, "slug"):
        named = deletion.any_of(model, *referring[model]).values_list("pk", label)
        yield name, ({"id": pk, "name": text} for pk, text in named.iterator(CHUNK))
    conversations = tables[Conversation]
    yield "skill_activation", _of_skills("Activation", conversations)
    described = ("id", "scope", "batch", "path", "size", "created_at")
    yield "skill_file", _of_skills("StoredFile", conversations, *described)


def _of_skills(
    table: str, conversations: QuerySet[Any], *fields: str, chunk: int = CHUNK
) -> Iterator[Any]:
    """The skills app knows a conversation only as the text of its id."""
    if not apps.is_installed("skills_app"):
        return
    rows = apps.get_model("skills_app", table)._base_manager
    rest = ids = conversations.order_by("pk").values_list("pk", flat=True)
    while page := list(rest[: deletion.BATCH]):
        yield from rows.filter(scope__in=[*map(str, page)]).values(*fields).iterator(chunk)
        rest = ids.filter(pk__gt=page[-1])


def count_tenant(tenant: str) -> dict[str, int]:
    """The number of rows in each table that has any."""
    counts = {str(model._meta.model_name): rows.count() for model, rows in rows_of(tenant).items()}
    return dict(+Counter(counts))


def delete_tenant(tenant: str) -> int:
    """Stop its work and delete its data, in batches. If it is interrupted, call it again.

    Returns the number of files whose bytes are left for the workers' sweep to delete.
    """
    tables = rows_of(tenant)
    # A caller's transaction keeps each lock to its end, so it takes them all before any change.
    locked = (tables[Conversation], tables[Schedule], tables[Run], tables[Memory])
    with holding(*locked) if connection.in_atomic_block else nullcontext():
        return _delete(tables)


def _delete(tables: dict[type[Model], QuerySet[Any]]) -> int:
    runs, left = tables[Run], 0
    conversations = tables[Conversation].values_list("pk", flat=True)
    holders = [rows for model, rows in tables.items() if "__" not in str(tenant_path(model))]
    while any(rows.exists() for rows in holders):  # An ending may start a run, or add usage.
        deletion.purge(tables[WebhookEndpoint])
        deletion.purge(tables[Schedule])
        if deletion.stop(runs):
            continue
        while ids := list(conversations[: deletion.BATCH]):
            files = list(tables[Attachment].filter(conversation__in=ids).only("path", "stored_in"))
            deletion.purge_conversations(ids)
            if not connection.in_atomic_block:  # A rollback could not bring the bytes back.
                left -= storage.erase_all(files)
            left += len(files)
        deletion.purge(runs.exclude(UNFINISHED).exclude(parent=None))
        deletion.purge(runs.exclude(UNFINISHED))
        for rows in holders:
            if rows.model not in (Conversation, Run):
                deletion.purge(rows)
    return left
