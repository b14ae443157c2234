"""Agents for the chat page's tests."""

import time
from pathlib import Path

from django.core.files.base import ContentFile

from agents_app import Agent, AgentTool, Citation, ToolContext, ToolResult, TurnRefused, rpc, tool
from tests.files.samples import image


def wait_for(path):
    while not Path(path).exists():
        time.sleep(0.02)


@tool(needs_approval=True)
def refund_order(order: str, cents: int) -> str:
    """Refund an order."""
    return f"Refunded {order}"


@tool(needs_approval=True, approval_permission="shop.change_effect", approval_timeout=3600)
def close_account() -> str:
    """Close the account."""
    return "Closed"


@tool
def count_boxes(ctx: ToolContext, until: str) -> str:
    """Report a first result and some progress, then block until a file exists."""
    ctx.preliminary("3 so far")
    ctx.progress("Counting", 0.5)
    wait_for(until)
    return "7 in all"


@tool(read_only=True)
def draw_chart() -> ToolResult:
    """Draw the sales."""
    files = [ContentFile(image(side=400), "sales.png"), ContentFile(b"May,12", "<b>sales.csv")]
    return ToolResult("Sales rose.", files=files)


@tool(read_only=True)
def find_article() -> ToolResult:
    """Read the help."""
    cited = [Citation("Refunds", "/help/refunds/"), Citation("<b>Trap", "javascript:alert(1)")]
    cited.append(Citation("Terms [v2.1]", "/help/refunds/"))
    cited.append(Citation("Unused", f"/knowledge/{'1' * 36}/0/"))
    return ToolResult("Five days.", citations=cited)


@tool(needs_approval=True)
def ship_parcel(address: dict, items: list, express: bool, note: str, until: str = "") -> dict:
    """Send a parcel, once a file exists if one is named."""
    if until:
        wait_for(until)
    return {"trackingID": "NO-17", "scans": list(range(60))}


class Scout(Agent):
    slug = "scout"
    tools = [refund_order, ship_parcel, AgentTool("scout")]


class Desk(Agent):
    slug = "desk"
    name = "Support"
    tools = [
        refund_order,
        close_account,
        ship_parcel,
        draw_chart,
        find_article,
        count_boxes,
        Scout.as_tool(),
        Scout.as_tool(name="scout_later", background=True),
        Scout.as_tool(name="scout_briefly", silence_timeout=1),
    ]
    initial_state = {"total": 0}
    client_writes_state = True

    def validate_state(self, state, ctx):
        if state["total"] < 0:
            raise ValueError("The total cannot be negative.")

    @rpc
    def add(self, ctx, amount: int):
        yield "adding"
        ctx.state["total"] += amount
        return ctx.state["total"]


class Forgetful(Agent):
    slug = "forgetful"
    compact_after = 300


class Thrifty(Agent):
    slug = "thrifty"
    tools = [count_boxes]
    max_tree_tokens = 100


class Wary(Agent):
    slug = "wary"

    def before_turn(self, ctx):
        if "password" in ctx.text:
            raise TurnRefused("Leave your password out.")
