import io
from uuid import uuid4

import pytest
from django.contrib.auth.models import Permission
from django.core.files.uploadedfile import SimpleUploadedFile as Upload
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.urls import reverse

from skills_app import Folder, archives, library
from skills_app.admin.preview import render
from skills_app.models import Activation, Blob, LoadWarning, Skill
from tests.conftest import PASSWORD

from .support import GOOD, manifest, save, zipped

HOSTILE = "<script>alert(1)</script> [a](javascript:alert(2)) ![b](/b.png)"


def url(view, *args, model="skill"):
    return reverse(f"admin:skills_app_{model}_{view}", args=args)


@pytest.fixture
def root(client, staff):
    client.force_login(staff)
    return client


def test_a_refused_edit_keeps_the_text_and_saves_nothing(root):
    first = save(files={"a": b"1"})
    save("taken")
    edit = {"text": manifest(body="Mine"), "based_on": first.version.pk, "enabled": "on"}
    page = url("change", first.skill.pk)
    for change, cause in [
        ({"text": "Mine"}, "must begin with front matter"),
        ({"text": manifest("taken", "Mine")}, "Another skill is named"),
        ({"folder": "..", "add": Upload("b", b"2")}, "must be relative"),
    ]:
        text = root.post(page, edit | change).text
        assert cause in text and "Mine" in text
    second = save(body="Theirs", files={"a": b"1"})
    refused = root.post(page, edit | {"remove": "a"})
    assert "Someone saved v2" in refused.text and first.skill.versions.count() == 2
    form = refused.context["adminform"].form
    assert (form["based_on"].value(), form["remove"].value()) == (second.version.pk, ["a"])


def test_a_small_skill_cannot_make_a_huge_preview():
    assert len(render(f"[a]: https://example.com/{'a' * 1000}\n\n" + "[a] " * 100)) < 2000


def test_upload_disable_export_and_delete(root):
    bad = root.post(url("upload"), {"archive": Upload("a.zip", zipped({**GOOD, "../x": ""}))})
    assert "Nothing was imported" in bad.text
    done = root.post(url("upload"), {"archive": Upload("a.zip", zipped(GOOD))}, follow=True)
    assert "Saved good as v1." in done.text

    def act(action, **extra):
        chosen = {"action": action, "_selected_action": Skill.objects.get().pk}
        return root.post(url("changelist"), chosen | extra)

    for action, enabled in [("disable_selected", False), ("enable_selected", True)]:
        act(action)
        assert Skill.objects.get().enabled is enabled
    exported = archives.read(io.BytesIO(act("export_selected").getvalue()))
    assert exported == {path: text.encode() for path, text in GOOD.items()}
    assert "Skill versions: 1" in act("delete_selected").text
    act("delete_selected", post="yes")
    assert not Skill.objects.exists() and not Blob.objects.exists()


def test_every_page_follows_the_model_permissions(client, owner):
    saved = save(files={"a": b"1"})
    pk, file = saved.skill.pk, saved.version.files.get().pk
    reads = [url("changelist"), url("change", pk), url("versions", pk), url("version", pk, 1)]
    reads += [url("export", pk, 1), url("file", pk, 1, file)]
    writes = [url("add"), url("change", pk), url("upload"), url("preview"), url("delete", pk)]
    writes += [url("restore", pk, 1)]
    records = [url("changelist", model=model) for model in ("activation", "loadwarning")]
    owner.is_staff = True
    owner.save()
    client.force_login(owner)
    assert {client.get(page).status_code for page in reads + records} == {403}
    owner.user_permissions.add(Permission.objects.get(codename="view_skill"))
    assert {client.get(page).status_code for page in reads} == {200}
    assert {client.post(page).status_code for page in writes} == {403}


def test_warnings_are_checked_as_the_page_opens(root, settings, tmp_path):
    settings.SKILLS_SOURCES = {"own": Folder(tmp_path)}
    page = url("changelist", model="loadwarning")
    (tmp_path / "SKILL.md").write_text("Hopeless")
    for _ in range(2):
        LoadWarning.objects.all().delete()
        assert root.get(page).text.count("must begin with front matter") >= 1
        assert LoadWarning.objects.count() == 1
    (tmp_path / "SKILL.md").write_text(manifest(tmp_path.name))
    assert "must begin with front matter" not in root.get(page).text


def test_lists_are_flat_and_load_no_bodies(root, staff):
    pk = save().skill.pk
    pages = [url("changelist"), url("versions", pk), url("changelist", model="activation")]

    def queries(count):
        for _ in range(count):
            save(key := uuid4().hex, files={"a": b"1"})
            save(body=key, user=staff)
            Activation.objects.create(scope=key, run_id=key, name="greet", body="Body")
        with CaptureQueriesContext(connection) as captured:
            assert {root.get(page).status_code for page in pages} == {200}
        return [query["sql"] for query in captured]

    few, many = queries(1), queries(5)
    assert len(few) == len(many)
    assert not any(f'."{column}"' in "".join(many) for column in ("text", "body", "data"))


@pytest.mark.full
def test_a_skill_is_written_edited_and_restored_in_a_browser(page, live_server, staff, tmp_path):
    problems = []
    page.on("pageerror", lambda error: problems.append(error.message))
    page.on("console", lambda line: "Security Policy" in line.text and problems.append(line.text))

    def strict(route):
        if route.request.method != "GET":
            return route.continue_()
        response = route.fetch(max_redirects=0)
        policy = {"Content-Security-Policy": "default-src 'self'"}
        return route.fulfill(response=response, headers=response.headers | policy)

    def shoot(name):
        page.screenshot(path=tmp_path / f"{name}.png", full_page=True, caret="initial")

    page.goto(f"{live_server}/admin/")
    page.get_by_label("Username").fill("staff")
    page.get_by_label("Password").fill(PASSWORD)
    page.get_by_role("button", name="Log in").click()
    page.route(f"{live_server}/admin/skills_app/**", strict)
    page.goto(f"{live_server}{url('add')}")
    page.get_by_label("SKILL.md").fill(manifest(body=f"## Steps\n\n- Be **kind**\n\n{HOSTILE}"))
    page.locator(".skills-prose strong").wait_for()
    assert page.locator(".skills-prose :is(script, img, [href])").count() == 0
    (tmp_path / "names.txt").write_text("Ada")
    page.get_by_label("Add files").set_input_files(tmp_path / "names.txt")
    page.get_by_label("Into the folder").fill("references")
    page.get_by_role("button", name="Save and continue editing").click()
    page.get_by_label("references/names.txt").check()
    shoot("change")
    page.get_by_role("button", name="Save and continue editing").click()
    page.get_by_text("was changed successfully").wait_for()
    assert library.files_of(Skill.objects.get().current) == {}
    page.get_by_role("link", name="Versions", exact=True).click()
    page.get_by_role("link", name="v1").click()
    shoot("version")
    page.get_by_role("button", name="Restore as a new version").click()
    page.get_by_text("Saved greet as v3.").wait_for()
    shoot("versions")
    assert library.files_of(Skill.objects.get().current) == {"references/names.txt": b"Ada"}

    run = Activation.objects.create(scope="s", run_id=str(uuid4()), name="greet", body="Hi").run_id
    page.get_by_role("link", name="greet", exact=True).click()
    page.locator(".object-tools").get_by_role("link", name="Activations").click()
    assert f"/run/{run}/" in page.get_by_role("link", name=run).get_attribute("href")
    page.get_by_role("link", name="greet", exact=True).click()
    page.locator("pre.skills-source").wait_for()
    for view in ("changelist", "upload"):
        assert page.goto(f"{live_server}{url(view)}").ok
        shoot(view)
    assert problems == []
