"""The pytest plug-in. Its fixtures act only in the tests that ask for them."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor

import pytest

from .._agents import discovery, registry
from .._errors import NotInstalled
from ._isolation import Isolation, isolation
from ._model_server import ModelServer


@pytest.fixture
def model_server() -> Iterator[ModelServer]:
    """A running `ModelServer` with an empty script."""
    with ModelServer() as server:
        yield server


@pytest.fixture
def agent_folders() -> list[str]:
    """The folders in which `real_agent` looks: by default, wherever Tackroom would."""
    return [str(folder) for folder in discovery.places(os.environ)]


@pytest.fixture
def isolated_variables() -> Mapping[str, str]:
    """Variables to set in an isolated test. Override it to add your own."""
    return {}


@pytest.fixture
def isolated(agent_folders: list[str], isolated_variables: Mapping[str, str]) -> Iterator[Isolation]:
    """A throwaway HOME and TMPDIR, and no variable that could hold a login. No agent is found until `real_agent`."""
    # `agent_folders` is asked for here so that it is worked out from the real HOME.
    with isolation({discovery.ONLY: "", **isolated_variables}) as folders:
        yield folders


@pytest.fixture
def no_leftovers(isolated: Isolation) -> Iterator[None]:
    """Fails the test if it leaves a process or one of Tackroom's temporary files."""
    yield
    if found := isolated.leftovers():
        pytest.fail("Left behind:\n" + "\n".join(found), pytrace=False)


@pytest.fixture
def real_agent(agent_folders: list[str], no_leftovers: None) -> Callable[[str], str]:
    """`real_agent("codex")` lets this isolated test find the installed agents, and gives the id back.

    Without that agent the test is skipped, or under `CI=true` it fails.
    """

    def require(agent: str) -> str:
        os.environ[discovery.ONLY] = os.pathsep.join(agent_folders)
        spec = registry.lookup(registry.parse(agent)[0])
        try:
            finding_node = discovery.command_for(spec, discovery.find(spec, os.environ), os.environ)
            with ThreadPoolExecutor() as thread:  # The test may be async, and have a loop running on this one.
                thread.submit(asyncio.run, finding_node).result()
        except NotInstalled as error:
            # Someone's own machine may lack an agent, but in CI that must not hide a test.
            if os.environ.get("CI") == "true":
                pytest.fail(str(error), pytrace=False)
            pytest.skip(str(error))
        return agent

    return require
