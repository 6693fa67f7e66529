"""`/v1/responses`, with the `openai` package as the client, and the effort and the models of both APIs."""

import contextlib
import json
import sqlite3
import time
from pathlib import Path

import httpx2
import openai
import pydantic
import pytest
from openai.types.responses import Response, ResponseStreamEvent

from tackroom._process.secrets import Secrets
from tackroom._server import openai_responses_store as storage
from tackroom.testing import Break, Call, Fail, MaxTokens, Read, Say, Think
from tests.server.conftest import serving
from tests.server.test_openai import HELLO, KEY, PNG, Verdict, client_of

pytestmark = pytest.mark.slow

WEATHER = {"type": "function", "name": "weather", "parameters": {"type": "object"}, "strict": False}
IMAGE = {"type": "input_image", "image_url": f"data:image/png;base64,{PNG}"}
IGNORED = "tackroom-ignored-parameters"
SECRET = "hünter2-made-up"
EVENT = pydantic.TypeAdapter(ResponseStreamEvent)
RECORD = "This is our conversation so far"


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory, isolated_session):
    """It starts on a file of the first format."""
    folder = tmp_path_factory.mktemp("server")
    with contextlib.closing(sqlite3.connect(folder / "chats.responses.db")) as db, db:
        db.executescript((Path(__file__).parents[1] / "stored/responses-1.sql").read_text())
        db.execute("UPDATE responses SET cwd = ?, used_at = ?", (str(folder / "shop"), time.time()))
    with serving(folder, "--pool", "0", env={"SHOP_PASSWORD": SECRET}) as server:
        (server.repo / "a.txt").write_text("walnut")
        yield server


@pytest.fixture
def client(server):
    with client_of(server) as client:
        yield client


@pytest.fixture
def ask(client):
    def ask(input, after=None, **more):
        more = {"model": "fake", "previous_response_id": after and after.id} | more
        response = client.responses.with_raw_response.create(input=input, **more)
        return Response.model_validate(response.http_response.json())

    return ask


def result_for(response, output="Sleet"):
    calls = [item for item in response.output if item.type == "function_call"]
    return [{"type": "function_call_output", "call_id": call.call_id, "output": output} for call in calls]


def events(server, **body):
    with server.http.stream("POST", "/v1/responses", json={"model": "fake", "stream": True} | body) as response:
        found = [(each.event, EVENT.validate_json(each.data)) for each in httpx2.EventSource(response)]
    assert [(name, each.sequence_number) for name, each in found] == [(e.type, n) for n, (_, e) in enumerate(found)]
    return [each for _, each in found]


@pytest.mark.real
def test_a_real_agent_goes_on_in_its_own_session(serve, model_server, real_agent):
    agent = "claude"  # The manual's first program does so with Codex.
    flags = ("--endpoint", model_server.url, "--pool", "0")
    server = serve(*flags, agent=real_agent(agent), env=KEY)
    (server.repo / "a.txt").write_text("walnut")
    asked = {"model": agent, "tools": [WEATHER], "instructions": "Speak like a sailor", "reasoning": {"effort": "low"}}
    model_server.play([Read("a.txt"), Call("weather", {"city": "Oslo"}), Say("Sleet, sir")])
    with client_of(server) as client:
        first = client.responses.create(input="What is the weather?", **asked)
        second = client.responses.create(input=result_for(first), previous_response_id=first.id, **asked)
    assert (json.loads(first.output[-1].arguments), second.output_text) == ({"city": "Oslo"}, "Sleet, sir")
    assert model_server.requests[-1].tool_results[-1].count("Sleet") == 1
    assert '"effort": "low"' in json.dumps(model_server.requests[-1].body)

    server.stop()
    server.start(*flags)
    model_server.play([Say('{"ok": true}')])
    asked = {"model": agent, "instructions": "Speak like a judge", "text_format": Verdict}
    with (
        client_of(server) as client,
        client.responses.stream(input="So?", previous_response_id=second.id, **asked) as s,
    ):
        assert s.get_final_response().output_parsed == Verdict(ok=True)
    last = model_server.requests[-1]
    assert "walnut" in last.text and RECORD not in last.text and "judge" in last.prompt


def test_a_stream_has_remarks_and_a_whole_response_only_the_answer(server, client, ask):
    script = [Think("Hm"), Say("Let me look", more=True), Read("a.txt"), Say("Wal", more=True), Think("!"), Say("nut")]
    server.fake.play(script * 3)
    whole = ask("Hi", metadata={"job": "7"})
    assert (whole.status, whole.output_text, whole.metadata) == ("completed", "Walnut", {"job": "7"})
    assert (whole.usage.input_tokens, whole.usage.input_tokens_details.cached_tokens) == (200, 80)
    *_, last = found = events(server, input="Hi")
    said = [(item.phase, item.content[0].text) for item in last.response.output if item.type == "message"]
    assert said == [("commentary", "Let me look\n\n"), ("final_answer", "Walnut")]
    assert "".join(e.delta for e in found if e.type == "response.output_text.delta") == last.response.output_text
    assert [e.text for e in found if e.type == "response.reasoning_summary_text.done"] == ["Hm", "!"]
    with client.responses.stream(model="fake", input="Hi") as stream:
        assert stream.get_final_response().output_text == "Let me look\n\nWalnut"


@pytest.mark.parametrize("by", ["id", "items", "references"])
def test_a_tools_result_reaches_the_agent_that_waits_for_it(server, ask, by):
    server.fake.play([Say("Asking", more=True), Call("weather", {"city": "Oslo"}), Say("It sleets")])
    first = events(server, input=HELLO, tools=[WEATHER])[-1].response
    told = [item.to_dict() if by == "items" else {"type": "item_reference", "id": item.id} for item in first.output]
    result = result_for(first, [{"type": "input_text", "text": "Sleet"}])
    second = ask(result, first, tools=[WEATHER]) if by == "id" else ask(HELLO + told + result, tools=[WEATHER])
    assert (second.output_text, server.fake.requests[-1].tool_results) == ("It sleets", ["Sleet"])


def test_an_agent_waits_under_any_name_but_not_for_another_model(server, ask):
    server.fake.play(lambda request: [Call("weather"), Say(f"{request.model} waited")])
    asked = {"tools": [WEATHER], "model": "fake:fake-large"}
    for then, answer in (("fake:fake-large", "fake-large waited"), ("fake:fake", "")):
        first = ask("Hi", **asked)
        assert ask(result_for(first), first, **asked | {"model": then}).output_text == answer


def test_a_result_that_no_agent_waits_for_goes_to_its_session(server, ask):
    server.fake.play([Call("weather", {"city": "Oslo"})])
    first = ask("Hi", tools=[WEATHER])
    server.fake.play([Say("It sleets")])
    assert ask(result_for(first, [{"type": "input_text", "text": "Sleet"}, IMAGE]), first).output_text == "It sleets"
    assert "Sleet" in server.fake.requests[-1].text and "Oslo" in server.fake.requests[-1].text


def test_a_branch_knows_nothing_of_the_other(server, ask):
    server.fake.play([Read("a.txt"), Say("A nut"), Say("Brown"), Say("Small"), Say("Very")])
    first = ask([{"role": "developer", "content": "Be brief"}, {"role": "user", "content": "What is it?"}])
    ask("Its colour?", first)
    request = server.fake.requests[-1]
    assert request.tool_results == ["walnut"] and "Be brief" in request.prompt and RECORD not in request.text
    branch = ask("Its size?", first)
    assert "A nut" in server.fake.requests[-1].prompt and "colour" not in server.fake.requests[-1].text
    ask([{"role": "developer", "content": "Be exact"}, {"role": "user", "content": "How small?"}], branch)
    request = server.fake.requests[-1]
    assert "Be exact" in request.prompt and "A nut" not in request.prompt and "A nut" in request.text


def test_the_input_of_a_failed_request_reaches_no_other(server, ask):
    server.fake.play([Say("A nut"), Fail(500, times=0), Say("Brown")])
    first = ask("What is it?")
    with pytest.raises(openai.InternalServerError):
        ask("Crack it", first)
    assert ask("Its colour?", first).output_text == "Brown"
    assert "A nut" in server.fake.requests[-1].text and "Crack it" not in server.fake.requests[-1].text


def test_a_failed_request_leaves_the_session_to_its_retry(server, ask):
    server.fake.play([Read("a.txt"), Say("A nut"), Fail(500, times=0), Say("Brown")])
    first = ask("What is it?")
    with pytest.raises(openai.InternalServerError):
        ask("Its colour?", first)
    assert (ask("Its colour?", first).output_text, server.fake.requests[-1].tool_results) == ("Brown", ["walnut"])


def test_a_lost_session_is_replaced_by_one_that_is_told_the_conversation(server, ask):
    server.fake.play([Say("A nut"), Say("Brown")])
    first = ask("What is it?")
    with contextlib.closing(sqlite3.connect(server.folder / "chats.responses.db")) as db, db:
        db.execute("UPDATE responses SET session_id = 'fake:gone' WHERE id = ?", (first.id,))
    assert ask("Its colour?", first).output_text == "Brown"
    assert "A nut" in server.fake.requests[-1].prompt


def test_the_next_agent_of_a_chain_is_told_what_the_resumed_one_knew(server, ask):
    server.fake.play([Say("A nut"), Say("Hm", more=True), Fail(500, times=0), Say("Brown")])
    first = ask("What is it?", model="fake,fake:fake-large")
    assert ask("Its colour?", first, model="fake,fake:fake-large").output_text == "Brown"
    resumed, last = server.fake.requests[-2:]
    assert (resumed.prompt, last.model) == ("Its colour?", "fake-large")
    assert "What is it?" in last.prompt and "A nut" in last.prompt


def test_responses_are_kept_masked_until_deleted(server, client, ask):
    server.fake.play(lambda request: [Say(f"It is {SECRET}")])
    first, unstored = ask(f"Is it {SECRET}?", metadata={"tools": SECRET, SECRET: "x"}), ask("Hi", store=False)
    call = {"type": "function_call", "call_id": "c", "name": "weather", "arguments": json.dumps([SECRET])}
    ask([*HELLO, call, {"type": "function_call_output", "call_id": "c", "output": "Sleet"}])
    second = ask("Sure?", first)
    assert (first.output_text, client.responses.retrieve(first.id).output_text) == (f"It is {SECRET}", "It is ***")
    for file in server.folder.glob("chats.responses.db*"):
        assert b"nter2-made-up" not in file.read_bytes()
    with pytest.raises(openai.BadRequestError, match="streamed"):
        client.responses.retrieve(first.id, stream=True)
    client.responses.delete(first.id)
    with pytest.raises(openai.NotFoundError):
        client.responses.retrieve(first.id)
    for gone in (first, second, unstored):
        with pytest.raises(openai.BadRequestError) as raised:
            ask("Go on", gone)
        assert raised.value.code == "previous_response_not_found"


def test_the_store_lets_the_least_used_conversations_go(tmp_path, monkeypatch):
    def add(id, previous=None):
        response = {"id": id, "previous_response_id": previous}
        store.add(storage.Stored([{"content": "x" * 100_000}], response), None, Secrets())

    monkeypatch.setattr(storage, "MOST_KEPT", 400_000)
    with contextlib.closing(storage.ResponseStore(tmp_path / "history.db", tmp_path)) as store:
        for step in (["a"], ["b"], ["a2", "a"], ["c"]):
            add(*step)
        assert [len(store.thread(id)) for id in ("a2", "b", "c")] == [2, 0, 1]
        assert {file.stat().st_mode & 0o777 for file in tmp_path.glob("history.responses.db*")} == {0o600}
        with contextlib.closing(storage.ResponseStore(tmp_path / "history.db", tmp_path / "other")) as elsewhere:
            assert not (elsewhere.get("c") or elsewhere.thread("c") or elsewhere.delete("c"))
        monkeypatch.setattr(storage, "LONGEST_KEPT", 0)
        add("d")
        assert [len(store.thread(id)) for id in ("a2", "c", "d")] == [0, 0, 1]


def test_a_conversation_of_the_first_format_goes_on(server, ask):
    server.fake.play([Say("Brown")])
    assert ask("Its colour?", previous_response_id="resp_1").output_text == "Brown"
    assert "What is it?" in server.fake.requests[-1].prompt and "A nut" in server.fake.requests[-1].prompt


def test_endings_that_are_no_success(server, client, ask):
    server.fake.play(lambda request: [Say("Half", more=True), MaxTokens()])
    cut = ask("Hi")
    assert (cut.status, cut.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    server.fake.play(lambda request: [Say("So far", more=True), Fail(500, "It broke")])
    error, failed = events(server, input="Hi")[-2:]
    assert "It broke" in error.message and failed.response.status == "failed"
    with pytest.raises(openai.APIError, match="It broke"):
        list(client.responses.create(model="fake", input="Hi", stream=True))
    server.fake.play([Say("It is four, I", more=True), Break(), Say("It is five.")])
    assert events(server, input="Hi")[-2].code == "answer_restarted"


@pytest.mark.parametrize(
    ("given", "status", "said"),
    [
        ({"tools": [{"type": "web_search"}]}, 400, "web_search"),
        ({"background": True}, 400, "background"),
        ({"conversation": "conv_1"}, 400, "conversation"),
        ({"messages": HELLO}, 400, "/v1/chat/completions"),
        ({"input": []}, 400, "empty"),
        ({"input": [{"type": "function_call_output", "call_id": "c", "output": ""}]}, 400, "no call"),
        ({"input": [{"role": "user", "content": [{"type": "input_image", "file_id": "f"}]}]}, 400, "data:"),
        ({"input": [{"role": "user", "content": [{"type": "input_file"}]}]}, 422, "input_file"),
        ({"input": [{"id": "msg_0_0"}]}, 404, "not stored"),
        ({"env": {"A": "b"}}, 403, "env"),
        ({"model": "gpt-5"}, 404, "gpt-5"),
    ],
)
def test_what_cannot_be_honoured_is_refused(server, given, status, said):
    refusal = server.post("/v1/responses", status, **{"model": "fake", "input": "Hi"} | given)
    assert said in refusal["error"]["message"]


@pytest.mark.parametrize("choice", ["auto", "none"])
def test_a_schema_that_is_not_unicode_is_refused(server, choice):
    tool = WEATHER | {"parameters": {"type": "object", "description": "\ud83d"}}
    body = json.dumps({"model": "fake", "input": "Hi", "tools": [tool], "tool_choice": choice})
    refusal = server.http.post("/v1/responses", content=body, headers={"content-type": "application/json"})
    assert refusal.status_code == 400 and "surrogate" in refusal.json()["error"]["message"]


def test_ignored_parameters_are_named(server, client):
    """This agent says only once it runs that it has no effort."""
    server.fake.play(lambda request: [Say("Fine")])
    given = {"temperature": 0, "max_tool_calls": 3, "include": [], "reasoning": {"effort": "high"}}
    response = client.responses.with_raw_response.create(model="fake", input="Hi", **given)
    assert response.headers[IGNORED] == "temperature, max_tool_calls, reasoning.effort"


@pytest.mark.real
def test_an_effort_is_passed_on_if_the_agent_takes_that_level(serve, model_server, real_agent):
    """The default is `auto`, whose agents are started ahead of need, with no effort."""
    real_agent("claude")
    server = serve("--endpoint", model_server.url, agent="auto", env=KEY)
    model_server.play(lambda request: [Say("Fine")])
    for effort, ignored in (("low", None), ("minimal", "reasoning_effort"), (None, None)):
        waiting = set(server.descendants())
        body = {"model": "auto", "messages": HELLO, "reasoning_effort": effort}
        response = server.http.post("/v1/chat/completions", json=body)
        assert (response.status_code, response.headers.get(IGNORED)) == (200, ignored), response.text
        assert (f'"effort": "{effort}"' in json.dumps(model_server.requests[-1].body)) == (effort == "low")
    assert waiting - set(server.descendants()), "one of those that waited has answered, and ended"


def test_a_direct_api_is_told_the_whole_conversation(serve, model_server):
    env = {"OPENAI_BASE_URL": f"{model_server.url}/v1", "OPENAI_API_KEY": "sk-made-up"}
    server = serve("--engine", "openai-chat:small", "--pool", "0", env=env)
    model_server.play([Call("weather", {"city": "Oslo"}), Say("It sleets")])
    asked = {"model": "openai-chat:small", "tools": [WEATHER], "temperature": 0.5}
    with client_of(server) as client:
        first = client.responses.create(input="Hi", **asked)
        second = client.responses.create(input=result_for(first), previous_response_id=first.id, **asked)
    request = model_server.requests[-1]
    assert (second.output_text, request.prompt, request.tool_results) == ("It sleets", "Hi", ["Sleet"])
    assert request.body["temperature"] == 0.5


def test_one_model(client):
    for name in ("fake", "fake:vendor/large", "codex,fake"):
        assert client.models.retrieve(name).id == name
    for name in ("gpt-5", "gemini"):
        with pytest.raises(openai.NotFoundError, match=name):
            client.models.retrieve(name)
