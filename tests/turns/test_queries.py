"""Each query costs every turn a trip to the database. Add one only on purpose."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from agents_app import tool
from agents_app.chat import handler
from agents_app.cleaning import to_json
from agents_app.db import sql
from agents_app.engine import runner, transitions, wakeups
from agents_app.engine.execution import execute
from agents_app.engine.lease import Lease
from agents_app.engine.log import Tail
from agents_app.services.conversations import open_conversation
from agents_app.testing import Call, ScriptedModel
from agents_app.usage import prices
from tests.chat.support import user_message

from .support import declare

# For a turn, and for each tool call in it. SQLite sends apart some that PostgreSQL gets together.
TURN, CALL = {"postgresql": (10, 8), "sqlite": (21, 15)}[connection.vendor]


@pytest.mark.parametrize("calls", [0, 2])
def test_a_turn_makes_this_many_queries_however_long_its_history(
    transactional_db, owner, monkeypatch, calls
):
    monkeypatch.setattr(prices, "CACHE_SECONDS", 3600)
    prices.forget()  # An earlier test may have changed a price, which suspends the cache.
    conversation = open_conversation(owner, declare(tool(name="ping")(lambda: "ok")), "default")

    def take_turn(number):
        body = to_json({"messages": [user_message("Hello")]})
        frame = {"id": number, "init": {"body": body}}
        run = handler.start_turn(conversation, owner, frame)[0].run
        tail = Tail()
        wanted = sql.Next("nobody", run.priority, "", run.priority, "")
        execute(Lease(transitions.claim_next(wanted, 0, tail), tail=tail))

    replies = [*[Call("ping")] * calls, "Done."]
    with ScriptedModel(*replies * 6), wakeups.muted(), runner.inline():
        for number in "12345":
            take_turn(number)
        with CaptureQueriesContext(connection) as captured:
            take_turn("6")
    queries = [
        query["sql"] for query in captured if not query["sql"].startswith(("BEGIN", "COMMIT"))
    ]
    assert len(queries) == TURN + CALL * calls
