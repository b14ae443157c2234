"""The demo's agent for visitors. It is in the corner of the public page at /shop/."""

from agents_app import Agent
from agents_app.toolsets import hand_over

from .support import read_policy


class Shopfront(Agent):
    slug = "shopfront"
    description = "Answers anyone's questions about returns, shipping and the warranty."
    suggested_questions = ["How long does shipping take?", "Can I talk to a person?"]
    instructions = "Answer from the shop's policies, briefly. Hand over to a person if asked."
    allow_visitors = True
    tools = [read_policy, hand_over]
