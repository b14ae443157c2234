"""The site's one agent. Agents are found in the ``agents.py`` of every installed app."""

from datetime import datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from agents_app import Agent, ToolError, tool
from agents_app.toolsets import scheduling_tools


@tool(read_only=True)
def current_time(timezone: str = "UTC") -> str:
    """Tell the current date and time.

    Args:
        timezone: An IANA time zone name, such as Europe/Paris.
    """
    try:
        zone = ZoneInfo(timezone)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ToolError(f"{timezone!r} is not an IANA time zone, such as Europe/Paris.") from None
    return f"{datetime.now(zone):%A %d %B %Y, %H:%M} ({zone.key})"


class Assistant(Agent):
    slug = "assistant"
    name = "Assistant"
    description = "A general assistant that can also tell the time and set reminders."
    suggested_questions = [
        "Tell me a long story",
        "What time is it in Tokyo?",
        "Draw a chart of tea 12, coffee 30, juice 7",
        "Remind me in 2 minutes to stretch",
    ]
    instructions = "You are a helpful assistant. Answer clearly and concisely, in Markdown."
    tools = [current_time, *scheduling_tools]
    skills = ["*"]  # Those in agentsite/skills, and any that staff add.
