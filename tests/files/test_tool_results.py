import base64
import io
import json
from dataclasses import dataclass
from typing import Annotated

import pytest
from django.core.files.base import ContentFile
from django.test import Client
from django.urls import reverse
from PIL import Image
from pydantic import BaseModel, Field, PlainSerializer

from agents_app import ToolFile, ToolResult, tool
from agents_app.engine.lease import LeaseLost
from agents_app.mcp.http_server import images, run_tools
from agents_app.models import Attachment
from agents_app.services import attachments, conversations, export, turns
from agents_app.testing import Call, Fail, ScriptedModel, run_until_idle
from agents_app.tools.function import Tool, registered_tools
from agents_app.tools.results import as_result
from agents_app.turns.calls import states
from tests.api.conftest import Api
from tests.engine.support import logged
from tests.turns.support import ask, crash, declare, tool_parts, tool_results

from .samples import data_url, image
from .support import a_day_passes

PNG = image()
SEEN = {"type": "image_url", "image_url": {"url": data_url(PNG)}}


def images_in(request):
    contents = (m["content"] for m in request["messages"] if isinstance(m["content"], list))
    return [part for content in contents for part in content if part["type"] != "text"]


def drawing(result, **options):
    return declare(tool(name="draw", **options)(lambda: result))


def draw(owner, result, **options):
    with ScriptedModel(Call("draw"), "Drawn.") as model:
        run = ask(owner, drawing(result, **options))
    return run, tool_results(model.requests[1])[0]


@pytest.mark.parametrize("atomic", [False, True])
@pytest.mark.parametrize(
    "result",
    [PNG, {"chart": PNG}, ContentFile(PNG), ToolResult(1, files=[ToolFile("a", "image/png", PNG)])],
    ids=["bytes", "nested", "file", "result"],
)
def test_the_model_sees_an_image_and_the_log_has_no_bytes(owner, result, atomic):
    with ScriptedModel(Call("draw"), "Drawn.") as model:
        ask(owner, drawing(result, atomic=atomic))
    assert images_in(model.requests[1]) == [SEEN]
    assert "iVBOR" not in json.dumps(logged())
    assert Attachment.objects.get().expires_at is None


def test_who_can_open_it_and_for_how_long(owner, staff, django_user_model, stored_files):
    run, _content = draw(owner, ToolResult("Sales", files=[ContentFile(PNG, "sales.png")]))
    [file] = tool_parts(run)[0]["output"]["attachments"]
    key = file["providerMetadata"]["agents"]["id"]
    clerk = django_user_model.objects.create(username="clerk", is_staff=True)
    assert Api(owner).get(f"attachments/{key}/content/").content == PNG
    assert Api(clerk).get(f"attachments/{key}/content/").status_code == 404
    assert Api(owner).delete(f"attachments/{key}/").status_code == 409
    for write in (export.as_json, export.as_markdown):
        assert f"https://shop.test{file['url']}" in "".join(
            write(run.conversation, "https://shop.test")
        )

    client, address = Client(), reverse("admin:agents_app_conversation_file", args=[key])
    client.force_login(clerk)
    assert client.get(address).status_code == 403
    client.force_login(staff)
    page = reverse("admin:agents_app_conversation_change", args=[run.conversation_id])
    assert address in client.get(page).text
    assert (
        f'href="{address}"'
        in client.get(reverse("admin:agents_app_run_change", args=[run.pk])).text
    )
    assert client.get(address).content == PNG
    upload = attachments.store(run.conversation, "mine.txt", b"private")
    assert client.get(address.replace(key, str(upload.id))).status_code == 404

    a_day_passes()
    attachments.prune()
    assert stored_files() == [PNG]
    conversations.clear(run.conversation)
    assert client.get(address).status_code == 404
    attachments.prune()
    assert stored_files() == []


def test_other_files_and_files_past_a_limit(owner, settings):
    settings.AGENTS_MAX_FILE_BYTES, settings.AGENTS_MAX_FILES_PER_MESSAGE = 50, 3
    given = {"a.csv": b"x,y", "b.zip": b"PK\x00\xff", "c.txt": b"c" * 51, "d.txt": b"d"}
    run, text = draw(owner, ToolResult(files=[ContentFile(v, k) for k, v in given.items()]))
    for words in ("x,y", "the user can download it", "limit of 50 bytes", "1 more"):
        assert words in text
    files = tool_parts(run)[0]["output"]["attachments"]
    assert [file["mediaType"] for file in files] == ["text/plain", "application/octet-stream"]


def test_it_is_seen_in_later_turns_and_after_a_regenerate(owner):
    agent = drawing(PNG)
    with ScriptedModel(Call("draw"), "Drawn.", "Again.", "Later.") as model:
        first = ask(owner, agent)
        turns.regenerate(first.conversation)
        run_until_idle()
        ask(owner, agent)
    assert [images_in(request) for request in model.requests[1:]] == [[SEEN]] * 3
    assert Attachment.objects.count() == 1


def test_a_crash_before_the_result_leaves_one_file(owner, monkeypatch, stored_files):
    def die(*args, **kwargs):
        raise LeaseLost

    with ScriptedModel(Call("draw"), "Drawn.") as model:
        with monkeypatch.context() as patch:
            patch.setattr(states, "succeed", die)
            run = ask(owner, drawing(PNG, read_only=True))
        crash(run)
        run_until_idle()
    assert images_in(model.requests[1]) == [SEEN]
    a_day_passes()
    attachments.prune()
    assert stored_files() == [PNG]


def test_a_model_that_refuses_images_gets_a_note(owner):
    agent, refusal = drawing(PNG), Fail(400, "This model does not support image input.")
    with ScriptedModel(Call("draw"), refusal, "Drawn.", "Later.") as model:
        assert [ask(owner, agent).status for _ in range(2)] == ["completed"] * 2
    assert all("you cannot see images" in tool_results(r)[0] for r in model.requests[2:])


def test_an_imitation_reaches_no_other_conversation(owner):
    run, _content = draw(owner, PNG)
    _other, content = draw(owner, tool_parts(run)[0]["output"])
    assert "no longer stored" in content


def test_an_image_inside_a_dataclass_is_a_file():
    @dataclass
    class Chart:
        title: str
        picture: bytes

    result = as_result(Chart("Sales", PNG))
    assert result.content == {"title": "Sales", "picture": "image-1.png"}
    assert [file.data for file in result.files] == [PNG]


@pytest.mark.parametrize("mode", ["utf8", "base64"])
def test_a_pydantic_model_gives_up_its_files_but_not_those_that_it_excludes(mode):
    class Chart(BaseModel, ser_json_bytes=mode):
        picture: bytes = Field(serialization_alias="png")
        private: bytes = Field(PNG + b"private", exclude=True)

    class Report(BaseModel, ser_json_bytes=mode):
        pin: Annotated[str, PlainSerializer(lambda _: "****", when_used="json")] = "1234"
        charts: list[Chart]
        table: ToolFile

    table = ToolFile("a.csv", "text/csv", b"x,y")
    result = as_result(Report(charts=[Chart(picture=PNG)], table=table))
    assert result.content == {"pin": "****", "charts": [{"png": "image-1.png"}], "table": "a.csv"}
    assert [file.data for file in result.files] == [PNG, b"x,y"]


def test_images_and_pdfs_are_files_however_they_are_held(tmp_path):
    (path := tmp_path / "sales.png").write_bytes(PNG)
    with path.open("rb") as opened:
        assert as_result(opened).files == [ToolFile("sales.png", "image/png", PNG)]
    result = as_result([io.BytesIO(PNG), Image.new("CMYK", (3, 2)), iter([PNG]), b"%PDF-1.7"])
    assert result.content == ["image-1.png", "image-2.png", ["image-3.png"], "file-4.pdf"]
    assert Image.open(io.BytesIO(result.files[1].data)).size == (3, 2)


def test_an_mcp_client_gets_the_images_that_fit(owner, monkeypatch):
    files = [ContentFile(b"x,y", "a.csv"), ContentFile(image(side=60)), ContentFile(PNG)]
    made = Tool(lambda: ToolResult("Sales", files=files), name="draw", exposed=True)
    monkeypatch.setitem(registered_tools, "tests.draw", made)
    monkeypatch.setattr(images, "MAX_IMAGE_BYTES", 9000)
    run = run_tools.start(owner, "draw", {})
    run_until_idle()
    result = run_tools.result_of(owner, str(run.pk))
    block = {"type": "image", "data": base64.b64encode(PNG).decode(), "mimeType": "image/png"}
    assert result["content"][1:] == [block]
    assert len(result["structuredContent"]["attachments"]) == 3
