"""The demo model as an evaluation's judge. It looks for the rubric's words in the answer."""

import json
import re

from agents_app.testing.replies import Call, Reply

from .transcript import Messages, latest_turn

TASK = re.compile(r"\nRubric:\n(?P<rubric>.*)\n\nMaterial:\n(?P<material>\{[^\n]*\})\n", re.DOTALL)
FILLER = re.compile(r"says?|tells?|mentions?|answer|customer|should|must|when|what|where|that|will")
STEM = 5  # letters, so that "arrives" finds "arrival"


def verdict(messages: Messages) -> Reply | None:
    """None if it was not asked for one."""
    if not (task := TASK.search(latest_turn(messages)[0])):
        return None
    answer = json.loads(task["material"])["answer"].lower()
    words = [w for w in re.findall(r"\w{4,}", task["rubric"].lower()) if not FILLER.fullmatch(w)]
    missing = ", ".join(f"“{word}”" for word in words if word[:STEM] not in answer)
    found = f"The answer lacks {missing}." if missing else "The answer has them all."
    reason = f"I am a scripted demo, so I go by the rubric's keywords. {found}"
    return Reply(calls=[Call("final_answer", reason=reason, passed=not missing)])
