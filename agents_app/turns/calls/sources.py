"""Logs a result's citations as the AI SDK's source chunks. Nothing else makes one."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from agents_app.engine.changes import Change
from agents_app.engine.log import Entry
from agents_app.engine.run_data import RunState
from agents_app.models import Run, ToolCall
from agents_app.tools.citations import Citation

logger = logging.getLogger(__name__)

MAX_CITATIONS = 100


@dataclass(frozen=True)
class Cited(RunState):
    citations: Sequence[dict[str, str]] = ()  # a sub-agent's, for the call that awaits it


def cited_by(child: Run) -> list[Citation]:
    return [Citation(**fields) for fields in Cited.of(child).citations]


def record(change: Change, call: ToolCall, citations: Sequence[Citation]) -> list[Entry]:
    """The chunks to log with the call's result. A hidden call has none."""
    if not (citations and call.visible):
        return []
    distinct = list(dict.fromkeys(citations))
    if len(distinct) > MAX_CITATIONS:
        logger.warning("The tool %s gave over %d citations.", call.name, MAX_CITATIONS)
    kept = distinct[:MAX_CITATIONS]
    if change.run.parent_id:
        so_far = list(dict.fromkeys([*cited_by(change.run), *kept]))[:MAX_CITATIONS]
        Cited.update(change, citations=[vars(citation) for citation in so_far])
    return [_chunk(call, number, citation) for number, citation in enumerate(kept, 1)]


def _chunk(call: ToolCall, number: int, citation: Citation) -> Entry:
    details = {"toolCallId": call.id} | ({"section": citation.section} if citation.section else {})
    shared = {
        "sourceId": f"{call.id}-{number}",
        "title": citation.title or citation.link,
        "providerMetadata": {"agents": details},
    }
    if citation.link:
        return {"type": "source-url", "url": citation.link, **shared}
    return {"type": "source-document", "mediaType": "text/plain", **shared}
