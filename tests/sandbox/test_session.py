"""A session with a sandbox, on the fake agent."""

from pathlib import Path

import pytest

import tackroom
from tackroom._config import files
from tackroom._sandbox import bubblewrap
from tackroom.testing import Fail, FakeAgent, Read, Say, Shell, Write
from tackroom.testing._fake.driver import FakeDriver

pytestmark = pytest.mark.usefixtures("no_leftovers")


async def test_commands_run_unasked_and_the_file_tools_stay_under_the_ceiling(tmp_path):
    (key := Path.home() / "key.txt").write_text("s3cret")
    steps = [Shell("mkdir d && echo hi > d/a"), Shell(f"cat {key}"), Read(key), Write(".git/config", "x"), Say("Done.")]
    fake = FakeAgent(steps)
    result = await tackroom.run(fake, "Go", cwd=tmp_path, permissions="allow", sandbox=True)
    assert [request.kind for request in result.denied] == ["read", "edit"]
    assert [path.name for path in tmp_path.iterdir()] == ["d"] and (tmp_path / "d/a").read_text() == "hi\n"
    assert "s3cret" not in fake.requests[-1].text and "Commands run in a sandbox" in fake.requests[0].notes[0]


@pytest.mark.parametrize("over_acp", [False, True])
async def test_the_model_is_told_its_limits_and_why_and_tests_see_only_the_callers_prompts(tmp_path, over_acp):
    fake = FakeAgent([Shell("rm -r src"), Say("Refused."), Say("Again.")])
    agent = tackroom.AcpAgent(fake.command) if over_acp else fake
    rules = tackroom.Rules(allow=["shell:pytest *"], deny=["shell:rm *"])
    async with tackroom.session(agent, cwd=tmp_path, permissions=rules) as session:
        await session.run("One")
        await session.run("Two")
    [first], last = fake.requests[0].notes, fake.requests[-1]
    assert "These rules allow more: shell:pytest *" in first and "always refused: shell:rm *" in first
    assert "The rule 'shell:rm *' forbids this." in last.text and last.notes.count(first) == 1 and last.system == ""
    assert fake.prompts == ["One", "Two"] and [each.prompt for each in fake.requests] == ["One", "One", "Two"]


async def test_a_reason_is_steered_in_where_the_protocol_has_no_room_for_it(tmp_path, monkeypatch):
    monkeypatch.setattr(FakeDriver, "gives_reasons", False)
    fake = FakeAgent([Shell("make"), Say("Refused.")])
    result = await tackroom.run(fake, "Go", cwd=tmp_path, permissions=lambda request: tackroom.Deny("Not today."))
    assert "This was refused: make\nNot today." in fake.requests[1].text
    assert (result.text, fake.prompts) == ("Refused.", ["Go"])


@pytest.mark.parametrize("has_sandbox", [True, False])
async def test_a_bot_runs_commands_only_in_a_read_only_sandbox(repo, monkeypatch, has_sandbox):
    from tackroom.llm import triage

    def missing():
        raise bubblewrap.unavailable("bubblewrap is not installed")

    if not has_sandbox:
        monkeypatch.setattr(bubblewrap, "program", missing)
    (Path.home() / "key").write_text("s3cret")
    fake = FakeAgent([Shell("echo $((6 * 7)); touch b || echo $((5 * 5)); cat ~/key"), Fail(400, "Enough.")])
    with pytest.raises(tackroom.TackroomError, match="Enough"):
        await triage("It crashes.", ["ann"], engine=fake, cwd=repo)
    [said] = fake.requests[1].tool_results
    assert "s3cret" not in said and ("42" in said and "25" in said) == has_sandbox


def test_a_project_file_is_found_past_the_placeholders_of_a_sandbox(repo):
    (repo / "tackroom.toml").write_text('sandbox = { network = ["example.org"], read = ["docs"] }\n')
    for name in (".git", "tackroom.toml"):
        (repo / "web" / name).mkdir(0o1755, parents=True)
    sandbox = files.read(files.project_file(repo / "web")).settings["sandbox"]
    assert sandbox == tackroom.Sandbox(read=[str(repo / "docs")], write=[], network=["example.org"])
