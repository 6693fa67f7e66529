"""Finding agents, their Node and their logins. Every program here is a script that the test wrote."""

import functools
import json
import subprocess
import sys

import pytest

import tackroom as library
from tackroom._agents import discovery, registry, status
from tackroom._driver.driver import Driver
from tackroom._driver.spec import AgentSpec
from tackroom._session.chain import fit

SPEC = AgentSpec(id="made-up", name="Made Up", transports={}, programs=["made-up"], node=(20,), install="get made-up")


# Claude Code is asked with `auth status`, and Codex with its app-server's `account/read`.
PROBED = """
import json, sys
if "--version" in sys.argv:
    print("tool 99.1.2")
elif "auth" in sys.argv:
    print(json.dumps({"loggedIn": LOGGED_IN}))
else:
    result = {"account": {"type": "apiKey"} if LOGGED_IN else None, "requiresOpenaiAuth": True}
    for message in map(json.loads, sys.stdin):
        if "id" in message:
            print(json.dumps({"id": message["id"], "result": result}), flush=True)
"""


def program(path, text="#!/bin/sh\n"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def node(folder, version):
    return program(folder / "node", f"#!/bin/sh\necho v{version}\n")


@pytest.fixture
def bare(tmp_path, monkeypatch):
    """The variables of a cron job, with the usual places searched but none of this machine's own."""
    monkeypatch.delenv(discovery.ONLY)
    monkeypatch.setattr(discovery, "places", functools.partial(discovery.places, system=()))
    return {"HOME": str(tmp_path), "PATH": ""}


@pytest.mark.parametrize(
    "folder",
    [
        ".local/bin",
        ".volta/bin",
        ".npm-global/bin",
        ".nvm/versions/node/v22.1.0/bin",
        ".local/share/fnm/node-versions/v22.1.0/installation/bin",
        "from-npmrc/bin",
        "from-variable/bin",
    ],
)
def test_the_usual_places_are_searched_after_path(bare, tmp_path, folder):
    (tmp_path / ".npmrc").write_bytes(b"\xef\xbb\xbfprefix = ~/from-npmrc\r\nfund=false\r\n")
    bare["NPM_CONFIG_PREFIX"] = str(tmp_path / "from-variable")
    usual, on_path = program(tmp_path / folder / "made-up"), program(tmp_path / "path/made-up")
    assert discovery.find(SPEC, bare) == usual
    assert discovery.find(SPEC, bare | {"PATH": str(on_path.parent)}) == on_path


def test_on_windows_the_current_folder_supplies_nothing_either(bare, tmp_path, project, monkeypatch):
    program(project / "made-up.exe")
    installed = program(tmp_path / "bin/made-up.exe")
    with monkeypatch.context() as windows:
        windows.setenv("PATHEXT", ".exe")
        windows.setattr(sys, "platform", "win32")
        found = discovery.find(SPEC, bare | {"PATH": str(installed.parent)})
    assert found == installed


def test_the_newest_node_version_wins_and_the_workspace_supplies_nothing(bare, tmp_path, project):
    program(project / "made-up")
    with pytest.raises(library.NotInstalled, match="get made-up"):
        discovery.find(SPEC, bare | {"PATH": ".:"})
    copies = [program(tmp_path / f".nvm/versions/node/v{v}/bin/made-up") for v in ("9.0.0", "22.10.0", "22.9.0")]
    assert discovery.find(SPEC, bare) == copies[1]


async def test_a_node_script_gets_a_node_that_is_new_enough(bare, tmp_path):
    script = program(tmp_path / ".local/bin/made-up", "#!/usr/bin/env -S node --no-warnings\n")
    node(script.parent, "18.19.0")
    with pytest.raises(library.NotInstalled, match="needs Node 20 or newer"):
        await discovery.command_for(SPEC, script, bare)
    new = node(tmp_path / ".nvm/versions/node/v22.1.0/bin", "22.1.0")
    assert await discovery.command_for(SPEC, script, bare) == [str(new), "--no-warnings", str(script)]


@pytest.mark.parametrize(
    "line",
    [
        r'endLocal & goto #_undefined_# 2>NUL || title %COMSPEC% & "%_prog%"  "%dp0%\node_modules\made\cli.js" %*',
        r'  "%~dp0\node.exe"  "%~dp0\node_modules\made\cli.js" %*',
    ],
)
async def test_a_cmd_launcher_is_unwrapped_so_that_no_shell_runs(bare, tmp_path, line):
    launcher = program(tmp_path / "npm/made-up.cmd", f"@ECHO off\r\n{line}\r\n")
    script = program(tmp_path / "npm/node_modules/made/cli.js", "#!/usr/bin/env node\r\n")
    beside = node(launcher.parent, "22.1.0")
    assert await discovery.command_for(SPEC, launcher, bare) == [str(beside), str(script)]

    launcher.write_text("@echo %*\r\n")
    with pytest.raises(library.NotInstalled, match="needs a shell"):
        await discovery.command_for(SPEC, launcher, bare)


@pytest.fixture
def install(tmp_path, monkeypatch):
    """`install("codex", logged_in=True)` writes a program that answers only `--version` and the login probes."""
    monkeypatch.setenv(discovery.ONLY, str(tmp_path / "bin"))

    def write(id, logged_in):
        return program(tmp_path / "bin" / id, f"#!{sys.executable} -IS\nLOGGED_IN = {logged_in}\n{PROBED}")

    return write


async def test_auto_takes_the_first_that_is_ready(install, project):
    async def picked():
        return (await fit(library.AgentConfig("auto")).pick()).spec.id

    with pytest.raises(library.NotInstalled, match="tackroom doctor"):
        await picked()
    install("claude", False), install("codex", False)
    with pytest.raises(library.NotAuthenticated, match="codex login"):
        await picked()
    install("codex", True)
    assert await picked() == "codex"
    install("claude", True)
    assert await picked() == "claude"


async def test_a_version_that_the_probe_or_the_file_tells_needs_no_second_start(install, tmp_path):
    codex, claude = install("codex", True), install("claude", True)
    codex.write_text(codex.read_text().replace("result = {", 'result = {"userAgent": "tackroom/7.8.9 (Debian 12.0)", '))
    claude.symlink_to(claude.rename(tmp_path / "4.5.6"))
    assert [(await status.status(id)).version for id in ("codex", "claude")] == ["7.8.9", "4.5.6"]


@pytest.mark.real
@pytest.mark.parametrize("agent", ["codex", "goose"])
async def test_a_real_agent_tells_its_version_in_its_probe(agent, real_agent, monkeypatch):
    monkeypatch.setattr(status, "npm_version", lambda program: None)
    monkeypatch.delattr(Driver, "capture")
    assert (await status.status(real_agent(agent))).version == registry.lookup(agent).tested


async def test_a_probe_that_hangs_is_given_up(install, monkeypatch, no_leftovers):
    install("codex", True).write_text("#!/bin/sh\nsleep 600\n")
    monkeypatch.setattr(status, "PROBE_LIMIT", 0.3)
    found = {each.id: each for each in await library.detect()}
    assert list(found) == list(registry.BUILT_IN)
    assert (found["codex"].installed, found["codex"].version, found["codex"].login) == (True, None, "unknown")


def test_doctor_shows_each_fix_and_runs_with_a_broken_file(tackroom, install, user_file, project, tmp_path):
    install("claude", False)
    moved = install("codex", True).rename(tmp_path / "moved")
    user_file.write_text(f"[agents.codex]\nbinary = '{moved}'\n[agents.mine]\ncommand = ['no-such-agent']")
    (project / "tackroom.toml").write_text("agnet = 'codex'")

    page = tackroom("doctor")
    assert page.returncode == 0
    for words in ("claude auth login", "npm install -g @google/gemini-cli", "line 1, `agnet`", "run -a codex"):
        assert words in page.stdout
    assert "A sandbox starts here" in page.stdout

    found = {each["id"]: each for each in json.loads(tackroom("doctor", "--json").stdout)}
    assert [found["codex"][key] for key in ("path", "version", "login")] == [str(moved), "99.1.2", "ready"]
    assert "tackroom verify codex" in found["codex"]["note"]
    assert (found["claude"]["login"], found["mine"]["installed"]) == ("missing", False)


def test_doctor_shows_a_row_while_another_agent_has_yet_to_answer(install, project, tmp_path):
    waits = f"import os, time\nwhile not os.path.exists({str(tmp_path / 'go')!r}): time.sleep(0.02)\nLOGGED_IN"
    (claude := install("claude", True)).write_text(claude.read_text().replace("LOGGED_IN", waits, 1))
    install("codex", True)
    with subprocess.Popen([sys.executable, "-m", "tackroom", "doctor"], stdout=subprocess.PIPE, text=True) as doctor:
        first = doctor.stdout.readline()
        (tmp_path / "go").touch()
        rest = doctor.stdout.read()
    assert first.split()[1:3] == ["codex", "ready"]
    assert "claude    ready" in rest and "run -a claude" in rest


@pytest.mark.real
def test_doctor_knows_the_pinned_agents_and_finds_no_login(tackroom):
    found = {each["id"]: each for each in json.loads(tackroom("doctor", "--json").stdout)}
    assert not found.pop("cursor")["installed"]
    assert {id: each["version"] for id, each in found.items()} == {id: registry.lookup(id).tested for id in found}
    assert "ready" not in {each["login"] for each in found.values()}
