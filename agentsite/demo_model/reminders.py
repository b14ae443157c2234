"""The demo model's lines about reminders."""

import re

from agents_app.testing.replies import Call, Reply

from .transcript import Messages, latest_turn

DUE = "The reminder is due: "
SECONDS = {"s": 1, "m": 60, "h": 3600}
REQUEST = re.compile(r"\bremind me\b", re.IGNORECASE)
DELAY = re.compile(r"\bin (\d{1,6}) ?(sec(?:ond)?|min(?:ute)?|hour)s?\b", re.IGNORECASE)


def reminder(messages: Messages, can_call: bool) -> Reply | None:
    """None unless the turn is about a reminder."""
    question, results = latest_turn(messages)
    if DUE in question:
        return Reply(f"Here is your **reminder**: {question.partition(DUE)[2]}")
    if results and results[-1][0] == "schedule_message":
        if results[-1][1].startswith("Error: "):
            return Reply(f"Sorry, I could not set that. {results[-1][1].removeprefix('Error: ')}")
        return Reply("I will remind you. Kill the server meanwhile if you like: it is stored.")
    if results or not can_call or not (asked := REQUEST.search(question)):
        return None
    if not (delay := DELAY.search(question)):
        return Reply("I am a **scripted demo**, so say it like this: **remind me in 10 seconds**.")
    about = " ".join(DELAY.sub("", question[asked.end() :]).split()).strip(" .!?")
    call = Call(
        "schedule_message",
        message=f"{DUE}{about.removeprefix('to ') or 'the time is up'}.",
        delay=int(delay[1]) * SECONDS[delay[2][0].lower()],
    )
    return Reply(reasoning="I will have a message sent to me then.", calls=[call])
