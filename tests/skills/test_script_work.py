"""Scripts as their authors write them, on users' files, in the real sandbox."""

import json
import shutil
import sysconfig
import venv
from pathlib import Path

import pytest
from django.test import Client

from agents_app import ToolFile, ToolResult, tool
from agents_app.agents.base import declared_agents
from agents_app.models import AgentRecord, Attachment, Message
from agents_app.models.attachments import FileContent
from agents_app.services import attachments, conversations, skills, turns
from agents_app.services.validation import UserMessage
from agents_app.testing import Call, ScriptedModel, run_until_idle
from skills_app.scopes import Scope
from skills_app.scripts import Grants, InputFile, bubblewrap
from tests.auth.support import Visit
from tests.stack.fixtures import unavailable
from tests.turns.support import ask, declare, tool_parts, tool_results

from .support import kit, run_script, write

pytestmark = [pytest.mark.full, pytest.mark.django_db]


@pytest.fixture(autouse=True)
def _sandbox():
    if not (shutil.which("bwrap") and bubblewrap.deno()):
        unavailable("bubblewrap or Deno is not installed")


def attached(*files):
    given = [InputFile(name, len(data), lambda data=data: data) for name, data in files]
    return Grants(attachments=lambda: given)


def say(conversation, *files):
    ids = [attachments.store(conversation, name, data).id for name, data in files]
    message = UserMessage.from_text("Look.", attachments.parts_for(conversation, ids))
    return turns.send(conversation, message).run


REPORTS = {
    "scripts/report.py": """from pathlib import Path
import sys
from beside import TITLE
here = Path(__file__).parent
pieces = [here / "data.txt", "assets/head.txt", sys.argv[1], "/attachments/sales.csv"]
Path("report.txt").write_text(TITLE + "".join(Path(piece).read_text() for piece in pieces))
""",
    "scripts/report.sh": """. scripts/beside.sh
{ printf $TITLE; cat "$(dirname "$0")/data.txt" assets/head.txt "$1" /attachments/*; } > report.txt
""",
    "scripts/report.js": """const fs = require("fs"), { TITLE } = require("./beside");
const pieces = [`${__dirname}/data.txt`, "assets/head.txt", process.argv[2]];
const texts = [...pieces, "/attachments/sales.csv"].map((path) => fs.readFileSync(path, "utf8"));
if (require.main === module) fs.writeFileSync("report.txt", TITLE + texts.join(""));
""",
}
BESIDE = {
    "scripts/beside.py": "TITLE = 'T'",
    "scripts/beside.sh": "TITLE=T",
    "scripts/beside.js": "exports.TITLE = 'T';",
    "scripts/data.txt": "D",
    "assets/head.txt": "H",
}


@pytest.mark.parametrize("path", REPORTS)
def test_a_script_reads_an_attachment_and_the_user_downloads_its_report(owner, client, path):
    agent = declare(skills=[kit(REPORTS | BESIDE)], skill_scripts=True)
    opened = conversations.open_conversation(owner, agent, "default")
    call = Call("run_skill_script", skill="kit", path=path, args=["sales.csv"])
    with ScriptedModel(call, "Done.") as model:
        say(opened, ("sales.csv", b"a,1\n"))
        run_until_idle()
    assert "/attachments/NAME" in model.requests[0]["tools"][-1]["function"]["description"]
    result = json.loads(tool_results(model.requests[-1])[-1])
    assert [file["path"] for file in result["files"]] == ["report.txt"], result
    client.force_login(owner)
    url = f"/api/v1/conversations/{opened.id}/files/{result['files'][0]['id']}/"
    assert client.get(url).content == b"TDHa,1\na,1\n"


def test_a_script_gets_only_the_files_that_its_transcript_shows(owner):
    def maker(name, **options):
        return tool(name=name, **options)(
            lambda: ToolResult("", files=[ToolFile(f"{name}.txt", "", b"made")])
        )

    source = kit({"a.sh": "cd /attachments; grep . *"})
    tools = maker("early"), maker("shown"), maker("hidden", visible=False)
    agent = declare(*tools, skills=[source], skill_scripts=True)
    opened, other = (conversations.open_conversation(owner, agent, name) for name in "ab")
    with ScriptedModel("A.", "B.", [Call("early"), Call("hidden")], "C."):
        say(other, ("other.txt", b"other"))
        run_until_idle()
        say(opened, ("replaced.txt", b"replaced"))
        run_until_idle()
        Message.objects.filter(conversation=opened).update(superseded=True)
        say(opened, ("a.csv", b"old"), ("lost.txt", b"lost"))
        run_until_idle()
    FileContent.objects.filter(name=Attachment.objects.get(filename="lost.txt").path).delete()
    attachments.store(opened, "unsent.txt", b"unsent")
    script = Call("run_skill_script", path="kit/a.sh")
    with ScriptedModel([Call("shown"), Call("hidden")], script, "D.", "E."):
        run = say(opened, ("a.csv", b"new"))
        say(opened, ("queued.txt", b"queued"))
        run_until_idle()
    result = tool_parts(run)[-1]["output"]
    listed = ["a (2).csv:old", "a.csv:new", "early.txt:made", "shown.txt:made"]
    assert result["stdout"].splitlines() == listed
    assert result["notes"] == [
        "The attachment 'lost.txt' was left out: it is no longer stored.",
        "An earlier attachment 'a.csv' is at /attachments/a (2).csv.",
    ]


def test_a_sub_agents_script_gets_the_files_that_its_task_names(owner):
    child = declare(skills=[kit({"a.sh": "ls /attachments"})], skill_scripts=True)
    parent = declare(declared_agents[child].as_tool(name="delegate"))
    opened = conversations.open_conversation(owner, parent, "default")
    calls = Call("delegate", task="Sum sales.csv."), Call("run_skill_script", path="kit/a.sh")
    with ScriptedModel(*calls, "Summed.", "Done.") as model:
        say(opened, ("sales.csv", b"1"), ("private.txt", b"2"))
        run_until_idle()
    assert json.loads(tool_results(model.requests[2])[0])["stdout"] == "sales.csv\n"


def test_attachments_are_limited_and_never_take_the_place_of_code(settings):
    settings.SKILLS_SCRIPT_INPUT_BYTES, settings.SKILLS_SCRIPT_INPUT_FILES = 100, 6
    names = ["json.py", "two.txt", "..", "表" * 140 + ".csv"]
    files = [("big", b"x" * 101), ("big", b"x"), *((name, b"exit(9)") for name in names)]
    code = "python3 -c 'import json' && cat two.txt; ls /attachments | wc -l; rm /attachments/file"
    result = run_script("a.sh", code, files={"two.txt": "2"}, grants=attached(*files, ("z", b"")))
    assert result["stdout"] == "25\n" and "Read-only" in result["stderr"]
    assert result["attached"][:2] == ["/attachments/big (2)", "/attachments/json.py"]
    for note in ("gets 100 bytes", "newest 6", "'json.py' is only at", "'two.txt' is only at"):
        assert note in " ".join(result["notes"])


def test_new_and_changed_regular_files_come_out_of_the_current_folder(settings, tmp_path):
    settings.SKILLS_SCRIPT_OUTPUT_BYTES, settings.SKILLS_SCRIPT_OUTPUT_FILES = 1000, 10
    (tmp_path / "private.txt").write_text("hunter2")
    files = {f"assets/{n}/big": "x" * 9000 for n in range(12)} | {"note": "old", "gone": "7 bytes"}
    code = f"""printf new > note; printf B > a.csv; printf 1 > assets/x; printf 2 > both
    printf 3 > /output/both; ln -sf {tmp_path}/private.txt gone; ln -s {tmp_path} up; mkfifo pipe
    touch $'caf\\xe9'"""
    scope, grants = Scope(), attached(("a.csv", b"A"), ("big.csv", b"x" * 200_000))
    result = run_script("a.sh", code, files=files, grants=grants, scope=scope)
    kept = {file["path"]: scope.outputs[file["id"]] for file in result["files"]}
    changed = {"note": b"new", "a.csv": b"B", "assets/x": b"1"}
    assert kept == {**changed, "both": b"3", "work/both": b"2"}
    assert str(result["notes"]).count("not a regular file") == 3
    assert sum("was not kept. A path must" in note for note in result["notes"]) == 1

    for code, error in [
        ("seq 200 > a; seq 200 > /output/b", "over 1000 bytes"),
        ("touch {1..6} /output/{1..6}", "over 10 files"),
    ]:
        result = run_script("a.sh", code)
        assert error in result["error"] and result["files"] == []
    assert "No space" in run_script("a.sh", "seq 5000 | tee {1..9} > /dev/null")["stderr"]


AS_WRITTEN = {
    "run": "\ufeff#!/usr/bin/env python3\r\nprint('ok')",
    "tool": "#!/bin/sh\r\n./lib/inner\r\n",
    "strict.sh": "#!/bin/bash -e\necho ok; false; echo on",
    "other.sh": "#!/opt/homebrew/bin/python3.14 -O\nassert False\nprint('ok')",
    "absent.sh": "#!/bin/no-such-shell\necho ok",
    "uv.py": "#!/usr/bin/env -S WORD=ok uv run --script\nimport os; print(os.environ['WORD'])",
    "lib/relative.py": "from .word import WORD\nprint(WORD)",
    "sed": "#!/usr/local/bin/sed s/x/ok/;2!d\nx\n",
    "common": "#!/usr/bin/env node\nconsole.log(require('./lib/word.json'));",
    "common.cjs": "function f() { console.log('ok'); }\nmodule.exports = f;\nrequire.main && f();",
    "called.js": "function main() { console.log('ok'); }\nmain();\nmodule.exports = main;",
    "stdout.sh": "printf o > /dev/stdout; echo k > /dev/stdout",
    "module": "#!/usr/bin/env node\nimport fs from 'fs'; await fs.writeSync(1, 'ok\\n');",
    "mixed.js": "import w from './lib/word.js'; export const f = 1; console.log(w.word);",
    "common.ts": "const w: string = require('./lib/word.json'); console.log(w);",
    "main.ts": "import { word } from './lib/typed'; if (import.meta.main) console.log(word);",
}
LIBRARY = {
    "lib/inner": "#!/usr/bin/env python\r\nprint('ok')",
    "lib/word.py": "WORD = 'ok'",
    "lib/word.json": '"ok"',
    "lib/word.js": "module.exports = { word: 'ok' };",
    "lib/typed.ts": "export const word: string = 'ok';",
}


@pytest.mark.parametrize("path", AS_WRITTEN)
def test_a_script_runs_as_its_author_wrote_it(path):
    result = run_script(path, AS_WRITTEN[path], files=LIBRARY)
    assert (result.get("stdout"), result["ok"]) == ("ok\n", path != "strict.sh"), result
    assert "stderr" not in result


def test_a_commonjs_function_is_called_and_a_file_that_is_no_script_is_refused():
    code = "module.exports = async (_, { attachments: a }) => a.read((await a.list())[0]);"
    assert run_script("a.js", code, grants=attached(("é 1.txt", b"hi")))["result"] == "hi"
    assert "has no #! line" in run_script("LICENSE", "echo no")


@pytest.mark.parametrize(
    ("path", "code", "named", "how"),
    [
        ("a.py", "import yaml.nodes", "pip install PyYAML", "SKILLS_PYTHON"),
        (
            "a.py",
            "print('Not installed. Run pip install pypdf'); exit(1)",
            "module pypdf",
            "SKILLS_PYTHON",
        ),
        ("a.py", "import subprocess; subprocess.run(['no-such'])", "program no-such", "/usr/bin"),
        ("a.sh", "no-such; true", "program no-such", "/usr/bin"),
        ("a", "#!/usr/bin/env no-such", "program no-such", "SKILLS_SCRIPT_MOUNTS"),
        ("a.js", "require('@a/b/c')", "npm install @a/b ", "SKILLS_SCRIPT_MOUNTS"),
        ("a.mjs", "import x from 'docx';", "npm install docx ", "SKILLS_SCRIPT_MOUNTS"),
        ("a.ts", "import x from 'npm:docx@9'; x();", "npm install docx ", "SKILLS_SCRIPT_MOUNTS"),
    ],
)
def test_what_is_missing_is_named_with_how_to_provide_it(path, code, named, how):
    result = run_script(path, code)
    assert len(result.get("notes", ())) == 1, result
    assert named in result["notes"][0] and how in result["notes"][0]


def test_a_scripts_own_complaints_are_not_taken_for_that(settings):
    code = "echo 'Usage: pip install pypdf, then run me' >&2; echo 'order 17: not found' >&2; false"
    assert "notes" not in run_script("a.sh", code)
    settings.SKILLS_PYTHON = "/no/such/bin/python"
    assert "SKILLS_PYTHON" in run_script("a.py", "")


def test_following_that_advice_provides_it(settings, tmp_path):
    venv.create(home := tmp_path / "venv", symlinks=True)
    packages = sysconfig.get_path("purelib", "venv", {"base": str(home)})
    write(Path(packages), {"extra.py": "print('python')"})
    write(tmp_path, {"node_modules/extra/index.js": "console.log('js')"})
    write(tmp_path, {"tools/bin/extra": "#!/bin/sh\necho program"})
    for path in tmp_path.rglob("*"):
        if not path.is_symlink():
            path.chmod(0o755)
    settings.SKILLS_PYTHON = home / "bin/python"
    settings.SKILLS_SCRIPT_MOUNTS = [tmp_path / "node_modules", tmp_path / "tools"]
    for path, code, printed in [
        ("a.py", "import extra", "python\n"),
        ("a.sh", "python3 -c 'import extra'; extra", "python\nprogram\n"),
        ("a.js", "require('extra')", "js\n"),
        ("a.mjs", "import 'extra'", "js\n"),
    ]:
        result = run_script(path, code)
        assert result.get("stdout") == printed, result


def test_a_visitor_downloads_their_own_outputs_and_no_workspace_file():
    source = kit({"a.sh": "echo hi > report.txt; echo secret | skill write note"})
    agent = declare(
        skills=[source], skill_scripts=True, workspace="read-write", allow_visitors=True
    )
    visit, stranger = Visit(agent), Visit(agent)
    with ScriptedModel(Call("run_skill_script", path="kit/a.sh"), "Done."):
        run = ask(visit.visitor, agent)
    note, report = skills.files_of(run.conversation).order_by("path")
    url = f"/chat/visitor/files/{report.pk}/"
    response = visit.client.get(url)
    assert response.content == b"hi\n" and "attachment" in response["Content-Disposition"]
    assert visit.client.get(f"/chat/visitor/files/{note.pk}/").status_code == 404
    assert [other.get(url).status_code for other in (stranger.client, Client())] == [404, 404]
    AgentRecord.objects.filter(slug=agent).update(allow_visitors=False)
    assert visit.client.get(url).status_code in (403, 404)
