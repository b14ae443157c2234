"""``manage.py evaluate``, and the helper that does the same in a team's tests."""

import io
import json

import pytest
from django.core.management import CommandError, call_command

from agents_app import scorer
from agents_app.agents import versions
from agents_app.evaluation import scorers
from agents_app.models import AgentRecord, Dataset, Evaluation
from agents_app.testing import Fail, ScriptedModel, evaluate

pytestmark = pytest.mark.full

CASES = [
    {"name": "Peru", "input": "Peru?", "expected": "Lima"},
    {"name": "Chad", "input": "Chad?", "expected": "N'Djamena"},
]


@pytest.fixture(autouse=True)
def atlas(db):
    return AgentRecord.objects.create(slug="atlas", model="small", instructions="Guess.")


@pytest.fixture
def file(tmp_path):
    (path := tmp_path / "capitals.jsonl").write_text("\n".join(map(json.dumps, CASES)))
    return path


def command(*arguments, replies=()):
    out = io.StringIO()
    with ScriptedModel(*replies):
        try:
            call_command("evaluate", *map(str, arguments), "--concurrency=1", stdout=out)
        except CommandError as error:
            return error.returncode, f"{out.getvalue()}{error}"
    return 0, out.getvalue()


def test_the_baseline_is_the_last_good_result_or_else_the_expectations(file):
    code, text = command("atlas", file, replies=["Lima", "Paris"])
    assert code == 1 and "Regression in: Chad." in text and "The answer lacks" in text

    assert command("atlas", file, replies=["Lima", "Paris"])[0] == 1

    # A known failure is accepted. Another model's result is no baseline.
    assert command("atlas", file, "--against=published", replies=["Lima"] * 4)[0] == 0
    assert command("atlas", file, "--model=big", replies=["Lima", "N'Djamena"])[0] == 0
    code, text = command("atlas", file, replies=["Lima", "Paris"])
    assert code == 0 and "1 of 2 passed" in text and "Some cases fail" in text
    assert command("atlas", file, "--against=expectations", replies=["Lima", "Paris"])[0] == 1

    # Neither a gain elsewhere nor a second try hides it.
    for _try in range(2):
        code, text = command("atlas", file, replies=["Cusco", "N'Djamena"])
        assert code == 1 and "Peru: passed -> failed (worse)" in text

    # An edited case is a new one, and an outage is neither a regression nor a baseline.
    file.write_text(json.dumps(CASES[0] | {"expected": "Lima, Peru"}))
    code, text = command("atlas", file, replies=[Fail(401, "Bad key")])
    assert code == 3 and "Peru: - -> no answer" in text
    assert command("atlas", file, replies=["Cusco"])[0] == 1


def test_a_case_cannot_slide_within_the_noise_and_checking_nothing_is_no_pass(file):
    file.write_text(json.dumps(CASES[0]))
    for code, replies in (0, ["Lima", "Lima"]), (0, ["Lima", "Cusco"]), (1, ["Cusco", "Cusco"]):
        assert command("atlas", file, "--repeats=2", replies=replies)[0] == code
    code, text = command("atlas", file, "--scorer=tools", replies=["Lima"])
    assert code == 3 and "Nothing was scored" in text


def test_a_version_as_the_baseline_and_a_case_that_fails_by_chance(atlas):
    dataset = Dataset.objects.create(name="capitals")
    dataset.cases.create(**CASES[0])
    versions.current(atlas)
    AgentRecord.objects.filter(pk=atlas.pk).update(instructions="Be sure.")
    options = ("atlas", "capitals", "--against=v1", "--repeats=2")

    code, text = command(*options, replies=["Lima", "Lima", "Lima", "Cusco"])
    assert code == 0 and "atlas v1 -> atlas v2" in text and "within the noise" in text
    assert command(*options, replies=["Lima", "Cusco"] * 2)[0] == 1


def test_bad_input_and_running_out_of_time_have_their_own_codes(file, tmp_path):
    (broken := tmp_path / "broken.jsonl").write_text("{")
    for arguments, cause in [
        (("nobody", file), "no agent"),
        (("atlas", "missing.csv"), "no dataset or file"),
        (("atlas", broken), "1"),
        (("atlas", file, "--against=9"), "no version"),
        (("atlas", file, "--repeats=0"), "whole number"),
        (("atlas", file, "--cost-limit=lots"), "cost limit"),
        (("atlas", file, "--scorer=os.getcwd"), "no scorer"),
    ]:
        code, text = command(*arguments)
        assert code == 2 and cause in text, arguments
    assert not Evaluation.objects.exists()

    code, text = command("atlas", file, "--timeout=0")
    assert code == 3 and "over 0 seconds" in text
    assert Evaluation.objects.get().status == "cancelled"


def test_the_helper(monkeypatch):
    monkeypatch.setattr(scorers, "registered", {})
    with ScriptedModel("Lima", "N'Djamena"):
        assert evaluate("atlas", CASES).passed == 2
    with ScriptedModel("Cusco"), pytest.raises(AssertionError, match="Regression in: Peru"):
        evaluate("atlas", CASES[:1])
    with ScriptedModel("Lima"), pytest.raises(AssertionError, match="Nothing was scored"):
        evaluate("atlas", [{"input": "Peru?"}])

    scorer(name="tone")(lambda case, trial: 1 / 0)
    with ScriptedModel("Lima"):
        report = evaluate("atlas", CASES[:1], check=False)
    assert (report.passed, report.regressions) == (0, [])
    assert report.problem and "tone: ZeroDivisionError" in str(report)
