"""A session with a sandbox, on the fake agent."""

from pathlib import Path

import pytest

import tackroom
from tackroom.testing import FakeAgent, Read, Say, Shell, Write

pytestmark = pytest.mark.usefixtures("no_leftovers")


async def test_commands_run_unasked_and_the_file_tools_stay_under_the_ceiling(tmp_path):
    (key := Path.home() / "key.txt").write_text("s3cret")
    steps = [Shell("mkdir d && echo hi > d/a"), Shell(f"cat {key}"), Read(key), Write(".git/config", "x"), Say("Done.")]
    fake = FakeAgent(steps)
    result = await tackroom.run(fake, "Go", cwd=tmp_path, permissions="allow", sandbox=True)
    assert [request.kind for request in result.denied] == ["read", "edit"]
    assert [path.name for path in tmp_path.iterdir()] == ["d"] and (tmp_path / "d/a").read_text() == "hi\n"
    assert "s3cret" not in fake.requests[-1].text and "Commands run in a sandbox" in fake.requests[0].system
