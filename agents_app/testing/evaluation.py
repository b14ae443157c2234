"""Evaluates an agent inside a test."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from agents_app import Agent
    from agents_app.evaluation.regressions import Report
    from agents_app.models import Dataset


def evaluate(
    agent: "str | Agent | type[Agent]",
    dataset: "str | PathLike[str] | Dataset | Sequence[Mapping[str, Any]]",
    *,
    check: bool = True,
    concurrency: int = 1,
    **options: Any,
) -> "Report":
    """As ``manage.py evaluate``, whose options it takes. A list of dicts stands for a file's rows.

    With ``check``, it fails the test on a regression, an incomplete result, or no score at all.
    Trials run one at a time, so that they take a scripted model's replies in a known order.
    """
    __tracebackhide__ = True
    # Late, so that a process without Django's settings can still import the scripted model.
    from agents_app.cleaning import to_json
    from agents_app.evaluation import dataset_files
    from agents_app.services import regressions

    source: Any = dataset
    if isinstance(dataset, list | tuple):
        source = dataset_files.read("cases.jsonl", "\n".join(map(to_json, dataset)).encode())
    slug = agent if isinstance(agent, str) else agent.slug
    report = regressions.evaluate(slug, source, concurrency=concurrency, **options)
    if check and report.failure:
        raise AssertionError(f"{report.failure}\n{report}".strip())
    return report
