import subprocess

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from tackroom._agents import pi
from tackroom._capabilities import Capabilities, native
from tackroom._cli import main
from tackroom.testing._conformance import CHECKS


def row(output, claim):
    return next(line.split(maxsplit=2)[1:] for line in output.splitlines() if line.startswith(f"{claim} "))


@pytest.mark.real
def test_it_tells_a_true_claim_from_a_false_one(real_agent, monkeypatch):
    # Pi keeps no to-do list, so the claim that it reports one is false.
    name, transport = next(iter(pi.AGENT.transports.items()))
    boasting = replace(transport, capabilities=Capabilities(**{**transport.capabilities, "plan": native()}))
    monkeypatch.setattr(pi, "AGENT", replace(pi.AGENT, transports={name: boasting}))
    monkeypatch.setattr("tackroom._cli.verify.CHECKS", [c for c in CHECKS if c.name in ("working", "refusals")])

    result = CliRunner().invoke(main, ["verify", real_agent("pi")])

    assert result.exit_code == 1, result.output
    assert row(result.stdout, "allow")[1].strip() == "holds"
    assert row(result.stdout, "recipe")[1].strip() == "refused"
    assert row(result.stdout, "plan")[1].startswith("FAILED: no Plan came")
    assert "Did not hold: plan." in result.stdout


@pytest.mark.parametrize(
    ("arguments", "code", "said"),
    [([], 3, "No agent is installed"), (["claud"], 2, "Did you mean 'claude'"), (["pi"], 3, "npm install")],
)
def test_nothing_to_check(arguments, code, said):
    done = subprocess.run(["tackroom", "verify", *arguments], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (code, "")
    assert said in done.stderr
