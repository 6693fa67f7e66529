"""Records the fuzzer's corpus from the pinned agents: `scripts/test tests/faults/record_corpus.py`."""

import contextlib
import json
import os
import re
from pathlib import Path

import pytest

import tackroom
from tackroom._agents import registry
from tackroom.testing import Delegate, Edit, Fail, Read, Say, Shell, Think, Write

CORPUS = Path(__file__).with_name("corpus")
TARGETS = [
    (id, transport) for id in registry.BUILT_IN if id != "cursor" for transport in registry.lookup(id).transports
]


def trimmed(value):
    """Only the shape matters."""
    if isinstance(value, dict):
        return {key: trimmed(each) for key, each in list(value.items())[:24]}
    if isinstance(value, list):
        return [trimmed(each) for each in (value if len(value) <= 4 else value[:2] + value[-2:])]
    return value[:50] if isinstance(value, str) and not value.startswith("{") else value


@pytest.mark.real
@pytest.mark.parametrize(("agent", "transport"), TARGETS)
async def test_record(agent, transport, model_server, isolated, tmp_path):
    steps = [Think("Hm"), Write("a.txt", "one\n"), Read("a.txt"), Edit("a.txt", "one", "two"), Shell("cat a.txt")]
    if tackroom.capabilities(agent, transport=transport).subagents == "native":
        steps.append(Delegate("Look around", [Say("Found")]))
    model_server.play([*steps, Say("Done"), Fail(400)])
    (cwd := tmp_path / "work").mkdir()
    options = {"transport": transport, "endpoint": model_server.endpoint, "permissions": "allow", "timeout": 120}
    async with tackroom.session(agent, cwd=cwd, record=tmp_path / "wire", **options) as session:
        await session.run("Go")
        with contextlib.suppress(tackroom.TackroomError):
            await session.run("Fail")

    text = (tmp_path / "wire").read_text().replace(str(cwd), "/project").replace(str(isolated.home.parent), "")
    for folder in (tmp_path.parent, Path(__file__).parents[2], Path(tackroom.__file__).parent):
        text = text.replace(str(folder), "")
    text = text.replace(os.environ["TACKROOM_DEV_CACHE"], "/cache")
    text = re.sub(r"pytest-of-\w+[-/]pytest-\d*", "test", text)
    entries = [{"to_agent": {}} if "to_agent" in e else trimmed(e) for e in map(json.loads, text.split("\n")[:-1])]
    CORPUS.mkdir(exist_ok=True)
    lines = (json.dumps(entry, separators=(",", ":")) + "\n" for entry in entries)
    (CORPUS / f"{agent}.{transport}.jsonl").write_text("".join(lines))
