"""The manual's programs for other people's frameworks, as they are printed there, each against a real agent."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from tackroom.testing import Call, Say
from tests.server.test_openai import KEY

pytestmark = [pytest.mark.slow, pytest.mark.real]

PAGE = (Path(__file__).parents[2] / "docs/server.md").read_text().partition("## OpenAI's API")[2]
EXPORTS = re.findall(r"^```sh\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)[0]
PROGRAMS = re.findall(r"^```python\n(from (\w+).*?)^```", PAGE, re.DOTALL | re.MULTILINE)
#: Says so if a program tries to reach anything but loopback, and stops it.
WATCH = """
import sys

def watch(event, arguments):
    at = {"socket.getaddrinfo": 0, "socket.connect": 1}.get(event)
    if at is not None and "127.0.0.1" not in repr(arguments[at]):
        print("It reached for", arguments, flush=True)
        raise OSError("Only loopback")

sys.addaudithook(watch)
"""


def test_the_manuals_programs_run_on_real_agents(serve, model_server, real_agent, tmp_path):
    python = Path(os.environ["TACKROOM_DEV_CACHE"], "environments/clients/bin/python")
    if not python.exists():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("No clients: run scripts/test.")
    real_agent("codex")
    server = serve("--endpoint", model_server.url, "--pool", "0", agent=real_agent("claude"), env=KEY)
    (tmp_path / "sitecustomize.py").write_text(WATCH)

    def run(program):
        script = EXPORTS.replace("http://127.0.0.1:8225", server.url) + 'exec "$@"'
        env = os.environ | {"TACKROOM_TOKEN": server.token, "PYTHONPATH": str(tmp_path)}
        done = subprocess.run(
            ["sh", "-c", script, "sh", python, "-c", program], env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    programs = {library: program for program, library in PROGRAMS}
    model_server.play([Say("It is a shop"), Say("A shop")])
    assert run(programs.pop("openai")) == "A shop\n"
    assert "It is a shop" in model_server.requests[-1].text and model_server.requests[-1].prompt == "Shorter"

    assert list(programs) == ["agents", "langchain", "litellm"]
    for library, program in programs.items():
        arguments = {} if library == "litellm" else {"path": "app.py"}
        model_server.play([Call("owner", arguments), lambda request: Say(f"Ask {request.tool_results[-1]}")])
        printed, results = run(program), model_server.requests[-1].tool_results
        assert printed == f"Ask {results[-1]}\n" and "the backend team" in printed, library
