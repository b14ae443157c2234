"""Agents for the tests."""

import os
import re
import signal
from pathlib import Path

from agents_app import Agent, Citation, Model, ToolContext, ToolError, ToolResult, hook, rpc, tool

from . import crash_routines, served_agents, tree_agents  # noqa: F401
from .models import Effect
from .page_agents import count_boxes, wait_for


@tool
def record(key: str) -> str:
    """Leave one effect."""
    Effect.objects.create(key=key)
    return "recorded"


@tool
def record_then_block(key: str, until: str) -> str:
    """Leave one effect, then block until a file exists."""
    Effect.objects.create(key=key)
    wait_for(until)
    return "released"


@tool(atomic=True)
def record_atomically_then_block(key: str, until: str) -> str:
    """Leave one effect, add a line to a ``.started`` file, then block until a file exists."""
    Effect.objects.create(key=key)
    with Path(f"{until}.started").open("a") as started:
        started.write("started\n")
    wait_for(until)
    return "released"


@tool(idempotent=True, name=os.environ.get("SHOP_RESERVE_NAME", "reserve"))
def reserve(ctx: ToolContext, until: str) -> str:
    """Add the idempotency key to a ``.keys`` file, then block until a file exists."""
    with Path(f"{until}.keys").open("a") as keys:
        keys.write(f"{ctx.idempotency_key}\n")
    wait_for(until)
    return "reserved"


@tool(permission="shop.view_effect")
def whoami(ctx: ToolContext) -> str:
    """Name the user."""
    return ctx.user.username


@tool(idempotent=True)
def crash(key: str) -> None:
    """Leave one effect, then kill this process."""
    Effect.objects.create(key=key)
    os.kill(os.getpid(), signal.SIGKILL)


class Clerk(Agent):
    slug = "clerk"
    instructions = os.environ.get("SHOP_INSTRUCTIONS", "Keep the shop's records.")
    tools = [record, record_then_block, record_atomically_then_block, crash]


class Discreet(Agent):
    slug = "discreet"

    def get_model(self, ctx):
        return Model("own", api_key=f"sk-own-{os.getpid()}")

    def guard_output(self, text, ctx):
        return re.sub(r"\d(?: ?\d){15}", "[card]", text)


class Keeper(Agent):
    """Blocks after a memory is written and before it commits, until a file exists."""

    slug = "keeper"
    remembers = True

    def after_tool(self, call, result, ctx):
        if (until := call.arguments.get("text", "")).startswith("/"):
            Path(f"{until}.started").touch()
            wait_for(until)


class Teller(Agent):
    slug = "teller"
    tools = [record, record_then_block, record_atomically_then_block, reserve, whoami]
    terminal_message = "The till is closed. <b>Try again</b> soon."

    def before_turn(self, ctx):
        if ctx.user.last_name == "Restricted":
            ctx.tools.remove("record")

    def on_exhausted(self, ctx):
        Effect.objects.create(key=f"{ctx.conversation.name}:{ctx.reason}")
        raise RuntimeError("A hook that raises cannot suppress the banner.")


@tool(needs_approval=True, atomic=True)
def refund(key: str) -> str:
    """Leave one effect, once a person agrees."""
    Effect.objects.create(key=key)
    return "refunded"


@tool
def ring_up(ctx: ToolContext, amount: int) -> int:
    """Add to the total in the conversation's state."""
    ctx.state["total"] += amount
    return ctx.state["total"]


@tool
def cite() -> ToolResult:
    """Look in the handbook."""
    return ToolResult("Yes.", citations=[Citation("Refunds", "/refunds/"), Citation("Handbook")])


class Runner(Agent):
    slug = "runner"
    tools = [record, refund]


class Cashier(Agent):
    slug = "cashier"
    tools = [record, record_then_block, refund, ring_up, count_boxes, cite, Runner.as_tool()]
    terminal_message = "The till is closed."
    initial_state = {"total": 0}
    client_writes_state = True

    def validate_state(self, state, ctx):
        if state["total"] < 0:
            raise ValueError("The total cannot be negative.")

    @rpc
    def add(self, ctx, amount: int):
        ctx.state["total"] += amount
        return ctx.state["total"]

    @rpc
    def count(self, to: int, step: int = 1):
        yield from range(0, to, step)
        return "counted"

    @rpc
    async def spell(self, word: str):
        for letter in word:
            yield letter

    @rpc
    def jam(self, politely: bool):
        yield "trying"
        raise ToolError("The drawer is stuck.") if politely else RuntimeError("The code is 1234.")

    def open_till(self):
        return "opened"


def _bill(result):
    """Leave one effect and a line in a ``.keys`` file, then block until the file in the answer."""
    Effect.objects.create(key=result.conversation.name)
    with Path(f"{result.text}.keys").open("a") as keys:
        keys.write(f"{result.idempotency_key}\n")
    wait_for(result.text)


class Biller(Agent):
    slug = "biller"

    def after_turn(self, result):
        _bill(result)


class IdempotentBiller(Agent):
    slug = "idempotent-biller"

    @hook(idempotent=True)
    def after_turn(self, result):
        _bill(result)


class AtomicBiller(Agent):
    slug = "atomic-biller"

    @hook(atomic=True)
    def after_turn(self, result):
        _bill(result)


class Till(Agent):
    slug = "till"

    def after_turn(self, result):
        Effect.objects.create(key=f"{result.conversation.name}:{result.status}")
