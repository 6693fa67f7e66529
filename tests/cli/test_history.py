import contextlib
import json
import os
import sqlite3
import subprocess

import pytest

from tackroom import history
from tackroom.testing import Hold, Say, Shell, Write
from tests.cli.conftest import TACKROOM

pytestmark = pytest.mark.slow


@pytest.fixture
def repo(project):
    subprocess.run(["git", "init", "-q"], check=True)
    return project


@pytest.fixture
def store(isolated):
    return isolated.home / ".local/share/tackroom/history.db"


def change(store, statement):
    with contextlib.closing(sqlite3.connect(store)) as database, database:
        database.execute(statement)


def test_runs_are_listed_read_continued_and_deleted(fake, tackroom, project, tmp_path):
    agent = fake(lambda request: Say(f"\x1b[2JHeard {request.prompt}"))
    assert "no conversation to continue" in tackroom("run", "--continue", "Hi").stderr
    assert "no stored conversation" in tackroom("run", "--resume", "3f2a", "Hi").stderr
    tackroom("run", "-a", "fake", "plum")
    tackroom("run", "-a", "fake", "-C", tmp_path, "elsewhere")
    tackroom("run", "--continue", "--no-history", "unrecorded")
    assert "plum" in agent.requests[-1].text
    tackroom("run", "-c", "pear")
    assert (agent.prompts[-1], "plum" in agent.requests[-1].text) == ("pear", True)

    here, elsewhere = json.loads(tackroom("sessions", "--json").stdout)
    assert (here["title"], here["turns"], elsewhere["title"]) == ("plum", 2, "elsewhere")
    [line] = tackroom("sessions", "--search", "PEAR").stdout.splitlines()
    assert line.startswith(here["id"][:8]) and line.endswith(f"fake  2 turns  {project}  plum")
    shown = tackroom("sessions", "show", here["id"][:5]).stdout
    assert "> plum\n\nHeard plum\n" in shown and "Heard pear" in shown
    assert "\x1b" not in shown and "unrecorded" not in shown
    entries = json.loads(tackroom("sessions", "--json", "show", here["id"], "--last", 1).stdout)["entries"]
    assert (entries[0]["item"]["text"], entries[0]["turn"], entries[-1]["item"]["type"]) == ("pear", 2, "done")

    agent.play([Write("there", ""), Say("Done")])
    resumed = tackroom("run", "--resume", elsewhere["id"][:6], "--permissions", "edit", "more")
    assert f"works in {tmp_path}" in resumed.stderr and (tmp_path / "there").exists()
    refused = tackroom("sessions", "delete", "--json", here["id"], "zzz")
    assert (refused.returncode, json.loads(refused.stdout)["code"]) == (1, "session_not_found")
    assert "own copy stays" in tackroom("sessions", "delete", here["id"]).stdout
    assert [each.title for each in history.sessions()] == ["elsewhere"]


def test_undo_goes_back_through_the_runs_of_a_work_tree(fake, tackroom, repo, tmp_path):
    (repo / "a").write_text("mine\n")
    agent = fake([Write("a", "first\n"), Say("One"), Shell("mkdir d; echo x > d/b"), Say("Two"), Say("Nothing")])
    for prompt in ("First", "Second", "Third"):
        tackroom("run", "-a", "fake", "--permissions", "allow", prompt)
    first = history.sessions()[-1].id
    assert "+first" in tackroom("sessions", "show", first, "--diff").stdout

    assert "Took back the changes of turn 1 to d/b." in tackroom("undo", "-C", "d").stdout
    (repo / "a").write_text("edited since\n")
    collided = tackroom("undo")
    assert (collided.returncode, "later edits to a" in collided.stderr) == (1, True)
    (repo / "a").write_text("first\n")
    done = json.loads(tackroom("undo", "--json").stdout)
    assert done == {"conversation": first, "turn": 1, "redo": False, "files": ["a"], "left": []}
    assert (sorted(os.listdir(repo)), (repo / "a").read_text()) == ([".git", "a"], "mine\n")
    assert "nothing to undo" in tackroom("undo").stderr
    assert "only in a git work tree" in tackroom("undo", "-C", tmp_path).stderr

    tackroom("undo", "--redo", first[:6])
    assert (repo / "a").read_text() == "first\n"
    agent.play([Say("Noted")])
    tackroom("run", "--resume", first, "Go on")
    assert "took back" in agent.prompts[-1] and "put back" in agent.prompts[-1]


def test_undo_does_not_take_an_earlier_run_for_one_that_was_killed(fake, tackroom, repo):
    agent = fake([Write("a", "1\n"), Say("One"), Write("b", "2\n"), Hold()])
    run = ["run", "-a", "fake", "--permissions", "allow", "Go"]
    tackroom(*run)
    [first] = history.sessions()
    with subprocess.Popen([*TACKROOM, *run], stdin=-3, stderr=-3) as held:
        assert agent.holding.wait(120)
        held.kill()
    agent.play([Write("c", "3\n"), Say("Three")])
    tackroom(*run)
    assert "to c." in tackroom("undo").stdout
    assert f"tackroom undo {first.id[:8]}" in tackroom("undo").stderr and (repo / "a").exists()
    tackroom("undo", first.id[:8])
    assert sorted(os.listdir(repo)) == [".git", "b"]


def test_many_runs_share_a_new_store_and_a_killed_one_is_marked(fake, tackroom, store):
    agent = fake(lambda request: [Say("Begun", more=True), Hold()] if request.prompt == "Hold" else Say("Done"))
    prompts = ["Hold", *"abcde"]
    held, *others = (subprocess.Popen([*TACKROOM, "run", "-a", "fake", each], stdin=-3, stderr=-1) for each in prompts)
    assert [each.communicate()[1] for each in others] == [b""] * 5
    assert agent.holding.wait(120)
    assert {each.title: each.running for each in history.sessions()} == {each: each == "Hold" for each in prompts}
    [running] = history.sessions(search="Hold")
    assert "A turn is running" in tackroom("sessions", "delete", running.id).stderr
    held.kill()
    held.communicate()
    assert history.read(running.id)[-1].item.code == "interrupted"
    assert not any(each.running for each in history.sessions())
    assert [path.name for path in store.parent.glob("history*")] == ["history.db"]


def test_only_runs_expire_by_age_and_by_size(fake, tackroom, store, user_file):
    fake(lambda request: Say("Done"))
    for title in ("old", "chat", "large", "kept"):
        tackroom("run", "-a", "fake", title)
    change(store, "UPDATE conversations SET updated_at = '2020-01-01T00:00:00+00:00' WHERE title IN ('old', 'chat')")
    change(store, "UPDATE conversations SET expires = 0, size = 1 << 40 WHERE title = 'chat'")
    change(store, "UPDATE conversations SET size = 1 << 30 WHERE title = 'large'")
    tackroom("run", "-a", "fake", "new")
    user_file.write_text(f"history = false\n{user_file.read_text()}")
    tackroom("run", "-a", "fake", "not kept")
    assert [each.title for each in history.sessions()] == ["new", "kept", "chat"]


@pytest.mark.parametrize("flag", ["--history", "--no-history"])
def test_a_resumed_chat_shows_what_came_before_and_undoes_it_after_a_handover(
    fake, tackroom, on_screen, repo, isolated, flag
):
    fake([Write("a.txt", "walnut\n"), Say("I **wrote** it")])
    other = fake([Say("Taken over")], id="other")
    tackroom("run", "-a", "fake", "--permissions", "edit", "Write the note")
    chat = on_screen("chat", "--continue", flag)
    chat.wait_for("1 file changed")
    assert all(words in chat.text for words in ("> Write the note", "Edit a.txt", "walnut", "I wrote it"))
    for typed, answer in [("/agent other", "will be told"), ("/undo", "Took back"), ("Go on", "Taken over")]:
        chat.until(lambda: chat.text.endswith("\n>"))
        chat.type(f"{typed}\r")
        chat.wait_for(answer)
    chat.until(lambda: chat.text.endswith("\n>"))
    chat.type("\x04")
    assert chat.exit_code() == 0 and not (repo / "a.txt").exists()
    assert "User: Write the note" in other.prompts[0] and "took back" in other.prompts[0]
    assert (isolated.home / ".local/state/tackroom/chat-history").exists() is (flag == "--history")
    [stored] = history.sessions()
    assert (stored.turns, stored.expires) == ((2, False) if flag == "--history" else (1, True))


def test_a_conversation_with_no_session_goes_on_with_its_own_agent_from_a_briefing(fake, tackroom, store):
    agent = fake([Say("Noted"), Say("Plum")])
    tackroom("run", "-a", "fake", "The word is plum")
    change(store, "UPDATE conversations SET session_id = NULL")
    continued = tackroom("run", "--continue", "Which word?")
    assert (continued.stdout, "told the conversation so far" in continued.stderr) == ("Plum\n", True)
    assert "User: The word is plum" in agent.prompts[-1]
