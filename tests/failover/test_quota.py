"""Quotas as the real Claude Code reports them, and what is chosen once one is spent."""

import json
import os
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest

import tackroom
from tackroom import AgentConfig, Handoff, Quota, UsageUpdate
from tackroom._agents import quota, registry
from tackroom._options import Options
from tackroom._team.config import load
from tackroom._team.context import WorkerContext
from tackroom._workspace.git import Git
from tackroom.testing import Fail, FakeAgent, Say, _model_server, override
from tests.cli.conftest import Screen
from tests.team.project import Project


@pytest.fixture
def subscription(real_agent, model_server, monkeypatch):
    """Claude Code on a plan. What is put in the dict comes with each of the model's replies, as Anthropic sends it."""
    real_agent("claude")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", model_server.endpoint.url)
    monkeypatch.setenv("CLAUDE_CODE_OAUTH_TOKEN", "sk-ant-oat01-made-up")
    monkeypatch.setenv("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")
    limits, start = {}, _model_server._Handler._start

    def with_limits(handler, status, headers):
        start(handler, status, {**headers, **{f"anthropic-ratelimit-unified-{k}": str(v) for k, v in limits.items()}})

    monkeypatch.setattr(_model_server._Handler, "_start", with_limits)
    return limits


def windows(session, week, reset):
    figures = {"5h-utilization": session, "5h-reset": reset, "7d-utilization": week, "7d-reset": reset + 86400}
    return {"status": "allowed", "reset": reset, "representative-claim": "five_hour", **figures}


def spend(agent, until=None, **options):
    refusal = tackroom.RateLimited("Spent.", reset_at=until or datetime.now(UTC) + timedelta(hours=1))
    quota.remember(registry.lookup(agent), Options(cwd=Path.cwd(), **options), [], error=refusal, answered=False)


async def handoffs(chain, **options):
    events = []
    result = await tackroom.run(chain, "Go", on_event=events.append, **options)
    return result.agent, [event for event in events if isinstance(event, Handoff)]


@pytest.mark.real
async def test_a_plans_windows_are_reported_and_a_full_one_puts_it_last(subscription, model_server, tmp_path):
    reset, other = int(time.time()) + 7200, FakeAgent(lambda request: Say("From the other."))
    soon, later = (datetime.fromtimestamp(at, UTC) for at in (reset, reset + 86400))
    model_server.play(lambda request: Say("Hello."))
    async with tackroom.session("claude", cwd=tmp_path) as session:

        async def quotas(limits):
            subscription.clear()
            subscription.update(limits)
            async with session.stream("Go") as turn:
                return [event async for event in turn if isinstance(event, UsageUpdate)][-1].quotas

        assert await quotas(windows(0.24, 0.13, reset)) == [Quota("5h", 0.24, soon), Quota("7d", 0.13, later)]
        await quotas(windows(1.02, 0.2, reset) | {"overage-status": "allowed"})
        assert not quota.spent_until(registry.lookup("claude"), Options(cwd=tmp_path)), "it has extra usage"
        assert (await quotas(windows(1.04, 0.3, reset)))[0] == Quota("5h", 1, soon)

    asked = len(model_server.requests)
    agent, [handoff] = await handoffs(["claude:sonnet", other], cwd=tmp_path)
    assert (agent, len(model_server.requests)) == ("fake", asked)
    assert "claude is spent until" in handoff.cause
    candidates = [AgentConfig("claude"), AgentConfig(other)]
    assert (await tackroom.run("auto", "Go", candidates=candidates, cwd=tmp_path)).agent == "fake"

    # Other processes know it too. Only Claude Code is there for `doctor` to ask.
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/claude").symlink_to(Path(os.environ["TACKROOM_AGENT_PATH"].split(os.pathsep)[0], "claude"))
    os.environ["TACKROOM_AGENT_PATH"] = str(tmp_path / "bin")
    command = [sys.executable, "-m", "tackroom"]
    shown = subprocess.check_output([*command, "doctor"], text=True)
    assert "Spent until" in shown and "7d quota: 30% used, resets" in shown
    subscription.update(windows(0.05, 0.95, reset))
    screen = Screen([*command, "run", "-a", "claude", "--cwd", str(tmp_path), "Go"], 50)
    assert screen.exit_code() == 0
    assert "5h quota 5% · 7d quota 95%, resets" in " ".join(screen.text.split())
    [claude] = [each for each in await tackroom.detect() if each.id == "claude"]
    assert (claude.spent_until, [each.used for each in claude.quotas]) == (None, [0.05, 0.95])


@pytest.mark.real
async def test_a_refusal_is_remembered_for_that_model_and_login_only(subscription, model_server, isolated, tmp_path):
    subscription.update(status="rejected", reset=int(time.time()) + 7200, **{"representative-claim": "seven_day_opus"})
    model_server.play([Fail(429)])
    first, last = FakeAgent(lambda request: Fail(500), id="first"), FakeAgent(lambda request: Say("Hi."), id="last")
    chain = [first, "claude:opus", last]
    assert [each.to_agent for each in (await handoffs(chain, cwd=tmp_path))[1]] == ["claude", "last"]
    assert [each.to_agent for each in (await handoffs(chain, cwd=tmp_path))[1]] == ["last"]

    subscription.clear()
    model_server.play(lambda request: Say("Hello."))
    another_login = AgentConfig("claude:opus", env={"CLAUDE_CODE_OAUTH_TOKEN": "sk-ant-oat01-another"})
    for unspent in ("claude:sonnet", another_login, AgentConfig("claude:opus", endpoint=model_server.endpoint)):
        assert await handoffs([unspent, last], cwd=tmp_path) == ("claude", [])
    [record] = (isolated.home / ".local/state/tackroom/quota").iterdir()
    assert "made-up" not in record.read_text()

    # It is still tried when the others fail, and its answer ends the matter.
    agent, moves = await handoffs(["claude:opus", first], cwd=tmp_path)
    assert (agent, [each.to_agent for each in moves]) == ("claude", ["first", "claude"])
    assert json.loads(record.read_text())["spent"] == {}


def test_a_team_puts_a_spent_member_last_until_the_reset(isolated, tmp_path):
    project = Project(tmp_path, str(tmp_path / "board.db"))
    agents = {"one": "claude", "two": ["claude", "codex"], "three": "codex"}
    project.team(members={name: {"role": "build", "agent": agent} for name, agent in agents.items()})
    ledger, repository = SimpleNamespace(board=project.board), SimpleNamespace(git=Git(project.repo))
    context = WorkerContext(load(project.folder / "team.toml"), ledger, repository)

    def order():
        return [member.name for member in context.awake("build")]

    spend("claude")
    assert order() == ["two", "three", "one"]
    [record] = (isolated.home / ".local/state/tackroom/quota").iterdir()
    for outdated in ('{"version": 1, "spent": {"": "2020-01-01T00:00:00Z"}}', '{"version": 1, "spe'):
        record.write_text(outdated)
        assert order() == ["one", "two", "three"]
    project.board.close()


async def test_a_fake_neither_leaves_a_record_nor_heeds_one(isolated):
    spend("codex")
    [record] = (isolated.home / ".local/state/tackroom/quota").iterdir()
    with override({"claude": FakeAgent([Fail(429, retry_after=7200)]), "codex": FakeAgent(lambda request: Say("Hi."))}):
        assert await handoffs(["codex", "claude"]) == ("codex", [])
        assert (await handoffs(["claude", "codex"]))[0] == "codex"
    assert list(record.parent.iterdir()) == [record]
