"""What a team is doing, in words for the page. Only what a living worker does counts as under way."""

from datetime import UTC, datetime
from typing import Literal, Self

from msgspec import Struct

from .._agents.quota import in_words
from ..board import Attempt, Board, Profile, Request, Run, Spend
from ..board._records import WAITING_FOR_A_PERSON
from .markup import relative_requests
from .team import living_workers

_ROLES = ("plan", "build", "review", None)


class Doing(Struct):
    """A "busy" one has a spinner, and "yours" waits for the person."""

    words: str
    kind: Literal["busy", "yours", "still"] = "still"


class Activity(Struct):
    attempts: dict[int, Attempt]
    requests: list[Request]
    workers: set[str]
    members: dict[str, Profile]

    @classmethod
    def of(cls, board: Board) -> Self:
        attempts = {attempt.task_id: attempt for attempt in board.attempts() if attempt.worker}
        requests = list(relative_requests(board.requests(), attempts.values()))
        return cls(attempts, requests, living_workers(board), {each.name: each for each in board.members()})

    def on(self, task_id: int) -> Doing | None:
        if (attempt := self.attempts.get(task_id)) is None:
            return None
        if attempt.worker not in self.workers:
            return Doing("waiting for its turn" if self.workers else "paused until the next run")
        if any(request.task_id == task_id for request in self.requests):
            return Doing("waits for your answer", "yours")
        if attempt.stage == WAITING_FOR_A_PERSON:
            return Doing("waits for your review", "yours")
        stage = attempt.stage or "starting"
        return Doing(stage, "still" if stage.startswith("waiting") else "busy")

    def by(self, member: Profile, run: Run) -> Doing:
        if any(request.member == member.name for request in self.requests):
            return Doing("waits for your answer", "yours")
        for attempt in self.attempts.values():
            doing = self.on(attempt.task_id)
            if doing and attempt.holds == f"member:{member.name}":
                return Doing(f"reviewing #{attempt.task_id}", doing.kind)
            if doing and attempt.member == member.name and attempt.stage not in ("reviewing", WAITING_FOR_A_PERSON):
                return Doing(f"#{attempt.task_id}: {doing.words}", doing.kind)
        if member.resting_until and member.resting_until > datetime.now(UTC):
            return Doing(f"rate-limited, rests until {in_words(member.resting_until)}")
        return Doing("planning", "busy") if (run.status, member.role) == ("planning", "plan") else Doing("idle")


class Teammate(Struct):
    profile: Profile
    doing: Doing | None
    spend: Spend | None


class Overview(Struct):
    """`status` is the run's, or "lost" where it never ended and its workers are gone."""

    run: Run
    status: str
    members: list[Teammate]
    spend: list[Spend]

    @property
    def is_going(self) -> bool:
        return self.status in ("planning", "running")


def overview(board: Board, run: Run, activity: Activity) -> Overview:
    spend = {each.member: each for each in board.spend(run_id=run.id)}
    made = Overview(run, run.status if run.ended_at or activity.workers else "lost", [], list(spend.values()))
    profiles = [profile for name, profile in activity.members.items() if name in (*run.members, *spend)]
    for profile in sorted(profiles, key=lambda profile: _ROLES.index(profile.role)):
        doing = activity.by(profile, run) if made.is_going else None
        made.members.append(Teammate(profile, doing, spend.get(profile.name)))
    return made
