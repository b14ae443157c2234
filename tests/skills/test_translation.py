"""People read refusals in their own language. Models, and what is stored, do not depend on it."""

import pytest
from django.utils import translation

from skills_app import SkillError, SkillRegistry, library
from skills_app.models import LoadWarning, SkillVersion

from .support import kit, skill_md, use


@pytest.fixture(autouse=True)
def _a_german_visitor_on_a_french_site(db, settings, monkeypatch):
    settings.LANGUAGE_CODE = "fr"
    monkeypatch.setattr(translation, "gettext", lambda text: f"{translation.get_language()}:{text}")
    with translation.override("de"):
        yield


def test_a_refusal_is_translated_for_a_person_and_not_for_a_model():
    answer = use(SkillRegistry([kit({})]), "read_skill_resource", path="../a")
    assert answer.startswith("Error: The path '../a' is refused")
    with pytest.raises(SkillError, match=r"^de:The path '\.\./a' is refused"):
        library.package(skill_md("kit"), {"../a": b""})


def test_warnings_are_kept_in_the_sites_language():
    SkillRegistry([kit({}, skill_md("other"))])
    assert LoadWarning.objects.get().message.startswith("fr:Its name 'other' differs")
    saved = library.save(library.package(skill_md("Loud"), {}))
    assert saved.warnings[0].startswith("de:Its name should")
    assert SkillVersion.objects.get().warnings[0].startswith("fr:Its name should")
    assert translation.get_language() == "de"
