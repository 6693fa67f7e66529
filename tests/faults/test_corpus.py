"""The exact events of each recording. After a change that is meant, run this with TACKROOM_PIN=1 and read the diff."""

import json
import os
import re

import pytest

from tackroom._events import to_json
from tests.faults.playback import CORPUS, read, two_turns

PIN = bool(os.environ.get("TACKROOM_PIN"))


def steady(event, cwd):
    """Without what differs from run to run."""
    text = re.sub(r'"duration":[\d.e-]+', '"duration":0', to_json(event).decode().replace(str(cwd), "/project"))
    return re.sub(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?<=tackroom-)[0-9a-f]{16}", "ID", text)


@pytest.mark.parametrize("sample", CORPUS, ids=lambda path: path.stem)
async def test_a_recording_gives_the_same_events(sample, played_back, tmp_path):
    lines = []
    for events, error in await two_turns(read(sample), tmp_path):
        failure = [{"error": type(error).__name__, "status": getattr(error, "status", None)}] if error else []
        lines += [steady(event, tmp_path) for event in (*events, *failure)]
    pinned = sample.parent / "events" / sample.name
    if PIN:
        pinned.write_text("".join(f"{line}\n" for line in lines))
    assert list(map(json.loads, lines)) == read(pinned)
