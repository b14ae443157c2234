"""What users and models are told of an exception, and what staff are."""

import dataclasses
import re
from typing import Annotated, Literal

import pydantic
import pytest
from django.contrib.auth.models import Group, Permission
from django.core.exceptions import PermissionDenied, ValidationError
from django.db import IntegrityError
from django.http import Http404
from django.shortcuts import get_object_or_404
from django.urls import reverse
from rest_framework import exceptions as drf

from agents_app import ToolContext, fiber, rpc, tool
from agents_app.engine.faults import masked
from agents_app.errors import AgentsError
from agents_app.models import Fault, ToolCall
from agents_app.services import deletion, state
from agents_app.testing import Call, ScriptedModel
from tests.engine.support import logged
from tests.workflows.support import carry_on, launch, unique

from .support import answer_of, ask, declare, tool_results

SECRET = "hunter2"
URL = f"postgresql://billing:{SECRET}@db.internal/billing"


def throw(error):
    raise error


def broken(*args, **kwargs):
    raise ConnectionError(URL)


def told(owner, work, **attributes):
    with ScriptedModel(Call("work"), "Sorry.") as model:
        run = ask(owner, declare(tool(name="work")(work), **attributes))
    return run, tool_results(model.requests[1])[0]


def assert_hidden(text, run, caplog):
    (reference,) = re.findall(r"Reference: (\w+)", text)
    assert "db.internal" not in text
    assert reference in caplog.text
    assert "billing:" not in caplog.text
    if run:
        fault = run.faults.get()
        assert (fault.reference, SECRET in fault.traceback) == (reference, False)
        assert fault.summary == "ConnectionError: postgresql://***@db.internal/billing"


def test_a_tools_exception_becomes_a_notice(owner, caplog):
    run, text = told(owner, lambda: throw(ConnectionError(URL)))
    assert_hidden(text, run, caplog)
    assert "may be partly done" in text
    assert "db.internal" not in str([answer_of(run).parts, logged()])
    deletion.delete_conversation(run.conversation)
    assert not Fault.objects.exists()


def test_staff_find_the_exception_by_its_reference(owner, outsider, client):
    run, text = told(owner, lambda: throw(IntegrityError("Key (email)=(<b>eve</b>) exists")))
    assert "eve" not in text
    outsider.is_staff = True
    outsider.save()
    outsider.user_permissions.add(Permission.objects.get(codename="view_run"))
    client.force_login(outsider)
    address = reverse("admin:agents_app_run_change", args=[run.pk])
    found = client.get(reverse("admin:agents_app_run_changelist"), {"q": text.split()[-1]})
    assert list(found.context["cl"].result_list) == [run]
    page = client.get(address).text
    assert "(&lt;b&gt;eve&lt;/b&gt;) exists" in page
    assert "Traceback (most recent call last)" in page


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]


class Reply(pydantic.BaseModel):
    total: int
    code: Annotated[str, pydantic.AfterValidator(int)]
    pet: Cat | Dog = pydantic.Field(discriminator="kind")


@pytest.mark.parametrize(
    ("work", "words"),
    [
        (lambda: Group.objects.get(name=SECRET), "Not found: there is no such group."),
        (lambda: get_object_or_404(Group, name=SECRET), "Not found: there is no such group."),
        (lambda: throw(ToolCall.DoesNotExist(SECRET)), "no such tool call."),
        (lambda: throw(Http404(SECRET)), "Not found"),
        (lambda: throw(drf.NotFound(SECRET)), "Not found"),
        (lambda: throw(PermissionDenied(SECRET)), "Not allowed"),
        (lambda: throw(drf.PermissionDenied(SECRET)), "Not allowed"),
        (lambda: throw(ValidationError("Too late.")), "Not valid: Too late."),
        (lambda: Group().full_clean(), "name: This field cannot be blank."),
        (lambda: throw(drf.ValidationError({"rows": [{"n": ["Odd."]}]})), "rows.0.n: Odd."),
        (lambda: Reply(total=SECRET, code=SECRET, pet={"kind": SECRET}), "total: Input should be"),
    ],
)
def test_a_refusal_is_told_in_words(owner, work, words):
    _, text = told(owner, work)
    assert words in text
    assert SECRET not in text


def test_a_hook_that_breaks_on_a_tools_state(owner, caplog):
    run, text = told(owner, lambda ctx: ctx.state.update(n=1), validate_state=broken)
    assert "state_not_saved" in text
    assert_hidden(text, run, caplog)


def test_a_before_turn_that_breaks(owner, caplog):
    run = ask(owner, declare(before_turn=broken))
    assert_hidden(run.error, run, caplog)


def test_an_approval_predicate_that_breaks(owner, caplog):
    with ScriptedModel(Call("pay")):
        run = ask(owner, declare(tool(name="pay", needs_approval=broken)(lambda: None)))
    assert (run.status, SECRET in caplog.text) == ("waiting", False)
    assert run.faults.get().source == "the approval predicate of pay"


def test_a_method_that_breaks(owner, caplog):
    with ScriptedModel("Hi."):
        chat = ask(owner, declare(jam=rpc(lambda self: broken()))).conversation
    with pytest.raises(AgentsError) as refusal:
        state.call_method(chat, owner, "jam", [], print)
    assert_hidden(str(refusal.value), None, caplog)


@pytest.mark.parametrize("flow", [lambda step: broken(), lambda step: step.do("pay", broken)])
def test_a_workflow_that_breaks(db, flow, caplog):
    run = launch(flow)
    assert_hidden(run.error, run, caplog)
    assert "db.internal" not in str(list(run.steps.values()))


@pytest.mark.parametrize(
    "text",
    [
        f"redis://:{SECRET}@cache:6379/0",
        f"amqp://app:a@b/c#{SECRET}@broker//",
        f"https://{SECRET}@git.example.com/repo",
        f"GET /v1/pay?id=7&api_key={SECRET}&x=1",
        f"host=db password='a {SECRET}' user=app",
    ],
)
def test_credentials_are_masked(text):
    assert SECRET not in masked(text)


@pytest.mark.parametrize("name", ["user", "stat", "idempotency_key"])
def test_an_assignment_with_no_effect_raises(owner, name):
    def work(ctx: ToolContext):
        setattr(ctx, name, None)

    run, _ = told(owner, work)
    assert f"Setting “{name}” on ToolContext would have no effect" in run.faults.get().summary


def test_a_snapshot_cannot_be_assigned(db):
    run = carry_on(fiber(name=unique())(lambda ctx: setattr(ctx, "snapshot", 1)).start())
    assert (run.status, "no effect" in run.faults.get().summary) == ("failed", True)


@dataclasses.dataclass
class Box:
    size: int = 1


class Loose(pydantic.BaseModel, extra="allow"):
    pass


def test_unknown_arguments_are_refused_at_any_depth(owner):
    @tool
    def pack(box: Box | None = None, cats: list[Cat] = ()) -> str:
        return "packed"

    @tool
    def keep(loose: Loose) -> dict:
        return loose.model_extra

    calls = [
        Call("pack", colour="red"),
        Call("pack", box={"colour": "red"}),
        Call("pack", cats=[{"kind": "cat", "colour": "red"}]),
        Call("keep", loose={"colour": "red"}),
    ]
    with ScriptedModel(calls, "Done.") as model:
        ask(owner, declare(pack, keep))
    *refused, kept = tool_results(model.requests[1])
    assert all("Invalid arguments" in text and "colour" in text for text in refused)
    assert kept == '{"colour":"red"}'
