from agents_app.models import Conversation, Run
from agents_app.testing import ScriptedModel, run_until_idle

from .conftest import Api, answered, refusal

HISTORY = "/agents/helper/default/get-messages"


def texts(messages):
    return [message["parts"][-1]["text"] for message in messages]


def test_a_conversation_is_opened_renamed_and_deleted(api):
    body = {"agent": "helper", "name": "trip", "title": "A trip"}
    created, again = api.post("conversations/", body), api.post("conversations/", body)
    assert (created.status_code, again.status_code) == (201, 200)
    assert created.json() == again.json()
    assert set(created.json()) == {
        "id",
        "tenant",
        "created_at",
        "active_at",
        "pinned",
        "unread",
        *body,
    }
    assert body.items() < created.json().items()

    path = f"conversations/{created.json()['id']}/"
    assert api.patch(path, {"title": " To\nRome\0"}).json()["title"] == "To Rome\ufffd"
    assert api.get(path).json()["title"] == "To Rome\ufffd"
    assert refusal(api.patch(path, {"title": " "})) == (400, "invalid", "title")

    api.submit(conversation="trip")
    assert api.delete(path).status_code == 204
    assert api.get(path).status_code == 404
    assert not Run.objects.exists()


def test_a_refused_title_creates_nothing(api):
    response = api.post("conversations/", {"agent": "helper", "title": "x" * 201})
    assert refusal(response) == (400, "invalid", "title")
    assert not Conversation.objects.exists()


def test_the_list_has_used_conversations_latest_active_first(api):
    assert api.post("conversations/", {"agent": "helper"}).json()["active_at"] is None
    for name in "abca":
        api.submit(conversation=name)
    api.submit(agent="assistant", conversation="d")
    pages = api.pages("conversations/?agent=helper&limit=2")
    assert [[row["name"] for row in page] for page in pages] == [["a", "c"], ["b"]]


def test_messages_are_paged_newest_first(api, owner):
    answered(owner, "Q1", "A1")
    path = f"conversations/{answered(owner, 'Q2', 'A2').conversation_id}/messages/"
    first, second = api.pages(f"{path}?limit=3")
    assert (texts(first), texts(second)) == (["A2", "Q2", "A1"], ["Q1"])
    older = api.pages(f"{path}?limit=1&before={first[1]['id']}")
    assert [texts(page) for page in older] == [["A1"], ["Q1"]]
    assert refusal(api.get(f"{path}?before=unknown")) == (404, "not_found", "before")


def test_html_is_added_to_answers_only_when_asked_for(api, owner):
    run = answered(owner, "**Q**", "**A** <script>alert(1)</script>")
    path = f"conversations/{run.conversation_id}/messages/"
    answer, question = api.get(f"{path}?html=1").json()["results"]
    assert "<strong>A</strong> &lt;script&gt;" in answer["parts"][-1]["html"]
    assert "html" not in question["parts"][-1]
    assert '"html"' not in api.get(path).text


def test_regenerating_replaces_the_last_answer(api, owner):
    path = f"conversations/{answered(owner, 'Q', 'First').conversation_id}/regenerate/"
    assert api.post(path).json()["status"] == "queued"
    assert refusal(api.post(path)) == (409, "conflict", None)
    with ScriptedModel("Second"):
        run_until_idle()
    assert texts(api.get(HISTORY).json()) == ["Q", "Second"]


def test_the_history_of_a_new_conversation_is_empty_and_creates_nothing(api):
    assert api.get(HISTORY).json() == []
    assert not Conversation.objects.exists()


def test_only_listed_origins_may_read_the_history(api, settings):
    listed = {"Origin": "https://app.example"}
    settings.AGENTS_ALLOWED_ORIGINS = [listed["Origin"]]
    preflight = Api().options(HISTORY, headers=listed)
    assert preflight.status_code == 204
    for response in (
        preflight,
        api.get(HISTORY, headers=listed),
        Api().get(HISTORY, headers=listed),
    ):
        assert response["Access-Control-Allow-Origin"] == listed["Origin"]
        assert "Access-Control-Allow-Credentials" not in response
        assert "Origin" in response["Vary"]
    assert "Access-Control-Allow-Origin" not in api.get(HISTORY, headers={"Origin": "null"})
    assert "Access-Control-Allow-Origin" not in api.get("runs/", headers=listed)
