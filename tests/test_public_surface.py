import builtins
import re
import runpy
import tomllib
import typing
from pathlib import Path

import tackroom

ROOT = Path(__file__).parents[1]


def test_the_reference_is_the_public_surface():
    """If this fails, run scripts/reference.py, and make sure that the page only gains: programs rely on the rest."""
    generator = runpy.run_path(str(ROOT / "scripts/reference.py"))
    assert generator["page"]().splitlines() == generator["PAGE"].read_text().splitlines()


def test_the_lazy_exports_are_those_listed():
    assert sorted(" ".join(tackroom._HOMES.values()).split()) == sorted(tackroom.__all__)


def test_the_version_and_the_types_in_signatures_are_exported():
    assert tackroom.__version__ == tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    section = next(runpy.run_path(str(ROOT / "scripts/reference.py"))["python"]())
    declared = "".join(re.findall(r"```text\n(.*?)```", section, re.DOTALL))
    named = set(re.findall(r"\b[A-Z][a-z]\w+", re.sub(r"#.*|'[^']*'", "", declared)))
    standard = {*dir(builtins), *dir(typing), "InitVar", "OutputT_co", "Path", "PathLike"}
    assert named - standard - set(tackroom.__all__) == set()
