"""The table of options, and the options that belong to a turn or to one agent of a chain."""

import asyncio
import subprocess

import pytest

import tackroom
from tackroom import AgentConfig, Handoff, PermissionRequest, Question, TextDelta
from tackroom._options import OPTIONS, SessionOptions
from tackroom.testing import Call, Fail, FakeAgent, Say, Shell, Write, override

pytestmark = pytest.mark.usefixtures("no_leftovers")


def test_the_type_checker_knows_every_option():
    assert set(SessionOptions.__annotations__) == set(OPTIONS)


def test_run_has_a_flag_for_every_option_that_text_can_express(tmp_path):
    fake = FakeAgent([Shell("echo $COLOUR"), lambda request: Say(f"{request.prompt}|{request.tool_results[-1]}")])
    (tmp_path / "tackroom").mkdir()
    (tmp_path / "tackroom/tackroom.toml").write_text(f"[agents.mine]\ncommand = {fake.command!r}\n")
    flags = ["--instructions", "Be brief", "--env", "COLOUR=a=b", "--record", "wire", "--no-inherit-env"]

    def run(*more):
        command = ["env", f"XDG_CONFIG_HOME={tmp_path}", "tackroom", "run", "-a", "mine", *more, "Go"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, stdin=subprocess.DEVNULL)

    done = run("--permissions", "allow", *flags)
    assert "Be brief" in done.stdout and "|a=b" in done.stdout and (tmp_path / "wire").stat().st_size
    refused = run(
        "--token-budget", "5", "--cost-budget-usd", "1", "--no-project-config", "--allowed-tools", "read,edit"
    )
    assert all(
        name in refused.stderr for name in ("token_budget", "cost_budget_usd", "project_config", "allowed_tools")
    )


async def test_a_later_link_has_its_own_on_event_and_track_changes(tmp_path):
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    first, second = [], []
    fakes = {"claude": FakeAgent([Write("a", "x"), Fail(429)]), "codex": FakeAgent([Write("b", "x"), Say("Done.")])}
    chain = [
        AgentConfig("claude", on_event=first.append),
        AgentConfig("codex", on_event=second.append, track_changes=True),
    ]
    with override(fakes):
        result = await tackroom.run(chain, "Go", cwd=tmp_path, permissions="edit")
    assert result.changed_files == ["a", "b"]
    assert first and not any(isinstance(event, Handoff | TextDelta) for event in first)
    assert isinstance(second[0], Handoff) and second[-1] == tackroom.Done(result)


async def test_auto_chooses_among_candidates_with_their_own_options():
    with override({"pi": (fake := FakeAgent([Say("Hi.")]))}):
        async with tackroom.session("auto", candidates=[AgentConfig("codex"), AgentConfig("pi:small")]) as session:
            await session.run("Go")
            assert (session.agent, session.model, fake.requests[0].model) == ("pi", "small", "small")


async def test_run_takes_ask_where_on_event_answers_and_a_late_answer_is_false(tmp_path):
    asked, outcomes = [], []

    async def answer(event):
        if isinstance(event, PermissionRequest | Question):
            asked.append(event)
            give = event.allow if isinstance(event, PermissionRequest) else lambda: event.answer("Grey")
            outcomes.append((event.pending, await asyncio.to_thread(give), event.pending, await give()))

    question = Call("AskUserQuestion", {"questions": [{"question": "Which horse?"}]})
    fake = FakeAgent([Write("a", "x"), question, lambda request: Say(request.tool_results[-1])])
    result = await tackroom.run(fake, "Go", cwd=tmp_path, permissions="ask", on_question="ask", on_event=answer)
    assert (tmp_path / "a").exists() and "Grey" in result.text
    assert outcomes == [(True, True, False, False)] * 2
    with pytest.raises(tackroom.InvalidInput, match="on_question"):
        await tackroom.run(fake, "Go", on_question="ask")


def test_an_answer_after_the_turn_is_false(tmp_path):
    with tackroom.stream_sync(FakeAgent([Write("a", "x")]), "Go", cwd=tmp_path, permissions="ask") as turn:
        request = next(event for event in turn if isinstance(event, PermissionRequest))
    assert not request.pending and not request.allow() and not (tmp_path / "a").exists()


async def test_lent_tools_and_instructions_replace_those_lent_before():
    def own() -> None: ...
    def one() -> None: ...
    def two() -> None: ...

    fake = FakeAgent(lambda _: Say("Hi."))
    async with tackroom.session(fake, tools=[own], instructions="Own.", permissions="allow") as session:
        for tool in (one, two):
            await session.lend([tool], instructions=f"Use {tool.__name__}.")
            await session.run("Go")
    last = fake.requests[-1]
    assert [name.rpartition("__")[2] for name in last.tools if "tackroom" in name] == ["own", "two"]
    assert last.system == "Own.\n\nUse two." and last.text.count("Go") == 2


async def test_a_folder_whose_name_is_no_text_is_named(tmp_path):
    (folder := tmp_path / "caf\udce9").mkdir()
    with pytest.raises(tackroom.InvalidInput, match=r"caf\\udce9.* is not UTF-8"):
        await tackroom.run(FakeAgent([]), "Go", cwd=folder)
