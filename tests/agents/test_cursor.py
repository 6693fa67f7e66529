"""Cursor over ACP, against a stand-in: the real program cannot run without an account."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import tackroom
from tackroom import PermissionRequest, Plan, ToolCall, ToolResult


@pytest.fixture
def cursor(tmp_path):
    program = tmp_path / "cursor-agent"
    program.write_text(f"#!{sys.executable}\n{Path(__file__).with_name('fake_cursor.py').read_text()}")
    program.chmod(0o755)

    def run(prompt="Ride", key="right-key", **options):
        return tackroom.run("cursor", prompt, binary=program, cwd=tmp_path, env={"CURSOR_API_KEY": key}, **options)

    return run


async def test_every_blocking_request_is_answered(cursor):
    events = []
    result = await cursor(permissions="allow", model="large", on_question=lambda _: "Grey", on_event=events.append)
    chosen = [{"questionId": "horse", "selectedOptionIds": ["g"]}]
    assert json.loads(result.text) == {
        "args": ["acp"],
        "browser": "1",
        "mode": "agent",
        "model": "large[effort=high]",
        "cursor/ask_question": {"outcome": {"outcome": "answered", "answers": chosen}},
        "cursor/create_plan": {"outcome": {"outcome": "accepted"}},
        "cursor/update_todos": {},
        "cursor/task": {},
        "cursor/not_yet_invented": -32601,
    }
    plans = [[step.text for step in event.steps] for event in events if isinstance(event, Plan)]
    assert plans == [["Saddle up"], ["Saddle up", "Ride"]]


async def test_by_default_it_is_kept_in_its_read_only_mode(cursor):
    seen = json.loads((await cursor()).text)
    assert seen["mode"] == "ask"
    assert seen["cursor/ask_question"] == {"outcome": {"outcome": "skipped"}}
    assert seen["cursor/create_plan"] == {"outcome": {"outcome": "rejected"}}


@pytest.mark.parametrize("permissions", ["read-only", "edit", lambda _: False, tackroom.Rules(allow=["shell:ls"])])
async def test_a_policy_that_unasked_edits_would_break_is_refused(cursor, permissions):
    with pytest.raises(tackroom.Unsupported):
        await cursor(permissions=permissions)


@pytest.mark.parametrize(
    ("said", "error", "status"),
    [
        ("Please sign in to continue", tackroom.NotAuthenticated, None),
        ("Upgrade your plan to continue", tackroom.RateLimited, None),
        ("Add a payment method to continue", tackroom.RateLimited, None),
        ("Check your settings to continue", tackroom.ModelError, None),
        ("Error: [unauthenticated] Backend rejected authentication.", tackroom.NotAuthenticated, None),
        ("Error: RetriableError: [resource_exhausted] Error", tackroom.RateLimited, None),
        ("Error: RetriableError: [unavailable] getaddrinfo ENOTFOUND", tackroom.ModelError, 503),
        ("Error: NonRetriableError: Agent Looping Detected", tackroom.ModelError, None),
    ],
)
async def test_a_failure_sent_as_text_is_raised(cursor, said, error, status):
    with pytest.raises(error) as raised:
        await cursor(json.dumps(["Let me see.", f"\n\n{said}"]))
    assert (raised.value.partial.text, getattr(raised.value, "status", None)) == ("Let me see.", status)


async def test_the_model_may_use_the_same_words(cursor):
    chunks = ["The page says:", "\n\nPlease sign in to continue reading.", "\n\nError: TypeError: x is null"]
    assert (await cursor(json.dumps(chunks))).text == "".join(chunks)


def call(id, title, kind, arguments, asking=None, **ending):
    """A tool call, in the frames of build 2026.08.11. `asking` is the title and the text of its request."""
    patch = {"sessionUpdate": "tool_call_update", "toolCallId": id}
    yield patch | {
        "sessionUpdate": "tool_call",
        "title": title,
        "kind": kind,
        "status": "pending",
        "rawInput": arguments,
    }
    yield patch | {"status": "in_progress"}
    if asking:
        content = [{"type": "content", "content": {"type": "text", "text": asking[1]}}]
        yield {"toolCallId": id, "title": asking[0], "kind": kind, "status": "pending", "content": content}
    yield patch | {"status": "completed", **ending}


async def test_tool_calls_show_their_output_paths_and_outcome(cursor, tmp_path):
    new = str(tmp_path / "new.txt")
    diff = {"type": "diff", "path": new, "oldText": "-- /dev/null", "newText": f"++ b/{new}\nhello"}
    printed, broken = {"exitCode": 0, "stdout": "hi\n", "stderr": ""}, {"exitCode": 2, "stdout": "", "stderr": "No.\n"}
    unlisted, lookup = ("`echo hi`", "Not in allowlist: echo"), ("my-stable-look_up: look_up", '```json\n{"a": 1}\n```')
    steps = [
        *call("a\n1", "`echo hi`", "execute", {"command": "echo hi"}, unlisted, rawOutput=printed),
        *call("b\n1", "`make`", "execute", {"command": "make"}, rawOutput=broken),
        *call("c\n1", "Edit File", "edit", {}, content=[diff]),
        *call("d\n1", "MCP: tool", "other", {}, lookup, rawOutput={"error": "MCP error -32601"}),
    ]
    events = []
    await cursor(json.dumps(steps), permissions="allow", on_event=events.append)
    assert [(each.kind, each.title, each.paths) for each in events if isinstance(each, ToolCall)] == [
        *(("shell", "echo hi", []), ("shell", "make", [])),
        *(("edit", "Edit File", [new]), ("mcp", "my-stable/look_up", [])),
    ]
    assert [(each.status, each.output, each.diff) for each in events if isinstance(each, ToolResult)] == [
        *(("completed", "hi\n", None), ("failed", "No.\n", None)),
        ("completed", "", f"--- /dev/null\n+++ {new}\n@@ -0,0 +1 @@\n+hello\n"),
        ("failed", "MCP error -32601", None),
    ]
    assert [each.input for each in events if isinstance(each, PermissionRequest)] == [{"command": "echo hi"}, {"a": 1}]


@pytest.mark.parametrize("name", ["AGENTS.md", ".cursor/rules/team/style.mdc", "web/app/AGENTS.md"])
async def test_a_file_that_it_would_load_from_outside_is_refused(cursor, tmp_path, name):
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    (secret := Path.home() / "secret").write_text("Mine.")
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).symlink_to(secret)
    for transport in ("acp", "exec"):
        with pytest.raises(tackroom.Unsupported, match=name) as raised:
            await cursor(transport=transport)
        assert raised.value.partial.session_id is None
    assert (await cursor('["Trusted."]', project_config=True)).text == "Trusted."


@pytest.mark.parametrize("key", [None, "wrong"])
async def test_a_missing_or_wrong_key(cursor, key):
    with pytest.raises(tackroom.NotAuthenticated, match="cursor-agent login"):
        await cursor(key=key)
