"""`tackroom run` in a pipe or a script."""

import json
import os
import signal
import subprocess
import sys

import pytest

from tackroom.testing import Break, Fail, Hold, MaxTokens, Overflow, Say, Shell, Write

RUN = [sys.executable, "-m", "tackroom", "run", "-a", "fake"]
PIPES = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "start_new_session": True}


def test_a_pipe_gets_only_the_answer_and_piped_input_joins_the_prompt(tackroom, fake):
    agent = fake([Say("First I look.", more=True), Shell("true"), Say("# Fine \x1b]0;title\x07\x1b[31m[bold]é")])
    done = tackroom("run", "-a", "fake", "--allow", "shell", "Review", "this", input="\ufeff+ new line\n")
    assert (done.returncode, done.stdout) == (0, "# Fine [bold]é\n")
    assert "Run true" in done.stderr
    assert agent.prompts == ["Review this\n\n+ new line\n"]


def test_a_refusal_names_the_flags_that_allow_it(tackroom, fake, project):
    steps = [Write("a.txt", "hi\n"), Shell("touch b.txt"), Shell("echo > c.txt"), Say("Done")]
    agent = fake(steps)
    refused = tackroom("run", "-a", "fake", "--deny", "shell:echo *", "Go")
    assert "edit `a.txt`. To allow it: --permissions edit" in refused.stderr
    assert "To allow it: --allow 'shell:touch *'" in refused.stderr
    assert "ruled out by the deny rule 'shell:echo *'" in refused.stderr
    agent.play([Shell("echo > c.txt"), Say("Done")])
    assert "To allow it: --permissions edit --sandbox, or" in tackroom("run", "-a", "fake", "Go").stderr
    assert not list(project.iterdir())

    agent.play(steps)
    tackroom("run", "-a", "fake", "--permissions", "edit", "--allow", "shell:touch *", "Go on")
    assert sorted(path.name for path in project.iterdir()) == ["a.txt", "b.txt"]


def test_json_is_one_event_a_line_and_a_chain_fails_over(tackroom, fake):
    fake([Fail(429, "Slow down")], id="first")
    fake([Say("Hi \x9b")], id="second")
    done = tackroom("run", "-a", "first", "-a", "second", "--json", "Hello")
    events = [json.loads(line) for line in done.stdout.splitlines()]
    assert [event["to_agent"] for event in events if event["type"] == "handoff"] == ["second"]
    assert (events[-1]["type"], events[-1]["result"]["text"]) == ("done", "Hi \x9b")
    assert "\x9b" not in done.stdout


@pytest.mark.parametrize(
    ("status", "code", "error"), [(429, 4, "RateLimited"), (401, 3, "NotAuthenticated"), (500, 1, "ModelError")]
)
def test_a_failure_has_its_exit_code(tackroom, fake, status, code, error):
    fake([Fail(status)])
    done = tackroom("run", "-a", "fake", "--json", "Hello")
    assert (done.returncode, json.loads(done.stdout.splitlines()[-1])["error"]) == (code, error)
    assert done.stderr.startswith("Error: ")


@pytest.mark.parametrize(
    ("steps", "stdout", "words"),
    [
        ([Shell("git status | tail -4"), Say("")], "", "To allow it: --allow 'shell:git status *'\n"),
        ([Say("The first half,", more=True), MaxTokens()], "The first half,\n", "cut off"),
        ([Overflow()], "", "context is full"),
        ([Say(" ")], "", "without an answer"),
    ],
    ids=["refused", "cut off", "overflow", "silent"],
)
def test_a_turn_with_no_whole_answer_exits_1(tackroom, fake, steps, stdout, words):
    fake(lambda request: steps)
    done = tackroom("run", "-a", "fake", "--permissions", "edit", "Go")
    assert (done.returncode, done.stdout) == (1, stdout)
    assert words in done.stderr and "Error: " in done.stderr


def test_a_pipe_gets_none_of_a_reply_that_broke_off(tackroom, fake):
    fake([Say("It is four, I", more=True), Break(), Say("It is five.")])
    done = tackroom("run", "-a", "fake", "Go")
    assert (done.returncode, done.stdout) == (0, "It is five.\n")


def test_a_schema_prints_valid_json_or_nothing(tackroom, fake, project):
    (project / "schema.json").write_text('\ufeff{"type": "object", "required": ["ok"]}')
    agent = fake([Say('{"wrong": 1}'), Say('Here:\n```json\n{"ok": true}\n```')])
    assert json.loads(tackroom("run", "-a", "fake", "--schema", "schema.json", "Judge").stdout) == {"ok": True}

    agent.play([Say("No")] * 3)
    done = tackroom("run", "-a", "fake", "--schema", "schema.json", "Judge again")
    assert (done.returncode, done.stdout) == (1, "")


@pytest.mark.parametrize(
    ("arguments", "code", "remedy"),
    [
        (["run", "-a", "cluade", "Hi"], 2, "Did you mean 'claude'?"),
        (["run", "-a", "claude", "Hi"], 3, "Install it with"),
        (["run", "Hi"], 3, "tackroom doctor"),
        (["run", "-a", "claude", "--binary", "/no/such", "Hi"], 3, "/no/such is not an executable file"),
        (["run", "-C", "nowhere", "Hi"], 2, "nowhere is not a folder"),
        (["run", "--modle", "x", "Hi"], 2, "--model"),
        (["run", "--allow", "shel:ls", "Hi"], 2, "Did you mean 'shell'?"),
        (["run", "--permissions", "ask", "Hi"], 2, "needs a terminal"),
        (["run", "-a", "claude", "--transport", "exec", "Hi"], 2, "cannot honour"),
        (["run", " "], 2, "The prompt is empty"),
        (["chat"], 2, "tackroom run"),
        (["team", "run", "Add a CSV export"], 2, "--goal"),
        (["docter"], 2, "Did you mean 'doctor'?"),
        (["Explain this repo"], 2, "tackroom run"),
    ],
)
def test_bad_input_is_one_line_with_the_remedy(tackroom, arguments, code, remedy):
    done = tackroom(*arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (code, "", 1), done.stderr
    assert remedy in done.stderr


def test_piped_input_has_a_limit(tackroom):
    done = tackroom("run", "Read this", input="x" * (10 * 2**20 + 1))
    assert done.returncode == 2 and "10 MiB" in done.stderr


def test_a_pipe_that_was_left_open_does_not_hang_it(fake, project):
    fake([Say("Hi")])
    with subprocess.Popen([*RUN, "Hello"], **PIPES | {"stdin": subprocess.PIPE}) as process:
        assert process.wait(60) == 0
        assert process.stdout.read() == b"Hi\n"
        assert b"left out" in process.stderr.read()


@pytest.mark.slow
def test_slow_input_is_waited_for_in_a_pipeline_and_is_never_lost_in_silence(fake, project):
    agent = fake(lambda request: [Say("Seen")] if "late" in request.prompt else [Hold(), Say("Not seen")])
    with (
        subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as slow,
        subprocess.Popen([*RUN, "Piped"], **PIPES | {"stdin": slow.stdout}) as piped,
        subprocess.Popen([*RUN, "Called"], **PIPES | {"stdin": subprocess.PIPE}) as called,
    ):
        assert agent.holding.wait(60)  # The one that we called has given up waiting.
        for process in (slow, called):
            process.stdin.write(b"late")
            process.stdin.close()
        agent.release()
        assert (called.wait(60), b"too late" in called.stderr.read()) == (1, True)
        assert (piped.wait(60), piped.stdout.read()) == (0, b"Seen\n")


def test_a_reader_that_leaves_ends_it_quietly(fake, project, no_leftovers):
    agent = fake([Say("a", more=True), Hold(), Say("b")])
    with subprocess.Popen([*RUN, "--json", "Hello"], **PIPES) as process:
        process.stdout.readline()
        process.stdout.close()
        assert agent.holding.wait(60)
        agent.release()
        assert (process.wait(60), process.stderr.read()) == (141, b"")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_it_and_all_that_it_started(fake, project, no_leftovers, number):
    os.mkfifo(project / "started")
    fake([Shell("echo > started; sleep 600")])
    with subprocess.Popen([*RUN, "--permissions", "allow", "Wait"], **PIPES) as process:
        (project / "started").read_text()
        process.send_signal(number)
        assert process.wait(60) == 128 + number
        assert b"Traceback" not in process.stderr.read()


def test_help_loads_no_subcommand():
    code = "import sys, tackroom._cli as cli; cli.main(['--help'], standalone_mode=False); print(*sys.modules)"
    *page, loaded = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    assert any("doctor" in line for line in page)
    assert not {"asyncio", "msgspec", "rich", "tackroom._cli.run"} & set(loaded.split())


def hint(missing, *arguments, prefix=sys.prefix):
    code = f"import sys; sys.modules[{missing!r}] = None; sys.prefix = {str(prefix)!r}\n"
    code += "from tackroom._cli import main; main()"
    return subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True).stderr


@pytest.mark.parametrize(
    ("missing", "command", "extra"),
    [("sqlalchemy", "board", "board"), ("sqlalchemy", "team run", "team"), ("acp", "acp", "acp")],
)
def test_a_missing_extra_is_one_line_with_a_command_that_needs_no_registry(project, missing, command, extra):
    said = hint(missing, *command.split())
    assert said.count("\n") == 1 and "pip install" in said and f"[{extra}]" in said
    assert f"'tackroom[{extra}]'" not in said


@pytest.mark.parametrize(
    ("file", "text", "command"),
    [
        ("uv-receipt.toml", '[tool]\nrequirements = [{name = "tackroom", extras = ["acp"]}]', "uv tool install"),
        (
            "pipx_metadata.json",
            '{"main_package": {"package": "tackroom", "package_or_url": "/src/tackroom[acp]"}}',
            "pipx install --force",
        ),
    ],
)
def test_a_tool_is_installed_anew_with_the_extras_that_it_has(project, tmp_path, file, text, command):
    (tmp_path / file).write_text(text)
    said = hint("sqlalchemy", "board", prefix=tmp_path)
    assert f": {command} " in said and "[acp,board]" in said


@pytest.mark.real
@pytest.mark.parametrize(("name", "picked"), [("auto", "claude"), ("codex", "codex"), ("gemini", "gemini")])
def test_a_real_agent_edits_and_resume_finds_it_again(tackroom, model_server, project, name, picked):
    model_server.add(Write("a.txt", "hi\n"), Say("Written"), Say("Again"))
    env = {"TACKROOM_ENDPOINT": model_server.endpoint.url, "TACKROOM_API_KEY": model_server.endpoint.api_key}
    first = tackroom("run", "-a", name, "--permissions", "edit", "--json", "Write the first file", env=env)
    result = json.loads(first.stdout.splitlines()[-1])["result"]
    assert (result["agent"], (project / "a.txt").read_text()) == (picked, "hi\n")

    assert tackroom("run", "--resume", result["session_id"], "Go on", env=env).stdout == "Again\n"
    assert "Write the first file" in model_server.requests[-1].text
