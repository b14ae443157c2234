"""Everyday tasks, done as a member of staff does them: from the fields that each page holds."""

from datetime import date
from typing import Literal

import pytest
from django.contrib import admin
from django.contrib.auth.admin import UserAdmin
from django.core.files.uploadedfile import SimpleUploadedFile as Upload
from django.test import Client
from django.urls import reverse
from pydantic import BaseModel

from agents_app import models, workflow
from agents_app.admin import DeletesConversations
from agents_app.auth import tokens
from agents_app.errors import InvalidInput
from agents_app.services import schedules, workflows
from agents_app.testing import run_until_idle
from skills_app import library
from skills_app.models import Skill
from tests.engine.support import drop_logs
from tests.mcp.http_server.oauth.support import granted
from tests.skills.support import save

from .pages import fields_of
from .support import HOSTILE, ask, exhaust, finish, url
from .tenancy import populate

pytestmark = pytest.mark.full


def submit(client, address, **changes):
    return client.post(address, fields_of(client.get(address)) | changes, follow=True)


def test_a_conversation_is_found_by_a_word_of_its_answer(root, owner):
    run = ask(owner, "Hello", "We stock galvanised nails.")
    ask(owner, "Hello", "No.", conversation="other")
    found = root.get(url("conversation"), {"q": "galvanised"}).context["cl"].result_list
    assert list(found) == [run.conversation]


def test_an_incident_shows_its_retry_and_the_result(root, limited, owner):
    incident = exhaust(owner)
    page = root.post(url("incident", "retry", incident), follow=True)
    link = url("run", "change", models.Run.objects.latest("created_at"))
    assert link in page.text and "cannot be retried" not in page.text
    finish()
    assert "Done." in root.get(url("incident", "change", incident)).text
    partial = limited("view_incident").get(url("incident", "change", incident)).text
    assert "Retried" in partial and "Done." not in partial and link not in partial

    other = exhaust(owner, conversation="other")
    ask(owner, "Something else", "Yes.", conversation="other")
    assert "no longer the last turn" in root.get(url("incident", "change", other)).text


def test_a_schedule_reads_in_its_zone_and_can_be_edited(root, limited, owner):
    zone = "America/New_York"
    row = schedules.schedule(owner, "storeman", "Count nails", cron="0 9 * * *", time_zone=zone)
    listed, edit = root.get(url("schedule")).text, url("schedule", "edit", row)
    assert "09:00:00 E" in listed and zone in listed and "Times are in UTC" in listed
    assert root.get(url("schedule", "change", row)).context["subtitle"] == "Count nails"

    opened = fields_of(root.get(edit))
    assert limited("view_schedule").get(edit).status_code == 403
    submit(limited("change_schedule"), edit, input="Pay me", cron="30 7 * * *")
    row.refresh_from_db()
    assert (row.prompt, row.cron, row.due_at.minute) == ("Count nails", "30 7 * * *", 30)
    root.post(edit, opened | {"input": "Count screws"})
    row.refresh_from_db()
    assert (row.prompt, row.cron) == ("Count screws", "30 7 * * *")
    assert "cron line is not valid" in submit(root, edit, cron="soon").text

    schedules.pause(row)
    submit(root, edit, cron="", every="600")
    row.refresh_from_db()
    assert (row.status, row.every, row.due_at, row.time_zone) == ("paused", 600, None, zone)
    assert zone not in root.get(url("schedule")).text
    assert not root.get(url("schedule"), {"failing": "yes"}).context["cl"].result_list
    models.Schedule.objects.update(key="declared:storeman:count", failures=1)
    assert root.get(url("schedule"), {"failing": "yes"}).context["cl"].result_list
    assert "declared in code" in root.get(edit, follow=True).text and root.get(edit).url


def test_what_cannot_be_undone_is_confirmed_first(root, owner):
    plans = [schedules.schedule(owner, "storeman", HOSTILE, every=600) for _ in range(2)]
    for row, name, field, button in [
        (plans[0], "cancel", "status", True),
        (plans[1], "cancel", "status", False),
        (ask(owner, "Hello"), "cancel", "status", True),
        (tokens.create(owner, "Script")[0], "revoke", "revoked_at", False),
        (granted(owner, "Editor")[0], "revoke", "revoked_at", True),
    ]:
        model, before = row._meta.model_name, getattr(row, field)
        address = url(model, name, row) if button else url(model)
        action = {"action": f"{name}_selected", "_selected_action": row.pk, "index": 0}
        asked = root.post(address, fields_of(root.get(url(model))) | action)
        row.refresh_from_db()
        assert "Are you sure?" in asked.text and "<img src=x" not in asked.text
        assert getattr(row, field) == before
        root.post(address, fields_of(asked))
        row.refresh_from_db()
        assert getattr(row, field) != before


def test_every_user_field_takes_a_username(root, owner, django_user_model):
    for model, fields in [
        (models.Allowance, {"daily_tokens": 5}),
        (models.WebhookEndpoint, {"url": "https://receiver.invalid/"}),
        (models.ApiToken, {"name": "Script"}),
    ]:
        add = url(model._meta.model_name, "add")
        assert "No user has this" in submit(root, add, user="nobody", **fields).text
        submit(root, add, user=" Owner ", **fields)
        assert model.objects.get().user == owner
    # A username that is another user's id must not take over their row.
    numbered = django_user_model.objects.create_user(str(owner.pk))
    page = url("allowance", "change", models.Allowance.objects.get())
    submit(root, page, daily_tokens=6)
    assert models.Allowance.objects.get(daily_tokens=6).user == owner
    submit(root, page, user=numbered.username)
    assert models.Allowance.objects.get().user == numbered


@pytest.mark.parametrize("stock", [False, True])
def test_a_user_goes_with_all_they_own(limited, owner, storeman, monkeypatch, stock):
    if stock:
        monkeypatch.setattr(
            DeletesConversations, "get_deleted_objects", UserAdmin.get_deleted_objects
        )
    populate(owner, "", storeman), granted(owner, "Editor")
    token = tokens.create(owner, "Script")[0]
    page = reverse("admin:auth_user_delete", args=[owner.pk])
    lacking = limited("delete_user").get(page).context["perms_lacking"]
    assert set(map(str, lacking)) == {"conversation", "memory"}
    clerk = limited("delete_user", "delete_conversation", "delete_memory")
    assert clerk.post(url("apitoken", "delete", token), {"post": "yes"}).status_code == 403
    drop_logs()  # which is made up
    assert clerk.post(page, {"post": "yes"}).status_code == 302
    assert not models.ApiToken.objects.exists()


class Address(BaseModel):
    town: str
    floor: int | None


class Go(BaseModel):
    approved: bool


@workflow
def send_parcel(
    step, to: Address, day: date, size: Literal[1, 2], tags: list[str], insured: bool = True
):
    return step.wait_for_event("go", payload=Go).approved


def test_a_workflow_and_its_event_have_forms_from_their_types(root):
    start = f"{url('run', 'start')}?workflow=send_parcel"
    refused = submit(root, start)
    assert "JSON, such as [&quot;text&quot;]" in refused.text and not models.Run.objects.exists()
    typed = {"to-town": "Oslo", "day": "2031-01-02", "size": "2", "tags": '["a"]'}
    submit(root, start, **{f"input-{name}": value for name, value in typed.items()})
    run = models.Run.objects.get()
    given = {"to": {"town": "Oslo", "floor": None}, "day": "2031-01-02", "size": 2, "tags": ["a"]}
    assert run.input["arguments"] == given
    run_until_idle()
    signal = url("run", "signal", run)
    assert "is required" in submit(root, signal).text
    assert "does not fit" in submit(root, f"{signal}?json=1", payload="true").text
    with pytest.raises(InvalidInput, match=r"payload\.approved"):
        workflows.signal(run, "go", {"approved": "maybe"})
    submit(root, signal, **{"payload-approved": "false"})
    early = send_parcel.start(given)
    workflows.signal(early, "go", True)
    run_until_idle()
    run.refresh_from_db(), early.refresh_from_db()
    assert (run.status, run.output, early.status) == ("completed", False, "failed")
    assert "does not fit Go" in early.error


def test_a_skills_files_are_replaced_and_edited_in_place(root):
    files = {"scripts/add.py": b"1\n", "a/x": b"\xff", "b/x": b"1\r\n"}
    pk = save(files=files).skill.pk
    page, edit = (
        reverse(f"admin:skills_app_skill_{v}", args=[pk]) for v in ("change", "edit_file")
    )
    assert "Replaced scripts/add.py" in submit(root, page, add=Upload("add.py", b"2\n")).text
    assert "any of a/x, b/x" in submit(root, page, add=Upload("x", b"2")).text
    assert library.files_of(Skill.objects.get().current) == files | {"scripts/add.py": b"2\n"}

    script = f"{edit}?path=scripts/add.py"
    assert script in root.get(page).text
    opened = fields_of(root.get(script))
    submit(root, script, text="3\r\n"), submit(root, f"{edit}?path=b/x", text="4\r\n")
    assert "Someone changed" in root.post(script, opened | {"text": "5"}).text
    assert "not UTF-8 text" in root.get(f"{edit}?path=a/x", follow=True).text
    edited = {"scripts/add.py": b"3\n", "b/x": b"4\r\n"}
    assert library.files_of(Skill.objects.get().current) == files | edited


def test_a_form_that_is_too_large_names_the_limit_and_csrf_is_still_checked(staff):
    strict = Client(enforce_csrf_checks=True)
    strict.force_login(staff)
    page = reverse("admin:skills_app_skill_change", args=[save().skill.pk])
    many = [Upload(f"{number}.md", b"") for number in range(101)]
    assert "at most 100 files" in submit(strict, page, add=many).text
    assert "at most 1000 fields" in submit(strict, page, remove=["x"] * 1001).text
    for model, model_admin in admin.site._registry.items():
        if model._meta.app_label in ("agents_app", "skills_app"):
            for route in model_admin.urls:
                if route.name:
                    kwargs = dict.fromkeys(route.pattern.regex.groupindex, 1)
                    if "file_id" not in kwargs:
                        refused = strict.post(reverse(f"admin:{route.name}", kwargs=kwargs))
                        assert refused.status_code == 403 and "CSRF" in refused.text
