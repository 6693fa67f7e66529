"""What a board hands out: frozen snapshots, whose JSON form is `msgspec.json.encode(record)`."""

from datetime import datetime
from typing import Any, Literal, get_args

from msgspec import Struct

from .._plans import Priority as Priority

Column = Literal["backlog", "todo", "in_progress", "review", "done", "cancelled"]
Verdict = Literal["approved", "changes_requested", "finished"]

COLUMNS: tuple[Column, ...] = get_args(Column)
PRIORITIES: tuple[Priority, ...] = get_args(Priority)
#: The stage of an attempt that lacks only a person's verdict. Its builder is free for another task meanwhile.
WAITING_FOR_A_PERSON = "waiting for a person"
#: The stage of one that has been sent back while its builder is at that other task.
WAITING_FOR_ITS_BUILDER = "waiting for its builder"


class Task(Struct, frozen=True):
    id: int
    title: str
    description: str
    priority: Priority
    column: Column
    owner: str | None
    labels: tuple[str, ...]
    after: tuple[int, ...]
    blocked_by: tuple[int, ...]  # the part of `after` that is not done
    commit: str | None  # what is, or last was, under review
    approved_by: str | None  # for `commit`
    attempt: int  # the latest attempt's number, 0 before the first
    problem: str | None  # why a team could not finish it
    created_by: str
    created_at: datetime
    updated_at: datetime
    needs_person: bool = False  # `commit` cannot be done until a person has approved it


class Lane(Struct, frozen=True):
    """The first tasks of a column, in order, and how many it holds in all."""

    column: Column
    count: int
    tasks: list[Task]


class Event(Struct, frozen=True):
    """One change. Ids count up from 1 with no gap, and become visible in that order."""

    id: int
    kind: str
    member: str | None
    task_id: int | None
    data: dict[str, Any]
    at: datetime


class Comment(Struct, frozen=True):
    id: int
    task_id: int
    member: str
    text: str
    at: datetime


class Attachment(Struct, frozen=True):
    id: int
    task_id: int
    member: str
    name: str
    size: int
    at: datetime


class LineComment(Struct, frozen=True):
    """Part of a review. `line` counts in the new version of the file, or in the old one if it was `removed`."""

    path: str
    line: int
    text: str
    removed: bool = False
    code: str = ""  # what the line said, which outlasts its number


class Review(Struct, frozen=True):
    """A verdict on a task. "finished" is a person's on their own, which nobody else has given."""

    id: int
    task_id: int
    member: str
    verdict: Verdict
    commit: str | None
    text: str
    at: datetime
    by_person: bool = False
    comments: tuple[LineComment, ...] = ()


class Message(Struct, frozen=True):
    """From one member to another's inbox."""

    id: int
    sender: str
    recipient: str
    task_id: int | None
    text: str
    at: datetime
    read_at: datetime | None


class Attempt(Struct, frozen=True):
    """One spell of work on a task, from its start until it leaves `in_progress` and `review`, or is taken over."""

    task_id: int
    number: int
    member: str
    worker: str | None  # None when no team runs it
    job: str | None  # the durable workflow, which a takeover inherits
    stage: str | None
    holds: str | None  # what it has to itself just now: a reviewer, or the right to merge
    branch: str | None
    worktree: str | None
    session_id: str | None
    started_at: datetime
    ended_at: datetime | None
    outcome: str | None


class Check(Struct, frozen=True):
    """One run of one of the team's check commands, on `commit`."""

    id: int
    task_id: int
    attempt: int
    commit: str
    merged: bool  # whether it ran on the merged result
    command: str
    exit_code: int | None  # None when it ran out of time
    output: str
    duration: float
    at: datetime


class TranscriptEntry(Struct, frozen=True):
    """Something that a member's agent was told, said or did. `data` is an event or a prompt, as JSON."""

    id: int
    task_id: int | None  # None for planning
    attempt: int | None
    member: str
    data: dict[str, Any]
    at: datetime


class Request(Struct, frozen=True):
    """Something that waits for a person."""

    id: int
    task_id: int | None
    member: str
    kind: Literal["permission", "question"]
    title: str
    detail: dict[str, Any]
    status: Literal["waiting", "allowed", "denied", "answered", "withdrawn"]
    answer: str | None
    answered_by: str | None
    at: datetime
    choices: tuple[str, ...] = ()  # the parts of `answer`, where it was given as a list


class Spend(Struct, frozen=True):
    """One member's total. A figure is None if any of its turns did not report it."""

    member: str
    turns: int
    tokens: int | None
    cost_usd: float | None


class Profile(Struct, frozen=True):
    """A member, as the board knows it. Only a team's members have a role and an agent."""

    name: str
    role: str | None
    agent: str | None
    resting_until: datetime | None


class Worker(Struct, frozen=True):
    """A process that runs a team's members. The others take over its tasks once its lease has lapsed."""

    id: str
    host: str
    pid: int
    state: Literal["live", "left", "lost"]
    lease_until: datetime


class Run(Struct, frozen=True):
    """A team's work on the board, from `tackroom team run` until no task is left for it."""

    id: int
    goal: str | None
    branch: str
    checkout: str | None  # the one repository that holds the branch, or None where a remote does
    worker: str
    status: Literal["planning", "running", "done", "incomplete", "stopped"]
    summary: str | None
    started_at: datetime
    ended_at: datetime | None
    members: tuple[str, ...] = ()
