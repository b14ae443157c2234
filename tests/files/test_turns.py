"""Files in turns whose model has little room, or cannot take them."""

import pytest

from agents_app.models import AgentRecord
from agents_app.testing import Fail, ScriptedModel, run_until_idle
from tests.files.samples import image

QUESTION = " ".join(f"word{number}" for number in range(800))


def send(api, text, **files):
    ids = [api.upload(data, name).json()["id"] for name, data in files.items()]
    run = api.post("runs/", {"agent": "helper", "input": text, "attachments": ids}).json()
    run_until_idle()
    return api.get(f"runs/{run['id']}/").json()


def test_long_files_share_the_room_and_what_was_typed_stays_whole(api):
    AgentRecord.objects.update(context_window=8000)
    with ScriptedModel("Read.") as model:
        send(api, QUESTION, short=b"brief", one=b"1 " * 9000, two=b"2 " * 9000)
    content = model.requests[0]["messages"][-1]["content"]
    assert QUESTION in content and "\nbrief\n" in content
    assert content.count("These are the first") == 2 and content.count("[End of") == 3


@pytest.mark.parametrize(
    ("replies", "status", "still_sent"),
    [
        ([Fail(400, "Invalid content type."), "Blind."], "completed", False),
        ([Fail(500, "image input is not supported"), "Blind."], "completed", False),
        ([Fail(429, "Rate limit for llama-vision."), "Seen."], "completed", True),
        ([Fail(400, "Bad temperature.")] * 2, "failed", True),
    ],
)
def test_images_are_withheld_only_from_a_model_that_refuses_them(api, replies, status, still_sent):
    with ScriptedModel(*replies, "Next.") as model:
        assert send(api, "Look.", photo=image())["status"] == status
        assert send(api, "And?")["output"] == "Next."
    assert ("data:image/png" in str(model.requests[-1])) == still_sent
