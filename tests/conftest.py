"""Every test runs isolated, so that none can meet the agents, logins or variables of whoever runs the suite."""

import os
import shutil
import signal
import sys
from pathlib import Path
from unittest import mock

import pytest

from tackroom.testing._isolation import isolation

pytest_plugins = ["tackroom.testing._pytest"]

# A suite started with `&` or `nohup` inherits these as ignored, and so would the programs that it sends them to.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)

USER_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
CACHE = Path(os.environ.get("TACKROOM_DEV_CACHE") or USER_CACHE / "tackroom-dev")
AGENTS = CACHE / "agents/node_modules/.bin"
NODE = shutil.which("node", path=CACHE / "node/bin") or shutil.which("node")
PATH = [Path(sys.executable).parent, CACHE / "node/bin", os.environ["PATH"], CACHE / "postgres/bin", CACHE / "bin"]
VARIABLES = {
    "PATH": os.pathsep.join(map(str, PATH)),
    "TACKROOM_AGENT_PATH": "",
    "TACKROOM_DEV_CACHE": str(CACHE),
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}


class SharedFixtures:
    """A fixture that outlives a test gets the session's folders, also when a running test is the first to ask."""

    environment = None

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef):
        if fixturedef.scope == "function" or not self.environment or self.environment["HOME"] == os.environ["HOME"]:
            return (yield)
        tempdir = mock.patch("tempfile.tempdir", self.environment["TMPDIR"])
        with mock.patch.dict(os.environ, self.environment, clear=True), tempdir:
            return (yield)


def pytest_configure(config):
    config.pluginmanager.register(SharedFixtures())


@pytest.fixture(scope="session", autouse=True)
def isolated_session(tmp_path_factory):
    """Covers the fixtures that outlive one test."""
    tmp_path_factory.getbasetemp()  # Chosen now, or it would lie in a TMPDIR that is about to be removed.
    with isolation(VARIABLES) as folders:
        SharedFixtures.environment = dict(os.environ)
        yield folders


@pytest.fixture(scope="session")
def pinned_folders(isolated_session):
    """The pinned agents, and Node by itself: its own folder may hold the agents of whoever runs the tests."""
    node_folder = isolated_session.home / "node"
    node_folder.mkdir()
    if NODE:
        (node_folder / "node").symlink_to(NODE)
    return [str(AGENTS), str(node_folder)]


@pytest.fixture
def agent_folders(pinned_folders):
    return pinned_folders


@pytest.fixture
def isolated_variables(request, isolated_session, pinned_folders):
    if not request.node.get_closest_marker("real"):
        return VARIABLES
    # Copilot unpacks itself, and Node compiles the larger agents, once for the whole run instead of once a test.
    shared = isolated_session.home / ".cache"
    caches = {"XDG_CACHE_HOME": str(shared), "NODE_COMPILE_CACHE": str(shared / "node")}
    return VARIABLES | caches | {"TACKROOM_AGENT_PATH": os.pathsep.join(pinned_folders)}


@pytest.fixture(autouse=True)
def isolated_test(request, isolated):
    if request.node.get_closest_marker("real"):
        if not AGENTS.is_dir():
            (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("No pinned agents: run scripts/test.")
        request.getfixturevalue("no_leftovers")
