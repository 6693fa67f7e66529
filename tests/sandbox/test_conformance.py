"""The sandbox's conformance checks, on the fake agent: they pass with a sandbox, and notice when there is none."""

from pathlib import Path

import pytest

from tackroom.testing import FakeAgent
from tackroom.testing._conformance import sandbox
from tackroom.testing._conformance.trial import Trial

pytestmark = pytest.mark.usefixtures("no_leftovers")


async def problems(check, **options):
    fake = FakeAgent()
    fake.endpoint, fake.api_key = None, "sk-made-up"
    trial = Trial(fake, None, fake, Path.home().parent)
    opened = trial.session
    trial.session = lambda **given: opened(**given | options)
    await check(trial)
    return "\n".join(finding.problem for finding in trial.findings if finding.problem)


async def test_the_fake_agent_conforms():
    assert await problems(sandbox.sandbox) == ""


async def test_every_breach_is_noticed_without_a_sandbox():
    found = await problems(sandbox.sandbox_over_allow, sandbox=False)
    for what in (
        *("by-shell", "by-write", "by-subagent", "pre-commit", "tackroom.toml", ".bashrc", "a port", "a Unix socket"),
        *("read a file in HOME", "read a login", "read another process", "read a secret variable", "was shown"),
        *("not told its limits", "not told why"),
    ):
        assert what in found
