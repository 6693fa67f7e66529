"""What a person sees and types, on a real pseudo-terminal."""

import shlex
import signal
import sys
import termios

import pytest

from tackroom.testing import Break, Edit, Hold, MaxTokens, Read, Say, Shell, Write

pytestmark = pytest.mark.slow

PROMPT = "always in this run"


@pytest.mark.real
def test_a_real_agents_turn_with_yes_no_and_always(on_screen, model_server, project, monkeypatch):
    monkeypatch.setenv("TACKROOM_API_KEY", model_server.endpoint.api_key)
    (project / "calc.py").write_text("def add(a, b):\n    return a - b\n")
    model_server.add(
        *(Read("calc.py"), Edit("calc.py", "    return a - b", "    return a + b"), Write("notes.md", "one\n")),
        *(Shell("echo made | tee made"), Shell("touch unwanted"), Say("It **works**:\n\n1. add\n2. notes")),
    )
    screen = on_screen("run", "-a", "claude", "--endpoint", model_server.endpoint.url, "Fix it")
    screen.wait_for(PROMPT)
    assert (screen.colour_of("-     return a - b"), screen.colour_of("+     return a + b")) == ("red", "green")
    for count, answer in enumerate(["a\r", "y\r", "n not that file\r"], 1):
        screen.wait_for(PROMPT, count)
        screen.type(answer)
    assert screen.exit_code() == 0
    assert sorted(path.name for path in project.iterdir()) == ["calc.py", "made", "notes.md"]
    assert "not that file" in model_server.requests[-1].text
    for line in ("✓ Edit notes.md  +1 -0", "  │ made", "touch unwanted  refused", "It works:\n\n1. add", "120 out"):
        assert line in screen.text
    assert "Working" not in screen.text and "Refused:" not in screen.text


def test_text_is_live_and_a_long_answer_is_shown_once_and_whole(on_screen, fake):
    code = "".join(f"line_{n} = {n}\n" for n in range(150))
    agent = fake([Say("# Title\n\nSo far", more=True), Hold(), Say(f" so good.\n\n```python\n{code}```\n\nThe end")])
    screen = on_screen("run", "-a", "fake", "Talk", rows=20)
    screen.wait_for("So far")
    screen.wait_for("Working")
    agent.release()
    assert screen.exit_code() == 0
    indented = "".join(f"  {line}\n" for line in code.splitlines())
    assert screen.text.startswith(f"Title\n\nSo far so good.\n\n{indented}\nThe end\n\nfake")


PARAGRAPHS = "One\n\nTwo\n\nIt is four\n\nI am\nsure"


@pytest.mark.parametrize(
    ("broken", "whole"),
    [
        ("The start, sure", "The start, sure, and the end"),
        ("It is four, I am sure", "It is five"),
        (PARAGRAPHS, "One\n\nTwo\n\nIt is five"),
    ],
    ids=["repeated", "reworded", "printed already"],
)
def test_a_reply_that_broke_off_leaves_nothing_on_the_screen(on_screen, fake, broken, whole):
    agent = fake([Shell("true"), Say(broken, more=True), Hold(), Break(), Say(whole)])
    screen = on_screen("run", "-a", "fake", "--permissions", "allow", "Go")
    screen.wait_for("sure")
    agent.release()
    assert screen.exit_code() == 0
    assert screen.text.startswith(f"✓ Run true\n\n{whole}\n\nfake")


def test_a_broken_reply_that_has_scrolled_away_is_marked_and_a_cut_off_one_too(on_screen, fake):
    agent = fake([Say(PARAGRAPHS, more=True), Hold(), Break(), Say("One\n\nFive", more=True), MaxTokens()])
    screen = on_screen("run", "-a", "fake", "Go", rows=6)
    screen.wait_for("sure")
    agent.release()
    assert screen.exit_code() == 1
    assert "began it anew.\n\nOne\n\nFive\n\nCut off · fake" in screen.text


def test_an_agents_escapes_and_markup_never_reach_the_terminal(on_screen, fake):
    nasty = "\x1b]52;c;aGk=\x07\x1b[2J\x9b2J[red]x[/oops]"
    fake([Shell(f"echo '{nasty}'\r#hidden"), Write("a\x1b[2J", nasty), Say(f"{nasty} <T> [a](http://b.test) &#x202e;")])
    screen = on_screen("run", "-a", "fake", "Go")
    for count in (1, 2):
        screen.wait_for(PROMPT, count)
        screen.type("y\r")
    assert screen.exit_code() == 0
    assert not [each for each in ("\x1b]", "\x1b[2J", "\x9b", "\x07", "\u202e") if each in screen.raw]
    assert r"\x9b2J[red]x[/oops]'\r#hidden" in screen.text
    assert "[red]x[/oops] <T> a (http://b.test)" in screen.text


#: The command, on an event loop that refuses to watch /dev/tty, as macOS's kqueue does.
AS_ON_MACOS = """
import os, selectors
from tackroom._cli import main

def register(self, file, *more, register=selectors.DefaultSelector.register):
    if os.path.samestat(os.fstat(file if isinstance(file, int) else file.fileno()), os.stat("/dev/tty")):
        raise OSError(22, "Invalid argument")
    return register(self, file, *more)

selectors.DefaultSelector.register = register
main()
"""


def test_it_asks_on_the_terminal_while_input_and_output_are_pipes(on_screen, fake, project):
    agent = fake([Say("Narration", more=True), Shell("touch made"), Say("**The answer**")])
    line = f"echo piped | {shlex.join([sys.executable, '-c', AS_ON_MACOS])} run -a fake Go > answer.md"
    screen = on_screen(command=["sh", "-c", line])
    screen.wait_for(PROMPT)
    screen.type("y\r")
    assert screen.exit_code() == 0
    assert agent.prompts == ["Go\n\npiped\n"] and (project / "made").exists()
    assert (project / "answer.md").read_text() == "**The answer**\n"
    assert "Narration" in screen.text and "The answer" not in screen.text


def test_typing_ahead_approves_nothing_and_ctrl_c_cancels_at_a_prompt(on_screen, fake, project, no_leftovers):
    agent = fake([Say("Wait", more=True), Hold(), Shell("touch made")])
    screen = on_screen("run", "-a", "fake", "Go")
    screen.wait_for("Wait")
    screen.type("y\r")
    agent.release()
    screen.wait_for(PROMPT)
    screen.type("what\r")
    screen.wait_for(PROMPT, 2)
    screen.type("\x03")
    assert screen.exit_code() == 130
    assert "Cancelled" in screen.text and not (project / "made").exists()


def test_sigterm_at_a_prompt_leaves_the_terminal_as_it_was(on_screen, fake, no_leftovers):
    fake([Shell("touch made")])
    screen = on_screen("run", "-a", "fake", "Go")
    screen.wait_for(PROMPT)
    screen.child.kill(signal.SIGTERM)
    assert screen.exit_code() == 143
    assert termios.tcgetattr(screen.child.child_fd)[3] & termios.ECHO and not screen.screen.cursor.hidden


DEAF = """
import json, sys
for line in sys.stdin:
    message = json.loads(line)
    result = {"initialize": {"protocolVersion": 1}, "session/new": {"sessionId": "1"}}.get(message.get("method"))
    if result:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
    elif message.get("method") == "session/prompt":
        update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": "Not listening"}}
        params = {"sessionId": "1", "update": update}
        print(json.dumps({"jsonrpc": "2.0", "method": "session/update", "params": params}), flush=True)
"""


def test_a_second_ctrl_c_stops_an_agent_that_ignores_the_first(on_screen, user_file, tmp_path, no_leftovers):
    (tmp_path / "deaf.py").write_text(DEAF)
    user_file.write_text(f"[agents.deaf]\ncommand = ['{sys.executable}', '{tmp_path}/deaf.py']")
    screen = on_screen("run", "-a", "deaf", "Go")
    screen.wait_for("Not listening")
    screen.type("\x03")
    screen.wait_for("Ctrl-C again")
    screen.type("\x03")
    assert screen.exit_code() == 130
    assert "Not listening" in screen.text and "Cancelled" not in screen.text
    assert termios.tcgetattr(screen.child.child_fd)[3] & termios.ECHO and not screen.screen.cursor.hidden


LIBRARY = """
import asyncio, tackroom
from tackroom.terminal import Terminal
from tackroom.testing import Call, FakeAgent, Say, Shell

question = {"question": "Which one?", "options": [{"label": "Tea"}, {"label": "Coffee"}]}
ask = Call("AskUserQuestion", {"questions": [question]})
agent = FakeAgent([Shell("touch made"), ask, lambda request: Say("Got " + request.tool_results[-1])])
terminal = Terminal()
asyncio.run(terminal.show(tackroom.stream(agent, "Go", permissions="ask", on_question=terminal.answer)))
"""


def test_a_library_user_gets_the_same_prompts_and_the_agents_questions(on_screen, project):
    screen = on_screen(command=[sys.executable, "-c", LIBRARY])
    screen.wait_for(PROMPT)
    screen.type("yes\r")
    screen.wait_for("your own answer")
    screen.type("2\r")
    assert screen.exit_code() == 0
    assert (project / "made").exists()
    assert "Coffee" in screen.text.partition("Got ")[2]
