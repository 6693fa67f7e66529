"""The scripted model server, read by each provider's real SDK through Pydantic AI."""

import asyncio
import json
import urllib.error
import urllib.request

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic_ai import Agent, BinaryContent, ModelHTTPError, ThinkingPart

from tackroom.testing import Call, Fail, Hold, ModelServer, Parallel, Pause, Say, Think

pytestmark = pytest.mark.slow

APIS = ["anthropic", "responses", "chat", "gemini"]


def model(api, server):
    if api == "anthropic":
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        return AnthropicModel("claude-sonnet-4-6", provider=AnthropicProvider(base_url=server.url, api_key="key"))
    if api == "gemini":
        from pydantic_ai.models.google import GoogleModel
        from pydantic_ai.providers.google import GoogleProvider

        return GoogleModel("gemini-scripted", provider=GoogleProvider(base_url=server.url, api_key="key"))
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    kind = OpenAIChatModel if api == "chat" else OpenAIResponsesModel
    return kind("gpt-5.5", provider=OpenAIProvider(base_url=f"{server.url}/v1", api_key="key"))


def find_owner(path: str) -> str:
    return f"owner of {path}"


async def drain(context, events):
    async for _ in events:
        pass


def post(server, prompt, **body):
    body = {"model": "m", "messages": [{"role": "user", "content": prompt}], **body}
    request = urllib.request.Request(f"{server.url}/v1/chat/completions", json.dumps(body).encode())
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=30) as response:
            return json.load(response)["choices"][0]["message"]["content"]
    except urllib.error.HTTPError as error:
        return error.code, error.headers["Retry-After"]


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("api", APIS)
async def test_one_script_serves_every_sdk(api, streamed, model_server):
    calls = Parallel([Call("find_owner", {"path": "a"}), Call("find_owner", {"path": "b"})])
    model_server.add(Think("hm"), Say("Looking", more=True), calls, Say("It is née Backend \u2028 🐴"))
    agent = Agent(model(api, model_server), instructions="Be brief.", tools=[find_owner])
    image = BinaryContent(b"\xfb\xff\xfe", media_type="image/png")

    result = await agent.run(["Who?", image], event_stream_handler=drain if streamed else None)

    assert result.output == "It is née Backend \u2028 🐴"
    assert [part.content for part in result.all_messages()[1].parts if isinstance(part, ThinkingPart)] == ["hm"]
    assert (result.usage.input_tokens, result.usage.cache_read_tokens, result.usage.output_tokens) == (200, 80, 40)
    first, second = model_server.requests
    assert (first.api, first.prompt, first.tools) == (api, "Who?", ["find_owner"])
    assert "Be brief." in first.system
    assert first.images == [image.base64]
    assert second.tool_results == ["owner of a", "owner of b"]


@pytest.mark.parametrize("api", APIS)
async def test_text_streams_while_the_rest_is_held(api, model_server):
    model_server.add(Say("first ", more=True), Hold(), Say("second"))
    async with Agent(model(api, model_server)).run_stream("go") as run:
        pieces = run.stream_text(delta=True, debounce_by=None)
        assert await anext(pieces) == "first "
        assert await asyncio.to_thread(model_server.holding.wait, 30)
        model_server.release()
        assert "".join([piece async for piece in pieces]) == "second"


@pytest.mark.parametrize("api", APIS)
async def test_a_failure_reaches_the_sdk(api, model_server):
    model_server.add(Fail(401, "Wrong key"))
    with pytest.raises(ModelHTTPError, match="Wrong key") as raised:
        await Agent(model(api, model_server)).run("go")
    assert raised.value.status_code == 401


async def test_a_function_keeps_concurrent_runs_apart():
    def script(request):
        return [Call("find_owner", {"path": request.prompt}), lambda later: Say(later.tool_results[-1])]

    with ModelServer(script) as server:
        agent = Agent(model("chat", server), tools=[find_owner])
        results = await asyncio.gather(*(agent.run(name) for name in "abcde"))
    assert [result.output for result in results] == [f"owner of {name}" for name in "abcde"]


def test_retries_keep_failing_until_the_prompt_changes(model_server):
    model_server.add(Fail(429, retry_after=7), Say("next"), Fail(500, times=2), Say("recovered"))
    assert [post(model_server, "one") for _ in range(3)] == [(429, "7")] * 3
    assert post(model_server, "two") == "next"
    assert [post(model_server, "three") for _ in range(3)] == [(500, None), (500, None), "recovered"]
    assert post(model_server, "four") == "The script has no more steps."


def test_a_chosen_script_goes_on_after_its_failure():
    with ModelServer(lambda request: [Pause(0), Fail(500, times=2), Say(request.prompt)]) as server:
        assert [post(server, name) for name in "ababab"] == [(500, None)] * 4 + ["a", "b"]


def test_any_text_arrives_as_it_was_written(model_server):
    @settings(derandomize=True, max_examples=50, deadline=None, database=None)
    @given(text=st.text(min_size=1), repeats=st.sampled_from([1, 700]))
    def check(text, repeats):
        model_server.add(Say(text * repeats))
        assert post(model_server, "go") == text * repeats

    check()


def test_a_malformed_request_is_refused(model_server):
    assert post(model_server, "go", messages=[{"content": "no role"}]) == (400, None)


def test_a_side_request_takes_no_step(model_server):
    model_server.add(Say("kept"))
    post(model_server, "", messages=[{"role": "system", "content": "You are a title generator."}])
    assert (len(model_server.side_requests), model_server.remaining) == (1, [Say("kept")])


def test_a_mistake_in_the_script_is_raised_in_the_test():
    with pytest.raises(TypeError, match="holds 'hi'"):
        ModelServer(["hi"])
    with pytest.raises(ZeroDivisionError), ModelServer(lambda request: 1 / 0) as server:
        assert post(server, "go") == (400, None)
