"""A file that does not fit in a request is searched and read in pieces."""

import re

from agents_app.engine.lease import LeaseLost
from agents_app.models import AgentRecord, Run
from agents_app.testing import Call, ScriptedModel, run_until_idle
from agents_app.turns import loop
from tests.turns.support import crash, tool_results

LINES = [f"Order {number} was delivered on time." for number in range(3000)]
LINES[1500] = "Order 1500 was left at the Café Müller. 包裹已经退回仓库。"
TEXT = "\n".join(LINES)


def send(api, text):
    upload = api.upload(text.encode(), "orders.txt").json()
    api.submit("Where is it?", attachments=[upload["id"]])
    run_until_idle()


def offered(request):
    return [tool["function"]["name"] for tool in request.get("tools", [])]


def test_the_tools_come_with_a_long_file_and_reach_all_of_it(api):
    AgentRecord.objects.update(context_window=20_000)
    middle = TEXT.index(LINES[1500])
    steps = [
        Call("search_attachment", file="orders.txt", query="which order cafe MULLER"),
        Call("search_attachment", file="orders.txt", query="退回的包裹"),
        Call("read_attachment", file="orders.txt", start=middle),
        Call("read_attachment", file="orders.txt", start=len(TEXT) - 8),
        Call("read_attachment", file="orders.txt", start=len(TEXT)),
        Call("read_attachment", file="other.txt"),
    ]
    with ScriptedModel("Short.", *steps, "Found.") as model:
        send(api, "A short one.")
        send(api, TEXT)
    assert offered(model.requests[0]) == []
    assert offered(model.requests[1]) == ["search_attachment", "read_attachment"]
    shown = model.requests[1]["messages"][-1]["content"]
    assert re.search(r"on time\.\n\[These are the first \d+ of \d+ characters", shown)
    words, pairs, piece, end, beyond, unknown = (tool_results(r)[-1] for r in model.requests[2:])
    assert words.split("\n")[1] == pairs.split("\n")[1] == f"[start={middle}] {LINES[1500]}"
    following = int(re.search(r"Go on with start=(\d+)", piece)[1])
    assert piece.startswith(f"{TEXT[middle:following]}[Characters")
    assert end.startswith("on time.") and "This is the end" in end
    assert "has only" in beyond and "No attached file" in unknown


def test_a_call_outlives_its_worker(api, monkeypatch):
    def die(*args):
        raise LeaseLost

    AgentRecord.objects.update(context_window=20_000)
    with ScriptedModel(Call("search_attachment", file="orders.txt", query="Café"), "Yes.") as model:
        with monkeypatch.context() as patch:
            patch.setattr(loop, "run_calls", die)
            send(api, TEXT)
        crash(Run.objects.get(kind="turn"))
        run_until_idle()
    assert LINES[1500] in tool_results(model.requests[1])[0]
