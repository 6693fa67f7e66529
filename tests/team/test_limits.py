"""Rests and concurrency, with the worker in this process so that fake agents can stand in."""

import itertools
import json
from datetime import timedelta

import pytest

from tackroom._team import context
from tackroom._team.config import load
from tackroom._team.worker import work
from tackroom.testing import Fail, FakeAgent, Say, Write, override

pytestmark = pytest.mark.slow


def limited_once(afterwards):
    def refuse(request):
        fake.play(afterwards)
        return Fail(429)

    fake = FakeAgent(refuse)
    return fake


def test_a_team_waits_out_rate_limits_and_keeps_to_its_concurrency(project, monkeypatch):
    monkeypatch.setattr(context, "LEAST_REST", timedelta(0))
    monkeypatch.setattr(context, "USUAL_REST", timedelta(seconds=2))
    builder = limited_once(lambda request: [Write("b" if "#2" in request.prompt else "a", "x"), Say("Done")])
    reviewer = limited_once(lambda request: [Say(json.dumps({"approve": True, "comment": ""}))])
    project.lead.add("First", owner="builder")
    project.lead.add("Second", owner="builder-2")
    members = {"builder": {"role": "build", "agent": "claude", "permissions": "edit", "count": 2}}
    project.team(concurrency=1, attempts=1, members=members | {"reviewer": {"role": "review", "agent": "codex"}})

    with override({"claude": builder, "codex": reviewer}):
        ending = work(load(project.folder / "team.toml"), project.board, project.repo, lead=True)

    assert ending.run.status == "done", ending.run.summary
    events = project.board.events()
    rests = {event.member: event.data["until"] for event in events if event.kind == "member_resting"}
    assert list(rests) == ["builder", "reviewer"]
    assert min(event.at for event in events if event.kind == "review_added").isoformat() >= rests["reviewer"]
    attempts = sorted([*project.board.attempts(1), *project.board.attempts(2)], key=lambda each: each.started_at)
    assert len(attempts) == 3 and all(one.ended_at <= other.started_at for one, other in itertools.pairwise(attempts))
