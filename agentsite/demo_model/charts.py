"""The demo model's part when it is asked for a chart: it uses the bar-chart skill."""

import json
import re
from collections.abc import Collection

from agents_app.testing.replies import Call, Reply

from .transcript import Messages, latest_turn

REQUEST = re.compile(r"\b(chart|plot)\b", re.IGNORECASE)
SAMPLE = [["Jan", 120], ["Feb", 95], ["Mar", 143]]
SCRIPTED = "I am a **scripted demo**, but the skill is real."


def chart(messages: Messages, offered: Collection[str]) -> Reply | None:
    """The next step, or None if the latest question is about something else."""
    question, results = latest_turn(messages)
    if "activate_skill" not in offered or not REQUEST.search(question):
        return None
    if not results:
        activate = Call("activate_skill", name="bar-chart")
        return Reply(reasoning="One of my skills draws charts.", calls=[activate])
    if len(results) > 1:
        return Reply(f"{_outcome(results[-1][1])}\n\n{SCRIPTED}")
    if "run_skill_script" not in offered:
        return Reply(f"Scripts are turned off for this agent, so I cannot draw.\n\n{SCRIPTED}")
    pairs = re.findall(
        r"\b(?!(?:chart|plot)\b)([^\W\d]+):? (-?\d+(?:\.\d+)?)", question, re.IGNORECASE
    )
    bars = [[label, float(value)] for label, value in pairs]
    given = {"title": "Your figures" if bars else "Sample orders", "bars": bars or SAMPLE}
    run = Call("run_skill_script", skill="bar-chart", path="scripts/chart.py", input=given)
    return Reply(reasoning="The skill says to run its script.", calls=[run])


def _outcome(result: str) -> str:
    try:
        printed = json.loads(result)["stdout"]
    except (ValueError, KeyError, TypeError):
        return f"The script drew nothing:\n\n```\n{result}\n```"
    return f"A script drew the chart in a sandbox, and you can download it above. {printed}"
