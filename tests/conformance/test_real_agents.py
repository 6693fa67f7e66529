"""The conformance suite on each pinned agent. One check on one agent: `pytest tests/conformance -k codex.exec-deny`."""

import pytest

from tackroom._agents import registry
from tackroom._capabilities import FEATURES
from tackroom.testing._conformance import CHECKS, TIME_LIMIT


def cases():
    for agent in registry.BUILT_IN:
        for index, (transport, details) in enumerate(registry.lookup(agent).transports.items()):
            name = f"{agent}.{transport}" if index else agent
            for check in CHECKS:
                if details.capabilities.verified and check.applies(details.capabilities):
                    yield pytest.param(agent, transport, check, id=f"{name}-{check.name}")


@pytest.mark.real
@pytest.mark.timeout(TIME_LIMIT + 60)
@pytest.mark.parametrize(("agent", "transport", "check"), list(cases()))
async def test(agent, transport, check, real_agent, isolated):
    findings = await check.run(real_agent(agent), transport, isolated)
    if problems := [f"{finding.claim}: {finding.problem}" for finding in findings if finding.problem]:
        pytest.fail("\n".join(problems), pytrace=False)


def test_every_feature_has_a_check():
    assert set(FEATURES) <= {claim for check in CHECKS for claim in check.proves}
