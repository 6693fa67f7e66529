"""`--until`, and undo in a chat."""

import json
import subprocess

import pytest

from tackroom.testing import Say, Write

pytestmark = pytest.mark.slow

CHECK = "cat answer; grep -qx 42 answer"
WRONG, RIGHT = [Write("answer", "41\n"), Say("Try one")], [Write("answer", "42\n"), Say("Try two")]


def test_run_shows_each_check_and_exits_with_6_when_the_rounds_are_spent(tackroom, fake, project):
    agent = fake([*WRONG, *RIGHT])
    run = ("run", "-a", "fake", "--permissions", "allow", "--until", CHECK)
    passed = tackroom(*run, "Go")
    assert (passed.returncode, passed.stdout) == (0, "Try two\n")
    assert f"✗ Check {CHECK}  failed" in passed.stderr and "│ 41" in passed.stderr and "✓ Check" in passed.stderr

    subprocess.run(["git", "init", "-q"], check=True)
    agent.play(WRONG)
    failed = tackroom(*run, "--rounds", "1", "--json", "Go")
    *events, error = map(json.loads, failed.stdout.splitlines())
    assert (failed.returncode, error["error"], events[-1]["type"]) == (6, "ChecksFailed", "check")
    assert "-42\n+41\n" in error["partial"]["diff"]

    agent.play(RIGHT)
    untracked = tackroom(*run, "--no-track-changes", "--json", "Go")
    assert json.loads(untracked.stdout.splitlines()[-1])["result"]["diff"] is None
    alone = tackroom("run", "--protect", "tests", "Go")
    assert alone.returncode == 2 and "need an --until" in alone.stderr


def test_a_chat_checks_each_turn_and_takes_it_back(on_screen, fake, project, no_leftovers):
    subprocess.run(["git", "init", "-q"], check=True)
    fake([*WRONG, *RIGHT])
    screen = on_screen("chat", "-a", "fake", "--permissions", "allow", "--until", CHECK, "Go")
    screen.wait_for("1 file changed")
    assert screen.text.index("Try one") < screen.text.index("✗ Check") < screen.text.index("Try two")
    for typed, shown, is_there in [
        ("/undo", "Took back the changes to answer.", False),
        ("/undo", "nothing to undo", False),
        ("/redo", "Put back the changes to answer.", True),
    ]:
        screen.until(lambda: screen.text.endswith("\n>"))
        screen.type(f"{typed}\r")
        screen.wait_for(shown)
        assert (project / "answer").exists() == is_there
    screen.until(lambda: screen.text.endswith("\n>"))
    screen.type("\x04")
    assert screen.exit_code() == 0


def test_a_repository_that_git_cannot_read_is_worked_in_without_tracking(tackroom, fake, project):
    subprocess.run(["git", "init", "-q"], check=True)
    (project / ".git/index").write_text("broken")
    fake([Say("Mended.")])
    done = tackroom("run", "-a", "fake", "Mend the index")
    assert (done.returncode, done.stdout) == (0, "Mended.\n")
    assert "Changes are not tracked" in done.stderr and "index" in done.stderr
    assert tackroom("run", "-a", "fake", "--track-changes", "Go").returncode == 2
