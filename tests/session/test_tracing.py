"""Spans, as the OpenTelemetry SDK's exporter receives them, and log lines."""

import json
import logging
import subprocess
import sys

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import tackroom
from tackroom.testing import Call, Delegate, Fail, FakeAgent, Say, Shell, Stall, Write

pytestmark = pytest.mark.usefixtures("no_leftovers")


class Traces:
    def __init__(self):
        self._exporter, self.provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
        self.provider.add_span_processor(SimpleSpanProcessor(self._exporter))
        self.span = self.provider.get_tracer("test").start_as_current_span

    @property
    def spans(self):
        return sorted(self._exporter.get_finished_spans(), key=lambda span: span.start_time)

    def __getitem__(self, name):
        return next(span for span in self.spans if span.name == name)

    def tree(self, parent=None):
        """A span whose parent never ended is missing, and one that is cut off from its caller is a root."""
        below = [span for span in self.spans if (span.parent and span.parent.span_id) == parent]
        return [{span.name: more} if (more := self.tree(span.context.span_id)) else span.name for span in below]

    def text(self):
        return "".join(span.to_json() for span in self.spans)


@pytest.fixture
def traces(monkeypatch):
    traces = Traces()
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: traces.provider)  # `set_tracer_provider` is for good.
    return traces


@pytest.mark.real
async def test_a_pooled_turn_with_a_tool_and_a_failover_is_one_trace(traces, model_server, tmp_path):
    def find_owner(path: str) -> str:
        with traces.span("query"):
            return "plum-team"

    model_server.play([Call("find_owner", {"path": "plum.py"}), Fail(429, "plum"), Write("plum", "x"), Say("plum")])
    options = {"cwd": tmp_path, "endpoint": model_server.endpoint, "permissions": lambda request: True}
    with traces.span("start-up"):
        pool = await tackroom.Pool(["claude", "codex"], tools=[find_owner], **options)
    try:
        with traces.span("request"):
            result = await pool.run("Who owns plum?")
    finally:
        await pool.close()

    claude, codex = traces["invoke_agent claude"], traces["invoke_agent codex"]
    edit = next(span.name for span in traces.spans if span.attributes.get("tackroom.tool.kind") == "edit")
    turn = [
        {"invoke_agent claude": [{"execute_tool find_owner": ["query"]}]},
        "handoff",
        {"invoke_agent codex": [{edit: ["approval"]}]},
    ]
    assert traces.tree() == ["start-up", {"request": [{"invoke_workflow failover": turn}]}]
    assert {span.context.trace_id for span in traces.spans[1:]} == {traces["request"].context.trace_id}
    assert claude.attributes["error.type"] == traces["handoff"].attributes["tackroom.handoff.cause"] == "RateLimited"
    assert codex.status.is_ok and codex.attributes["gen_ai.conversation.id"] == result.session_id
    tokens = [span.attributes["gen_ai.usage.input_tokens"] for span in (claude, codex)]
    assert tokens == [100, 200] and result.usage.input_tokens == 300
    assert "plum" not in traces.text()


async def test_each_turn_of_a_session_is_below_its_own_caller(traces, tmp_path):
    fake = FakeAgent([Delegate("Look", [Shell("echo plum"), Say("Seen")]), Say("One"), Shell("echo no"), Say("Two")])
    async with tackroom.session(fake, cwd=tmp_path, permissions=lambda asked: asked.command != "echo no") as session:
        with traces.span("first"):
            await session.run("plum")
        with traces.span("second"), pytest.raises(tackroom.ChecksFailed):
            await session.run("plum", until=tackroom.Until(["true", "echo plum; exit 3"], rounds=1))
    shell = {"execute_tool Bash": ["approval"]}
    assert traces.tree() == [
        {"first": [{"invoke_agent fake": [{"execute_tool Agent": [shell]}]}]},
        {"second": [{"invoke_agent fake": [shell, "check", "check"]}]},
    ]
    facts = [span.attributes for span in traces.spans if span.name in ("approval", "check")]
    assert [each.get("tackroom.decision", each.get("process.exit.code")) for each in facts] == [
        "allowed",
        "denied",
        0,
        3,
    ]
    assert facts[-1]["error.type"] == "check_failed" and "plum" not in traces.text()


async def test_content_is_there_when_asked_for_but_no_secret(traces, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    fake = FakeAgent([Shell("echo plum $MY_TOKEN"), Say("x" * 100_000)])
    await tackroom.run(fake, "Pick", permissions="allow", env={"MY_TOKEN": "made-up-secret"}, until="echo $MY_TOKEN ok")
    agent, tool = traces["invoke_agent fake"].attributes, traces["execute_tool Bash"].attributes
    prompt = [{"role": "user", "parts": [{"type": "text", "content": "Pick"}]}]
    assert json.loads(agent["gen_ai.input.messages"]) == prompt
    assert json.loads(agent["gen_ai.output.messages"])[0]["parts"][0]["content"] == "x" * 32_000
    assert "echo plum" in tool["gen_ai.tool.call.arguments"] and tool["gen_ai.tool.call.result"].startswith("plum")
    assert traces["check"].attributes["tackroom.check.output"].endswith("ok\n")
    assert "made-up-secret" not in traces.text()


async def test_a_secret_that_the_agent_is_not_given_is_masked_too(traces, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    monkeypatch.setenv("MY_TOKEN", "made-up-secret")
    agent, check = FakeAgent([Say("It is made-up-secret")]), "echo made-up-secret"
    await tackroom.run(agent, "Is it made-up-secret?", inherit_env=False, until=check)
    assert traces["check"].attributes["tackroom.check.output"] == "***\n"
    assert "Is it ***?" in traces.text() and "made-up-secret" not in traces.text()


async def test_a_cancel_ends_every_span_and_is_no_failure(traces):
    async with tackroom.stream(FakeAgent([Shell("true"), Stall()]), "Go", permissions="ask") as turn:
        async for event in turn:
            if isinstance(event, tackroom.PermissionRequest):
                await turn.cancel()
    assert traces.tree() == [{"invoke_agent fake": [{"execute_tool Bash": ["approval"]}]}]
    assert traces["approval"].attributes["tackroom.decision"] == "cancelled"
    assert all(span.status.is_ok for span in traces.spans)


def test_sync_calls_are_below_their_caller_and_so_is_a_failed_start(traces, tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    with traces.span("script"):
        with pytest.raises(tackroom.NotInstalled):
            tackroom.run_sync("codex", "Go")
        tackroom.race_sync([FakeAgent([Say("Done")])], "Go", cwd=tmp_path, until="true", sandbox=False)
    race = {"invoke_workflow race": [{"invoke_agent fake": ["check"]}]}
    assert traces.tree() == [{"script": ["invoke_agent codex", race]}]
    assert traces["invoke_agent codex"].attributes["error.type"] == "NotInstalled"


def test_a_program_without_opentelemetry_does_not_load_it():
    fake = FakeAgent([Say("Done")])
    code = f"""
import sys, tackroom
tackroom.run_sync(tackroom.AcpAgent({fake.command!r}), "Go", until="true", sandbox=False)
print([name for name in sys.modules if "opentelemetry" in name or name.endswith(".spans")])
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


async def test_log_lines_carry_the_id_of_their_own_session(caplog):
    def broken(request):
        raise RuntimeError("100%")

    caplog.set_level(logging.DEBUG, "tackroom")
    fake = FakeAgent(lambda _: [Shell("true"), Say("Done")])
    async with tackroom.Pool(fake, size=2, permissions=broken) as pool:
        ids = [(await pool.run("Go")).session_id for _ in range(2)]
    for words in ("function raised", "ended with"):
        lines = [record for record in caplog.records if words in record.getMessage() and record.session_id in ids]
        assert [record.getMessage().split()[0] for record in lines] == [f"[{id}]" for id in ids]
