"""The stored form of an ended run's log: its JSON, compressed with zlib.

zlib is told beforehand what the run's row already holds, so the answer is not stored again.
"""

import json
import zlib
from typing import Any, NamedTuple
from uuid import UUID

HELD_CHARS = 16_000  # zlib refers no further back than 32 kB

# What most logs say. It is part of the format: with another text, no stored log could be read.
USUAL = (
    '{"mark":"status","status":"waiting"},{"mark":"status","status":"queued"},'
    '{"type":"reasoning-start","id":"0"},{"type":"reasoning-delta","id":"0","delta":""},'
    '{"type":"reasoning-end","id":"0"},{"type":"tool-input-start","toolCallId":"","toolName":""},'
    '{"type":"tool-input-delta","toolCallId":"","inputTextDelta":""},'
    '{"type":"tool-input-available","toolCallId":"","input":{},"providerMetadata":{"agents":{}}},'
    '{"type":"tool-output-available","toolCallId":"","output":""},'
    '"},{"type":"text-delta","id":"0","delta":"'
    '[[{"mark":"status","status":"running"},{"mark":"open","stream":"%(stream)s"},'
    '{"type":"start","messageId":"%(id)s"},{"type":"start-step"},{"mark":"request","model":"'
    '","provider":"","service_tier":"","tokens":,"base":,"sent":[,"#"],"end":["],"start":'
    '},{"type":"text-start","id":"0"},{"type":"text-delta","id":"0","delta":"'
    '"},{"mark":"ended","after":},{"type":"text-end","id":"0"},{"mark":"reply","used":['
    ',0,null]},{"type":"finish-step"},'
    '{"type":"finish","finishReason":"stop","messageMetadata":{"finishReason":"stop"}},'
    '{"mark":"close","outcome":"completed"},{"mark":"status","status":"completed"}],[1,'
)


def known(run_id: UUID, request_id: str, output: Any, record: list[Any] | None) -> bytes:
    """What a log can refer to. Folding and unfolding must be given the same."""
    # A record's second item, its base, is rewritten when the turn before it is deleted.
    lasting = record and [record[0], *record[2:]]
    held = json.dumps([output, lasting], ensure_ascii=False, separators=(",", ":"))
    return (held[:HELD_CHARS] + USUAL % {"id": run_id, "stream": request_id}).encode()


class Unfolded(NamedTuple):
    entries: list[dict[str, Any]]
    times: list[int]
    """By turns, a length of the log, and the milliseconds from the run's creation until then."""


def fold(entries_json: str, times: list[int], known: bytes) -> bytes:
    text = f"[{entries_json},[{','.join(map(str, times))}]]"
    packer = zlib.compressobj(zdict=known)
    return packer.compress(text.encode()) + packer.flush()


def unfold(folded: bytes, known: bytes) -> Unfolded:
    """Raises ``zlib.error`` if it was folded with something else."""
    return Unfolded(*json.loads(zlib.decompressobj(zdict=known).decompress(folded)))
