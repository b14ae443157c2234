import ast
from pathlib import Path


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            if not node.level and not node.module.startswith("tests"):
                continue
            yield from (node.module or "").split(".")
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                yield from alias.name.split(".")


def test_no_test_module_is_imported():
    """What tests share belongs in their package's support.py or conftest.py."""
    imports = [
        f"{path}: {name}"
        for path in Path(__file__).parent.rglob("*.py")
        if "node_modules" not in path.parts
        for name in imported_names(path)
        if name.startswith("test_")
    ]
    assert imports == []
