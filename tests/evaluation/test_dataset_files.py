import csv
import io
import json
import random

import pytest

from agents_app.errors import InvalidInput
from agents_app.evaluation import case_fields, dataset_files
from agents_app.evaluation.dataset_files import read, write
from agents_app.models import Case

ROWS = [
    [" Name", "INPUT ", "Expected Tools", "expected-fields", "# notes", ""],
    ["Café", 'Où est ma "commande"; déjà payée,\nsvp?', "find_order, *", "team = é\nurgent=true"],
    [],
    ["name", "input", "expected_tools", "expected_fields", "# notes", ""],
    ["", "", "", "", "", ""],
    ["", "Größe 42 für 5 €", "[]", "", "mine", ""],
]
READ = [
    {
        "name": "Café",
        "input": ROWS[1][1],
        "expected_fields": {"team": "é", "urgent": True},
        "expected_tools": ["find_order", "*"],
    },
    {"input": ROWS[5][1], "expected_tools": []},
]


def contents(cases):
    return [json.loads(line) for line in write("any.jsonl", cases)]


@pytest.mark.parametrize(
    ("delimiter", "encoding", "top"),
    [
        (",", "utf-8", ""),
        (";", "cp1252", "sep=;\n"),
        ("\t", "utf-16", ""),
        (";", "utf-8-sig", "Mine;;\n\n"),
    ],
)
def test_csv_as_spreadsheets_save_it(delimiter, encoding, top):
    csv.writer(text := io.StringIO(), delimiter=delimiter, lineterminator="\n").writerows(ROWS)
    data = (top + text.getvalue()).replace("\n", "\r\n").encode(encoding)
    assert contents(read("Cases.CSV", data)) == READ


def test_other_shapes_that_people_save():
    lines = "\r\n\r\n".join(json.dumps(case, ensure_ascii=False) for case in READ)
    for text in (
        lines,
        json.dumps(READ, indent=2),
        "\n".join(json.dumps(c, indent=1) for c in READ),
    ):
        assert contents(read("a.jsonl", text.encode("utf-8-sig"))) == READ
    assert [case.input for case in read("a.csv", b"input\nHi, you\nBye")] == ["Hi, you", "Bye"]
    said = {"input": "a\u2028b\0", "expected": 42, "history": [{"role": "user", "content": "Hi"}]}
    (case,) = read("a.jsonl", json.dumps(said).replace("\\u2028", "\u2028").encode())
    assert (case.input, case.expected) == ("a\u2028b\ufffd", "42")
    assert case.history == [{"id": "m1", "role": "user", "parts": [{"type": "text", "text": "Hi"}]}]


def test_a_round_trip_changes_nothing_and_leaves_no_formula():
    pick = random.Random(1).choices
    pieces = [*"=+-@'\" \t\n,;é\\1", "true", "{", "SUM(A1)"]
    texts = ["".join(pick(pieces, k=4)) + "x" for _ in range(60)]
    cases = [Case(input=t, expected=t.strip(), expected_fields={"a": t[:-1], t: 1}) for t in texts]
    cases += [
        Case(
            input="x" * 150_000,
            expected_fields={"id": "7", "n": 7, "none": None},
            expected_tools=[{"tool": "refund", "arguments": {"id": 7}}],
            state={},
            context={"a": [1]},
            time_zone="Asia/Tokyo",
            language="pt-br",
            recorded_calls=[{"tool": "refund", "arguments": {}, "result": None}],
        )
    ]
    for name in ("a.jsonl", "a.csv"):
        data = b"".join(write(name, cases))
        assert contents(read(name, data)) == contents(cases)
    cells = [cell for row in csv.reader(io.StringIO(data.decode("utf-8-sig"))) for cell in row]
    assert not [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@"))]


REFUSED = [
    ("a.xlsx", "PK", "Save it as CSV"),
    ("a.csv", "", "no cases"),
    ("a.csv", "input\n", "no cases"),
    ("a.csv", "question,answer\na,b", "line 1: The first row must name the columns"),
    ("a.csv", "input,expeted\na,b", "line 1: .*“expeted”. Did you mean “expected”"),
    ("a.csv", "input,Input\na,b", "twice"),
    ("a.csv", "input,tenant\na,b", "cannot choose a “tenant”"),
    ("a.csv", 'input,name\n"a\nb",c\n\n,d', "line 5: “input”: It is empty"),
    ("a.csv", 'input,name\na,b\n"c,d\ne,f', "line 3: A quoted cell"),
    ("a.csv", "input,name\nHi, you,b", "line 2: “b” is in a column with no name"),
    ("a.csv", "input,context\na,{", "line 2: “context”: It is not valid JSON"),
    ("a.csv", "input,time zone\na,Paris", "must name a time zone"),
    ("a.csv", "input,expected_fields\na,billing", "team = billing"),
    ("a.csv", "input\na\nb\nc\nd", "more than 3 cases"),
    ("a.csv", "input\n" + "a" * 500, "line 2: The case has"),
    ("a.jsonl", '{"input":"a"}\n\n{"input":"b"\n{"input":"c"}', "line 3: It is not valid JSON"),
    ("a.jsonl", '{"input":"a"}\n"b"', "line 2: A case must be an object"),
    ("a.jsonl", '[{"input":"a"},{"name":"b"}]', "item 2: “input”"),
    ("a.jsonl", '{"input":["a"]}', "must be text"),
    ("a.jsonl", '{"input":"a","state":{"n":NaN}}', "NaN"),
    ("a.jsonl", "[" * 100_000, "line 1"),
    ("a.jsonl", '{"input":"a","history":[{"role":"system","content":"b"}]}', "“role”"),
    ("a.jsonl", '{"input":"a","history":[{"role":"user","parts":[{"type":"file"}]}]}', "Message 1"),
    ("a.jsonl", '{"input":"a","recorded_calls":[{"tool":"b"}]}', "Call 1"),
    ("a.jsonl", '{"input":"a","output_schema":{"type":"nothing"}}', "“output_schema”"),
    ("a.jsonl", " " * 200_001, "larger than 200000 bytes"),
]


def test_a_refusal_names_the_line_and_the_cause(monkeypatch):
    monkeypatch.setattr(dataset_files, "MAX_CASES", 3)
    monkeypatch.setattr(dataset_files, "MAX_FILE_BYTES", 200_000)
    monkeypatch.setattr(case_fields, "MAX_CASE_CHARS", 400)
    for name, text, problem in REFUSED:
        with pytest.raises(InvalidInput, match=f"^{name}: .*{problem}"):
            read(name, text.encode())
