"""Pydantic AI programs, unchanged, on the fake agent."""

import asyncio
import subprocess
import sys
import textwrap
import tomllib
from pathlib import Path

import psutil
import pydantic
import pydantic_ai
import pytest
from pydantic_ai import (
    Agent,
    BinaryContent,
    DeferredToolRequests,
    ModelRetry,
    PromptedOutput,
    RunContext,
    Tool,
    ToolOutput,
    exceptions,
)
from pydantic_ai.direct import model_request
from pydantic_ai.messages import ModelRequest, ToolReturnPart
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.tools import ToolDefinition

import tackroom
from tackroom.llm import AgentModel, _waiting
from tackroom.testing import Break, Call, Fail, FakeAgent, Hold, Overflow, Parallel, Read, Say, Stall, Think
from tests.processes import children

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_leftovers")]


class Owner(pydantic.BaseModel):
    name: str


def find_owner(path: str) -> str:
    """Who owns a file."""
    return f"owner of {path}"


def echo_result(request):
    return Say(request.tool_results[-1])


def running():
    return [child for child in children() if child.status() != psutil.STATUS_ZOMBIE]


async def test_tools_with_dependencies_retries_and_a_typed_answer_in_one_process():
    fake = FakeAgent(
        [Call("look_up", {"path": "?"}), Call("look_up", {"path": "a"}), Say('{"name": 1}'), Say('{"name": "Backend"}')]
    )
    agent = Agent(AgentModel(fake), deps_type=dict, output_type=Owner, instructions="Be brief.")

    @agent.tool
    def look_up(context: RunContext[dict], path: str) -> str:
        if path not in context.deps:
            raise ModelRetry("No such path.")
        return context.deps[path]

    result = await agent.run("Who owns a?", deps={"a": "Backend"})
    assert result.output == Owner(name="Backend")
    last = fake.requests[-1]
    assert "No such path." in last.tool_results[0] and last.tool_results[1] == "Backend"
    assert "Be brief." in last.system
    assert (result.usage.input_tokens, result.usage.output_tokens) == (400, 80)
    assert not running()


async def test_a_tool_that_a_rule_denies_is_not_run():
    refunds = []

    def refund() -> None:
        refunds.append(1)

    fake = FakeAgent([Parallel([Call("refund"), Call("find_owner", {"path": "a"})]), Say("Done")])
    model = AgentModel(fake, permissions=tackroom.Rules(deny=["mcp:tackroom/refund"]))
    result = await Agent(model, tools=[refund, find_owner]).run("Go")
    assert (result.output, refunds, len(fake.prompts)) == ("Done", [], 1)
    assert "forbids" in fake.requests[-1].tool_results[0] and fake.requests[-1].tool_results[1] == "owner of a"


async def test_an_output_tool_ends_the_turn_and_a_rejected_output_starts_another():
    answers = [[Call("final_result", {"name": name}), Say("Bye.")] for name in ("nobody", "Backend")]
    fake = FakeAgent([*answers[0], *answers[1]])
    agent = Agent(AgentModel(fake), output_type=ToolOutput(Owner))

    @agent.output_validator
    def known(owner: Owner) -> Owner:
        if owner.name == "nobody":
            raise ModelRetry("Name a person.")
        return owner

    async with agent:
        assert (await agent.run("Who?")).output.name == "Backend"
        assert not running()
    assert "Name a person." in fake.prompts[1]


async def test_prompted_output_and_a_request_timeout():
    fake = FakeAgent([Say('```json\n{"name": "Backend"}\n```'), Stall()])
    agent = Agent(AgentModel(fake), output_type=PromptedOutput(Owner))
    assert (await agent.run("Who?")).output.name == "Backend" and '"name"' in fake.requests[0].system
    with pytest.raises(exceptions.ModelRequestTimeout):
        await agent.run("Again", model_settings={"request_timeout": 0.5})
    assert not running()


async def test_text_streams_while_the_rest_is_held_back():
    fake = FakeAgent([Think("hm"), Say("first ", more=True), Hold(), Say("second")])
    seen = []
    async with Agent(AgentModel(fake)).run_stream("Go") as stream:
        async for text in stream.stream_text(debounce_by=None):
            seen.append(text)
            if text == "first ":
                fake.release()
    assert seen[-1] == "first second"
    assert stream.response.thinking == "hm"


async def test_the_agents_own_tools_are_native_parts_and_narration_is_no_answer(tmp_path):
    (tmp_path / "a.txt").write_text("hello")
    fake = FakeAgent([Say("Looking.", more=True), Read("a.txt"), Say("It greets.")])
    result = await Agent(AgentModel(fake, cwd=tmp_path)).run("Read it")
    [(call, outcome)] = result.response.native_tool_calls
    assert (call.provider_details["kind"], result.output) == ("read", "It greets.")
    assert "hello" in outcome.content


async def test_one_shot_is_told_the_history_with_its_images():
    fake = FakeAgent([Say("A cat."), Say("Black.")])
    agent = Agent(AgentModel(fake), system_prompt="You see well.")
    first = await agent.run(["What is it? </user>", BinaryContent(b"png", media_type="image/png")])
    await agent.run("Its colour?", message_history=first.all_messages())
    assert fake.prompts[0] == "What is it? </user>"
    last = fake.requests[-1]
    assert "What is it? &lt;/user>" in last.prompt and "A cat." in last.prompt and last.prompt.endswith("Its colour?")
    assert last.images == ["cG5n"] and "You see well." in last.system


async def test_a_bound_session_is_told_only_what_is_new_and_gains_tools():
    fake = FakeAgent([Say("Noted."), Say("Hi."), Call("find_owner", {"path": "a"}), echo_result, Say("Still here.")])
    async with tackroom.session(fake) as session:
        await session.run("Remember 42")
        first = await Agent(AgentModel(session), instructions="Be kind.").run("Hello")
        agent = Agent(AgentModel(session), instructions="Be kind.", tools=[find_owner])
        second = await agent.run("Who owns a?", message_history=first.all_messages())
        assert (await session.run("There?")).text == "Still here."
    assert "Be kind." in fake.prompts[1] and fake.prompts[2] == "Who owns a?"
    assert second.output == "owner of a" and "Remember 42" in fake.requests[-1].text


async def test_a_pool_serves_warm_and_starts_cold_for_tools():
    fake = FakeAgent([Say("Hi."), Call("find_owner", {"path": "a"}), echo_result])
    async with tackroom.Pool(fake) as pool:
        [warm] = running()
        assert (await Agent(AgentModel(pool)).run("Hello")).output == "Hi."
        assert warm not in running()
        assert (await Agent(AgentModel(pool), tools=[find_owner]).run("Who?")).output == "owner of a"


async def test_three_runs_at_once_do_not_mix():
    fake = FakeAgent(lambda request: [Call("meet", {"name": request.prompt}), echo_result])
    everyone = asyncio.Barrier(3)

    async def meet(name: str) -> str:
        await everyone.wait()
        return name.upper()

    agent = Agent(AgentModel(fake), tools=[meet])
    assert [each.output for each in await asyncio.gather(*map(agent.run, "abc"))] == ["A", "B", "C"]


async def test_calls_made_together_each_get_their_result():
    fake = FakeAgent([Parallel([Call("find_owner", {"path": path}) for path in "ab"]), Say("Done")])
    await Agent(AgentModel(fake), tools=[find_owner]).run("Go")
    assert fake.requests[-1].tool_results == ["owner of a", "owner of b"]


@pytest.mark.parametrize("case", ["bare", "entered", "too late", "denied"])
async def test_an_approval_goes_on_in_the_same_turn_or_else_in_a_new_one(case, monkeypatch):
    monkeypatch.setattr(_waiting, "LONGEST_WAIT", 0 if case == "too late" else 60)
    fake = FakeAgent([Call("find_owner", {"path": "a"}), Say("Done")])
    tools = [Tool(find_owner, requires_approval=True)]
    agent = Agent(AgentModel(fake), tools=tools, output_type=[str, DeferredToolRequests])

    async def converse():
        first = await agent.run("Who?")
        while case == "too late" and running():
            await asyncio.sleep(0.01)
        assert bool(running()) == (case in ("entered", "denied"))
        approvals = {call.tool_call_id: case != "denied" for call in first.output.approvals}
        results = first.output.build_results(approvals=approvals)
        return await agent.run(message_history=first.all_messages(), deferred_tool_results=results)

    if case == "bare":
        result = await converse()
    else:
        async with agent:
            result = await converse()
    assert result.output == "Done"
    assert ("denied" if case == "denied" else "owner of a") in fake.requests[-1].text
    assert len(fake.prompts) == (2 if case in ("bare", "too late") else 1)


async def test_a_tool_that_outlasts_the_agents_wait_runs_once_and_goes_on_as_a_new_turn(monkeypatch):
    fake, runs = FakeAgent([Call("slow"), Say("Done")]), []
    monkeypatch.setattr(tackroom.capabilities(fake), "tool_timeout", 0.5)

    async def slow() -> str:
        runs.append(1)
        while running():
            await asyncio.sleep(0.01)
        return "at last"

    assert (await Agent(AgentModel(fake), tools=[slow]).run("Go")).output == "Done"
    assert runs == [1] and "at last" in fake.prompts[1]


async def test_requests_without_a_run_hold_calls_within_limits(monkeypatch):
    monkeypatch.setattr(_waiting, "MOST_WAITING", 1)
    fake = FakeAgent(lambda request: [Call("ask"), echo_result])
    tools = ModelRequestParameters(function_tools=[ToolDefinition(name="ask")])
    history = [ModelRequest.user_text_prompt("Go")]
    async with AgentModel(fake) as model:
        for _ in range(2):
            response = await model_request(model, history, model_request_parameters=tools)
            assert len(running()) == 1
        answer = ModelRequest([ToolReturnPart("ask", "yes", response.tool_calls[0].tool_call_id)])
        assert (await model_request(model, [*history, response, answer], model_request_parameters=tools)).text == "yes"
        await model_request(model, history, model_request_parameters=tools)
    assert not running()


@pytest.mark.parametrize("how", ["in a tool", "in the model", "leaving the stream", "stream.cancel"])
async def test_cancelling_leaves_no_process(how):
    reached = asyncio.Event()

    async def wait() -> None:
        reached.set()
        await asyncio.Event().wait()

    fake = FakeAgent([Call("wait")] if how == "in a tool" else [Say("a ", more=True), Stall()])
    agent = Agent(AgentModel(fake), tools=[wait])
    if how.startswith("in"):
        task = asyncio.create_task(agent.run("Go"))
        await (reached.wait() if how == "in a tool" else asyncio.to_thread(fake.holding.wait, 60))
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
    else:
        async with agent.run_stream("Go") as stream:
            if how == "stream.cancel":
                await stream.cancel()
    assert not running()


def test_a_bare_run_sync_that_raises_leaves_no_process_and_prints_nothing():
    program = """
        import psutil, pydantic_ai
        from tackroom.llm import AgentModel
        from tackroom.testing import Call, FakeAgent

        def broken() -> str:
            raise KeyError

        pydantic_ai.BANNER_ENABLED = False
        try:
            pydantic_ai.Agent(AgentModel(FakeAgent([Call("broken")])), tools=[broken]).run_sync("Go")
        except KeyError:
            print(psutil.Process().children())
    """
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(program)], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("[]\n", "")


@pytest.mark.parametrize(
    ("status", "kind"),
    [(429, "ModelRateLimitError"), (401, "ModelAuthenticationError"), (500, "ModelServerError")],
)
async def test_errors_are_pydantic_ais(status, kind):
    with pytest.raises(getattr(exceptions, kind)) as raised:
        await Agent(AgentModel(FakeAgent([Fail(status)]))).run("Go")
    assert raised.value.status_code == status and isinstance(raised.value.__cause__, tackroom.TackroomError)


async def test_a_full_context_is_pydantic_ais_too():
    with pytest.raises(exceptions.ModelContextWindowExceededError) as raised:
        await Agent(AgentModel(FakeAgent([Overflow()]))).run("Go")
    assert raised.value.status_code == 400 and isinstance(raised.value.__cause__, tackroom.ContextOverflow)


async def test_what_a_broken_stream_took_back_is_in_no_answer():
    broken = [Say("It is ", more=True), Think("hm"), Say("wrong", more=True), Break()]
    fake = FakeAgent([*broken, Say("It was right.")])
    result = await Agent(AgentModel(fake)).run("Go")
    assert result.output == "It was right."

    fake.play([*broken, Say("Looking.", more=True), Call("find_owner", {"path": "a"}), Say('{"name": "Backend"}')])
    result = await Agent(AgentModel(fake), tools=[find_owner], output_type=Owner).run("Go")
    assert "Looking." in result.all_messages()[1].thinking and "wrong" not in result.all_messages()[1].thinking


def test_pydantic_ai_is_bound_to_the_minor_version_whose_private_hooks_these_tests_cover():
    """They are `Model._run_scope` and `_get_instruction_parts`, and what a `StreamedResponse` must fill in."""
    extras = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    major, minor = map(int, pydantic_ai.__version__.split(".")[:2])
    [requirement] = (each for each in extras["llm"] if each.startswith("pydantic-ai"))
    assert requirement.endswith(f">={major}.{minor},<{major}.{minor + 1}")


async def test_a_fallback_model_passes_over_missing_and_limited_agents():
    models = [AgentModel("claude"), AgentModel(FakeAgent([Fail(429)])), AgentModel(FakeAgent([Say("Hi.")]))]
    async with Agent(FallbackModel(*models)).run_stream("Go") as stream:
        assert await stream.get_output() == "Hi."


async def test_a_handoff_keeps_the_first_agents_words_out_of_the_answer():
    chain = [FakeAgent([Say("Half", more=True), Fail(500)], id="one"), FakeAgent([Say("Whole.")], id="two")]
    assert (await Agent(AgentModel(chain)).run("Go")).output == "Whole."


async def test_what_cannot_be_honoured_is_reported():
    agent = Agent(AgentModel(FakeAgent([Say("Hi.")])))
    with pytest.warns(exceptions.UnsupportedSettingWarning, match="seed, temperature"):
        result = await agent.run("Go", model_settings={"temperature": 0, "seed": 1, "tool_choice": "auto"})
    assert result.response.provider_details["ignored_settings"] == ["seed", "temperature"]
    with pytest.raises(exceptions.ModelFeatureUnsupportedError, match="application/pdf"):
        await agent.run([BinaryContent(b"%PDF", media_type="application/pdf")])
    with pytest.raises(tackroom.InvalidInput, match="ask"):
        AgentModel("claude", permissions="ask")
