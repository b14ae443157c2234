"""Recognises what a script lacked in what it printed, and says how to provide it."""

import re

from skills_app.conf import conf

MAX_NAMED = 10
NO_DENO = "JavaScript and TypeScript need Deno: pip install 'django-durable-agents[deno]'."

# Common packages that are installed by another name than they are imported by.
DISTRIBUTIONS = {
    "Bio": "biopython",
    "PIL": "Pillow",
    "bs4": "beautifulsoup4",
    "cv2": "opencv-python-headless",
    "dateutil": "python-dateutil",
    "docx": "python-docx",
    "dotenv": "python-dotenv",
    "fitz": "PyMuPDF",
    "pptx": "python-pptx",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "yaml": "PyYAML",
}
_MODULE = re.compile(r"(?:No module named|Missing optional dependency) ['`]?(\w{1,80})")
# Many scripts catch the ImportError, and print advice of their own.
_ADVICE = re.compile(
    r"(?is)\b(?:not (?:installed|found|available)|missing|required)\b.{0,200}?"
    r"\bpip3? install ['\"]?(\w[\w-]{0,80})"
)
_NPM = re.compile(
    r"(?:Cannot find (?:module|package)|Could not find (?:a matching )?package(?: for)?"
    r"|Could not resolve|Import|import path) ['\"](?:npm:)?((?:@[\w.-]{1,80}/)?\w[\w.-]{0,80})"
)
_PROGRAM = re.compile(
    r"([\w.+-]{1,80}): command not found$|: \d+: ([\w.+-]{1,80}): not found$"
    r"|^(?:/usr/bin/)?env: \W([\w.+-]{1,80})\W: No such",
    re.MULTILINE,
)
_NOT_STARTED = re.compile(r"_execute_child\n(?:.*\n){1,2}FileNotFoundError: .*'([\w./+-]{1,80})'")


def explain(stdout: str, stderr: str, *, failed: bool) -> list[str]:
    printed = f"{stdout[-5000:]}\n{stderr[-20_000:]}" if failed else stderr[-20_000:]
    modules = _MODULE.findall(printed) or (_ADVICE.findall(printed) if failed else [])
    programs = [*map("".join, _PROGRAM.findall(printed)), *_NOT_STARTED.findall(printed)]
    found = [*map(_python, modules), *map(_npm, _NPM.findall(printed)), *map(_program, programs)]
    return list(dict.fromkeys(found))[:MAX_NAMED]


def _python(module: str) -> str:
    package = DISTRIBUTIONS.get(module, module)
    how = (
        "into the virtualenv that SKILLS_PYTHON names"
        if conf.PYTHON
        else "into a virtualenv, and set SKILLS_PYTHON to that virtualenv's python"
    )
    return (
        f"The Python module {module} is missing, and a script cannot install it. The site's "
        f"administrator can install its package (probably: pip install {package}) {how}."
    )


def _npm(package: str) -> str:
    return (
        f"The JavaScript package {package} is missing, and a script cannot install it. The site's "
        f"administrator can run npm install {package} in a folder, and add that folder's "
        "node_modules to SKILLS_SCRIPT_MOUNTS."
    )


def _program(name: str) -> str:
    if name in ("node", "deno"):
        return NO_DENO
    return (
        f"The program {name} is missing, and a script cannot install it. The site's administrator "
        "can install it in /usr/bin on the workers, or add its folder to SKILLS_SCRIPT_MOUNTS."
    )
