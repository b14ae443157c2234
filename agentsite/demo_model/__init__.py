"""The scripted model that answers in the demo when no real one is configured.

Each answer is derived from the request alone, so it carries on exactly after a crash.
"""

import re
from dataclasses import replace
from typing import Any
from zoneinfo import available_timezones

from aiohttp import web

from agents_app.testing.formats import messages_of
from agents_app.testing.playback import is_nudge, is_prefill, play
from agents_app.testing.replies import Call, Reply
from agents_app.testing.server import LoopbackServer
from agentsite.demo_model import charts, judge, reminders, support, tickets, titles

SECONDS_PER_WORD = 0.05

WELCOME = """\
Hello! I am a **scripted demo**, not a language model, but everything around me is real.

Things to try:

- Ask for **a long story**, and kill the server while I tell it.
- Ask **what time it is in Tokyo**, to see a tool call.
- Ask for **a chart of tea 12, coffee 30, juice 7**, to see a skill run a script.
- Ask for **some code**, then reload the page in mid-answer.
- Say **remind me in 10 seconds**, to see a schedule.
- Start a new chat with **Support**, to see an approval and a sub-agent.

To chat with a real model, set these and start again:

| Variable | Example |
|---|---|
| `AGENTS_MODEL` | `llama3.2` |
| `OPENAI_BASE_URL` | `http://localhost:11434/v1` |
| `OPENAI_API_KEY` | only if the provider wants one |

```sh
AGENTS_MODEL=llama3.2 OPENAI_BASE_URL=http://localhost:11434/v1 make dev
```"""

CODE = '''\
An agent is a class in any app's `agents.py`:

```python
from agents_app import Agent, ToolContext, tool

@tool
def find_order(ctx: ToolContext, number: str) -> dict:
    """Look up one of the customer's orders."""
    return ctx.user.orders.values("status").get(number=number)

class Support(Agent):
    slug = "support"
    instructions = "Help with orders."
    tools = [find_order]
```

Run `migrate`, and it appears in the list of agents. I am a **scripted demo**, so this is the \
only code I know.'''

STORY = """\
I am a **scripted demo**, and this story takes about twenty seconds. While I tell it, `kill -9` \
the server, then start it again. Leave this page open: the story will go on from the same word.

## The keeper's log

On a rock eleven miles from anywhere stood a lighthouse, and its keepers had one rule: *write it \
in the log before you signal it to the ships.*

Marit thought the rule was silly. She was new, her memory was excellent, and the log lived at the \
bottom of ninety cold steps. Still, she kept it. Each night she wrote a line, climbed to the lamp, \
and flashed that line across the water.

In November the great storm came. A freighter was feeling its way through the shoals, and Marit \
was giving it the channel, one bearing at a time:

1. North, until the bell buoy.
2. East, past the wreck of the *Halcyon*.
3. Slow to three knots at the sandbar.

Then a gust slammed the gallery door behind her, and the latch fell. She was locked outside in the \
rain, a yard from the lamp, with half the directions still in her head.

Downstairs, old Tomas noticed that the signals had stopped. He had slept through everything. He \
did not know the ship's name, or where it was, or what it had been told. So he opened the log, ran \
his finger down to the last line, climbed the ninety steps, and sent the next one:

4. North again, with the two white lights in line.
5. Drop anchor in the lee of the chapel.

He repeated nothing, and he left nothing out. Only then did he let Marit in.

In the morning the captain rowed over with a cheese, to thank the keeper who had talked him home.

"Which one?" asked Marit.

The captain looked puzzled. "There were two of you?"

**The end.** If you killed the server along the way, two processes told you this story, and the \
log is why you cannot find the join."""


def start() -> str:
    """Serve the demo model on a free loopback port, in a daemon thread. Returns its base URL."""
    return LoopbackServer(_handle).base_url


async def _handle(request: web.Request) -> web.StreamResponse:
    body = await request.json()
    try:
        return await play(answer(body), request, body)
    except ConnectionError:  # The user pressed Stop.
        return web.Response()


def answer(body: dict[str, Any]) -> Reply:
    messages = messages_of(body)
    if title := titles.title(messages):
        return title
    nudged = len(messages) > 2 and is_nudge(messages[-1])
    resuming = nudged or is_prefill(messages)
    if nudged:
        messages = messages[:-1]
    if is_prefill(messages):
        messages = messages[:-1]
    offered = {tool["function"]["name"] for tool in body.get("tools", [])}
    can_call = body.get("tool_choice") != "none"
    if "final_answer" in offered:
        reply = judge.verdict(messages) or tickets.triage(messages)
    elif offered >= {"find_order", "refund", "researcher"}:
        reply = support.support(messages, can_call)
    elif offered == {"get_word"}:  # "Test the connection" in the admin
        called = messages[-1]["role"] == "tool"
        reply = Reply(messages[-1]["content"]) if called else Reply(calls=[Call("get_word")])
    elif offered >= {"read_policy", "hand_over"}:
        reply = support.shopfront(messages, can_call)
    elif "read_policy" in offered:
        reply = support.researcher(messages, can_call)
    elif "schedule_message" in offered and (said := reminders.reminder(messages, can_call)):
        reply = said
    elif can_call and (step := charts.chart(messages, offered)):
        reply = step
    else:
        reply = _choose(messages[-1] if messages else {}, can_call and "current_time" in offered)
    # Unless it is to be continued, a stopped answer is only history, however well it matches.
    return replace(reply, delay=SECONDS_PER_WORD, resume=resuming)


def _choose(last: dict[str, Any], can_call: bool) -> Reply:
    said = str(last.get("content") or "")
    if last.get("role") == "tool":
        return Reply(
            f"The `current_time` tool answered:\n\n```\n{said}\n```\n\n"
            "I am a **scripted demo**, but that call was real, and its result is stored."
        )
    words = set(re.findall(r"\w+", said.lower()))
    if can_call and words & {"time", "date", "clock"} and "story" not in words:
        return Reply(
            reasoning="I have no clock of my own, so I will use the tool.",
            calls=[Call("current_time", timezone=_timezone(said))],
        )
    if words & {"story", "long"}:
        return Reply(STORY, reasoning="This should be long enough to interrupt.")
    if words & {"code", "python", "example"}:
        return Reply(CODE, reasoning="A small, complete example will show it best.")
    return Reply(WELCOME, reasoning="I should say what I am, then suggest what to try.")


def _timezone(question: str) -> str:
    """The zone of a city that the question names, or UTC."""
    spaced = " {} ".format(" ".join(re.findall(r"[a-z]+", question.lower())))
    for zone in sorted(available_timezones()):
        city = zone.rpartition("/")[2].replace("_", " ").lower()
        if "/" in zone and (f" in {city} " in spaced or zone in question):
            return zone
    return "UTC"
