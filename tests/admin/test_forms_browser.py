import threading

from django.urls import reverse

from agents_app.models import WebhookEndpoint
from agents_app.models.fields import decrypt
from agents_app.webhooks import signing
from skills_app import library
from skills_app.admin_guards.submissions import Submitted
from skills_app.models import Skill
from tests.skills.support import manifest, save

from .support import url


def test_a_double_click_and_a_reload_rotate_once(page, live_server, owner, shoot, monkeypatch):
    endpoint = WebhookEndpoint(url="https://example.com/hook", user=owner)
    in_use, claim, both = signing.register(endpoint), Submitted.claim, threading.Barrier(2)

    def claim_together(submitted):
        both.wait(20)
        return claim(submitted)

    page.goto(f"{live_server}{url('webhookendpoint', 'change', endpoint)}")
    page.get_by_role("button", name="Rotate the secret").click()
    page.get_by_role("button", name="Yes").wait_for()
    with monkeypatch.context() as patched:
        patched.setattr(Submitted, "claim", claim_together)
        page.get_by_role("button", name="Yes").dblclick(delay=200)
        shown = page.locator(".agents-secret").inner_text()
    page.reload()
    assert page.locator(".agents-secret").inner_text() == shown
    shoot("rotated")
    endpoint.refresh_from_db()
    assert (decrypt(endpoint.secret), decrypt(endpoint.previous_secret)) == (shown, in_use)


def test_a_stale_form_keeps_the_text_and_asks_for_the_files(page, live_server, shoot):
    skill = save().skill
    page.goto(f"{live_server}{reverse('admin:skills_app_skill_change', args=[skill.pk])}")
    page.fill("#id_text", manifest(body="Mine"))
    page.set_input_files("#id_add", {"name": "a.txt", "mimeType": "text/plain", "buffer": b"1"})
    library.set_enabled(Skill.objects.all(), False)
    page.click("[name=_save]")
    page.get_by_text("after you opened this form").wait_for()
    shoot("conflict")
    page.get_by_label("Save without it").check()
    page.click("[name=_save]")
    page.get_by_text("was changed successfully").wait_for()
    skill.refresh_from_db()
    assert not skill.enabled and "Mine" in skill.current.text
