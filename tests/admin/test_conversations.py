import re

from django.urls import reverse

from agents_app.engine import transitions
from agents_app.engine.changes import changing
from agents_app.models import Conversation, Run
from agents_app.services import turns
from agents_app.testing import Call, Fail, Reply

from .support import HOSTILE, ask, url


def transcript(client, run, query=""):
    return client.get(url("conversation", "change", run.conversation) + query).text


def test_the_transcript_shows_each_kind_of_part(root, owner):
    thinking = Reply(reasoning="Let me count.", calls=[Call("stock_level", item="nails")])
    run = ask(owner, "Nails?", thinking, "We have **plenty**.")
    page = transcript(root, run)
    for shown in ("Let me count.", "&quot;left&quot;: 41", "<strong>plenty</strong>"):
        assert shown in page
    assert url("run", "change", run) in page and "superseded" not in page
    turns.regenerate(run.conversation)
    assert ">superseded<" in transcript(root, run)


def test_a_failure_with_no_answer_is_shown(root, owner):
    run = ask(owner, "Hello", Fail(401))
    page = transcript(root, run)
    assert ">failed<" in page and run.error[:15] in page


def test_the_answer_in_flight_is_shown(root, owner):
    run = ask(owner, "Hello")
    transitions.claim(run.id, 1)
    with changing(Run.objects.filter(pk=run.pk)) as change:
        change.log({"type": "text-start", "id": "0"})
        change.log({"type": "text-delta", "id": "0", "delta": "So far"})
    for page in (transcript(root, run), root.get(url("run", "change", run)).text):
        assert "So far" in page and ">running<" in page


def test_paging_shows_each_message_once(root, owner, monkeypatch):
    monkeypatch.setattr("agents_app.admin.transcript.PAGE_SIZE", 3)
    runs = [ask(owner, f"q{number}", f"a{number}") for number in range(4)]
    seen, query = [], "?before=junk"
    while query:
        page = transcript(root, runs[0], query)
        seen = re.findall(r'(?:"auto">|<p>)([qa]\d)<', page) + seen
        query = "".join(re.findall(r'href="(\?before=\d+)"', page))
    assert seen == ["q0", "a0", "q1", "a1", "q2", "a2", "q3", "a3"]


def test_hostile_text_stays_text(root, owner, storeman):
    storeman.name = HOSTILE
    storeman.save()
    reply = Reply(HOSTILE, reasoning=HOSTILE, calls=[Call("stock_level", item=HOSTILE)])
    run = ask(owner, HOSTILE, reply, Fail(400, HOSTILE))
    for model, obj in [("run", run), ("conversation", run.conversation), ("agentrecord", storeman)]:
        addresses = [url(model), url(model, "change", obj)]
        for address in addresses + ([] if obj is run else [url(model, "delete", obj)]):
            page = root.get(address).text
            assert "&lt;img" in page and "<img src=x" not in page and "<script>" not in page


def test_search(root, owner, outsider):
    mine = ask(owner, "About nails", "They have been **délivered**.").conversation
    ask(outsider, "About screws")
    for term in ("NAILS", "been delivered", "owner", str(mine.pk)):
        assert list(root.get(url("conversation"), {"q": term}).context["cl"].result_list) == [mine]


def test_permissions(limited, owner):
    run = ask(owner, "Hello", "Private words.")
    detail, delete = (url("conversation", v, run.conversation) for v in ("change", "delete"))
    assert limited("view_run").get(detail).status_code == 403
    reader = limited("view_conversation")
    page = reader.get(detail).text
    assert "Private words." in page and url("run", "change", run) not in page
    assert reader.post(delete, {"post": "yes"}).status_code == 403


def test_deleting_stops_the_turn_first(limited, owner, monkeypatch):
    one, other = ask(owner, "One"), ask(owner, "Two", conversation="other")
    stopped, cancel = [], transitions.cancel
    monkeypatch.setattr(transitions, "cancel", lambda pk: stopped.append(pk) or cancel(pk))
    client = limited("view_conversation", "delete_conversation")
    client.post(url("conversation", "delete", one.conversation), {"post": "yes"})
    chosen = {"action": "delete_selected", "_selected_action": other.conversation_id}
    client.post(url("conversation"), {**chosen, "post": "yes"})
    assert stopped == [one.id, other.id] and not Conversation.objects.exists()


def test_deleting_a_user_counts_their_history(limited, owner, django_user_model):
    ask(owner, "Hello", Call("stock_level", item="nails"), "Hi.")
    ask(owner, "Still queued")
    client = limited("delete_user", "delete_conversation")
    address = reverse("admin:auth_user_delete", args=[owner.pk])
    page = client.get(address).text
    assert "Runs: 2" in page and "log of" not in page and "stock_level" not in page
    client.post(address, {"post": "yes"})
    assert not django_user_model.objects.filter(pk=owner.pk).exists()
