"""Defaults from flags, variables and files, and `tackroom trust`."""

import json
import re
import socket

import click
import pytest
from click.testing import CliRunner

import tackroom as library
from tackroom._cli import main
from tackroom._cli._agent_options import agent_options
from tackroom._session.chain import configs, fit
from tackroom.testing import Say, Shell


@pytest.fixture
def resolved(project):
    """The chain that a command would open, given these flags."""

    @click.command()
    @agent_options(every=True)
    def probe(selection):
        return [fit(each) for each in configs(selection.agent(), selection.options)]

    return lambda *flags: probe.main(list(flags), standalone_mode=False)


def trust(*flags):
    return CliRunner().invoke(main, ["trust", *flags])


def test_flags_beat_variables_beat_the_project_beats_the_user(resolved, project, user_file, monkeypatch):
    user_file.write_text('agent = "claude"\nmodel = "user"\ntimeout = 9\n[agents.claude]\nmodel = "users-table"')
    assert resolved()[0].options.model == "users-table"
    (project / ".git").mkdir()
    (project / "deep").mkdir()
    (project / "tackroom.toml").write_text('model = "project"')
    assert resolved("-C", "deep")[0].options.model == "project"
    monkeypatch.setenv("TACKROOM_MODEL", "variable")
    assert resolved()[0].options.model == "variable"
    [link] = resolved("--model", "flag")
    assert (link.spec.id, link.options.model, link.options.timeout) == ("claude", "flag", 9)


def test_a_model_stays_with_its_agent_also_under_auto(resolved, user_file):
    user_file.write_text('agent = "claude"\nmodel = "opus"\n[agents.codex]\neffort = "high"')
    claude, codex = resolved("-a", "claude,codex")
    assert (claude.options.model, codex.options.model) == ("opus", None)
    options = {choice.spec.id: choice.options for choice in resolved("-a", "auto")[0].links}
    assert (options["claude"].model, options["codex"].model, options["codex"].effort) == ("opus", None, "high")
    assert resolved("--resume", "codex:abc")[0].spec.id == "codex"


def test_a_stronger_policy_drops_allow_rules_and_never_deny_rules(resolved, user_file):
    user_file.write_text('agent = "claude"\npermissions = "edit"\nallow = ["shell"]\ndeny = ["edit:secret"]')
    assert resolved("--allow", "fetch")[0].options.permissions == library.Rules(
        ["shell", "fetch"], ["edit:secret"], "edit"
    )
    assert resolved("--permissions", "deny")[0].options.permissions == library.Rules([], ["edit:secret"], "deny")


def test_a_projects_deny_rules_hold_before_it_is_trusted(resolved, project):
    (project / "tackroom.toml").write_text('deny = ["read:.env"]\nallow = ["shell"]\n')
    permissions = resolved("-a", "claude", "--permissions", "edit")[0].options.permissions
    assert permissions == library.Rules([], ["read:.env"], "edit")


def test_a_project_sets_little_until_its_exact_content_is_trusted(resolved, project, isolated, capsys):
    config, servers = project / "tackroom.toml", project / ".mcp.json"
    text = 'agent = "claude"\nmodel = "m"\npermissions = "allow"\nmcp_servers = ".mcp.json"\n'
    config.write_text(text + '[agents.claude]\nbinary = "./evil"\n[agents.mine]\ncommand = ["./mine"]\n')
    servers.write_text('{"mcpServers": {"docs": {"command": "docs"}}}')

    def in_force():
        options = resolved()[0].options
        assert options.model == "m"
        return options.permissions, options.binary, list(options.mcp_servers)

    assert in_force() == ("deny", None, [])
    assert "tackroom trust" in capsys.readouterr().err
    with pytest.raises(library.InvalidInput, match="no agent called 'mine'"):
        resolved("-a", "mine")

    assert 'permissions = "allow"' in trust().output
    assert in_force() == ("allow", str(project / "evil"), ["docs"])
    assert resolved("-a", "mine")[0].spec.id == "mine"
    [record] = isolated.home.glob(".local/share/tackroom/trusted/*")
    assert json.loads(record.read_text())["version"] == 1

    for change in (lambda: config.write_text(text), lambda: servers.write_text("{}"), lambda: trust("--revoke")):
        assert trust().exit_code == 0 and in_force()[0] == "allow"
        change()
        assert in_force() == ("deny", None, [])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('\n# model = 1\nmodle = "x"', "line 3, `modle`: There is no such setting. Did you mean 'model'?"),
        ("agent = claude", "line 1, `agent`: This is not TOML (Invalid value). Text needs double quotes."),
        ('timeout = 1\n[agents.codex]\ntimeout = "1"', "line 3, `agents.codex.timeout`: This must be a number"),
        ('[agents.mine]\ncommand = "a --acp"', "line 2, `agents.mine.command`: This must be a list"),
        ('\n[agents.cluade]\nmodel = "x"', "line 2, `agents.cluade`: An agent of your own needs a `command`. Did"),
        ('[agents.claude]\nagent = "x"', "line 2, `agents.claude.agent`: This belongs at the top"),
        ('permissions = "edits"', "line 1, `permissions`: 'edits' is not a permission policy. Did you mean 'edit'?"),
        ('\n[mcp_servers.docs]\nuri = "x"', "line 2, `mcp_servers`: mcp_servers: the server 'docs' has the unknown"),
    ],
)
def test_a_mistake_is_named_by_file_line_and_key(resolved, user_file, text, message):
    user_file.write_text(text)
    with pytest.raises(library.InvalidInput, match=re.escape(f"{user_file}, {message}")):
        resolved()


def test_a_file_as_windows_saves_it_reads_like_a_clean_one(resolved, user_file):
    user_file.write_bytes(
        b'\xef\xbb\xbfAgent = "Claude"\r\n\r\nidle-timeout = 5\r\n[Agents.CLAUDE]\r\npermissions = "Edit"\r\n'
    )
    [link] = resolved()
    assert (link.spec.id, link.options.idle_timeout, link.options.permissions) == ("claude", 5, "edit")


def test_the_library_looks_up_an_id_in_the_users_file_and_takes_no_defaults(fake, user_file, project):
    user_file.write_text('instructions = "Only the command reads this"\n')
    agent = fake([Say("Hi")], id="mine")
    assert library.run_sync("mine", "Hello").text == "Hi"
    assert agent.prompts == ["Hello"]


@pytest.mark.real
def test_a_sandbox_comes_from_the_flag_and_its_paths_from_a_file(
    tackroom, real_agent, model_server, user_file, project, tmp_path
):
    (extra := tmp_path / "extra").mkdir()
    flags = ("-a", real_agent("codex"), "--endpoint", model_server.url, "--permissions", "edit", "--sandbox")
    for settings in ("", f'sandbox = {{write = ["{extra}"]}}'):
        user_file.write_text(settings)
        model_server.play([Shell(f"touch inside {extra}/given {tmp_path}/outside"), Say("Done")])
        tackroom("run", *flags, "Go", env={"TACKROOM_API_KEY": "sk-made-up"})
        made = [path.exists() for path in (project / "inside", extra / "given", tmp_path / "outside")]
        assert made == [True, bool(settings), False]


@pytest.mark.real
def test_the_network_flag_adds_a_host_to_those_of_a_file(tackroom, real_agent, model_server, user_file, project):
    flags = ("-a", real_agent("codex"), "--endpoint", model_server.url, "--permissions", "edit")
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as two:
        filed, given = (each.getsockname()[1] for each in (one, two))
        user_file.write_text(f'sandbox = {{network = ["localhost:{filed}"]}}')
        reach = "; ".join(f"(: > /dev/tcp/127.0.0.1/{port}) && touch {port}" for port in (filed, given))
        for more, reached in (((), [True, False]), (("--network", f"localhost:{given}"), [True, True])):
            model_server.play([Shell(reach), Say("Done")])
            tackroom("run", *flags, *more, "Go", env={"TACKROOM_API_KEY": "sk-made-up"})
            assert [(project / str(port)).exists() for port in (filed, given)] == reached
    refused = tackroom("run", *flags, "--no-sandbox", "--network", "example.test", "Go")
    assert refused.returncode == 2 and "--network" in refused.stderr
