from tests.stack.settings import *  # noqa: F403

AGENTS_DEMO = True
AGENTS_MODEL_LIMITS = {"scripted": {"concurrent_requests": 1}}
