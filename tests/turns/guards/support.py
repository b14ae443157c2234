import re

from django.apps import apps

from agents_app.models import GuardDecision
from tests.engine.support import logged

CARD = "4111 1111 1111 1111"


def redact(text):
    return re.sub(r"\d(?:[ .]?\d){15}", "[card]", text)


def everything_stored():
    models = apps.get_app_config("agents_app").get_models()
    rows = [row for model in models for row in model._base_manager.values_list()]
    # Each by itself, since the repr of a time may hold a card's digits after a space.
    return "|".join(str(value) for row in [*rows, logged()] for value in row)


def decisions():
    return list(GuardDecision.objects.order_by("pk").values_list("subject", "outcome"))
