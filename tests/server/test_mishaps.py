"""A turn that breaks, is cut short or fails after acting, as each kind of client sees it."""

import http.client
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import httpx2
import openai
import pytest

from tackroom.testing import Break, Call, Fail, MaxTokens, Overflow, Read, Say, Shell, Stall, Think
from tests.server.conftest import serving

pytestmark = pytest.mark.slow

HELLO = [{"role": "user", "content": "Hi"}]
WEATHER = {"type": "function", "function": {"name": "weather"}}
COUNT = Shell("echo ran >> count")
REPEATED = [Say("The start, ", more=True), Break(), Think("Again"), Say("The start, and the end")]
REWORDED = [Say("It is four, I", more=True), Break(), Think("Again"), Say("It is five.")]
TEXT_ENDS = ("TEXT_MESSAGE_START", "TEXT_MESSAGE_END")
BODIES = {
    "ai-sdk": {
        "id": "1",
        "trigger": "submit-message",
        "messages": [{"id": "1", "role": "user", "parts": [{"type": "text", "text": "Hi"}]}],
    },
    "ag-ui": {"threadId": "t", "runId": "r", "messages": [{"id": "1", **HELLO[0]}], "tools": [], "context": []}
    | {"state": {}, "forwardedProps": {}},
}


def refused_for_good(request):
    return [COUNT, Shell("touch unwanted"), Say("")] if "Hi" in request.prompt else [Shell("touch unwanted"), Say("")]


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory, isolated_session):
    flags = ("--pool", "0", "--permissions", "allow", "--deny", "shell:touch *")
    with serving(tmp_path_factory.mktemp("server"), *flags) as server:
        yield server


@pytest.fixture
def runs(server):
    """How often the agent has run `COUNT`."""
    (count := server.repo / "count").write_text("")
    return lambda: count.read_text().count("ran")


@pytest.fixture
def client(server):
    """With the SDK's own retries."""
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key=server.token) as client:
        yield client


def ask(client, messages=HELLO, **more):
    return client.chat.completions.create(model="fake", messages=messages, **more)


def streamed(client, into):
    for chunk in ask(client, stream=True):
        into.append(chunk.choices[0].delta.content or "")
    return "".join(into)


def ui_events(server, api):
    with server.http.stream("POST", f"/api/{api}", json=BODIES[api]) as response:
        return [json.loads(event.data) for event in httpx2.EventSource(response) if event.data != "[DONE]"]


@pytest.mark.parametrize("status", [500, 429])
def test_the_sdk_does_not_repeat_a_turn_that_has_acted(server, client, runs, status):
    server.fake.play(lambda request: [COUNT, Fail(status, "It broke", retry_after=1)])
    with pytest.raises(openai.APIStatusError, match="It broke") as raised:
        ask(client)
    assert (runs(), raised.value.response.headers.get("x-should-retry")) == (1, "false")


def test_the_sdk_still_retries_a_turn_that_has_not(server, client):
    server.fake.play([Fail(500, times=0), Say("Back")])
    assert ask(client).choices[0].message.content == "Back"


def test_a_turn_that_acted_before_a_tool_call_is_not_repeated(server, client, runs):
    server.fake.play([COUNT, Call("weather"), Fail(500, times=0), COUNT, Say("Twice")])
    message = ask(client, tools=[WEATHER]).choices[0].message
    result = {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "Sleet"}
    with pytest.raises(openai.InternalServerError):
        ask(client, [*HELLO, message, result], tools=[WEATHER])
    assert runs() == 1


def test_a_turn_that_outlasts_the_clients_timeout_is_not_repeated(server, runs):
    class Impatient(httpx2.HTTPTransport):
        """Its first request times out as soon as the agent has acted."""

        def handle_request(self, request):
            if request.headers["x-stainless-retry-count"] != "0":
                return super().handle_request(request)
            connection = http.client.HTTPConnection(request.url.host, request.url.port)
            connection.request("POST", request.url.path, request.read(), dict(request.headers))
            server.eventually(server.fake.holding.is_set)
            connection.close()
            server.eventually(lambda: not server.fake.holding.is_set())
            raise httpx2.ReadTimeout("Too slow", request=request)

    server.fake.play([COUNT, Stall(), COUNT, Say("Asked anew")])
    options = {"base_url": f"{server.url}/v1", "api_key": server.token}
    with openai.OpenAI(**options, http_client=httpx2.Client(transport=Impatient())) as client:
        with pytest.raises(openai.ConflictError, match="not run again"):
            ask(client)
        assert runs() == 1
    with openai.OpenAI(**options) as client:
        assert ask(client).choices[0].message.content == "Asked anew"


def test_an_overflow_has_openais_code_on_every_api(server, client):
    server.fake.play([Overflow()])
    for stream in (False, True):
        with pytest.raises(openai.BadRequestError) as raised:
            ask(client, stream=stream)
        assert raised.value.code == "context_length_exceeded"
    assert server.turn(server.session(), "Hi")[-1]["code"] == "context_length_exceeded"
    assert ui_events(server, "ag-ui")[-1]["code"] == "context_length_exceeded"
    [error] = [event for event in ui_events(server, "ai-sdk") if event["type"] == "error"]
    assert error["errorText"].startswith("fake's context is full")


def test_a_cut_off_answer_is_no_success(server, client):
    server.fake.play(lambda request: [Say("The first half, ", more=True), MaxTokens()])
    choice = ask(client).choices[0]
    assert (choice.message.content, choice.finish_reason) == ("The first half, ", "length")
    assert ui_events(server, "ai-sdk")[-1]["finishReason"] == "length"
    last = ui_events(server, "ag-ui")[-1]
    assert (last["type"], last["code"]) == ("RUN_ERROR", "max_tokens")


def test_a_turn_that_a_refusal_ended_is_no_success_and_runs_once(server, client, runs):
    server.fake.play(refused_for_good)
    with pytest.raises(openai.PermissionDeniedError) as raised:
        ask(client)
    assert (raised.value.code, runs()) == ("denied", 1)
    with pytest.raises(openai.APIError, match="refused"):
        streamed(client, [])
    assert ui_events(server, "ai-sdk")[-1]["finishReason"] == "error"
    assert (ui_events(server, "ag-ui")[-1]["code"], runs()) == ("denied", 4)


def test_a_turn_that_ends_on_a_tool_runs_once(server, runs):
    server.fake.play(lambda request: [COUNT, Say("")])
    assert ui_events(server, "ai-sdk")[-1]["finishReason"] == "stop"
    assert (ui_events(server, "ag-ui")[-1]["type"], runs()) == ("RUN_FINISHED", 2)


def test_a_broken_replys_start_is_in_a_completion_once(server, client):
    server.fake.play([*REPEATED, *REPEATED, *REWORDED])
    assert ask(client).choices[0].message.content == streamed(client, []) == "The start, and the end"
    assert ask(client).choices[0].message.content == "It is five."


def test_a_stream_that_cannot_add_up_to_the_answer_fails_and_gives_it(server, client):
    server.fake.play(REWORDED)
    with pytest.raises(openai.APIError, match=r"It is five\.$") as raised:
        streamed(client, pieces := [])
    assert (raised.value.code, "".join(pieces)) == ("answer_restarted", "It is four, I")

    server.fake.play([*REWORDED[:-1], Say("It is five.", more=True), Shell("true"), Say("Sure")])
    assert streamed(client, []) == "It is four, I\n\nIt is five.\n\nSure"


@pytest.mark.parametrize("thinks", [False, True])
def test_ag_ui_is_told_to_drop_a_broken_reply(server, thinks):
    server.fake.play([Shell("echo kept"), *(step for step in REWORDED if thinks or not isinstance(step, Think))])
    events = ui_events(server, "ag-ui")
    [at] = [at for at, event in enumerate(events) if event["type"] == "MESSAGES_SNAPSHOT"]
    assert [message["content"] for message in events[at]["messages"]] == ["Hi"]
    assert "".join(event["delta"] for event in events[at:] if event["type"] == "TEXT_MESSAGE_CONTENT") == "It is five."
    assert "kept" in next(event["content"] for event in events[at:] if event["type"] == "TOOL_CALL_RESULT")
    ends = [(event["type"], event["messageId"]) for event in events if event["type"] in TEXT_ENDS]
    assert ends == [(kind, id) for _, id in ends[::2] for kind in TEXT_ENDS]
    assert events[-1]["type"] == "RUN_FINISHED"


@pytest.mark.real
def test_the_ai_sdk_drops_a_broken_reply(server, tmp_path):
    (server.repo / "a.txt").write_text("walnut")
    server.fake.play([Say("Looking", more=True), Read("a.txt"), *REWORDED])
    (tmp_path / "node_modules").symlink_to(Path(os.environ["TACKROOM_DEV_CACHE"], "agents/node_modules"))
    script = shutil.copy(Path(__file__).with_name("use_chat.mjs"), tmp_path)
    parts = json.loads(subprocess.check_output(["node", script, f"{server.url}/api/ai-sdk", server.token]))["parts"]
    assert [part["text"] for part in parts if part["type"] == "text"] == ["Looking", "It is five."]
    assert [part["output"] for part in parts if part["type"].startswith("tool-")] == ["walnut"]


def test_the_page_shows_a_broken_replys_start_once(server):
    server.fake.play([*REPEATED, *REWORDED])
    session = server.session()
    assert server.turn(session, "One")[-1]["result"]["text"] == "The start, and the end"
    assert server.turn(session, "Two")[-1]["result"]["text"] == "It is five."
    page = server.http.get(session.replace("/api/sessions", "/chat")).text
    *repeated, reworded = re.findall(r'class="prose"[^>]*><p>(.*)</p>', page)
    assert (" ".join(repeated), reworded) == ("The start, and the end", "It is five.")
