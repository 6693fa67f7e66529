"""Export and import: our own file, and what `gh issue list --json` prints."""

import graphlib
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Annotated, Any

import msgspec
import sqlalchemy as sa
from msgspec import Struct

from . import _limits as limits
from . import _schema as schema
from . import _tasks as rows
from ._board import Board
from ._database import Writer
from ._error import BoardError
from ._records import PRIORITIES, Column, LineComment, Priority, Verdict
from ._rules import ACTIVE
from ._schema import tasks

FORMAT, VERSION = "tackroom-board", 2
MAX_FILE = 512 * 1024 * 1024

_Time = Annotated[datetime, msgspec.Meta(tz=True)]
_ISSUE_KEY = re.compile(r"(?:^github:#|/(?:issues|pull)/)(\d+)$")


class _Comment(Struct):
    member: str
    text: str
    at: _Time | None = None


class _Review(Struct):
    member: str
    verdict: Verdict
    commit: str | None = None
    text: str = ""
    at: _Time | None = None
    by_person: bool = False
    comments: tuple[LineComment, ...] = ()


class _Attachment(Struct):
    member: str
    name: str
    content: bytes
    at: _Time | None = None


class _Task(Struct, forbid_unknown_fields=True):
    key: str
    title: str
    description: str = ""
    priority: Priority = "normal"
    column: Column = "todo"
    owner: str | None = None
    labels: list[str] = []
    after: list[str] = []
    commit: str | None = None
    problem: str | None = None
    created_by: str | None = None
    created_at: _Time | None = None
    comments: list[_Comment] = []
    reviews: list[_Review] = []
    attachments: list[_Attachment] = []


class _Named(Struct):
    name: str


class _User(Struct):
    login: str = ""


class _IssueComment(Struct, rename="camel"):
    body: str = ""
    author: _User | None = None
    created_at: _Time | None = None


class _Issue(Struct, rename="camel"):
    title: str
    number: int | None = None
    url: str | None = None
    body: str | None = None
    state: str = "OPEN"
    state_reason: str | None = None
    labels: list[_Named] = []
    assignees: list[_User] = []
    author: _User | None = None
    created_at: _Time | None = None
    comments: list[_IssueComment] = []


class Imported(Struct):
    """The ids of the new tasks, and how many were on the board already."""

    added: list[int]
    skipped: int


def export_tasks(board: Board) -> bytes:
    """Every task, column by column in order, with its comments, reviews and attachments."""
    with board._database.read() as reader:
        keys = {row.id: row.key for row in reader.execute(sa.select(tasks.c.id, tasks.c.key))}

        def by_task(kind: type[Struct], table: sa.Table) -> dict[int, list[Any]]:
            grouped = defaultdict(list)
            for row in reader.execute(table.select().order_by(table.c.id)):
                grouped[row.task_id].append(kind(*(getattr(row, field) for field in kind.__struct_fields__)))
            return grouped

        comments, reviews = by_task(_Comment, schema.comments), by_task(_Review, schema.reviews)
        attachments = by_task(_Attachment, schema.attachments)
        plain = [field for field in _Task.__struct_fields__[1:-3] if field != "after"]
        records = [
            _Task(
                key=keys[task.id],
                after=[keys[other] for other in task.after],
                comments=comments[task.id],
                reviews=reviews[task.id],
                attachments=attachments[task.id],
                **{field: getattr(task, field) for field in plain},
            )
            for task in rows.load(reader, tasks.select().order_by(tasks.c.lane, tasks.c.position))
        ]
    return msgspec.json.format(msgspec.json.encode({"format": FORMAT, "version": VERSION, "tasks": records})) + b"\n"


def import_tasks(board: Board, member: str, content: bytes) -> Imported:
    """Add the tasks that the board does not have yet: all of them, or none."""
    records, from_github = _parse(content)
    _check_dependencies(records)
    with board.member(member)._write() as writer:
        existing = writer.execute(sa.select(tasks.c.id, tasks.c.key, tasks.c.title)).all()
        ids = {row.key: row.id for row in existing}
        # An issue imported once by number and once by URL is still one issue.
        issues = {_issue_identity(row.key, row.title): row.key for row in existing} if from_github else {}
        added: list[tuple[int, _Task]] = []
        for number, record in enumerate(records, 1):
            twin = issues.get(_issue_identity(record.key, record.title))
            if record.key in ids or (twin and twin.startswith("github:") != record.key.startswith("github:")):
                continue
            with _naming(number, record.title):
                ids[record.key] = _insert(writer, member, record)
            added.append((number, record))
        for number, record in added:
            with _naming(number, record.title):
                if unknown := [key for key in record.after if key not in ids]:
                    raise BoardError("not_found", f"It comes after {unknown[0]!r}, which is no task's key")
                if record.after:
                    rows.set_dependencies(writer, ids[record.key], [ids[key] for key in record.after])
        return Imported([ids[record.key] for _, record in added], len(records) - len(added))


def _parse(content: bytes) -> tuple[list[_Task], bool]:
    if len(content) > MAX_FILE:
        raise BoardError("limit", f"A file to import can be {MAX_FILE // 2**20} MiB, and this one is larger")
    try:
        data = json.loads(content)  # unlike msgspec, it reads the BOM and UTF-16 that Windows shells write
    except (ValueError, RecursionError) as error:
        raise BoardError("invalid", f"The file is not valid JSON: {error}") from None
    from_github = isinstance(data, list)
    if not from_github:
        if not isinstance(data, dict) or data.get("format") != FORMAT or not isinstance(data.get("tasks"), list):
            raise BoardError("invalid", "Expected a file from `tackroom board export` or from `gh issue list --json`")
        if (version := data.get("version")) not in range(1, VERSION + 1):
            raise BoardError("version", f"The file has version {version!r}, and this Tackroom reads 1 to {VERSION}")
        data = data["tasks"]
    records = []
    for number, raw in enumerate(data, 1):
        with _naming(number, raw.get("title") if isinstance(raw, dict) else None):
            records.append(_from_issue(msgspec.convert(raw, _Issue)) if from_github else msgspec.convert(raw, _Task))
    return records, from_github


def _from_issue(issue: _Issue) -> _Task:
    if not issue.url and issue.number is None:
        raise BoardError("invalid", "It has no `url` or `number` to know it by: add `url` to the fields of --json")
    column: Column = "todo"
    if issue.state.upper() != "OPEN":
        column = "cancelled" if (issue.state_reason or "").upper() in ("NOT_PLANNED", "DUPLICATE") else "done"
    title, body = issue.title.strip(), issue.body or ""
    if len(title) > limits.MAX_TITLE:  # GitHub allows 256 characters
        title, body = title[: limits.MAX_TITLE - 1] + "…", f"{title}\n\n{body}"
    return _Task(
        key=issue.url or f"github:#{issue.number}",
        title=title,
        description=body,
        column=column,
        owner=issue.assignees[0].login if issue.assignees else None,
        labels=[label.name for label in issue.labels],
        created_by=issue.author.login if issue.author else None,
        created_at=issue.created_at,
        comments=[
            _Comment((comment.author and comment.author.login) or "ghost", comment.body, comment.created_at)
            for comment in issue.comments
        ],
    )


def _issue_identity(key: str, title: str) -> tuple[str, str]:
    found = _ISSUE_KEY.search(key)
    return (found[1] if found else key, title)


def _check_dependencies(records: list[_Task]) -> None:
    numbers: dict[str, int] = {}
    for number, record in enumerate(records, 1):
        with _naming(number, record.title):
            if (first := numbers.setdefault(record.key, number)) != number and records[first - 1] != record:
                raise BoardError("invalid", f"It has the same key as record {first}, {record.key!r}")
    try:
        graphlib.TopologicalSorter({record.key: record.after for record in records}).prepare()
    except graphlib.CycleError as error:
        number = numbers[error.args[1][0]]
        with _naming(number, records[number - 1].title):
            raise BoardError("cycle", "It is part of a cycle of dependencies") from None


def _insert(writer: Writer, member: str, record: _Task) -> int:
    if record.column in ACTIVE and not record.owner:
        raise BoardError("one_owner", f"A task in {record.column} needs an owner")

    def when(at: datetime | None) -> datetime:
        return at.astimezone(UTC) if at else writer.now

    def commit(value: str | None) -> str | None:
        return value and limits.line("commit", value, limits.MAX_NAME)

    task_id = rows.insert(
        writer,
        member,
        record.column,
        limits.labels(record.labels),
        key=limits.line("key", record.key, 500),
        title=limits.title(record.title),
        description=limits.text("description", record.description),
        priority=PRIORITIES.index(record.priority),
        owner=limits.name(record.owner) if record.owner else "",
        commit=commit(record.commit),
        problem=record.problem and limits.text("problem", record.problem),
        created_by=limits.name(record.created_by or member),
        created_at=when(record.created_at),
    )
    if record.column in ACTIVE and record.owner:
        rows.open_attempt(writer, rows.get(writer, task_id), limits.name(record.owner))

    def add(table: sa.Table, part: _Comment | _Review | _Attachment, **values: Any) -> None:
        writer.insert(table, task_id=task_id, member=limits.name(part.member), at=when(part.at), **values)

    for comment in record.comments:
        add(schema.comments, comment, text=limits.text("comment", comment.text))
    for review in record.reviews:
        said = {"text": limits.text("review", review.text), "comments": limits.line_comments(review.comments)}
        add(
            schema.reviews,
            review,
            verdict=review.verdict,
            commit=commit(review.commit),
            by_person=review.by_person,
            **said,
        )
    for file in record.attachments:
        name = limits.line("attachment's name", file.name, 255)
        add(schema.attachments, file, name=name, size=len(file.content), content=limits.attachment(file.content))
    return task_id


@contextmanager
def _naming(number: int, title: object) -> Iterator[None]:
    try:
        yield
    except (BoardError, msgspec.ValidationError, OverflowError, UnicodeError) as error:
        record = f"record {number} ({title[:60]!r})" if isinstance(title, str) else f"record {number}"
        rule, reason = (error.rule, error.reason) if isinstance(error, BoardError) else ("invalid", str(error))
        raise BoardError(rule, f"Nothing was imported, because of {record}: {reason}") from None
