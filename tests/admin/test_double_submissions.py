import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.contrib import admin
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connection
from django.test import Client
from django.urls import reverse

from agents_app.auth import tokens
from agents_app.models import AgentRecord, ApiToken, Schedule, Submission, WebhookEndpoint
from agents_app.models.fields import decrypt
from agents_app.webhooks import signing
from skills_app.admin_guards import submissions
from skills_app.admin_guards.forms import GuardedForm
from skills_app.models import SkillVersion
from tests.skills.support import manifest, zipped

from .pages import fields_of, posting_forms
from .support import url

OURS = [
    model_admin
    for model, model_admin in admin.site._registry.items()
    if model._meta.app_label in ("agents_app", "skills_app")
]
SCHEDULE = {"input": "Count the nails.", "every": "3600"}


def token_form(client):
    return fields_of(client.get(url("apitoken", "add")))


@pytest.mark.parametrize("model_admin", OURS, ids=str)
def test_every_route_and_form_of_every_admin_is_guarded(root, model_admin):
    assert all(route.callback.acts_once for route in model_admin.urls)
    for route in model_admin.urls:
        if route.name and not route.pattern.converters:
            page = root.get(reverse(f"admin:{route.name}"))
            assert all("_page_id" in fields for _action, fields in posting_forms(page))
            request = page.wsgi_request
    if model_admin.has_add_permission(request):
        assert issubclass(model_admin.get_form(request), GuardedForm)


def test_a_token_is_made_once_and_both_responses_show_it(root, staff):
    fields = token_form(root)
    first, second = (root.post(url("apitoken", "add"), fields) for _ in range(2))
    secret = first.context["secret"]
    assert secret in second.text and "no-store" in second["Cache-Control"]
    assert ApiToken.objects.count() == 1 and tokens.authenticate(secret) == staff
    assert secret not in str(Submission.objects.values_list())

    root.post(url("apitoken", "add"), token_form(root))
    root.post(url("apitoken", "add"), fields | {"name": "Another"})
    assert ApiToken.objects.count() == 3


def test_a_secret_is_shown_again_to_nobody_else_and_not_for_long(root, limited, monkeypatch):
    fields = token_form(root)
    secret = root.post(url("apitoken", "add"), fields).context["secret"]
    monkeypatch.setattr(submissions, "REPLAY_SECONDS", -1)
    late = root.post(url("apitoken", "add"), fields, follow=True)
    assert secret not in late.text and "already sent" in late.text
    assert ApiToken.objects.count() == 1
    monkeypatch.undo()
    for other in (limited("add_apitoken"), Client()):
        assert secret not in other.post(url("apitoken", "add"), fields).text


def test_a_second_rotation_does_not_drop_the_secret_in_use(root, owner):
    endpoint = WebhookEndpoint(url="https://example.com/hook", user=owner)
    in_use = signing.register(endpoint)
    rotate = url("webhookendpoint", "rotate", endpoint)
    page = url("webhookendpoint", "change", endpoint)

    def confirmation():
        return fields_of(root.post(rotate, fields_of(root.get(page), rotate)))

    fields, other_tab = confirmation(), confirmation()
    root.post(rotate, fields)
    second = root.post(rotate, fields)
    assert "so it was kept" in root.post(rotate, other_tab, follow=True).text
    endpoint.refresh_from_db()
    assert decrypt(endpoint.previous_secret) == in_use and decrypt(endpoint.secret) in second.text
    assert root.post(rotate, confirmation()).context["secret"] not in second.text


def test_a_repeat_gets_the_first_ones_redirect_and_messages(root, storeman):
    page = url("schedule", "add")
    fields = fields_of(root.get(page)) | SCHEDULE | {"agent": storeman.pk}
    first = root.post(page, fields)
    del root.cookies["messages"]
    second = root.post(page, fields, follow=True)
    assert second.redirect_chain == [(first.url, 302)]
    assert "Created " in second.text and "already sent" in second.text

    run_now = {"action": "run_selected", "_selected_action": Schedule.objects.get().pk}
    fields = fields_of(root.get(url("schedule"))) | run_now
    for _ in range(2):
        shown = root.post(url("schedule"), fields, follow=True)
    assert "Started 1 schedule." in shown.text and "already sent" in shown.text


def test_a_refused_form_can_be_sent_again(root, storeman):
    page = url("agentrecord", "add")
    fields = fields_of(root.get(page)) | {"slug": "storeman", "audience": "everyone"}
    assert root.post(page, fields).context["errors"]
    storeman.delete()
    assert [root.post(page, fields).status_code for _ in range(2)] == [302, 302]
    assert AgentRecord.objects.filter(slug="storeman").count() == 1


def test_an_upload_is_told_apart_by_its_content(root):
    page = reverse("admin:skills_app_skill_upload")
    fields = fields_of(root.get(page))
    one, two = (zipped({"SKILL.md": manifest(body=body)}) for body in ("One", "Two"))
    for content in (one, two, one):
        root.post(page, fields | {"archive": SimpleUploadedFile("a.zip", content)})
    assert SkillVersion.objects.count() == 2


def test_a_request_that_failed_is_not_tried_again_blindly(root, monkeypatch):
    fields = token_form(root)
    with monkeypatch.context() as patched, pytest.raises(ZeroDivisionError):  # noqa: PT012
        patched.setattr(tokens, "create", lambda *args: 1 / 0)
        root.post(url("apitoken", "add"), fields)
    assert "whether it took effect" in root.post(url("apitoken", "add"), fields, follow=True).text
    assert not ApiToken.objects.exists()


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("atomic_requests", [False, True])
def test_requests_that_arrive_together_share_one_outcome(root, monkeypatch, atomic_requests):
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", atomic_requests)
    fields, together = token_form(root), threading.Barrier(4)

    def send(_number):
        client = Client()
        client.cookies.update(root.cookies)
        together.wait()
        try:
            return client.post(url("apitoken", "add"), fields).text
        finally:
            connection.close()

    with ThreadPoolExecutor(4) as pool:
        (page,) = set(pool.map(send, range(4)))
    assert ApiToken.objects.get().prefix in page
