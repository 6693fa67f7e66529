"""Cursor over ACP, against a stand-in: the real program cannot run without an account."""

import json
import sys
from pathlib import Path

import pytest

import tackroom
from tackroom import Plan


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


async def test_an_error_sent_as_text_is_raised(cursor):
    with pytest.raises(tackroom.RateLimited) as raised:
        await cursor("fail")
    assert raised.value.partial.text == ""


@pytest.mark.parametrize("key", [None, "wrong"])
async def test_a_missing_or_wrong_key(cursor, key):
    with pytest.raises(tackroom.NotAuthenticated, match="cursor-agent login"):
        await cursor(key=key)
