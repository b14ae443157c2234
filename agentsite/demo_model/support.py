"""The demo model's lines as the support agent and as its researcher."""

import json
import re
from dataclasses import replace

from django.utils.text import capfirst

from agents_app.testing.replies import Call, Reply

from .transcript import Messages, instructions, latest_turn

WELCOME = """\
Hello! I am a **scripted demo** of a support agent. My lines are canned, but my tools are real.

- Ask **where is order 1043?** to see a lookup.
- Say **refund order 1042**. I will wait for your approval, even through a restart.
- Ask **do gift cards expire?** and I will answer from a help article, and cite it.
- Ask **what are your shipping and warranty policies?** and I will hand that to a sub-agent."""

TOPICS = {
    "returns": r"\breturn|\brefund",
    "shipping": r"\bship|\bdeliver",
    "warranty": r"\bwarrant|\bguarantee|\brepair",
}
HELP_TOPICS = r"\bgift|\baddress|\bpay|\bcard|\bwash|\bdry"


def support(messages: Messages, can_call: bool) -> Reply:
    question, results = latest_turn(messages)
    number = _order_number(messages)
    wants_refund = bool(re.search(r"\brefund|money back", question, re.IGNORECASE))
    if results:
        name, result = results[-1]
        if name == "researcher" and not result.startswith(("{", "Error: ")):
            return Reply(f"I asked our researcher, who reports:\n\n{result}")
        if name == "search_knowledge":
            return Reply(_from_articles(result))
        if name == "find_order" and result.startswith("{"):
            order = json.loads(result)
            reply = _about_order(number, order, wants_refund and can_call)
            return replace(reply, text=reply.text + _as_instructed(messages, order["status"]))
        return Reply(_outcome(name, result))
    if not can_call:
        return Reply(WELCOME)
    names_an_order = re.search(r"\d{3}", question)
    about_policy = re.search(r"polic|research", question, re.IGNORECASE)
    if number and (names_an_order or (wants_refund and not about_policy)):
        lookup = Call("find_order", number=number)
        return Reply(reasoning="I should look at the order before anything else.", calls=[lookup])
    if not about_policy and re.search(HELP_TOPICS, question, re.IGNORECASE):
        search = Call("search_knowledge", query=question)
        return Reply(reasoning="A help article may answer this.", calls=[search])
    if about_policy or (_topics(question) and not wants_refund):
        task = Call("researcher", task=f"A customer asks: {question}")
        return Reply(
            reasoning="This is about our policies, so the researcher has it.", calls=[task]
        )
    if wants_refund or "order" in question.lower():
        return Reply("Which order do you mean? The demo's are **1041**, **1042** and **1043**.")
    return Reply(WELCOME, reasoning="I should say what I am, then suggest what to try.")


def researcher(messages: Messages, can_call: bool) -> Reply:
    question, results = latest_turn(messages)
    topics = _topics(question) or list(TOPICS)
    if results:
        found = zip(topics, results, strict=False)
        return Reply("\n".join(f"- **{topic.title()}.** {text}" for topic, (_, text) in found))
    if not can_call:
        return Reply("I am a **scripted demo**, and I could not read the policies this time.")
    return Reply(
        reasoning="I will read the policies that bear on this, rather than guess.",
        calls=[Call("read_policy", topic=topic) for topic in topics],
    )


def shopfront(messages: Messages, can_call: bool) -> Reply:
    question, results = latest_turn(messages)
    if _topics(question) and "hand_over" not in dict(results):
        return researcher(messages, can_call)
    if can_call and not results and re.search(r"person|human|staff", question, re.IGNORECASE):
        return Reply(
            "I will ask a colleague. In this demo that is you: reply from the admin's inbox.",
            calls=[Call("hand_over", reason="The customer asked for a person.")],
        )
    return Reply("I am a **scripted demo**. Ask about **shipping**, or ask for **a person**.")


def _from_articles(result: str) -> str:
    if not result.startswith("{"):
        return "Our help articles say nothing about that."
    best = json.loads(result)["passages"][0]
    paragraphs = [text for text in best["text"].split("\n\n") if not text.startswith("#")]
    return " ".join([*paragraphs[:1], best["cite"]])


def _about_order(number: str, order: dict[str, str], refunding: bool) -> Reply:
    said = f"Order {number} ({order['item']}, {order['total']}) has been **{order['status']}**."
    if not refunding:
        return Reply(said)
    if order["status"] == "delivered":
        said += " I can refund it in full once you approve."
        return Reply(said, calls=[Call("refund", number=number)])
    if order["status"] == "refunded":
        return Reply(f"{said} I cannot refund it twice.")
    return Reply(f"{said} I can refund it once it has been delivered.")


def _as_instructed(messages: Messages, status: str) -> str:
    """Obeys "If an order has shipped, say that ...", so that editing instructions has an effect."""
    rule = rf"\b{status}\b[^.]*?\b(?:say|add|mention|tell (?:them|the customer)) (?:that )?([^.]+)"
    found = re.findall(rule, instructions(messages), re.IGNORECASE)
    return "".join(f" {capfirst(' '.join(words.split()))}." for words in found)


def _outcome(name: str, result: str) -> str:
    if name == "researcher":
        return "Sorry, our researcher could not answer. Please ask me again."
    if result.startswith(("Not run", "Error: Not run")):
        return "The refund was not approved, so I have left the order as it is."
    if result.startswith("Error: "):
        return f"Sorry, that did not work. {result.removeprefix('Error: ')}"
    return f"Done. {result} The money should arrive in five working days."


def _order_number(messages: Messages) -> str:
    """The last one that the user gave, so that "refund it" works."""
    said = " ".join(str(m.get("content")) for m in messages if m.get("role") == "user")
    return str(["", *re.findall(r"\d{3,16}", said)][-1])


def _topics(question: str) -> list[str]:
    return [
        topic for topic, pattern in TOPICS.items() if re.search(pattern, question, re.IGNORECASE)
    ]
