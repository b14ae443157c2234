import json
from base64 import b64encode

from django.db import connection

from agents_app import TurnRefused
from tests.engine.support import logged

CARD = "4111111111111111"
MEMBERS = {}


def tenants_of(user):
    return MEMBERS.get(user.username, ())


def redact(self, text, ctx):
    if "forbidden" in text:
        raise TurnRefused("We cannot discuss that.")
    return text.replace(CARD, "[card]")


def stored():
    """Every value in the database as text, by table."""
    tables = {}
    with connection.cursor() as cursor:
        for table in connection.introspection.table_names():
            cursor.execute(f'SELECT * FROM "{table}"')
            values = (value for row in cursor.fetchall() for value in row)
            tables[table] = [str(bytes(v) if isinstance(v, memoryview) else v) for v in values]
    return tables | {"agents_app_logbatch": [*map(str, logged())]}  # A folded log is compressed.


def tables_with(text):
    return [table for table, values in stored().items() if any(text in v for v in values)]


def question(id, text, *files):
    parts = [
        {"type": "file", "filename": name, "url": f"data:;base64,{b64encode(data).decode()}"}
        for name, data in files
    ]
    return {"id": id, "role": "user", "parts": [*parts, {"type": "text", "text": text}]}


def request(id, *messages, **body):
    init = {"body": json.dumps({"messages": messages, **body})}
    return {"type": "cf_agent_use_chat_request", "id": id, "init": init}
