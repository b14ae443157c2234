import re

import pytest
from django.contrib.admin.models import LogEntry

from agents_app.models import WebhookDelivery, WebhookEndpoint
from agents_app.testing import run_until_idle
from tests.admin.support import HOSTILE, queries, url

from .support import answer, skip_the_pause

ADD = url("webhookendpoint", "add")
ON = {"enabled": "on", "on_ending": "on"}


def secret_in(response):
    assert "no-store" in response["Cache-Control"]
    return re.search(r"whsec_[^<]+", response.text)[0]


def test_a_secret_is_shown_once_and_kept_only_encrypted(root, receiver, owner):
    first = secret_in(root.post(ADD, {"url": receiver.url, "user": owner.pk, **ON}))
    endpoint = WebhookEndpoint.objects.get()
    second = secret_in(root.post(url("webhookendpoint", "rotate", endpoint)))
    answer(owner)
    assert first != second and receiver.posts[0].event(first) == receiver.posts[0].event(second)
    kept = [*WebhookEndpoint.objects.values(), *LogEntry.objects.values(), root.cookies]
    assert "whsec_" not in str(kept) + root.get(url("webhookendpoint", "change", endpoint)).text


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"url": "ftp://127.0.0.1/"}, "url"),
        ({"url": "http://me:pw@127.0.0.1/"}, "url"),
        ({"url": "http://127.0.0.1:99999/"}, "url"),
        ({"url": "http://[::1/"}, "url"),
        ({"url": "hook"}, "url"),
        ({"user": ""}, "user"),
        ({"everyone": "on"}, "user"),
        ({"on_ending": ""}, "on_ending"),
    ],
)
def test_bad_input_names_the_field(root, receiver, owner, change, field):
    response = root.post(ADD, {"url": receiver.url, "user": owner.pk, **ON, **change})
    assert list(response.context["adminform"].form.errors) == [field]


def test_a_host_needs_no_dot():
    field = WebhookEndpoint._meta.get_field("url")
    assert field.clean("http://my_app:8000/hook", None) == "http://my_app:8000/hook"


def test_only_superusers_control_endpoints_that_hear_everyone(limited, receiver):
    client = limited("add_webhookendpoint", "change_webhookendpoint")
    client.post(ADD, {"url": receiver.url, "everyone": "on", **ON})
    assert not WebhookEndpoint.objects.exists()
    receiver.register(everyone=True)
    for view in ("change", "rotate"):
        address = url("webhookendpoint", view, WebhookEndpoint.objects.get())
        assert client.post(address, {"url": receiver.url, **ON}).status_code == 403


def test_the_log_and_redelivery_follow_permissions(limited, receiver, owner):
    receiver.register(user=owner)
    answer(owner, "Private words")
    delivery = WebhookDelivery.objects.get()
    page, again = (url("webhookdelivery", view, delivery) for view in ("change", "redeliver"))
    viewer = limited("view_webhookdelivery")
    operator = limited("change_webhookdelivery", "view_conversation")
    assert limited().get(page).status_code == viewer.post(again).status_code == 403
    assert "204" in viewer.get(page).text and "Private words" not in viewer.get(page).text
    assert "Private words" in operator.post(again, follow=True).text
    run_until_idle()
    first, second = receiver.posts
    assert (first.id, first.body) == (second.id, second.body)
    for term in (first.id, delivery.run_id, "owner"):
        assert viewer.get(url("webhookdelivery"), {"q": term}).context["cl"].result_count == 1


def test_redelivering_ends_the_wait_for_a_retry_but_not_an_attempt(root, receiver, owner):
    receiver.register(user=owner)
    receiver.answers += [500, 500]
    answer(owner)
    delivery = WebhookDelivery.objects.get()
    assert "Next attempt" in root.get(url("webhookdelivery", "change", delivery)).text
    again = url("webhookdelivery", "redeliver", delivery)
    assert "Queued 1 delivery." in root.post(again, follow=True).text
    assert "It is being sent now." in root.post(again, follow=True).text
    run_until_idle()
    assert (len(receiver.posts), WebhookDelivery.objects.get().failures) == (2, 1)
    (run,) = root.get(url("run"), {"kind": "webhook"}).context["cl"].result_list
    assert root.get(url("run", "change", run)).status_code == 200


def test_queries_stay_flat(root, receiver, owner):
    def count(address):
        return len(queries(root, address))

    receiver.register(user=owner)
    receiver.answers += [500] * 9
    answer(owner)
    pages = [
        url("webhookendpoint"),
        url("webhookdelivery"),
        url("webhookdelivery", "change", WebhookDelivery.objects.get()),
        url("webhookendpoint", "delete", WebhookEndpoint.objects.get()),
    ]
    few = list(map(count, pages))
    receiver.register(user=owner)
    answer(owner)
    skip_the_pause()
    assert list(map(count, pages)) == few


def test_from_registering_to_redelivering(page, live_server, owner, receiver, shoot):
    page.goto(f"{live_server}{ADD}")
    page.locator("#id_url").fill(receiver.url)
    page.get_by_label("Hears about everyone").check()
    page.get_by_role("button", name="Save").click()
    page.get_by_role("link", name="Back to the endpoints").click()
    page.get_by_role("link", name=str(WebhookEndpoint.objects.get())).click()
    shoot("endpoint")
    form = page.url
    page.get_by_role("button", name="Rotate the secret").click()
    page.get_by_role("button", name="Yes").click()
    secret = page.locator(".agents-secret").inner_text()
    shoot("secret")
    receiver.answers += [500, "drop"]
    answer(owner, HOSTILE)
    skip_the_pause()
    page.goto(form)
    page.get_by_role("link", name="Deliveries", exact=True).click()
    shoot("log")
    page.get_by_role("link", name=str(WebhookDelivery.objects.get())).click()
    page.get_by_role("button", name="Redeliver now").click()
    page.get_by_text("Queued 1 delivery.").wait_for()
    shoot("delivery")
    assert "<script>" in page.locator(".agents-arguments").inner_text()
    run_until_idle()
    assert receiver.posts[2].event(secret)["data"]["output"] == HOSTILE


def test_staff_hear_only_what_they_may_read_and_only_at_public_addresses(limited, receiver, owner):
    form = {"url": receiver.url, "user": owner.pk, **ON}
    receiver.register(user=owner, enabled=False)
    change = url("webhookendpoint", "change", WebhookEndpoint.objects.get())
    client = limited("add_webhookendpoint", "change_webhookendpoint")
    assert "permission to view conversations" in client.post(ADD, form).text
    assert client.post(change, form).status_code == 403
    limited("add_webhookendpoint", "view_conversation").post(ADD, form)
    answer(owner)
    assert receiver.posts == []
    assert "private, loopback" in WebhookDelivery.objects.get().attempts.get().error


def test_the_page_tells_of_a_pause_and_of_a_410(root, receiver, owner):
    receiver.register(user=owner)
    receiver.answers += [(503, "3600"), 410]
    page = url("webhookendpoint", "change", WebhookEndpoint.objects.get())
    answer(owner)
    assert "asked for a pause" in root.get(page).text
    moved = {"url": f"{receiver.url}/new", "user": owner.pk, **ON}
    root.post(page, moved)
    answer(owner)
    assert receiver.posts[1].path == "/hook/new" and "answered 410 Gone" in root.get(page).text
    root.post(page, moved)
    assert "agents-notice" not in root.get(page).text
