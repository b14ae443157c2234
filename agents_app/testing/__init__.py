"""Test your agents: a scripted model, and a way to execute runs without a worker."""

from .clock import Clock
from .contexts import tool_context
from .evaluation import evaluate
from .model import Call, Fail, Raw, Reply, ScriptedModel, block_real_models
from .runner import run_until_idle

__all__ = [
    "Call",
    "Clock",
    "Fail",
    "Raw",
    "Reply",
    "ScriptedModel",
    "block_real_models",
    "evaluate",
    "run_until_idle",
    "tool_context",
]
