"""The programs in examples/, as they are, with fake agents under the real ones' ids."""

import json
import os
import runpy
import subprocess
from pathlib import Path

import pytest

from tackroom.testing import Call, Fail, FakeAgent, Read, Say, Write, override

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"
OWNER = Call("find_owner", {"path": "parser.py"})


def typed(**value):
    return Say(json.dumps(value))


CASES = {
    "function_tools": ({"claude": [OWNER, lambda request: Say(request.tool_results[-1])]}, "Backend\n"),
    "typed_output": ({"codex": [Say("Python."), typed(language="Python", test_command="pytest")]}, "Python: pytest\n"),
    "agent_as_model": (
        {"codex": [OWNER, lambda request: typed(name=request.tool_results[-1], why="Hers.")]},
        "name='Backend' why='Hers.'\n",
    ),
    "any_engine": ({"claude": [Say("Harnesses and saddles.")]}, "Harnesses and saddles.\n"),
    "bots": (
        {
            "claude": [
                typed(findings=[{"file": "stats.py", "line": 2, "severity": "high", "reason": "Fails if empty."}]),
                typed(assignee="backend", priority="high", reasoning=""),
                Call("add_task", {"title": "Guard it"}),
                Say("Done."),
            ]
        },
        "stats.py:2 high: Fails if empty.\nfor backend\n1. Guard it\n",
    ),
    "failover": (
        {"claude": [Write("CONTRIBUTING.md", "Hello\n"), Fail(429)], "codex": [Say("Done.")]},
        "claude -> codex\ncodex finished; changed: ['CONTRIBUTING.md']\n",
    ),
    "budget": ({"claude": [Read(".git/HEAD")] * 500}, "To go on, pass resume = claude:"),
}


@pytest.mark.parametrize("name", CASES)
def test_example(name, tmp_path, monkeypatch, capsys, no_leftovers):
    scripts, printed = CASES[name]
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [name])
    with override({id: FakeAgent(script) for id, script in scripts.items()}):
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    assert printed in capsys.readouterr().out


def test_the_job_over_many_repositories_goes_on_where_it_stopped(tmp_path, monkeypatch, capsys, no_leftovers):
    for name in ("good", "bad"):
        subprocess.run(["git", "init", "-q", name], cwd=tmp_path, check=True)
    (tmp_path / "good/mended").touch()
    (stand_in := tmp_path / "bin/pytest").parent.mkdir()
    stand_in.write_text("#!/bin/sh\ntest -e mended\n")
    stand_in.chmod(0o755)
    monkeypatch.setenv("PATH", f"{stand_in.parent}:{os.environ['PATH']}")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["job", "good", "bad"])
    claude, codex, printed = FakeAgent(lambda _: Say("Done.")), FakeAgent(lambda _: Say("Done.")), []
    with override({"claude": claude, "codex": codex}):
        for _ in range(3):
            runpy.run_path(str(EXAMPLES / "many_repositories.py"))
            printed.append(sorted(line.split()[:2] for line in capsys.readouterr().out.splitlines()))
            codex.play([Write("mended", ""), Say("Now it is.")])
    assert printed[0][1] == ["good", "passed"] and printed[1:] == [[["bad", "passed"]], []]
