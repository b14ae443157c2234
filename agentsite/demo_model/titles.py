"""The demo model's titles: the first question's words, without those that only ask."""

import re

from agents_app.testing.replies import Reply
from agents_app.turns.titles import INSTRUCTIONS

from .transcript import Messages

ASKING = re.compile(
    r"^(?:(?:please|can you|could you|tell me|show me|give me|write me|draw me|make me|write|draw"
    r"|i want|i would like|i need|a|an|the|some)\s+)+",
    re.IGNORECASE,
)
GREETING = re.compile(r"^(?:hello|hi|hey)(?: there)?\b\W*", re.IGNORECASE)
MAX_WORDS = 8


def title(messages: Messages) -> Reply | None:
    """None if it was not asked for one."""
    if not messages or messages[0].get("content") != INSTRUCTIONS:
        return None
    question = messages[-1]["content"].removeprefix("User: ").partition("\n")[0]
    sentence = re.split(r"[.?!](?:\s|$)", GREETING.sub("", question))[0]
    words = " ".join(ASKING.sub("", sentence).split()[:MAX_WORDS]).rstrip(",;:") or "Greeting"
    return Reply(words[0].upper() + words[1:])
