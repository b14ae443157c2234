"""The site's skills and their scripts' files, for a project that may not have ``skills_app``."""

from typing import Any, NamedTuple
from uuid import UUID

from django.apps import apps
from django.db.models import QuerySet
from django.utils.translation import gettext as _

from agents_app.auth.access import check_still_open
from agents_app.errors import NotFound
from agents_app.models import Conversation
from skills_app import catalogue
from skills_app.sources.site import site_sources


class SiteSkill(NamedTuple):
    name: str
    description: str
    source: str
    """Its key in ``SKILLS_SOURCES``. A source's label may hold a path on the host."""
    version: str


def installed() -> bool:
    return apps.is_installed("skills_app")


def source_names() -> list[str]:
    return list(site_sources()) if installed() else []


def site_skills() -> list[SiteSkill]:
    if not installed():
        return []
    keys = {id(source): key for key, source in site_sources().items()}
    loaded = catalogue.load([catalogue.Offer(source) for source in site_sources().values()])
    return sorted(
        SiteSkill(entry.name, entry.description, keys[id(source)], entry.version)
        for source, entry in loaded.skills.values()
    )


def files_of(conversation: Conversation) -> QuerySet[Any]:
    """Its workspace and its scripts' outputs. A file's bytes load when they are used."""
    if not installed():
        raise NotFound(_("This site keeps no files."))
    from skills_app.models import StoredFile

    return StoredFile.objects.filter(scope=str(conversation.id)).defer("data")


def output_ids(conversation: Conversation) -> set[str]:
    if not installed():
        return set()
    outputs = files_of(conversation)
    return {*map(str, outputs.exclude(batch=outputs.model.WORKSPACE).values_list("pk", flat=True))}


def copy_outputs(original: Conversation, new: Conversation, ids: dict[str, str]) -> None:
    """Store each of these outputs again, under the id that it is mapped to."""
    for old_id, new_id in ids.items():
        if file := files_of(original).defer(None).filter(pk=old_id).first():
            file.pk, file.scope = new_id, str(new.id)
            file.save(force_insert=True)


def output_for_visitor(key: str | None, file_id: UUID) -> tuple[bytes, str]:
    """The bytes and name of a script's output. The workspace is closed to visitors."""
    if key and installed():
        from skills_app.models import StoredFile

        theirs = Conversation.objects.filter(visitor=key, deleted_at=None)
        homes = {str(conversation.pk): conversation for conversation in theirs}
        outputs = StoredFile.objects.filter(scope__in=homes).exclude(batch=StoredFile.WORKSPACE)
        if file := outputs.filter(pk=file_id).first():
            home = homes[file.scope]
            check_still_open(home.user, home.agent, home.tenant)
            return bytes(file.data), file.path.rpartition("/")[2]
    raise NotFound(_("There is no such file."))
