"""What `pyproject.toml` declares is what the source imports, at versions that the tests can have used."""

import ast
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions, requires
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import tackroom

ROOT = Path(__file__).parents[2]
SOURCE = Path(tackroom.__file__).parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]

#: The extra that each package may import from. The rest have only what every install has.
NEEDS = {"llm": "llm", "board": "board", "_team": "team", "_server": "server", "_cli": "all", "_agents": "codex"}
#: Programs that run as scripts import the files beside them, and only pytest loads the pytest plug-in.
EXEMPT = {
    "_sandbox/programs/keeper.py": {"guards", "supervisor"},
    "_sandbox/programs/passage.py": {"supervisor"},
    "_sandbox/programs/supervisor.py": {"links"},
    "testing/_fake/program.py": {"acp", "tools"},
    "testing/_pytest.py": {"pytest"},
}


def declared(extra):
    requirements = list(map(Requirement, [*PROJECT["dependencies"], *EXTRAS.get(extra, ())]))
    included = [more for each in requirements if each.name == "tackroom" for more in each.extras]
    return {canonicalize_name(each.name) for each in requirements}.union(*map(declared, included))


def imported(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def test_every_imported_package_is_declared():
    providers, undeclared = packages_distributions(), set()
    for path in SOURCE.rglob("*.py"):
        file = path.relative_to(SOURCE)
        for name in set(imported(path)) - {"tackroom", *sys.stdlib_module_names, *EXEMPT.get(file.as_posix(), ())}:
            extra = "acp" if file.match("_server/acp*") else NEEDS.get(file.parts[0])
            if not declared(extra) & set(map(canonicalize_name, providers.get(name, ()))):
                undeclared.add((name, file.as_posix()))
    assert undeclared == set()


@pytest.mark.parametrize("text", [*PROJECT["dependencies"], *(each for extra in EXTRAS.values() for each in extra)])
def test_each_requirement_has_a_floor_and_allows_the_tested_version(text):
    if (requirement := Requirement(text)).name != "tackroom":
        lines = (ROOT / "constraints.txt").read_text().splitlines()
        tested = dict(line.split("==") for line in lines if "==" in line)
        assert any(bound.operator == ">=" for bound in requirement.specifier)
        assert tested[canonicalize_name(requirement.name)] in requirement.specifier


def test_a_requirement_with_extras_has_the_ceilings_that_our_other_requirements_give_it():
    """Before 23.3, pip settles on the newest `name[extra]`, and gives up when it meets a ceiling afterwards."""
    ours = [Requirement(each) for each in (*PROJECT["dependencies"], *(e for extra in EXTRAS.values() for e in extra))]
    with_extras = {each.name: each.specifier for each in ours if each.extras}
    theirs = (Requirement(text) for each in ours if each.name != "tackroom" for text in requires(each.name) or ())
    shared = [each for each in theirs if each.extras and each.name in with_extras]
    ceilings = [(each.name, bound) for each in shared for bound in each.specifier if bound.operator == "<"]
    assert ceilings and [(name, bound) for name, bound in ceilings if bound.version in with_extras[name]] == []


@pytest.mark.parametrize(
    ("module", "extra"),
    [("_server.acp", "acp"), ("_cli.acp", "acp"), ("_cli.board", "board"), ("_team.worker", "team")],
)
def test_an_extra_is_enough_for_its_command(module, extra):
    """Our own modules import each other too, so this loads one with the libraries of every other extra missing."""
    absent = declared("all") - declared(extra)
    names = [name for name, found in packages_distributions().items() if absent & set(map(canonicalize_name, found))]
    code = f"import sys; sys.modules.update(dict.fromkeys({names!r})); import tackroom.{module}"
    subprocess.run([sys.executable, "-c", code], check=True)
