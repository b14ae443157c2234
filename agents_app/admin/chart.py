"""The geometry of bar charts, and the overview's stacked one."""

import math
from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from agents_app.models import Outcome

LEFT, WIDTH, BASELINE, HEIGHT = 44, 840, 170, 160
MAX_LABELS = 8
# From the baseline up, so that the worst outcomes are the easiest to compare.
STACK = (Outcome.EXHAUSTED, Outcome.FAILED, Outcome.OPEN, Outcome.SKIPPED, Outcome.COMPLETED)


class Slot(NamedTuple):
    """Where one bar stands."""

    x: float
    width: float
    middle: float
    labelled: bool


def slots(count: int) -> list[Slot]:
    """From left to right. The last is always labelled."""
    room, every = WIDTH / count, math.ceil(count / MAX_LABELS)
    width = round(min(room * 0.75, 56), 2)
    middles = [round(LEFT + room * (index + 0.5), 2) for index in range(count)]
    return [
        Slot(round(middle - width / 2, 2), width, middle, (count - 1 - index) % every == 0)
        for index, middle in enumerate(middles)
    ]


@dataclass(frozen=True)
class Segment:
    outcome: Outcome
    count: int
    y: float
    height: float


@dataclass(frozen=True)
class Bar:
    start: datetime
    total: int
    slot: Slot
    segments: list[Segment]


@dataclass(frozen=True)
class Chart:
    bars: list[Bar]
    gridlines: list[tuple[int, float]]
    """A count and its y."""
    totals: list[tuple[Outcome, int]]
    total: int


def draw(periods: dict[datetime, Counter[str]]) -> Chart:
    half = max(1, math.ceil(max(counts.total() for counts in periods.values()) / 2))
    scale, bars = HEIGHT / (2 * half), []
    for slot, (start, counts) in zip(slots(len(periods)), periods.items(), strict=True):
        segments, y = [], float(BASELINE)
        for outcome in STACK:
            y -= (height := counts[outcome] * scale)
            segments.append(Segment(outcome, counts[outcome], round(y, 2), round(height, 2)))
        bars.append(Bar(start, counts.total(), slot, segments))
    totals = sum(periods.values(), Counter[str]())
    gridlines = [(count, BASELINE - count * scale) for count in (0, half, 2 * half)]
    return Chart(bars, gridlines, [(o, totals[o]) for o in STACK], totals.total())
