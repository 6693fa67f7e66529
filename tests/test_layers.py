import ast
import importlib.util
import re
from pathlib import Path

import tackroom

ROOT = Path(__file__).parents[1]
SOURCE = ROOT / "src"


def imports():
    """Each file, its part of the package, and a module that it imports, also lazily."""
    for path in SOURCE.rglob("*.py"):
        parts = path.relative_to(SOURCE).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((path, parts[1], alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                module = importlib.util.resolve_name("." * node.level + (node.module or ""), ".".join(parts[:-1]))
                yield from ((path, parts[1], f"{module}.{alias.name}") for alias in node.names)


def test_imports_follow_the_table_in_the_docs():
    table = (ROOT / "docs/architecture.md").read_text().partition("## Layers")[2].partition("\n## ")[0]
    rows = [re.findall(r"`(\w+)`", line.split("|")[1]) for line in table.splitlines() if line.startswith("| `")]
    level = {name: index for index, row in enumerate(rows) for name in row}
    upward = [
        f"{path.relative_to(SOURCE)} imports {module}"
        for path, part, module in imports()
        if part != "__init__" and module.startswith("tackroom.") and level.get(module.split(".")[1], 0) > level[part]
    ]
    assert upward == []


def test_the_board_knows_no_agent_and_one_module_knows_dbos():
    found = list(imports())
    from_board = {module.split(".")[1] for _, part, module in found if part == "board" and "tackroom." in module}
    assert from_board.isdisjoint({"_process", "_driver", "_acp", "_agents", "_session", "llm", "_team"})
    assert {path.name for path, _, module in found if module.partition(".")[0] == "dbos"} == {"durable.py"}


def test_the_front_ends_use_only_what_is_public_of_a_session():
    front_ends = {"_cli", "_server", "_team", "terminal", "llm"}
    private = [
        f"{path.relative_to(SOURCE)} imports {module}"
        for path, part, module in imports()
        if part in front_ends and "._session" in module and module.rpartition(".")[2] not in tackroom.__all__
    ]
    private += [
        f"{path.relative_to(SOURCE)} reads {found}"
        for part in front_ends
        for path in (SOURCE / "tackroom" / part).rglob("*.py")
        for found in re.findall(r"(?:session|turn|pool)\._[a-z]\w*", path.read_text())
    ]
    assert private == []
