"""Checks run what an agent wrote, so they get that agent's limits."""

import os
from pathlib import Path

import pytest

from tackroom import Rules, Sandbox
from tackroom._agents.confining import confined_checks
from tackroom._options import Options
from tackroom._workspace.checks import run_checks

pytestmark = pytest.mark.usefixtures("no_leftovers")


async def checked(folder, commands, timeout=60, **options):
    checks, env = [], dict(os.environ)

    async def note(check):
        checks.append(check)

    async def nothing():
        return []

    async with confined_checks(Options(cwd=folder, **options), env) as box:
        await run_checks(commands, folder, timeout=timeout, env=env, rewritten=nothing, on_check=note, sandbox=box)
        assert {path.name for path in folder.iterdir()} <= {"made"}
    return [(check.exit_code, check.output.strip()) for check in checks]


@pytest.mark.parametrize(
    ("options", "confined"),
    [
        ({}, True),
        ({"permissions": "allow", "sandbox": Sandbox()}, True),
        ({"permissions": Rules(deny=["shell:rm *"], otherwise="allow")}, True),
        ({"permissions": "allow"}, False),
        ({"permissions": "edit", "sandbox": False}, False),
    ],
)
async def test_checks_are_confined_unless_the_agent_is_not_held_at_all(tmp_path, options, confined):
    (Path.home() / "key").write_text("s3cret")
    [(code, output)] = await checked(tmp_path, ["touch made && cat ~/key"], **options)
    assert (tmp_path / "made").exists() and (code, output == "s3cret") == (int(confined), not confined)


async def test_what_a_check_leaves_running_ends_with_it(tmp_path):
    commands = ["setsid sleep 100 & echo up", "! grep -sx sleep /proc/*/comm"]
    assert await checked(tmp_path, commands) == [(0, "up"), (0, "")]
    assert (await checked(tmp_path, ["sleep 100"], timeout=0.5))[0][0] is None
