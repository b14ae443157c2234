from agents_app.models import Run
from agents_app.services.turns import submit
from agents_app.testing import ScriptedModel, run_until_idle
from tests.turns.support import declare


def test_a_turn_keeps_the_keys_of_another_release_and_adds_no_defaults(owner):
    run = submit(owner, declare(), "Hi").run
    assert run.input.keys() == {"agent", "messages"}
    given = {**run.input, "newer": 1}
    Run.objects.filter(pk=run.pk).update(input=given, checkpoint={"newer": None, "parked": True})
    with ScriptedModel("Hello."):
        run_until_idle()

    run.refresh_from_db()
    assert (run.output, run.input) == ("Hello.", given)
    assert run.checkpoint.keys() == {"newer", "unpriced", "finish_reason"}
