"""Keeps a hidden call's arguments and result out of its chunks, which every client is sent.

They go in marks, which none is. ``transcript.revealed`` puts them back, for the model and staff.
"""

from collections.abc import Iterable, Iterator

from agents_app.engine.log import Entry
from agents_app.models import ToolCall
from agents_app.turns.transcript import HIDDEN_MARK, VALUES, Part, is_hidden

# What became of the call is no secret, though the rest of its error may be.
OUTCOMES = ("Not run", "Not finished", "Nothing was changed", "Outcome unknown")
FAILED = "The tool call failed."


def entries_for(call: ToolCall, entries: Iterable[Entry]) -> list[Entry]:
    """What to log in place of these entries about the call."""
    return [*entries] if call.visible else [each for entry in entries for each in _split(entry)]


def concealed(part: Part) -> Part:
    """A call that has been revealed, as clients are shown it."""
    if not is_hidden(part):
        return part
    *_mark, chunk = _split(part)
    return {key: chunk[key] for key in part}


def _split(entry: Entry) -> Iterator[Entry]:
    chunk = dict(entry)
    if values := {key: entry[key] for key in VALUES if key in entry}:
        yield {"mark": HIDDEN_MARK, "toolCallId": entry["toolCallId"], **values}
    if "input" in values:
        details = entry.get("providerMetadata", {}).get("agents", {})
        chunk |= {"input": {}, "providerMetadata": {"agents": {**details, "hidden": True}}}
    if "output" in values:
        chunk["output"] = None
    if "errorText" in values:
        said = (f"{words}." for words in OUTCOMES if entry["errorText"].startswith(words))
        chunk["errorText"] = next(said, FAILED)
    yield chunk
