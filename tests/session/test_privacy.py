import logging
import stat
import traceback
from pathlib import Path

import pytest

import tackroom
from tackroom import Endpoint
from tackroom.testing import FakeAgent, Say, Shell
from tests.faults.dialects import DIALECTS
from tests.faults.rig import drain, puppet_agent
from tests.processes import arguments

pytestmark = pytest.mark.usefixtures("no_leftovers")

KEY, TOKEN, HEADER = "sk-made-up-key", 'made-up-"token"', "made-up-header"


async def shell(command, **options):
    fake = FakeAgent([Shell(command), lambda request: Say(request.tool_results[-1])])
    return (await tackroom.run(fake, "go", permissions="allow", **options)).text


@pytest.mark.parametrize("inherit", [True, False])
async def test_the_environment(inherit, monkeypatch, tmp_path):
    for name in ("MINE", "DROPPED", "TACKROOM_TOKEN", "TACKROOM_API_KEY"):
        monkeypatch.setenv(name, "1")
    printed = await shell("env", cwd=tmp_path, inherit_env=inherit, env={"ADDED": "a b", "DROPPED": None})
    seen = dict(line.partition("=")[::2] for line in printed.splitlines())
    assert (seen["ADDED"], seen["HOME"], seen["PWD"]) == ("a b", str(Path.home()), str(tmp_path))
    assert ("MINE" in seen) == inherit
    assert not seen.keys() & {"DROPPED", "TACKROOM_TOKEN", "TACKROOM_API_KEY"}


async def test_an_agent_keeps_its_own_login_variables_and_no_others(monkeypatch, tmp_path):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    code = "say(' '.join(name for name in os.environ if name.endswith('_KEY'))); end()"
    result = await tackroom.run(puppet_agent("claude", tmp_path), code, inherit_env=False)
    assert result.text == "ANTHROPIC_API_KEY"


CLOUDS = {
    "BEDROCK": {"AWS_PROFILE"},
    "VERTEX": {"CLOUD_ML_REGION", "GOOGLE_APPLICATION_CREDENTIALS"},
    "FOUNDRY": {"AZURE_CLIENT_ID"},
}


@pytest.mark.parametrize("cloud", CLOUDS)
async def test_an_agent_keeps_its_way_out_and_the_login_of_its_cloud_only(cloud, monkeypatch, tmp_path):
    way_out = {"ALL_PROXY", "NODE_EXTRA_CA_CERTS", "CLAUDE_CODE_CLIENT_CERT"}
    offered = way_out.union(*CLOUDS.values())
    for name in (*offered, f"CLAUDE_CODE_USE_{cloud}"):
        monkeypatch.setenv(name, "1")
    result = await tackroom.run(puppet_agent("claude", tmp_path), "say(' '.join(os.environ)); end()", inherit_env=False)
    assert offered.intersection(result.text.split()) == way_out | CLOUDS[cloud]


async def test_an_agents_temporary_folder_is_private_and_goes_with_it():
    listing, folder = (await shell('touch "$TMPDIR/litter"; ls -ld "$TMPDIR/.."; echo "$TMPDIR"')).splitlines()
    assert listing.startswith("drwx------")
    assert not Path(folder).parent.exists()


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_secrets_stay_out_of_argv_errors_logs_and_recordings(dialect, tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "tackroom")
    agent, record = puppet_agent(dialect, tmp_path), tmp_path / "wire"
    can, secrets = tackroom.capabilities(agent), [TOKEN]
    options = {"cwd": tmp_path, "record": record, "env": {"SERVICE_TOKEN": TOKEN}}
    if can.endpoint:
        options["endpoint"] = Endpoint("http://127.0.0.1:9", KEY)
        secrets.append(KEY)
    if can.mcp_servers:
        options["mcp_servers"] = {"docs": {"command": "docs", "env": {"DOCS_KEY": HEADER}}}
        secrets.append(HEADER)
    (tmp_path / "leak").write_text(" ".join(secrets))
    retry = "send([{**m, 'errorMessage': leak} if 'errorMessage' in m else m for m in wire.retry(500) or []])"
    shown = []

    async with tackroom.session(agent, **options) as session:
        for code in (f"{retry}; send(wire.failed(500, leak))", "complain(leak); exit(1)"):
            async with session.stream(
                f"# A private prompt\nleak = open('leak').read(); say('a'); await_file('go'); {code}"
            ) as turn:
                await anext(aiter(turn))
                shown += arguments()
                (tmp_path / "go").touch()
                events, error = await drain(turn)
            (tmp_path / "go").unlink()
            assert "***" in str(error)
            shown += [
                *traceback.format_exception(error),
                repr(vars(error)),
                repr(events),
                repr(options.get("endpoint")),
            ]

    assert "private prompt" not in caplog.text + " ".join(shown)
    assert stat.S_IMODE(record.stat().st_mode) == 0o600
    assert "made-up" not in " ".join([*shown, caplog.text, record.read_text()])


async def test_a_recording_that_cannot_be_written_is_a_clear_error(tmp_path):
    with pytest.raises(tackroom.InvalidInput, match="Cannot write the recording"):
        await tackroom.run(FakeAgent(), "go", record=tmp_path / "missing/wire")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a full disk")
async def test_a_full_disk_stops_the_recording_and_not_the_turn(caplog):
    assert (await tackroom.run(FakeAgent([Say("Done")]), "go", record="/dev/full")).text == "Done"
    assert "No space left" in caplog.text


@pytest.mark.parametrize("agent", ["claude", "codex", "goose"])
def test_an_instruction_file_cannot_import_what_a_deny_rule_covers(agent, tmp_path):
    (tmp_path / "keys.txt").write_text("s3cret")
    (tmp_path / "style.md").write_text("Use tabs.")
    (tmp_path / "AGENTS.md").write_text("See @style.md.")
    options = {"cwd": tmp_path, "permissions": tackroom.Rules(deny=["read:keys.txt"], otherwise="edit")}
    assert tackroom.session(agent, **options).agent == agent
    (tmp_path / "style.md").write_text("Use tabs, as in @keys.txt.")
    with pytest.raises(tackroom.Unsupported, match=r"AGENTS.md would bring in .*keys.txt"):
        tackroom.session(agent, **options)
