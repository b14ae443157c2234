import pytest
from django.core import checks


def warnings():
    return [found for found in checks.run_checks(tags=["agents"]) if found.id == "agentsite.W001"]


@pytest.mark.parametrize(
    ("variable", "meant"),
    [
        ("AGENTS_MODLE", "AGENTS_MODEL"),
        ("AGENT_MODEL", "AGENTS_MODEL"),
        ("agents_apikey", "AGENTS_API_KEY"),
        ("AGENTS_DATADIR", "AGENTS_DATA_DIR"),
        ("SKILLS_MAX_ZIP_BYTE", "SKILLS_MAX_ZIP_BYTES"),
    ],
)
def test_a_misspelt_variable_gets_a_suggestion(monkeypatch, variable, meant):
    monkeypatch.setenv(variable, "hunter2")
    (warning,) = warnings()
    assert variable in warning.msg
    assert warning.hint == f"Did you mean {meant}?"
    assert "hunter2" not in str(warning)


def test_real_settings_and_other_programs_variables_pass(monkeypatch):
    for name in ("MODEL", "PORT", "PORT_8000_TCP", "SERVICE_HOST", "SERVICE_PORT", "WEB_PORT"):
        monkeypatch.setenv(f"AGENTS_{name}", "1")
    monkeypatch.setenv("AGENT_TOOLSDIRECTORY", "1")
    assert warnings() == []
