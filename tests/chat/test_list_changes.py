"""The socket that tells a page with no open conversation that its list has changed."""

import pytest
from websockets.exceptions import ConnectionClosed

from agents_app.services import tickets

pytestmark = pytest.mark.full

CHANGED = "agents_list_changed"


def test_only_the_owner_is_told_and_only_that_it_changed(server, dial, name):
    mine, theirs = (dial(f"view=page&token={server.token(user)}", "") for user in (name, "bob"))
    for socket in (mine, theirs):
        socket.until_type(CHANGED)
    chat = dial(f"token={server.token(name)}")
    chat.sync()
    chat.send("cf_agent_chat_clear")
    assert mine.receive() == {"type": CHANGED}
    theirs.send("agents_ping")
    assert theirs.receive() == {"type": "agents_pong"}
    assert CHANGED not in [frame["type"] for frame in chat.sync()]


@pytest.mark.parametrize(
    ("query", "origin", "code"),
    [
        ("view=page", None, 4401),
        ("view=page&invitation=any", None, 4403),
        (f"view=page&token={tickets.PREFIX}any", None, 4401),
        ("view=page", "https://other.example", 4403),
        ("", None, 4404),
    ],
)
def test_it_is_refused_like_any_other(dial, query, origin, code):
    with pytest.raises(ConnectionClosed) as closed:
        dial(query, "", origin=origin).socket.recv(30)
    assert closed.value.rcvd.code == code
