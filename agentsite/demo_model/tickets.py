"""The demo model's lines in the triage workflow."""

import re
from textwrap import shorten

from agents_app.testing.replies import Call, Reply

from .transcript import Messages, latest_turn

TEAMS = {
    "billing": r"charge|invoice|refund|\bpa(y|id)",
    "shipping": r"ship|deliver|parcel|arriv",
    "technical": r"error|crash|broke|log ?in|bug",
}


def triage(messages: Messages) -> Reply:
    question, _results = latest_turn(messages)
    ticket = question.partition("<ticket>")[2].rpartition("</ticket>")[0] or question
    teams = (team for team, words in TEAMS.items() if re.search(words, ticket, re.IGNORECASE))
    answer = Call(
        "final_answer",
        team=next(teams, "general"),
        urgent=bool(re.search(r"urgent|twice|asap|today", ticket, re.IGNORECASE)),
        summary=shorten(ticket, 80, placeholder="…"),
    )
    return Reply(reasoning="I am a scripted demo, so I go by keywords.", calls=[answer])
