import subprocess
from datetime import UTC, datetime, timedelta

import pytest

import tackroom
from tackroom.testing import Edit, Fail, Read, Say, Write

pytestmark = pytest.mark.real


async def test_claude_edits_and_meets_a_429_and_codex_finishes(model_server, tmp_path):
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    (tmp_path / "app.py").write_text("rate = 1\n")
    first = [Read("app.py"), Edit("app.py", "rate = 1", "rate = 2"), Fail(429)]
    model_server.play([*first, Write("NEWS", "The rate is 2.\n"), Say("Done.")])
    events = []
    result = await tackroom.run(
        ["claude", "codex"],
        "Double the rate, and add a note",
        cwd=tmp_path,
        endpoint=model_server.endpoint,
        permissions="edit",
        track_changes=True,
        on_event=events.append,
    )
    assert (result.agent, result.text, result.changed_files) == ("codex", "Done.", ["NEWS", "app.py"])
    [moved] = [event for event in events if isinstance(event, tackroom.Handoff)]
    assert "rate limited" in moved.cause and (moved.usage.input_tokens, result.usage.input_tokens) == (200, 400)
    told = next(request for request in model_server.requests if request.api == "responses").text
    assert "Double the rate, and add a note" in told and "+rate = 2" in told


async def test_a_limit_that_resets_in_hours_is_not_waited_out(model_server):
    model_server.play(lambda _: Fail(429, retry_after=4 * 3600))
    with pytest.raises(tackroom.RateLimited) as raised:
        await tackroom.run(["codex", "claude"], "Hello", endpoint=model_server.endpoint)
    assert raised.value.reset_at > datetime.now(UTC) + timedelta(hours=3)
