"""Gives a skill's script the attachments of its conversation."""

from collections.abc import Iterator
from functools import partial

from agents_app.engine import log
from agents_app.files import outputs, storage
from agents_app.models import Attachment, Message, Run
from skills_app import SkillError
from skills_app.scripts import InputFile

from .data import TurnInput
from .transcript import Part, PartialAnswer


def attachments_of(run: Run) -> list[InputFile]:
    """The files that the transcript shows up to this turn, newest first.

    That leaves out an unsent upload, a hidden tool's files, and those of a replaced message.
    """
    stored = Attachment.objects.filter(conversation=run.conversation_id).defer("text")
    if not (files := {str(file.pk): file for file in stored}):
        return []
    own, earlier, top = _of_answer(run), files, run
    if run.parent_id:  # A sub-agent sees only its task.
        task = TurnInput.of(run).task
        earlier = {key: file for key, file in files.items() if file.filename in task}
        same = Run.objects.filter(conversation=run.conversation_id)
        top = same.filter(pk=run.root_id or run.pk).first() or run
    shown = [*(_of_answer(top) if top is not run else []), *_of_messages(top)]
    ids = dict.fromkeys([*own, *(key for key in shown if key in earlier)])
    silent: set[str] = set()
    return [
        InputFile(file.filename, file.size, partial(_read, file, silent))
        for file in map(files.get, ids)
        if file
    ]


def _of_answer(run: Run) -> Iterator[str]:
    return _ids(PartialAnswer(log.scan(run.id)).parts)


def _of_messages(run: Run) -> Iterator[str]:
    messages = Message.objects.filter(
        conversation=run.conversation_id,
        superseded=False,
        position__lt=run.position or 0,
        parts__contains='"agents":{"id":"',
    )
    for parts in messages.order_by("-position").values_list("parts", flat=True).iterator(20):
        yield from _ids(parts)


def _ids(parts: list[Part]) -> Iterator[str]:
    for part in reversed(parts):
        for file in [part] if part["type"] == "file" else outputs.files_in(part.get("output")):
            yield file.get("providerMetadata", {}).get("agents", {}).get("id", "")


def _read(file: Attachment, silent: set[str]) -> bytes:
    """``silent`` holds the storages that have timed out, so that each is waited for once."""
    if file.stored_in not in silent:
        try:
            if (data := storage.read(file)) is None:
                raise SkillError("it is no longer stored.")
            return data
        except storage.StorageTimeout:
            silent.add(file.stored_in)
    raise SkillError("its storage does not answer just now.")
