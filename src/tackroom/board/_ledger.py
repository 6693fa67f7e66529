"""What workers write: leases, runs, attempts, checks, transcripts, requests and spend. Private to Tackroom."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa

from . import _limits as limits
from . import _schema as schema
from . import _tasks as rows
from ._board import Board
from ._database import Writer
from ._error import BoardError
from ._member import Member
from ._records import (
    WAITING_FOR_A_PERSON,
    WAITING_FOR_ITS_BUILDER,
    Attempt,
    Message,
    Profile,
    Request,
    Review,
    Run,
    Task,
    Worker,
)
from ._schema import attempts, runs, tasks, workers

_OPEN = attempts.c.ended_at.is_(None)


class Ledger:
    """One worker's side of the board."""

    def __init__(self, board: Board, worker: str) -> None:
        self.board = board
        self.worker = worker
        self.database = board._database
        self._is_live = sa.and_(workers.c.id == worker, workers.c.state == "live")
        self._is_alone = ~sa.exists().where(workers.c.id != worker, workers.c.state == "live")

    def join(self, host: str, pid: int, lease: float, members: Iterable[Profile]) -> None:
        with self.database.write() as writer:
            until = writer.now + timedelta(seconds=lease)
            row = {"id": self.worker, "host": host, "pid": pid, "state": "live", "lease_until": until}
            writer.execute(workers.insert(), row)
            for member in members:
                values = {"name": limits.name(member.name), "role": member.role, "agent": member.agent}
                known = schema.members.update().where(schema.members.c.name == member.name)
                if not writer.execute(known, values | {"resting_until": None}).rowcount:
                    writer.execute(schema.members.insert(), values)
            writer.emit("worker_joined", None, worker=self.worker)

    def renew(self, lease: float) -> bool:
        """Extend the lease. False means that the others have given this worker up, for good."""
        with self.database.write() as writer:
            until = writer.now + timedelta(seconds=lease)
            return bool(writer.execute(workers.update().where(self._is_live), {"lease_until": until}).rowcount)

    def leave(self, *, for_good: bool = True, failure: str | None = None) -> None:
        """Say that this worker's agents have all ended. The last worker to leave for good stops the run."""
        with self.database.write() as writer:
            if for_good and failure:
                self._update_runs(writer, self._is_alone, "incomplete", failure)
            self._end_workers(writer, workers.c.id == self.worker, "left")
            if for_good:
                self._update_runs(writer, self._is_alone, "stopped", "It was stopped.")

    def abandoned(self, dead: Sequence[str] = ()) -> list[Attempt]:
        """Give up the workers whose lease has lapsed, and those in `dead`. Lists the attempts that now have none."""
        with self.database.write() as writer:
            gone = sa.or_(workers.c.lease_until < writer.now, workers.c.id.in_(dead))
            self._end_workers(writer, sa.and_(gone, workers.c.id != self.worker), "lost")
            absent = sa.select(workers.c.id).where(workers.c.state != "live")
            return writer.records(Attempt, attempts, _OPEN, attempts.c.worker.in_(absent))

    def worker_of(self, attempt: Attempt) -> Worker:
        with self.database.read() as reader:
            return reader.records(Worker, workers, workers.c.id == attempt.worker)[0]

    def start_run(self, goal: str | None, branch: str, checkout: str | None, members: Sequence[str] = ()) -> Run:
        goal = None if goal is None else limits.text("goal", goal, required=True)
        with self.database.write() as writer:
            self._update_runs(writer, self._is_alone, "stopped", "Its workers died.")
            if going := writer.scalar(sa.select(runs.c.id).where(runs.c.ended_at.is_(None))):
                raise BoardError("one_owner", f"Run {going} is going on: join it with `tackroom team worker`")
            status = "running" if goal is None else "planning"
            values = {"goal": goal, "branch": branch, "checkout": checkout, "worker": self.worker, "status": status}
            run_id = writer.insert(runs, started_at=writer.now, members=members, **values)
            writer.emit("run_started", None, run=run_id, status=status, worker=self.worker)
            return writer.records(Run, runs, runs.c.id == run_id)[0]

    def update_run(self, run_id: int | None, status: str, summary: str | None = None) -> None:
        with self.database.write() as writer:
            self._update_runs(writer, runs.c.id == run_id, status, summary)

    def run(self, run_id: int | None = None) -> Run | None:
        """That run, or the one that is going on."""
        with self.database.read() as reader:
            found = reader.records(Run, runs, runs.c.ended_at.is_(None) if run_id is None else runs.c.id == run_id)
            return found[0] if found else None

    def has_ready_task(self, member: str) -> bool:
        with self.database.read() as reader:
            return rows.most_urgent(reader, member) is not None

    def busy(self) -> set[str]:
        """The members that some worker is running a task for. One that waits for a person keeps nobody busy."""
        working = _OPEN, attempts.c.worker.is_not(None), attempts.c.stage != WAITING_FOR_A_PERSON
        with self.database.read() as reader:
            return set(reader.execute(sa.select(attempts.c.member).where(*working)).scalars())

    def claim(self, member: str) -> Attempt | None:
        """Start a task for `member`, unless some worker is already running one for it."""
        with self.database.write() as writer:
            self.check_lease()
            if member in self.busy():
                return None
            task = self.board.member(member).claim()
            return self._adopt(writer, task, f"{self.database.uid}-{task.id}-{task.attempt}") if task else None

    def take(self, task_id: int, job: str) -> Attempt | None:
        """This worker's attempt at a job, taken over if its worker is gone. None when the job is over."""
        with self.database.write() as writer:
            self.check_lease()
            found = writer.records(Attempt, attempts, _OPEN, attempts.c.task_id == task_id, attempts.c.job == job)
            if not found or found[0].worker == self.worker:
                return found[0] if found else None
            task = rows.get(writer, task_id)
            rows.end_attempt(writer, task, "taken_over")
            rows.open_attempt(writer, task, found[0].member)
            return self._adopt(writer, rows.get(writer, task_id), job=job)

    def rest(self, member: str, until: datetime) -> None:
        with self.database.write() as writer:
            writer.execute(schema.members.update().where(schema.members.c.name == member), {"resting_until": until})
            writer.emit("member_resting", member, until=until.isoformat())

    def bench(self, member: str, reason: str) -> None:
        with self.database.write() as writer:
            writer.emit("member_benched", member, worker=self.worker, reason=reason)

    def spent(self, run_id: int | None) -> tuple[int, float]:
        """The tokens and dollars known to have been used in a run: a floor, where `Board.spend` says unknown."""
        spend = schema.spend
        with self.database.read() as reader:
            query = sa.select(sa.func.sum(spend.c.tokens), sa.func.sum(spend.c.cost_usd))
            tokens, cost = reader.execute(query.where(spend.c.run_id == run_id)).one()
            return int(tokens or 0), cost or 0.0

    def finished(self, run_id: int | None) -> int:
        """How many tasks workers have finished since a run began."""
        began = sa.select(runs.c.started_at).where(runs.c.id == run_id).scalar_subquery()
        theirs = attempts.c.outcome == "done", attempts.c.worker.is_not(None), attempts.c.ended_at >= began
        with self.database.read() as reader:
            return reader.scalar(sa.select(sa.func.count()).where(*theirs)) or 0

    def check_lease(self) -> None:
        with self.database.read() as reader:
            if not reader.scalar(sa.select(sa.exists().where(self._is_live))):
                raise BoardError("stale_attempt", f"Worker {self.worker} has lost its lease")

    def _adopt(self, writer: Writer, task: Task, job: str) -> Attempt:
        this = rows.is_attempt(task.id, task.attempt)
        writer.execute(attempts.update().where(this), {"worker": self.worker, "job": job, "stage": "starting"})
        writer.emit("attempt_changed", task.owner, task.id, attempt=task.attempt, stage="starting")
        return writer.records(Attempt, attempts, this)[0]

    def _end_workers(self, writer: Writer, which: sa.ColumnElement[bool], state: str) -> None:
        change = workers.update().where(which, workers.c.state == "live").values(state=state)
        for worker in writer.execute(change.returning(workers.c.id)).scalars().all():
            writer.execute(attempts.update().where(_OPEN, attempts.c.worker == worker), {"holds": None})
            rows.withdraw_requests(writer, schema.requests.c.worker == worker)
            writer.emit(f"worker_{state}", None, worker=worker)
            # Past planning, a run outlives the worker that began it.
            unplanned = sa.and_(runs.c.worker == worker, runs.c.status == "planning")
            self._update_runs(writer, unplanned, "stopped", "It was stopped while planning.")

    def _update_runs(self, writer: Writer, which: sa.ColumnElement[bool], status: str, summary: str | None) -> None:
        ended_at = None if status == "running" else writer.now
        values = {"status": status, "summary": summary and limits.recorded(summary), "ended_at": ended_at}
        change = runs.update().where(which, runs.c.ended_at.is_(None)).values(values)
        for run_id in writer.execute(change.returning(runs.c.id)).scalars().all():
            writer.emit("run_changed", None, run=run_id, status=status)


class WorkLog:
    """Where one member records its work on one attempt, or on planning. A stale attempt's writes are refused."""

    def __init__(self, ledger: Ledger, name: str, attempt: Attempt | None = None) -> None:
        self.ledger = ledger
        self.task_id = attempt.task_id if attempt else None
        self.number = attempt.number if attempt else None
        self._attempt = (attempt.task_id, attempt.number) if attempt else None
        self.member = Member(ledger.database, name, self._attempt)

    def note(self, **values: str | None) -> None:
        """Set the attempt's stage, branch, worktree or session id, or let go of what it holds."""
        assert self._attempt
        this = rows.is_attempt(*self._attempt)
        with self.member._write() as writer:
            self.ledger.check_lease()
            old = writer.execute(attempts.select().where(this)).one()
            if changed := {name: value for name, value in values.items() if getattr(old, name) != value}:
                writer.execute(attempts.update().where(this), changed)
                writer.emit("attempt_changed", self.member.name, self.task_id, attempt=self.number, **changed)

    def hold(self, what: str, stage: str) -> bool:
        """Take something that only one attempt may have at a time, if it is free."""
        with self.member._write() as writer:
            if writer.records(Attempt, attempts, _OPEN, attempts.c.holds == what, attempts.c.task_id != self.task_id):
                return False
            self.note(holds=what, stage=stage)
            return True

    def start_building(self) -> bool:
        """Go to the stage "building", or wait for the builder if it is at another task."""
        waiting = attempts.c.stage.in_((WAITING_FOR_A_PERSON, WAITING_FOR_ITS_BUILDER))
        others = attempts.c.member == self.member.name, attempts.c.task_id != self.task_id
        with self.member._write() as writer:
            is_free = not writer.records(Attempt, attempts, _OPEN, attempts.c.worker.is_not(None), ~waiting, *others)
            self.note(stage="building" if is_free else WAITING_FOR_ITS_BUILDER, holds=None)
            return is_free

    def submit(self, commit: str, diff: str, *, needs_person: bool) -> None:
        assert self.task_id
        with self.member._write():
            self.member.submit(self.task_id, commit=commit, diff=diff)
            if needs_person:
                self.require_person()

    def require_person(self) -> None:
        """Keep the commit under review from being done until a person approves it, unless one has."""
        assert self.task_id
        with self.member._write() as writer:
            task = rows.get(writer, self.task_id)
            last = writer.latest(Review, schema.reviews, schema.reviews.c.task_id == task.id, limit=1)
            has_it = bool(task.approved_by) and any(each.by_person and each.commit == task.commit for each in last)
            if task.column == "review" and not (task.needs_person or has_it):
                rows.update(writer, task.id, needs_person=True)
                writer.emit("task_updated", self.member.name, task.id, fields=["needs_person"])

    def inbox(self) -> list[Message]:
        """The member's unread messages, but for those about another of its tasks, which has its own conversation."""
        if not (unread := self.member.inbox()):
            return []
        own = (attempt.task_id for attempt in self.ledger.board.attempts() if attempt.member == self.member.name)
        others = set(own) - {self.task_id}
        return [message for message in unread if message.task_id not in others]

    def end(self, outcome: str, problem: str | None = None) -> None:
        """End the attempt. With a problem the task goes to the backlog, and without one to the top of todo."""
        assert self._attempt
        with self.member._write() as writer:
            head = sa.select(tasks.c.id).where(tasks.c.lane == "todo").order_by(tasks.c.position).limit(1)
            if problem is None:
                self.member.move(self._attempt[0], "todo", before=writer.scalar(head))
            else:
                self.member.move(self._attempt[0], "backlog")
            rows.update(writer, self._attempt[0], problem=problem and limits.recorded(problem, limits.MAX_TEXT))
            writer.execute(attempts.update().where(rows.is_attempt(*self._attempt)), {"outcome": outcome})
            writer.emit("attempt_ended", self.member.name, self.task_id, attempt=self.number, outcome=outcome)

    def record_check(
        self, commit: str, merged: bool, command: str, exit_code: int | None, output: str, duration: float
    ) -> None:
        with self.member._write() as writer:
            values = {"commit": commit, "merged": merged, "command": command, "exit_code": exit_code}
            values |= {"output": limits.recorded(output), "duration": duration, "at": writer.now}
            check_id = writer.insert(schema.checks, task_id=self.task_id, attempt=self.number, **values)
            writer.emit("check_finished", self.member.name, self.task_id, check=check_id, passed=exit_code == 0)

    def record_conflict(self, files: Sequence[str]) -> None:
        with self.member._write() as writer:
            writer.emit("merge_conflicted", self.member.name, self.task_id, files=files)

    def record_transcript(self, entries: Sequence[dict[str, Any]]) -> None:
        with self.member._write() as writer:
            common = {"task_id": self.task_id, "attempt": self.number, "member": self.member.name, "at": writer.now}
            writer.execute(schema.transcript.insert(), [common | {"data": entry} for entry in entries])
            writer.emit("transcript_added", self.member.name, self.task_id)

    def record_spend(
        self, run_id: int | None, tokens: int | None, cost_usd: float | None, row: int | None, *, final: bool
    ) -> int:
        """What one turn has used so far. Returns its row, which its later figures replace."""
        # Not fenced: what a stale attempt used was still paid for.
        with self.ledger.database.write() as writer:
            figures = {"tokens": tokens, "cost_usd": cost_usd, "at": writer.now}
            if row is None:
                row = writer.insert(
                    schema.spend, run_id=run_id, task_id=self.task_id, member=self.member.name, **figures
                )
            else:
                writer.execute(schema.spend.update().where(schema.spend.c.id == row), figures)
            if final:
                writer.emit("spend_added", self.member.name, self.task_id, tokens=tokens, cost_usd=cost_usd)
            return row

    def ask(self, kind: str, title: str, detail: dict[str, Any]) -> int:
        """Leave a permission request or a question for a person."""
        with self.member._write() as writer:
            values = {"task_id": self.task_id, "worker": self.ledger.worker, "member": self.member.name, "kind": kind}
            title = limits.recorded(title, limits.MAX_TEXT)
            request_id = writer.insert(
                schema.requests, title=title, detail=detail, status="waiting", at=writer.now, **values
            )
            writer.emit("request_opened", self.member.name, self.task_id, request=request_id)
            return request_id

    def request(self, request_id: int) -> Request:
        with self.ledger.database.read() as reader:
            return reader.records(Request, schema.requests, schema.requests.c.id == request_id)[0]

    def withdraw(self, request_id: int) -> None:
        with self.ledger.database.write() as writer:
            rows.withdraw_requests(writer, schema.requests.c.id == request_id)
