"""The `openai` package, npm's `ai` and AG-UI's models as clients."""

import http.client
import json
import os
import shutil
import subprocess
from pathlib import Path

import ag_ui.core
import httpx2
import openai
import pydantic
import pytest

from tackroom.testing import Call, Fail, Read, Say, Stall

pytestmark = pytest.mark.slow

HELLO = [{"role": "user", "content": "Hi"}]
WEATHER = {
    "type": "function",
    "function": {"name": "weather", "parameters": {"type": "object", "properties": {"city": {"type": "string"}}}},
}
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
KEY = {"TACKROOM_API_KEY": "sk-made-up"}


class Verdict(pydantic.BaseModel):
    ok: bool


def client_of(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key=server.token, max_retries=0)


@pytest.fixture
def chat(server):
    with client_of(server) as client:
        yield client.chat.completions


@pytest.mark.real
@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_the_openai_package_on_a_real_agent(serve, model_server, real_agent, agent):
    server = serve("--endpoint", model_server.url, agent=real_agent(agent), env=KEY)
    with client_of(server) as client:
        chat = client.chat.completions
        assert agent in [model.id for model in client.models.list()]

        model_server.play([Say("Hello ", more=True), Say("there")])
        content = [
            {"type": "text", "text": "Hi"},
            {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}},
        ]
        messages = [{"role": "system", "content": "Speak like a sailor"}, {"role": "user", "content": content}]
        with chat.stream(model=agent, messages=messages, stream_options={"include_usage": True}) as stream:
            streamed = stream.get_final_completion()
        assert streamed.choices[0].message.content == "Hello there"
        assert (streamed.usage.prompt_tokens, streamed.usage.completion_tokens) == (100, 20)
        assert "sailor" in model_server.requests[-1].system and model_server.requests[-1].images

        model_server.play([Call("weather", {"city": "Oslo"}), lambda request: Say(request.tool_results[-1])])
        first = chat.create(model=agent, messages=HELLO, tools=[WEATHER]).choices[0]
        (call,) = first.message.tool_calls
        assert (first.finish_reason, json.loads(call.function.arguments)) == ("tool_calls", {"city": "Oslo"})
        messages = [*HELLO, first.message, {"role": "tool", "tool_call_id": call.id, "content": "Sleet"}]
        assert "Sleet" in chat.create(model=agent, messages=messages, tools=[WEATHER]).choices[0].message.content

        model_server.play([Say('{"ok": "perhaps"}'), Say('{"ok": true}')])
        assert chat.parse(model=agent, messages=HELLO, response_format=Verdict).choices[0].message.parsed.ok is True


@pytest.mark.real
def test_the_ai_sdks_chat_transport_on_a_real_agent(serve, model_server, real_agent, tmp_path):
    server = serve("--endpoint", model_server.url, agent=real_agent("claude"), env=KEY)
    (server.repo / "a.txt").write_text("walnut")
    model_server.play([Read("a.txt"), Say("It says walnut")])
    (tmp_path / "node_modules").symlink_to(Path(os.environ["TACKROOM_DEV_CACHE"], "agents/node_modules"))
    script = shutil.copy(Path(__file__).with_name("use_chat.mjs"), tmp_path)
    printed = subprocess.check_output(["node", script, f"{server.url}/api/ai-sdk", server.token], timeout=120)
    parts = {part["type"]: part for part in json.loads(printed)["parts"]}
    assert parts["text"]["text"] == "It says walnut"
    assert parts["tool-Read"]["providerExecuted"] and "walnut" in parts["tool-Read"]["output"]


def test_ag_ui(server):
    server.fake.play([Say("Hello")])
    message = ag_ui.core.UserMessage(id="1", content="Hi")
    run = ag_ui.core.RunAgentInput(
        thread_id="t", run_id="r", messages=[message], state={}, tools=[], context=[], forwarded_props={}
    )
    with server.http.stream("POST", "/api/ag-ui?model=fake", json=run.model_dump(by_alias=True)) as response:
        events = [
            pydantic.TypeAdapter(ag_ui.core.Event).validate_json(each.data) for each in httpx2.EventSource(response)
        ]
    assert (events[0].type, events[-1].type) == ("RUN_STARTED", "RUN_FINISHED")
    assert "".join(event.delta for event in events if event.type == "TEXT_MESSAGE_CONTENT") == "Hello"


def test_a_listed_api_engine_is_a_model(serve, model_server):
    env = {"OPENAI_BASE_URL": f"{model_server.url}/v1", "OPENAI_API_KEY": "sk-made-up"}
    server = serve("--engine", "openai-chat:small", "--pool", "0", env=env)
    model_server.play([Say("Direct")])
    with client_of(server) as client:
        assert [model.id for model in client.models.list()] == ["fake", "openai-chat:small"]
        answer = client.chat.completions.create(model="openai-chat:small", messages=HELLO, temperature=0.5)
    assert answer.choices[0].message.content == "Direct"
    assert model_server.requests[-1].body["temperature"] == 0.5
    assert not server.descendants()


def test_parameters_are_refused_or_reported(server, chat):
    with pytest.raises(openai.BadRequestError, match="`n` cannot be honoured"):
        chat.create(model="fake", messages=HELLO, n=2)
    (server.repo / "a.txt").write_text("hi")
    server.fake.play([Say("Let me look", more=True), Read("a.txt"), Say("Fine")])
    response = chat.with_raw_response.create(model="fake", messages=HELLO, n=1, temperature=0)
    assert response.headers["tackroom-ignored-parameters"] == "temperature"
    assert response.parse().choices[0].message.content == "Fine"


def test_a_required_tool(server, chat):
    server.fake.play([Call("weather", {"city": "Oslo"}), Say("Done"), Say("No call")])
    with chat.stream(model="fake", messages=HELLO, tools=[WEATHER], tool_choice="required") as stream:
        assert stream.get_final_completion().choices[0].message.tool_calls[0].function.name == "weather"
    with pytest.raises(openai.InternalServerError, match="called no tool"):
        chat.create(model="fake", messages=HELLO, tools=[WEATHER], tool_choice="required")


@pytest.mark.parametrize("stream", [False, True])
def test_errors_have_openais_shape(server, chat, stream):
    server.fake.play([Fail(429, "Slow down, and try again in 120s")])
    with pytest.raises(openai.RateLimitError) as limited:
        chat.create(model="fake", messages=HELLO, stream=stream)
    assert 60 < int(limited.value.response.headers["retry-after"]) <= 120
    with pytest.raises(openai.NotFoundError) as unknown:
        chat.create(model="gpt-5", messages=HELLO, stream=stream)
    assert unknown.value.code == "model_not_found"


def test_a_failure_mid_stream_is_raised_by_the_client(server, chat):
    server.fake.play([Say("So far", more=True), Fail(500, "It broke")])
    with pytest.raises(openai.APIError, match="It broke"):
        list(chat.create(model="fake", messages=HELLO, stream=True))


UI_BODY = {
    "id": "1",
    "trigger": "submit-message",
    "messages": [{"id": "1", "role": "user", "parts": [{"type": "text", "text": "Hi"}]}],
}


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/chat/completions", {"model": "fake", "messages": HELLO}),
        ("/v1/chat/completions", {"model": "fake", "messages": HELLO, "stream": True}),
        ("/api/ai-sdk", UI_BODY),
    ],
)
def test_a_client_that_disconnects_cancels_its_turn(server, path, body):
    server.fake.play([Say("So far", more=True), Stall()])
    connection = http.client.HTTPConnection(server.url.removeprefix("http://"))
    connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json", **server.http.headers})
    server.eventually(lambda: server.fake.holding.is_set() and server.descendants())
    connection.close()
    server.eventually(lambda: not server.descendants())
