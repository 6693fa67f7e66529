"""Tackroom as a user gets it: installed outside the checkout, with only the `codex` extra."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


def run(*command, cwd, **variables):
    done = subprocess.run(command, cwd=cwd, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.mark.real
@pytest.mark.timeout(600)
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_runs_the_demo(origin, isolated):
    wheels = Path(os.environ["TACKROOM_DEV_CACHE"], "wheels")
    if not wheels.is_dir():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("No wheels to install from: run scripts/test.")
    offline = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheels), "PIP_CONFIG_FILE": os.devnull}
    home, source = isolated.home, isolated.home / "source"
    shutil.copytree(ROOT / "src", source / "src")
    for name in ("pyproject.toml", "README.md", ".gitignore", *(path.name for path in ROOT.glob("LICENSE*"))):
        shutil.copy(ROOT / name, source)
    run(sys.executable, "-m", "venv", "--without-pip", "env", cwd=home)

    if origin == "wheel":
        run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", home, cwd=source)
        url = next(home.glob("*.whl")).as_uri()
    else:
        run("git", "init", cwd=source)
        run("git", "add", ".", cwd=source)
        run("git", "-c", "user.name=Test", "-c", "user.email=test@example.com", "commit", "-m", "Copy", cwd=source)
        url = f"git+file://localhost{source}"  # pip 23 takes `name @ git+file://` only with a host.
    pip = [sys.executable, "-m", "pip", "--python", home / "env/bin/python"]
    run(*pip, "install", "--no-compile", f"tackroom[codex] @ {url}", cwd=home, **offline)
    shutil.rmtree(source)

    demo = run(home / "env/bin/tackroom", "demo", cwd=home)

    assert "the test passes" in demo.stdout
    assert "The model is scripted" in demo.stderr
    told = ("Check sh test.sh  failed", "✓ Check", "The diff", "Undo takes the turn back", "--until", "tackroom undo")
    assert [words for words in told if words not in demo.stderr] == []
    if origin == "wheel":
        assert "careful won" in run(home / "env/bin/tackroom", "demo", "race", cwd=home).stderr
    (package,) = home.glob("env/lib/*/site-packages/tackroom")
    shipped, written = ({p.relative_to(top) for p in top.rglob("*.*")} for top in (package, ROOT / "src/tackroom"))
    assert {path for path in written - shipped if path.suffix != ".pyc"} == set()
