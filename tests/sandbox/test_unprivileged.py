"""All of it holds for a user who is not root. Where the suite runs as root, part of it runs again as nobody."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tackroom._sandbox import bubblewrap

NOBODY = 65534
DROP = f"""
import os, sys
os.setgroups([]); os.setgid({NOBODY}); os.setuid({NOBODY})
os.execv(sys.argv[1], sys.argv[1:])
"""
ROOT = Path(__file__).parents[2]


def as_nobody(*arguments, also=()):
    """Runs pytest. Root's own folders are closed to others, so those that it needs are mounted into open ones."""
    needed = {
        Path(each).resolve() for each in (ROOT, sys.prefix, sys.base_prefix, *sys.path, *also) if Path(each).is_dir()
    }
    closed = {up for path in needed for up in (path, *path.parents) if not up.stat().st_mode & 0o001}
    mounts = [word for path in sorted(closed) for word in ("--tmpfs", path)]
    for path in sorted(needed):
        for up in (each for each in reversed(path.parents) if not closed.isdisjoint(each.parents)):
            mounts += ["--perms", "0755", "--dir", up]
        mounts += ["--ro-bind", path, path]
    tests = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", *arguments]
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        os.chown(home, NOBODY, NOBODY)
        env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
        command = [bubblewrap.program(), "--dev-bind", "/", "/", *mounts, sys.executable, "-c", DROP, *tests]
        return subprocess.run(
            command, cwd=ROOT, env=env | {"HOME": home, "TMPDIR": home}, capture_output=True, text=True
        )


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0, reason="The other tests have just run as such a user.")
def test_the_sandbox_and_a_view_hold_for_a_user_who_is_not_root():
    done = as_nobody("tests/sandbox/test_view.py", "tests/sandbox/test_conformance.py::test_the_fake_agent_conforms")
    assert done.returncode == 0 and "skipped" not in done.stdout, done.stdout + done.stderr
