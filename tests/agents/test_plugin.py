"""The manual's plug-ins, found through their entry points, and the promise that the public names are enough."""

import ast
import inspect
import json
import os
import re
import runpy
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import tackroom.plugin
from tackroom.testing import FakeAgent, Say, Write

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs/adding-an-agent.md").read_text()
MULE = ROOT / "examples/tackroom-mule"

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

QUIRKY_PONY = """
import json, sys

for line in sys.stdin:
    request = json.loads(line)
    if request["method"] == "session/prompt":
        call = {"toolCallId": "1", "title": "gallop", "rawInput": {"line": "rm -r hay"}}
        params = {"toolCall": call, "options": []}
        print(json.dumps({"id": 0, "method": "session/request_permission", "params": params}))
        input()
        update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": "PONY ERROR: 429"}}
        print(json.dumps({"method": "session/update", "params": {"sessionId": "s1", "update": update}}))
    result = {"protocolVersion": 1, "sessionId": "s1", "stopReason": "end_turn"}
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
    text = re.sub(r"\s*<session-note>.*</session-note>", "", text, flags=re.DOTALL)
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


def python(code, **how):
    """In a process of its own, since a plug-in stays imported."""
    ran = subprocess.run([sys.executable, "-c", f"import tackroom\n{code}"], capture_output=True, text=True, **how)
    assert ran.returncode == 0, ran.stderr
    return ran.stdout.strip()


def test_the_manuals_corrections_of_quirks_work(installed):
    plug_in = listing("tackroom_pony.py")
    imports, rest = plug_in.splitlines()[0], plug_in[plug_in.index("CAPABILITIES =") :]
    (installed / "tackroom_pony.py").write_text(f"{imports}\n{listing('quirks.py')}\n{rest}")
    (installed / "pony").write_text(f"#!{sys.executable}\n{QUIRKY_PONY}")
    code = """
try:
    tackroom.run_sync("pony", "Hello")
except tackroom.RateLimited as error:
    print([(request.kind, request.command) for request in error.partial.denied], repr(error.partial.text))
"""
    assert python(code) == "[('shell', 'rm -r hay')] ''"


@pytest.fixture(scope="module")
def mule_installed(tmp_path_factory):
    source, target = tmp_path_factory.mktemp("source") / "mule", tmp_path_factory.mktemp("installed")
    shutil.copytree(MULE, source)
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir", "--disable-pip-version-check"]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "--quiet", *offline, "--target", target, source], check=True
    )
    return target


@pytest.fixture
def mule(mule_installed, monkeypatch, no_leftovers):
    monkeypatch.setenv("PYTHONPATH", str(mule_installed))
    monkeypatch.setenv("TACKROOM_AGENT_PATH", str(mule_installed / "bin"))
    return mule_installed


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_plug_in_for_a_new_protocol_passes_verify_in_full(mule):
    ran = subprocess.run(
        ["tackroom", "verify", "mule"], capture_output=True, text=True, env=os.environ | {"COLUMNS": "300"}
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert "not tried" not in ran.stdout
    held = {line.split("  ")[0] for line in ran.stdout.splitlines() if line.rstrip().endswith("holds")}
    assert held >= {
        "streaming",
        "usage",
        "token_budget",
        "endpoint",
        "model",
        "deny",
        "read_only",
        "edit",
        "allow",
        "ask",
        "sandbox",
        "skills",
        "commands",
    }
    assert held >= {"the user's login", "nothing leaks", "behind a proxy", "as by hand", "a broken stream", "cancel"}


def test_auto_picks_a_plug_in_and_its_login_is_probed(mule, model_server):
    model_server.play([Say("Hee-haw.")])
    code = f"""
import asyncio, os

def state():
    return next((each.version, each.login) for each in asyncio.run(tackroom.detect()) if each.id == "mule")

print(state())
os.environ.update(MULE_URL="{model_server.url}/v1", MULE_KEY="made-up")
print(state())
result = tackroom.run_sync("auto", "Hello")
print(result.agent, result.text)
"""
    assert python(code).splitlines() == ["('1.0', 'missing')", "('1.0', 'ready')", "mule Hee-haw."]


async def test_a_plug_ins_settings_are_protected_from_every_agent(installed, monkeypatch):
    monkeypatch.syspath_prepend(installed)
    (cwd := installed / "workspace").mkdir()
    agent = FakeAgent([Write(".pony/settings.json", "{}"), Write("notes.txt", "hi"), Say("Done.")])
    try:
        result = await tackroom.run(agent, "Write.", cwd=cwd, permissions="edit")
    finally:
        sys.modules.pop("tackroom_pony", None)
    assert [request.paths for request in result.denied] == [[str(cwd / ".pony/settings.json")]]
    assert [path.name for path in cwd.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize(
    ("right", "wrong", "outcome"),
    [
        (
            "self.turn.text(text)",
            "self.turn.txet(text)",
            "ProtocolError The driver for Mule has a bug (AttributeError(",
        ),
        ("ENDINGS[how]", "ENDINGS[how.upper()]", "ProtocolError The driver for Mule has a bug (KeyError("),
        # To the driver, this is as if the agent had changed.
        ("    written: int", "    wrote: int", "Hee-haw. ['spent']"),
    ],
)
def test_a_mistake_in_a_driver_is_an_error_and_a_new_message_is_not(
    mule, model_server, tmp_path, right, wrong, outcome
):
    source = (mule / "tackroom_mule.py").read_text()
    (tmp_path / "tackroom_mule.py").write_text(source.replace(right, wrong))  # `-c` looks in its folder first.
    model_server.play([Say("Hee-haw.")])
    code = f"""
events = []
try:
    result = tackroom.run_sync("mule", "Hello", endpoint="{model_server.url}", on_event=events.append)
    print(result.text, [event.raw["event"] for event in events if isinstance(event, tackroom.Unknown)])
except tackroom.TackroomError as error:
    print(type(error).__name__, error)
"""
    assert python(code, cwd=tmp_path).startswith(outcome)


def test_the_tutorial_quotes_the_example():
    tutorial = MANUAL.partition("## A plug-in for a new protocol")[2]
    quoted = re.findall(r"^```python\n(.*?)^```", tutorial, re.DOTALL | re.MULTILINE)
    assert quoted
    source = "".join((MULE / "tackroom_mule.py").read_text().split())
    assert [each for each in quoted if "".join(each.split()) not in source] == []


def test_the_manual_covers_every_public_name():
    assert [name for name in tackroom.plugin.__all__ if not re.search(rf"\b{name}\b", MANUAL)] == []


@pytest.fixture(scope="module")
def private_members():
    """Of each class that is public only in part, the members that the reference leaves out."""
    listed = runpy.run_path(str(ROOT / "scripts/reference.py"))["FOR_PLUGINS"]
    private = {}
    for name in ("Driver", "Sink", "Setup", "Process"):
        cls = getattr(tackroom.plugin, name)
        stored = re.findall(r"self\.(\w+)", inspect.getsource(cls))
        private[name] = {each for each in (*dir(cls), *stored) if not each.endswith("__")} - set(listed[name].split())
    return private


def private_uses(source, private):
    """An object's class is told by its name."""
    named = {"self": "Driver", "super()": "Driver", "turn": "Sink", "setup": "Setup", "process": "Process"}
    exported = {"tackroom": tackroom.__all__, "tackroom.plugin": tackroom.plugin.__all__}
    for top in ast.parse(source).body:
        is_driver = isinstance(top, ast.ClassDef) and "Driver" in map(ast.unparse, top.bases)
        for member in top.body if is_driver else ():
            defined = getattr(member, "name", None) or ast.unparse(member).partition(" ")[0].rstrip(":")
            yield from [defined] if defined in private["Driver"] else []
        for node in ast.walk(top):
            if isinstance(node, ast.Import):
                yield from (each.name for each in node.names if each.name.startswith("tackroom"))
            elif isinstance(node, ast.ImportFrom) and (node.level > 1 or (node.module or "").startswith("tackroom")):
                yield from (each.name for each in node.names if each.name not in exported.get(node.module, ()))
            elif isinstance(node, ast.Attribute):
                owner = named.get(ast.unparse(node.value).rpartition(".")[2].lstrip("_"))
                if node.attr in private.get(owner, ()) and (is_driver or owner != "Driver"):
                    yield node.attr


def test_pi_and_the_example_use_only_what_is_public(private_members):
    files = [*(ROOT / "src/tackroom/_agents/pi").glob("*.py"), MULE / "tackroom_mule.py"]
    assert [(file.name, name) for file in files for name in private_uses(file.read_text(), private_members)] == []

    careless = """
from ..._driver.sink import IDLE
from tackroom._errors import suggestion

class Careless(Driver):
    def exited(self, process):
        process.kill(), self.setup.secrets, self.turn.flush(0), self.scratch, self.turn.end()
"""
    found = set(private_uses(careless, private_members))
    assert found == {"IDLE", "suggestion", "exited", "kill", "secrets", "flush", "scratch"}
