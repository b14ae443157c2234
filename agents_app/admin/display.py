"""Turns stored values into what a page shows."""

import json
import re
import unicodedata
from datetime import datetime
from typing import Any

from django.utils import timezone
from django.utils.dateformat import format as format_date
from django.utils.formats import localize
from django.utils.html import format_html
from django.utils.safestring import SafeString
from django.utils.translation import gettext as _

from agents_app import clock
from agents_app.models import Approval, Feedback, Schedule
from agents_app.schedules import timing

MAX_VALUE_CHARS = 20_000


def badge(state: str, label: Any) -> SafeString:
    return format_html('<span class="agents-badge agents-{}">{}</span>', state, label)


def status_badge(row: Any) -> SafeString:
    return badge(row.status, row.get_status_display())


def rating_badge(row: Feedback) -> SafeString:
    return badge("completed" if row.score > 0 else "failed", row.get_score_display())


def with_note(shown: str, note: Any) -> str:
    """For a list's cell, where another column would not fit."""
    return format_html('{}<small class="agents-note">{}</small>', shown, note) if note else shown


def duration(start: datetime | None, end: datetime | None) -> str:
    """With no end, the time so far."""
    return seconds(max(0, ((end or clock.now()) - start).total_seconds())) if start else ""


def seconds(count: float) -> str:
    if count < 1:
        return _("%d ms") % (count * 1000)
    if count < 60:
        return _("%.1f s") % count
    minutes, rest = divmod(int(count), 60)
    if minutes < 60:
        return _("%(minutes)d min %(seconds)d s") % {"minutes": minutes, "seconds": rest}
    return _("%(hours)d h %(minutes)d min") % {"hours": minutes // 60, "minutes": minutes % 60}


def readable(value: Any) -> str:
    """Text as it is, and anything else as indented JSON."""
    text = value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)
    return shortened(text, MAX_VALUE_CHARS)


def shortened(text: str, limit: int) -> str:
    if (extra := len(text) - limit) > 0:
        return f"{text[:limit]}\n" + _("… and %d more characters") % extra
    return text


def exact(value: Any) -> str:
    """Whole JSON, with escapes for the invisible characters that can hide or reorder text."""
    text = json.dumps(value, indent=2, ensure_ascii=False)
    hidden = {ord(c): json.dumps(c)[1:-1] for c in set(text) if _is_invisible(c)}
    return text.translate(hidden)


def _is_invisible(character: str) -> bool:
    if character.isascii():
        return character == "\x7f"  # JSON has escaped the other controls.
    # Selectors and fillers count as printable, though they draw nothing.
    blank = re.search("VARIATION SELECTOR|FILLER|JOINER", unicodedata.name(character, ""))
    return bool(blank) or unicodedata.category(character) in ("Cc", "Cf", "Co", "Zl", "Zp")


def decision(approval: Approval) -> str:
    """Who decided and when, or who still has to."""
    if approval.decided_at:
        aware = timezone.is_aware(approval.decided_at)
        when = timezone.localtime(approval.decided_at) if aware else approval.decided_at
        return f"{approval.decided_by or _('A deleted user')}, {localize(when)}"
    if approval.status != Approval.Status.PENDING:
        return ""
    return _("Needs %s") % approval.permission if approval.permission else _("The owner decides")


def next_times(row: Schedule) -> list[str]:
    return [format_date(time, "D Y-m-d H:i:s T") for time in timing.next_times(row)]
