"""The demo's support agent and its researcher. docs/tutorial.md builds them step by step."""

from typing import Literal

from agents_app import Agent, ToolContext, ToolError, tool

from .models import Order


@tool(read_only=True)
def find_order(ctx: ToolContext, number: str) -> dict[str, str]:
    """Look up one of the customer's orders.

    Args:
        number: The order number, such as 1042.
    """
    order = Order.objects.filter(customer=ctx.user, number=number).first()
    if order is None:
        raise ToolError(f"You have no order {number}.")
    return {"item": order.item, "total": f"${order.total}", "status": order.status}


@tool(needs_approval=True, atomic=True)
def refund(ctx: ToolContext, number: str) -> str:
    """Refund a delivered order in full."""
    orders = Order.objects.filter(customer=ctx.user, number=number)
    if not orders.filter(status=Order.Status.DELIVERED).update(status=Order.Status.REFUNDED):
        raise ToolError(f"You have no delivered order {number} to refund.")
    return f"Refunded ${orders.get().total} for order {number}."


POLICIES = {
    "returns": "A delivered order can be refunded in full. The money arrives in five working days.",
    "shipping": "Orders leave within a day and arrive in two to four. Shipping is free over $50.",
    "warranty": "Everything has a two-year warranty. We repair or replace, and pay the postage.",
}


@tool(read_only=True)
def read_policy(topic: Literal["returns", "shipping", "warranty"]) -> str:
    """Read one of the shop's policies."""
    return POLICIES[topic]


class Researcher(Agent):
    slug = "researcher"
    description = "Researches a question about returns, shipping or the warranty."
    suggested_questions = ["How do returns work?", "What does the warranty cover?"]
    instructions = "Read every policy that bears on the question, then summarise them briefly."
    tools = [read_policy]


class Support(Agent):
    slug = "support"
    description = "Looks up your orders, and refunds one once you approve."
    suggested_questions = [
        "Where is order 1043?",
        "Refund order 1042",
        "Do gift cards expire?",
        "What are your shipping and warranty policies?",
    ]
    instructions = (
        "Help the customer with their orders. Look an order up before you refund it. "
        "Give questions about the shop's policies to the researcher. "
        "For anything else, search the help articles."
    )
    tools = [find_order, refund, Researcher.as_tool()]
    knowledge = ["help"]
