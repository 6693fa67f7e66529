"""The plug-in of the manual, built from its text and found through its entry point."""

import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import tackroom.plugin

MANUAL = (Path(__file__).parents[2] / "docs/adding-an-agent.md").read_text()

PONY = """
import json, os, sys

for line in sys.stdin:
    request = json.loads(line)
    result = {"protocolVersion": 1, "sessionId": "s1", "stopReason": "end_turn"}
    if request["method"] == "session/prompt":
        text = " ".join([sys.argv[1], open(sys.argv[3]).read(), os.environ["PONY_URL"], os.environ["PONY_KEY"]])
        update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}
        print(json.dumps({"method": "session/update", "params": {"sessionId": "s1", "update": update}}))
    print(json.dumps({"id": request["id"], "result": result}), flush=True)
"""

PROGRAM = """
import json, tackroom

endpoint = tackroom.Endpoint("http://127.0.0.1:9", "made-up")
result = tackroom.run_sync("pony", "Hello", endpoint=endpoint, instructions="Trot.")
try:
    tackroom.run_sync("pony", [tackroom.Image(b"x")])
except tackroom.Unsupported as error:
    print(json.dumps([result.text, result.session_id, str(error)]))
"""


def listing(name):
    return re.search(rf"`{re.escape(name)}`:\n\n```\w+\n(.*?)```", MANUAL, re.DOTALL)[1]


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """What an installer leaves of the manual's two files, without the build backend that it would download."""
    project = tomllib.loads(listing("pyproject.toml"))["project"]
    (tmp_path / "tackroom_pony.py").write_text(listing("tackroom_pony.py"))
    metadata = tmp_path / "tackroom_pony-0.1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {project['name']}\nVersion: 0.1.0\n")
    [(group, entries)] = project["entry-points"].items()
    (metadata / "entry_points.txt").write_text(f"[{group}]\npony = {entries['pony']}\n")
    (tmp_path / "pony").write_text(f"#!{sys.executable}\n{PONY}")
    (tmp_path / "pony").chmod(0o755)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("TACKROOM_AGENT_PATH", str(tmp_path))
    return tmp_path


def test_the_manuals_plug_in_runs(installed):
    ran = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, timeout=120)
    assert ran.returncode == 0, ran.stderr
    text, session_id, refusal = json.loads(ran.stdout)
    assert (text, session_id) == ("--acp Trot. http://127.0.0.1:9/v1 made-up", "pony:s1")
    assert "it takes only text" in refusal


def test_a_policy_that_a_plug_in_leaves_out_is_named(installed):
    code = "import tackroom; tackroom.run_sync('pony', 'Hello', permissions='read-only')"
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert "Pony cannot honour `permissions` (it has no 'read-only' policy)" in ran.stderr


def test_a_broken_plug_in_is_named(installed, monkeypatch):
    (installed / "tackroom_pony.py").write_text("raise RuntimeError('lame')")
    monkeypatch.syspath_prepend(installed)
    with pytest.raises(tackroom.InvalidInput, match=r"plug-in for 'pony' does not load.*lame"):
        tackroom.capabilities("pony")


def test_the_manual_covers_every_public_name():
    assert all(f"`{name}" in MANUAL for name in tackroom.plugin.__all__)
