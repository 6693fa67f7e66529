"""`tackroom chat`, on a real pseudo-terminal."""

import re
from pathlib import Path

import pytest

from tackroom import history
from tackroom.testing import Fail, Hold, Say, Shell

pytestmark = pytest.mark.slow


def say(screen, keys, expected):
    before = screen.text.count(expected)
    screen.until(lambda: screen.text.endswith("\n>"))
    screen.type(keys + "\r")
    screen.wait_for(expected, before + 1)


def test_turns_lines_history_and_surviving_a_cancel_and_an_error(on_screen, fake, project, no_leftovers):
    agent = fake([Say("Answer one"), Shell("touch made"), Say("Answer two"), Say("Endless", more=True), Hold()])
    screen = on_screen("chat", "-a", "fake")
    say(screen, "/cost", "Nothing is used yet")
    say(screen, "first\x1b\rsecond\\\rthird", "Answer one")
    say(screen, "/etc/hosts is a path", "always in this run")
    screen.type("y\r")
    screen.wait_for("Answer two")
    say(screen, "go on", "Endless")
    screen.type("\x03")
    screen.wait_for("Cancelled")
    agent.play([Fail(500, "It broke"), Say("Still here")])
    say(screen, "fail", "Error:")
    say(screen, "/modle", "Did you mean '/model'?")
    say(screen, "last words", "Still here")
    say(screen, "/exit", "tackroom chat --resume ")
    assert screen.exit_code() == 0
    assert screen.text.endswith(history.sessions()[0].id[:8])
    assert agent.prompts[0] == "first\nsecond\nthird" and agent.prompts[1].endswith("/etc/hosts is a path")
    assert (project / "made").exists()

    later = on_screen("chat", "-a", "fake")
    later.until(lambda: later.text.endswith("\n>"))
    later.type("\x1b[A")
    later.wait_for("> /exit")
    later.type("\x03")
    later.until(lambda: later.text.endswith("\n>"))
    later.type("\x04")
    assert later.exit_code() == 0


def test_another_agent_takes_over_the_conversation(on_screen, fake, no_leftovers):
    fake([Say("The word is plum"), Say("Kept")])
    other = fake([Say("Taken over"), Say("Fresh")], id="other")
    screen = on_screen("chat", "-a", "fake")
    say(screen, "Pick a word", "plum")
    say(screen, "/agent claude", "not installed")
    say(screen, "Are you there?", "Kept")
    say(screen, "/agent", "● fake")
    say(screen, "/agent other", "conversation so far")
    say(screen, "Which word?", "Taken over")
    say(screen, "/new", "other · ")
    say(screen, "Hello", "Fresh")
    say(screen, "/exit", "--resume ")
    assert [(each.agent, each.turns) for each in history.sessions()] == [("other", 1), ("other", 3)]
    assert screen.exit_code() == 0
    assert "The word is plum" in other.prompts[0] and other.prompts[1] == "Hello"


@pytest.mark.real
def test_changing_the_model_and_resuming_on_a_real_agent(on_screen, model_server, monkeypatch):
    monkeypatch.setenv("TACKROOM_API_KEY", model_server.endpoint.api_key)
    model_server.add(Say("Noted"), Say("Remembered"))
    screen = on_screen("chat", "-a", "codex", "--endpoint", model_server.endpoint.url)
    say(screen, "/model", "● ")
    say(screen, "/model other-model", "The model is now")
    say(screen, "The word is plum", "Noted")
    say(screen, "/exit", "--resume")
    assert screen.exit_code() == 0
    assert model_server.requests[-1].model == "other-model"

    id = re.search(r"--resume (\S+)", screen.text)[1]
    later = on_screen("chat", "--resume", id, "--endpoint", model_server.endpoint.url)
    say(later, "Which word?", "Remembered")
    say(later, "/exit", id)
    assert later.exit_code() == 0
    assert "The word is plum" in model_server.requests[-1].text


def test_an_opening_prompt_the_projects_commands_compacting_and_cost(on_screen, fake, project, no_leftovers):
    (project / ".claude/commands").mkdir(parents=True)
    (project / ".claude/commands/fix-issue.md").write_text("Fix the issues $ARGUMENTS.")
    agent = fake([Say("Hello there"), Say("Both fixed"), Say("We fixed two."), Say("Gone on")])
    screen = on_screen("chat", "-a", "fake", "Say", "hello")
    screen.wait_for("Hello there")
    say(screen, "/fix-issue 12 and 13", "Both fixed")
    say(screen, "/compact", "now a summary")
    say(screen, "/cost", "300 in")
    say(screen, "more", "Gone on")
    say(screen, "/exit", "Continue with")
    assert screen.exit_code() == 0
    assert agent.prompts[0].endswith("Say hello") and agent.prompts[1] == "Fix the issues 12 and 13."
    assert "We fixed two." in agent.requests[-1].text and "Hello there" not in agent.requests[-1].text


def test_tab_offers_commands_on_the_last_row_but_not_another_agents_own(on_screen, fake, project, no_leftovers):
    for folder in (".codex/skills/.system/expel", ".codex/skills/expand"):
        (Path.home() / folder).mkdir(parents=True)
        (Path.home() / folder / "SKILL.md").write_text("Do it.")
    fake([Say("\n\n".join("Line" for _ in range(12)) + " last")])
    screen = on_screen("chat", "-a", "fake", "Talk", rows=12)
    screen.until(lambda: "last" in screen.text and screen.text.endswith("\n>"))
    screen.type("/ex\t")
    screen.wait_for("/expand")
    assert "/exit" in screen.text and "/expel" not in screen.text
    screen.type("it\r")
    assert screen.exit_code() == 0
