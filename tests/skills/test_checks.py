import re
from pathlib import Path

import pytest
from django.core import checks

from skills_app import Folder, Storage

MISTAKES = [
    ("W001", "MAX_FILE", 5, "Did you mean SKILLS_MAX_FILES?"),
    ("W002", "SOURCES", {"team": Folder("absent")}, "absent, which is not a folder"),
    ("W003", "PYTHON", "python3", "python3, which is relative"),
    ("W003", "SCRIPT_MOUNTS", [Path("/absent")], "/absent, which"),
    ("E001", "SCRIPT_TIMEOUT", "30", "Its default is 30."),
    ("E001", "SCRIPT_MOUNTS", "/srv", "wrong type"),
    ("E001", "SOURCES", ["skills_app.Database"], "wrong type"),
    ("E002", "SOURCES", {"team": "skills_app.Databse"}, "Databse"),
    ("E002", "SOURCES", {"team": Path("skills")}, "It is not a Source."),
    ("E003", "SOURCES", {"team": Storage("s3")}, "the storage 's3'"),
    ("E004", "RUNNER", "Sandbox", "cannot be imported"),
]


@pytest.mark.parametrize(("code", "setting", "value", "words"), MISTAKES)
def test_each_mistake_has_an_id_and_a_hint(settings, code, setting, value, words):
    setattr(settings, f"SKILLS_{setting}", value)
    (found,) = checks.run_checks(tags=["skills"])
    assert found.id == f"skills_app.{code}" and found.hint and words in str(found)


def test_good_settings_pass_without_a_database(settings, tmp_path):
    settings.SKILLS_SOURCES = {
        "database": "skills_app.Database",
        "apps": "skills_app.InstalledApps",
        "folder": Folder(tmp_path),
        "bucket": Storage("default"),
    }
    settings.SKILLS_SCRIPT_MOUNTS, settings.SKILLS_SCRIPT_TIMEOUT = [tmp_path, "/usr"], 60
    assert checks.run_checks(tags=["skills"]) == []


def test_the_guide_lists_every_check():
    root = Path(__file__).parents[2]
    ids = re.findall(r'"skills_app\.([EW]\d+)"', (root / "skills_app/checks.py").read_text())
    listed = re.findall(r"^\| `([EW]\d+)`", (root / "docs/skills.md").read_text(), re.MULTILINE)
    assert set(ids) == set(listed) == {code for code, *_rest in MISTAKES}
