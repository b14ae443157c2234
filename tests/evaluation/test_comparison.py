from agents_app.evaluation.comparison import Comparison, Row, Tally
from agents_app.models import Trial

RESULTS = {"+": True, "-": False, "!": None}


def tally(marks):
    return Tally([Trial(status="done", scores=[{"passed": RESULTS[mark]}]) for mark in marks])


def verdict(*cases):
    rows = [Row(0, "", [*map(tally, case.split())]) for case in cases]
    return Comparison(["v1", "v2"], rows).verdict()


def test_repeats_prove_a_case_and_only_cases_prove_a_version():
    repeated = verdict(f"{'-' * 30} {'+' * 30}", "+ +")
    assert "beyond their own noise: 1 better, 0 worse" in repeated
    assert "Over the dataset, the difference is within the noise" in repeated

    assert "v2 is better than v1, beyond the noise" in verdict(*["- +"] * 6)
    assert "v2 is worse than v1, beyond the noise" in verdict(*["++ +-"] * 6)
    assert "within the noise. Equal candidates would" in verdict(*["- +"] * 6, "+ -")


def test_a_scorers_error_is_neither_a_pass_nor_a_failure():
    assert "cannot be compared" in verdict("+ !", "! -")
    assert verdict("++ +!") == "No case got better or worse."
