"""`tackroom race`."""

import json
import subprocess

import pytest

from tackroom.testing import Say, Shell, Write
from tests.cli.conftest import TACKROOM
from tests.workspace.installed import commit_project, sh

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_leftovers")]
# An ACP program of the user's own cannot be confined.
RACE = ("race", "--no-sandbox", "--until", "grep -q right answer", "--rounds", "1")


@pytest.fixture(autouse=True)
def repository(project):
    commit_project(project)


def test_all_entries_are_compared_and_the_patch_is_printed(project, fake, tackroom):
    fake(lambda _: [Write("answer", "wrong\n"), Say("No")], id="wrong")
    fake(lambda _: [Write("answer", "right\r\nreally\n"), Say("Yes")], id="right")
    done = tackroom(*RACE, "-a", "wrong,right", "-a", "right", "--all", "--no-apply", "Go")
    rows = [" ".join(line.split()) for line in done.stderr.splitlines()]
    assert done.returncode == 0 and not (project / "answer").exists(), done.stderr
    assert any(row.startswith("wrong failed ✗ 1 file +1 -0") for row in rows)
    assert sorted(row.split()[2] for row in rows if row.startswith("right #") and "+2 -0" in row) == ["passed", "won"]
    sh("git apply", project, input=done.stdout)
    assert "really" in (project / "answer").read_text()


def test_json_and_exit_codes(project, fake, tackroom):
    fake(lambda request: [Write("answer", request.prompt), Say("Said")])
    done = tackroom(*RACE, "-a", "fake", "--json", "wrong")
    *events, last = map(json.loads, done.stdout.splitlines())
    assert done.returncode == 6 and {event["entry"] for event in events} == {0}
    assert (last["error"], last["entries"][0]["outcome"], events[-1]["type"]) == ("ChecksFailed", "failed", "entry")
    last = json.loads(tackroom(*RACE, "-a", "fake", "--json", "right").stdout.splitlines()[-1])
    assert (last["type"], last["winner"], last["entries"][0]["result"]["changed_files"]) == ("race", 0, ["answer"])
    for arguments, message in {RACE: "Name the agents", ("race", "-a", "fake"): "needs --until"}.items():
        done = tackroom(*arguments, "Go")
        assert done.returncode == 2 and message in done.stderr


def test_the_live_view_shows_each_entry_and_ctrl_c_applies_nothing(project, fake, on_screen):
    fake([Write("answer", "right"), Shell("sleep 170 # [b]\x1b]0;title\x07")], id="busy")
    fake([Say("No")], id="wrong")
    screen = on_screen(*RACE, "--permissions", "allow", "-a", "busy,wrong", "Go")
    screen.wait_for("Run sleep 170 # [b]")
    screen.wait_for("✗ wrong")
    screen.type("\x03")
    assert screen.exit_code() == 130 and "stopped" in screen.text and "\x1b]0;" not in screen.raw
    assert not (project / "answer").exists()


def test_the_winners_answer_is_drawn_on_a_terminal(fake, on_screen):
    fake([Write("answer", "right"), Say("It is **right**.")])
    screen = on_screen(*RACE, "-a", "fake", "Go")
    assert screen.exit_code() == 0 and screen.text.endswith("It is right.")


def test_work_that_was_not_applied_can_be_later_byte_for_byte(project, fake, tackroom, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "postgres")
    (project / "notes").write_text("Mine\n")
    move = Shell("mkdir data; mv notes data")
    makefile = "all:\r\n\ttrue\f\r\n"
    fake([Write("Makefile", makefile), Write("db.py", "import postgres\n"), move, Say("No")], id="wrong")
    fake([Write("answer", "right\n"), Say("Yes")], id="right")
    entries = ("-a", "wrong,right", "--permissions", "allow")
    last = json.loads(tackroom(*RACE, *entries, "--all", "--json", "Mend it").stdout.splitlines()[-1])
    loser = last["entries"][0]["conversation"]
    shown = subprocess.run([*TACKROOM, "sessions", "show", "--diff", loser], capture_output=True).stdout
    assert b"+all:\r\n+\ttrue\f\r\n" in shown and b"postgres" not in shown

    assert (
        "nothing to redo" in tackroom("undo", "--redo").stderr and "nothing to undo" in tackroom("undo", loser).stderr
    )
    assert tackroom("undo", "--redo", loser).returncode == 0
    assert [(project / name).read_bytes().decode() for name in ("Makefile", "db.py")] == [makefile, "import postgres\n"]
    assert (project / "data/notes").read_text() == "Mine\n"
    assert (
        "to Makefile, db.py, notes, data/notes." in tackroom("undo").stdout and "to answer." in tackroom("undo").stdout
    )


def test_every_entry_is_in_the_history_and_the_winner_can_be_continued_and_undone(project, fake, tackroom):
    fake([Write("answer", "wrong\n"), Say("No")], id="wrong")
    right = fake([Write("answer", "right\n"), Say("I mended it"), Say("Again")], id="right")
    last = json.loads(tackroom(*RACE, "-a", "wrong,right", "--all", "--json", "Mend it").stdout.splitlines()[-1])
    assert (
        "wrong" in tackroom("sessions", "show", "--diff", last["entries"][0]["conversation"]).stdout.split("answer")[-1]
    )
    assert {each["cwd"] for each in json.loads(tackroom("sessions", "--json").stdout)} == {str(project)}
    assert tackroom("run", "--continue", "More").stdout == "Again\n" and "I mended it" in right.prompts[-1]
    assert "tackroom/copies" not in tackroom("sessions", "show", "--json", last["entries"][1]["conversation"]).stdout
    assert "answer" in right.prompts[-1] and "tackroom/copies" not in right.prompts[-1]
    assert (project / "answer").exists() and tackroom("undo").returncode == 0 and not (project / "answer").exists()
