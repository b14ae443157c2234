import contextlib
import unicodedata

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from skills_app import SkillError
from skills_app.format import parse


def read(front, body="Body.", folder="pdf"):
    return parse(f"---\n{front}\n---\n{body}".encode(), folder)


@pytest.mark.parametrize(
    ("front", "description"),
    [
        ("description: Use when: a PDF comes up", "Use when: a PDF comes up"),
        ("description: Fills\nargument-hint: [file] [--flat]", "Fills"),
        ('description: Fills\nargument-hint: "file" or "url', "Fills"),
        ('description: "Says "hi" a lot"', 'Says "hi" a lot'),
        ("description: Use when: asked,\n  or not", "Use when: asked, or not"),
        (r'description: "In C:\UFFFFFFFF"', r"In C:\UFFFFFFFF"),
    ],
)
def test_invalid_yaml_loads_with_a_warning(front, description):
    skill = read(f"name: pdf\n{front}")
    assert (skill.name, skill.description) == ("pdf", description)
    assert "read line by line" in skill.warnings[0]


def test_a_file_saved_on_windows_loads_cleanly():
    text = "\ufeff---\nname: pdf\ndescription: >\n  Two\n  lines --- é\n---\nA\n---\nB\n"
    skill = parse(text.replace("\n", "\r\n").encode(), "pdf")
    assert (skill.description, skill.body, skill.warnings) == ("Two lines --- é", "A\n---\nB", ())


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("description:\xa0Fills", "no-break space in place of a space on line 3"),
        ("description: Fills\x00", "illegal character on line 3"),
        ("description: Fills\nx: a: b", "not allowed here on line 4"),
    ],
)
def test_the_warning_says_what_is_wrong_with_the_yaml_and_where(line, cause):
    skill = read(f"name: pdf\n{line}")
    assert skill.description == "Fills" and cause in skill.warnings[0]


@pytest.mark.parametrize("forms", [("NFC", "NFD"), ("NFD", "NFC")])
def test_an_accent_is_the_same_however_it_is_stored(forms):
    name, folder = (unicodedata.normalize(form, "café") for form in forms)
    skill = read(f"name: {name}\ndescription: d", folder=folder)
    assert (skill.name, skill.warnings) == ("café", ())


def test_scalars_stay_as_written():
    skill = read(
        "name: no\ndescription: |\n  a\n  ---\n  b\nmetadata:\n  version: 1.10", folder="no"
    )
    assert (skill.name, skill.description) == ("no", "a --- b")
    assert skill.fields["metadata"] == {"version": "1.10"}


@pytest.mark.parametrize("listed", ["Read Bash(git add:*)", "\n  - Read\n  - Bash(git add:*)"])
def test_allowed_tools_may_be_text_or_a_list(listed):
    skill = read(f"name: pdf\ndescription: d\nallowed-tools: {listed}")
    assert skill.allowed_tools == ["Read", "Bash(git add:*)"]


@pytest.mark.parametrize(
    ("front", "warning"),
    [
        (f"name: pdf\ndescription: {'x' * 1068}", "1068 characters"),
        ("name: other\ndescription: d", "differs from its folder's"),
        ("name: pdf\ndescription: d\nmodel: big", "no field 'model'"),
        ("description: d", "no name"),
    ],
)
def test_a_departure_from_the_format_is_only_a_warning(front, warning):
    (only,) = read(front).warnings
    assert warning in only


@pytest.mark.parametrize(
    ("front", "reason"),
    [
        ("name: pdf", "no description"),
        ("Description: d", "no description. The format has no field 'Description'"),
        ("name: ../pdf\ndescription: d", "no slash"),
        (f"description: {'x' * 64_000}", "over 64000 characters"),
        (f"description: d\nx: {'[' * 21}{']' * 21}", "deeper than 20"),
        (f"description: &a d\nx: [{'*a, ' * 21}]", "over 20 YAML aliases"),
        (f"description: a: b\nx: [&a d, {'*a, ' * 21}]", "over 20 YAML aliases"),
    ],
    ids=[
        "no description",
        "misspelt",
        "path as name",
        "size",
        "depth",
        "aliases",
        "aliases in invalid YAML",
    ],
)
def test_what_cannot_be_used_is_refused_with_its_reason(front, reason):
    with pytest.raises(SkillError, match=reason):
        read(front)


def test_a_file_past_the_size_limit_is_refused():
    with pytest.raises(SkillError, match="over 1000000 bytes"):
        read("description: d", body="x" * 1_000_000)


PIECES = [
    *"\n\n\r\t :-[]{}\"'|>#?,%!\\\x00\x85\u2028",
    *(
        "name: ",
        "description: ",
        "metadata: ",
        "allowed-tools: ",
        "\n  ",
        "---",
        "...",
        "&a ",
        "*a",
    ),
    *("!!python/object ", "<<: ", '"\\ud800"', '"\\U00110000"', "%YAML 1.1", "!%ff "),
]
FRONTS = st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=25).map("".join)


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.binary() | FRONTS.map(lambda front: f"---\ndescription: {front}\n---\n".encode()))
@example(b'---\ndescription: "\\U00110000"\n---\n')
def test_any_file_gives_a_storable_skill_or_a_skill_error(data):
    with contextlib.suppress(SkillError):
        skill = parse(data, "folder")
        texts = [skill.name, skill.description, skill.body, *skill.warnings]
        assert skill.name and skill.description
        assert b"\x00" not in "".join(texts).encode()
        assert isinstance(skill.allowed_tools, list)


def test_a_description_that_yaml_takes_for_a_mapping_is_kept_as_text():
    skill = parse(b"---\nname: a\ndescription:\n  Fills forms. Use when: there is a PDF.\n---\n")
    assert skill.description == "Fills forms. Use when: there is a PDF."
