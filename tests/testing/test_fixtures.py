"""The pytest plug-in, in a user's own project."""

import os
import subprocess
import sys

USER_TESTS = """
import os, subprocess, tempfile
from pathlib import Path

def test_others_are_left_alone():
    assert os.environ["ANTHROPIC_API_KEY"] == "made-up"

def test_isolated(isolated):
    assert "ANTHROPIC_API_KEY" not in os.environ
    assert (Path.home(), Path(tempfile.gettempdir())) == (isolated.home, isolated.tmp)

def test_restored():
    test_others_are_left_alone()

def test_missing_agent(real_agent):
    real_agent("claude")
"""


def run_user_tests(folder, **variables):
    (folder / "test_user.py").write_text(USER_TESTS)
    env = os.environ | {"ANTHROPIC_API_KEY": "made-up", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", **variables}
    command = [sys.executable, "-m", "pytest", "-q", "-rsf", "-p", "tackroom.testing._pytest"]
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True).stdout


def test_a_missing_agent_skips_with_the_reason_but_fails_in_ci(tmp_path):
    output = run_user_tests(tmp_path, CI="")
    assert "3 passed, 1 skipped" in output
    assert "is not installed" in output
    assert "1 failed, 3 passed" in run_user_tests(tmp_path, CI="true")


def test_leftovers_are_found(isolated):
    (isolated.tmp / "tackroom-scratch").mkdir()
    with subprocess.Popen([sys.executable, "-c", "print(flush=True); input()"], stdin=-1, stdout=-1) as process:
        process.stdout.readline()
        found = isolated.leftovers(patience=0)
        process.communicate(b"\n")
    assert found[-1] == str(isolated.tmp / "tackroom-scratch")
    assert sys.platform != "linux" or found[0].startswith(f"process {process.pid}:")
