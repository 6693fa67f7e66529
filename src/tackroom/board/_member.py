"""Everything that a member can do to a board. Each method is one transaction."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa

from . import _limits as limits
from . import _rules as rules
from . import _schema as schema
from . import _tasks as rows
from ._database import Database, Writer
from ._error import BoardError
from ._liveness import is_waiting
from ._records import (
    COLUMNS,
    PRIORITIES,
    Attachment,
    Column,
    Comment,
    LineComment,
    Message,
    Priority,
    Request,
    Task,
    Verdict,
)
from ._reviews import in_full

_STARTING: tuple[Column, ...] = ("backlog", "todo")


class Member:
    """A name under which to write. Get one from `Board.member`."""

    def __init__(
        self, database: Database, name: str, attempt: tuple[int, int] | None = None, *, person: bool = False
    ) -> None:
        self.name = limits.name(name)
        self._is_person = person
        self._database = database
        self._attempt = attempt

    def __repr__(self) -> str:
        return f"Member({self.name!r})"

    def during(self, task: Task) -> "Member":
        """This member, with every write refused once the attempt that `task` was on has ended."""
        return Member(self._database, self.name, (task.id, task.attempt), person=self._is_person)

    def add(
        self,
        title: str,
        *,
        description: str = "",
        priority: Priority = "normal",
        owner: str | None = None,
        labels: Iterable[str] = (),
        after: Iterable[int] = (),
        column: Column = "todo",
    ) -> Task:
        """Add a task, to `todo` or `backlog`. It cannot start until the tasks in `after` are done."""
        with self._write() as writer:
            earlier = [rows.get(writer, other).id for other in after]
            task_id = rows.insert(
                writer,
                self.name,
                limits.choice("column for a new task", column, _STARTING),
                limits.labels(labels),
                title=limits.title(title),
                description=limits.text("description", description),
                priority=PRIORITIES.index(limits.choice("priority", priority, PRIORITIES)),
                owner="" if owner is None else limits.name(owner),
            )
            if earlier:
                rows.set_dependencies(writer, task_id, earlier)
            return rows.get(writer, task_id)

    def update(
        self,
        task_id: int,
        *,
        title: str | None = None,
        description: str | None = None,
        priority: Priority | None = None,
        labels: Iterable[str] | None = None,
        after: Iterable[int] | None = None,
    ) -> Task:
        """Change the fields that are given. `labels` and `after` replace the whole list."""
        values: dict[str, Any] = {}
        if title is not None:
            values["title"] = limits.title(title)
        if description is not None:
            values["description"] = limits.text("description", description)
        if priority is not None:
            values["priority"] = PRIORITIES.index(limits.choice("priority", priority, PRIORITIES))
        new_labels = None if labels is None else limits.labels(labels)
        with self._write() as writer:
            old = rows.get(writer, task_id)
            if after is not None:
                rows.set_dependencies(writer, task_id, after)
            if new_labels is not None:
                writer.execute(schema.labels.delete().where(schema.labels.c.task_id == task_id))
                rows.add_labels(writer, task_id, new_labels)
            rows.update(writer, task_id, **values)
            new = rows.get(writer, task_id)
            fields = ("title", "description", "priority", "labels", "after")
            changed = [field for field in fields if getattr(old, field) != getattr(new, field)]
            writer.emit("task_updated", self.name, task_id, fields=changed)
            if {"title", "description"}.intersection(changed) and self._is_run_by_a_team(writer, new):
                self._notify(
                    new, f"The task has changed. It is now: {new.title}\n\n{new.description}"[: limits.MAX_TEXT]
                )
            return new

    def assign(self, task_id: int, owner: str | None) -> Task:
        """Keep a task that has not started for one member, or with None, open it to all."""
        with self._write() as writer:
            task = rows.get(writer, task_id)
            if task.column not in _STARTING:
                raise BoardError("one_owner", f"Task #{task_id} is in {task.column}: move it to todo to reassign it")
            rows.update(writer, task_id, owner="" if owner is None else limits.name(owner))
            writer.emit("task_updated", self.name, task_id, fields=["owner"])
            return rows.get(writer, task_id)

    def claim(self) -> Task | None:
        """Start the most urgent task that is ready and nobody else's, if there is one."""
        with self._write() as writer:
            task_id = rows.most_urgent(writer, self.name)
            return None if task_id is None else self.move(task_id, "in_progress")

    def move(self, task_id: int, column: Column, *, before: int | None = None) -> Task:
        """Move a task to a column, or within its own, to just above the task `before` or else to the end."""
        column = limits.choice("column", column, COLUMNS)
        with self._write() as writer:
            task = rows.get(writer, task_id)
            if column != task.column:
                rules.check_move(self._as_move(writer, task), column)
                rows.move(writer, task, column, self.name, before)
            else:
                if column == "in_progress" and before is None:  # two members who start one task must not both succeed
                    rules.not_anothers(self._as_move(writer, task))
                rows.update(writer, task_id, position=rows.place(writer, column, before))
                writer.emit("task_moved", self.name, task_id, **{"from": column, "to": column})
            return rows.get(writer, task_id)

    def submit(self, task_id: int, *, commit: str, diff: str | None = None) -> Task:
        """Put a commit up for review. An approval of any other commit lapses."""
        commit = limits.line("commit", commit, limits.MAX_NAME)
        with self._write() as writer:
            task = rows.get(writer, task_id)
            if task.column != "review":
                self.move(task_id, "review")
            else:
                for condition in rules.TRANSITIONS["in_progress", "review"]:
                    condition(self._as_move(writer, task))
            if commit != task.commit:
                rows.update(writer, task_id, commit=commit, approved_by=None)
            if diff is not None:
                writer.insert(schema.diffs, task_id=task_id, commit=commit, diff=limits.recorded(diff))
            writer.emit("task_submitted", self.name, task_id, commit=commit)
            return rows.get(writer, task_id)

    def approve(
        self, task_id: int, text: str = "", *, commit: str | None = None, comments: Iterable[LineComment] = ()
    ) -> Task:
        """Approve someone else's task, if `commit` (when given) is still the one under review.

        A task with no commit is then done. One with a commit stays in review, for whoever merges it to move on.
        """
        text, comments = limits.text("review", text), limits.line_comments(comments)
        with self._write() as writer:
            task = rows.get(writer, task_id)
            rules.check_review(task, self.name, commit)
            if self._is_person:
                rules.check_persons_approval(task, commit)
            self._record(writer, task, "approved", text, comments)
            rows.update(writer, task_id, approved_by=self.name, needs_person=task.needs_person and not self._is_person)
            return rows.get(writer, task_id) if task.commit else self.move(task_id, "done")

    def request_changes(
        self, task_id: int, text: str = "", *, commit: str | None = None, comments: Iterable[LineComment] = ()
    ) -> Task:
        """Send someone else's task back to its owner, saying what to change in `text`, in `comments` or in both."""
        text, comments = limits.text("review", text), limits.line_comments(comments)
        whole = limits.text("review", in_full(text, comments), required=True)
        with self._write() as writer:
            task = rows.get(writer, task_id)
            rules.check_review(task, self.name, commit)
            self._record(writer, task, "changes_requested", text, comments)
            if not self._is_run_by_a_team(writer, task):  # a team puts the review in its builder's next prompt
                self._notify(task, whole)
            return self.move(task_id, "in_progress")

    def finish(self, task_id: int, text: str = "") -> Task:
        """As a person, call a task done that is your own or nobody's. Its reviews record that it had no approval."""
        text = limits.text("note", text)
        with self._write() as writer:
            task = rows.get(writer, task_id)
            rules.check_finish(self._as_move(writer, task), self._is_person)
            if task.column in _STARTING:
                task = self.move(task_id, "in_progress")
            self._record(writer, task, "finished", text, ())
            rows.move(writer, task, "done", self.name)
            return rows.get(writer, task_id)

    def comment(self, task_id: int, text: str) -> Comment:
        """Comment on a task. Its owner gets the comment as a message."""
        text = limits.text("comment", text, required=True)
        with self._write() as writer:
            task = rows.get(writer, task_id)
            comment_id = writer.insert(schema.comments, task_id=task_id, member=self.name, text=text, at=writer.now)
            writer.emit("comment_added", self.name, task_id, comment=comment_id)
            self._notify(task, text)
            return Comment(comment_id, task_id, self.name, text, writer.now)

    def attach(self, task_id: int, name: str, content: bytes) -> Attachment:
        name, size = limits.line("attachment's name", name, 255), len(limits.attachment(content))
        with self._write() as writer:
            rows.get(writer, task_id)
            values = {"task_id": task_id, "member": self.name, "name": name, "size": size, "at": writer.now}
            attachment_id = writer.insert(schema.attachments, content=content, **values)
            writer.emit("attachment_added", self.name, task_id, attachment=attachment_id)
            return Attachment(attachment_id, task_id, self.name, name, size, writer.now)

    def send(self, recipient: str, text: str, *, task_id: int | None = None) -> Message:
        recipient, text = limits.name(recipient), limits.text("message", text, required=True)
        with self._write() as writer:
            if task_id is not None:
                rows.get(writer, task_id)
            values = {"sender": self.name, "recipient": recipient, "task_id": task_id, "text": text, "at": writer.now}
            message_id = writer.insert(schema.messages, **values)
            writer.emit("message_sent", self.name, task_id, message=message_id, recipient=recipient)
            return Message(message_id, self.name, recipient, task_id, text, writer.now, None)

    def inbox(self, *, include_read: bool = False) -> list[Message]:
        """This member's unread messages, oldest first. Looking does not mark them read."""
        messages = schema.messages
        unread = sa.true() if include_read else messages.c.read_at.is_(None)
        with self._database.read() as reader:
            return reader.records(Message, messages, messages.c.recipient == self.name, unread)

    def mark_read(self, message_ids: Iterable[int]) -> None:
        messages = schema.messages
        unread = messages.update().where(messages.c.recipient == self.name, messages.c.read_at.is_(None))
        if ids := [limits.identifier("message", message_id) for message_id in message_ids]:
            with self._write() as writer:
                for message_id in ids:
                    writer.execute(unread.where(messages.c.id == message_id).values(read_at=writer.now))
                writer.emit("messages_read", self.name, messages=ids)

    def allow(self, request_id: int) -> Request:
        """Grant a permission request that waits on the board."""
        return self._close_request(request_id, "permission", "allowed", None)

    def deny(self, request_id: int, reason: str = "") -> Request:
        """Refuse a permission request, or decline a question."""
        return self._close_request(request_id, None, "denied", limits.text("reason", reason) or None)

    def answer(self, request_id: int, text: str | Sequence[str]) -> Request:
        """Answer a question that waits on the board, with text or with a list of its options."""
        choices = [] if isinstance(text, str) else [limits.text("choice", each, required=True) for each in text]
        answer = limits.text("answer", text if isinstance(text, str) else ", ".join(choices), required=True)
        return self._close_request(request_id, "question", "answered", answer, choices)

    @contextmanager
    def _write(self) -> Iterator[Writer]:
        with self._database.write() as writer:
            if self._attempt:
                task_id, number = self._attempt
                is_open = sa.and_(rows.is_attempt(task_id, number), schema.attempts.c.ended_at.is_(None))
                if not writer.scalar(sa.select(sa.exists().where(is_open))):
                    raise BoardError("stale_attempt", f"Attempt {number} on task #{task_id} is over")
            members = schema.members
            if not writer.scalar(sa.select(members.c.name).where(members.c.name == self.name)):
                writer.execute(members.insert(), {"name": self.name})
            yield writer

    def _as_move(self, writer: Writer, task: Task) -> rules.Move:
        is_ours = self._attempt == (task.id, task.attempt)
        return rules.Move(task, self.name, not is_ours and self._is_run_by_a_team(writer, task))

    def _is_run_by_a_team(self, writer: Writer, task: Task) -> bool:
        worker = sa.select(schema.attempts.c.worker).where(rows.is_attempt(task.id, task.attempt))
        return task.column in rules.ACTIVE and writer.scalar(worker) is not None

    def _record(self, writer: Writer, task: Task, verdict: Verdict, text: str, comments: Sequence[LineComment]) -> None:
        values = {"member": self.name, "verdict": verdict, "commit": task.commit, "text": text, "at": writer.now}
        review_id = writer.insert(
            schema.reviews, task_id=task.id, by_person=self._is_person, comments=comments, **values
        )
        writer.emit("review_added", self.name, task.id, review=review_id, verdict=verdict)

    def _notify(self, task: Task, text: str) -> None:
        if task.owner and task.owner != self.name:
            self.send(task.owner, text, task_id=task.id)

    def _close_request(
        self, request_id: int, kind: str | None, status: str, answer: str | None, choices: Sequence[str] = ()
    ) -> Request:
        requests = schema.requests
        this = requests.c.id == limits.identifier("request", request_id)
        with self._write() as writer:
            found = writer.records(Request, requests, this)
            if not found:
                raise BoardError("not_found", f"There is no request {request_id}")
            request = found[0]
            if request.status != "waiting":
                raise BoardError("answered", f"Request {request_id} is no longer waiting: it was {request.status}")
            if not writer.records(Request, requests, this, is_waiting(writer)):
                raise BoardError("answered", f"Request {request_id} is no longer waiting: its worker is gone")
            if request.member == self.name:
                raise BoardError("self_approval", f"Request {request_id} is {self.name}'s own")
            if kind not in (None, request.kind):
                how = "allow or deny it" if request.kind == "permission" else "answer it with text, or deny it"
                raise BoardError("invalid", f"Request {request_id} is a {request.kind}: {how}")
            if len(choices) > 1 and not request.detail.get("multiple"):
                raise BoardError("invalid", f"Request {request_id} takes one answer, not {len(choices)}")
            values = {"status": status, "answer": answer, "choices": choices, "answered_by": self.name}
            writer.execute(requests.update().where(this), values)
            writer.emit("request_closed", self.name, request.task_id, request=request_id, status=status)
            return writer.records(Request, requests, this)[0]
