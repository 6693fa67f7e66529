"""The REST routes for the board and for team runs. Every write is made as the server's member.

The board blocks, so these are plain functions, which FastAPI runs on threads.
"""

import asyncio
from collections.abc import AsyncIterator
from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Query
from msgspec import Struct
from pydantic import Base64Bytes, Field
from starlette.responses import Response

from .._events import to_json
from ..board import _records as records
from ..board._records import Column, Priority, Task
from .state import State
from .wire import KEEPALIVE, PING, After, Body, Json, LastEventId, Limit, Offset, Text, event_stream, frames, returns

router = APIRouter(prefix="/api", tags=["board"])

#: Seconds between looks at the board, which other processes write to as well.
POLL = 0.25


class TaskDetail(Struct):
    task: Task
    comments: list[records.Comment]
    reviews: list[records.Review]
    attachments: list[records.Attachment]
    attempts: list[records.Attempt]
    checks: list[records.Check]
    diff: str | None


class NewTask(Body):
    title: Text
    description: Text = ""
    priority: Priority = "normal"
    column: Column = "todo"
    owner: Text | None = None
    labels: list[Text] = Field([])
    after: list[int] = Field([])


class TaskChanges(Body):
    title: Text | None = None
    description: Text | None = None
    priority: Priority | None = None
    owner: Text | None = Field(None, description="An explicit null opens the task to all.")
    labels: list[Text] | None = None
    after: list[int] | None = None


class NewMove(Body):
    column: Column
    before: int | None = Field(None, description="The task to go above; the default is the column's end.")


class NewComment(Body):
    text: Text


class NewLineComment(Body):
    path: Text
    line: int = Field(description="Its number in the new version of the file, or in the old one if it was removed.")
    text: Text
    removed: bool = False
    code: Text = Field("", description="What the line says, to be quoted.")


class NewFinish(Body):
    text: Text = ""


class NewReview(Body):
    approve: bool = Field(strict=True, description="False requests changes, which `text` or `comments` must name.")
    text: Text = ""
    comments: list[NewLineComment] = Field([])
    commit: Text | None = Field(
        None, description="The commit that was read. If another is under review, it is refused."
    )


class NewAttachment(Body):
    name: Text
    content: Base64Bytes


class NewMessage(Body):
    recipient: Text
    text: Text
    task_id: int | None = None


class ReadMessages(Body):
    ids: list[int]


class RequestAnswer(Body):
    allow: bool = Field(strict=True, description="False refuses a request, or declines a question.")
    text: Text | list[Text] = Field("", description="The reason for a refusal, an answer, or the chosen options.")


class NewRun(Body):
    goal: Text | None = Field(None, description="Without one, the team works on the tasks that are there.")


@router.get("/board", **returns(list[records.Lane]))
def get_board(state: State, limit: Limit = 50) -> Response:
    """Every column, with its first tasks."""
    return Json(state.board.kanban(limit))


@router.get("/board/events", **returns(records.Event, media_type="text/event-stream"))
async def stream_board_events(
    state: State,
    after: After = 0,
    follow: Annotated[bool, Query(description="Stay open for later events.")] = False,
    last_event_id: LastEventId = None,
) -> Response:
    async def chunks(cursor: int) -> AsyncIterator[bytes]:
        silence = KEEPALIVE
        while not state.chats.closed:
            if events := await asyncio.to_thread(state.board.events, cursor, limit=500):
                cursor = events[-1].id
                yield frames((event.id, to_json(event)) for event in events)
                continue
            if not follow:
                return
            if (silence := silence + POLL) > KEEPALIVE:
                silence = 0
                yield PING
            await asyncio.sleep(POLL)

    return event_stream(chunks(after if last_event_id is None else last_event_id))


@router.get("/board/tasks", **returns(list[Task]))
def list_tasks(
    state: State,
    column: Column | None = None,
    owner: str | None = None,
    label: str | None = None,
    priority: Priority | None = None,
    search: Annotated[str | None, Query(description="Words of the title, description or labels, or a number.")] = None,
    limit: Limit = 100,
    offset: Offset = 0,
) -> Response:
    return Json(
        state.board.tasks(
            column=column, owner=owner, label=label, priority=priority, search=search, limit=limit, offset=offset
        )
    )


@router.post("/board/tasks", **returns(Task, 201))
def add_task(state: State, new: NewTask) -> Response:
    return Json(state.member.add(**dict(new)), 201)


@router.get("/board/tasks/{id}", **returns(TaskDetail))
def get_task(state: State, id: int) -> Response:
    board = state.board
    task = board.task(id)
    parts = board.comments(id), board.reviews(id), board.attachments(id), board.attempts(id), board.checks(id)
    return Json(TaskDetail(task, *parts, board.diff(id, task.commit) if task.commit else None))


@router.patch("/board/tasks/{id}", **returns(Task))
def update_task(state: State, id: int, changes: TaskChanges) -> Response:
    with state.board.atomic():
        if "owner" in changes.model_fields_set:
            state.member.assign(id, changes.owner)
        return Json(state.member.update(id, **changes.model_dump(exclude={"owner"})))


@router.post("/board/tasks/{id}/move", **returns(Task))
def move_task(state: State, id: int, move: NewMove) -> Response:
    """A move that the board's rules refuse is a 409, whose `code` is the rule."""
    return Json(state.member.move(id, move.column, before=move.before))


@router.post("/board/tasks/{id}/comments", **returns(records.Comment, 201))
def add_comment(state: State, id: int, comment: NewComment) -> Response:
    return Json(state.member.comment(id, comment.text), 201)


@router.post("/board/tasks/{id}/reviews", **returns(Task))
def review_task(state: State, id: int, review: NewReview) -> Response:
    verdict = state.member.approve if review.approve else state.member.request_changes
    comments = [records.LineComment(**dict(comment)) for comment in review.comments]
    return Json(verdict(id, review.text, commit=review.commit, comments=comments))


@router.post("/board/tasks/{id}/finish", **returns(Task))
def finish_task(state: State, id: int, finish: NewFinish) -> Response:
    """Call a task done that is your own or nobody's. Its reviews record that it had no approval."""
    return Json(state.member.finish(id, finish.text))


@router.get("/board/tasks/{id}/transcript", **returns(list[records.TranscriptEntry]))
def get_transcript(state: State, id: int, after: After = 0) -> Response:
    return Json(state.board.transcript(id, after=after))


@router.post("/board/tasks/{id}/attachments", **returns(records.Attachment, 201))
def add_attachment(state: State, id: int, new: NewAttachment) -> Response:
    return Json(state.member.attach(id, new.name, new.content), 201)


@router.get("/board/tasks/{id}/attachments/{attachment}", **returns(bytes, media_type="application/octet-stream"))
def get_attachment(state: State, id: int, attachment: int) -> Response:
    """Always a download, so that no attachment is shown as a page of this server."""
    name = next((each.name for each in state.board.attachments(id) if each.id == attachment), "attachment")
    disposition = {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}"}
    return Response(state.board.read_attachment(attachment), 200, disposition, "application/octet-stream")


@router.get("/board/inbox", **returns(list[records.Message]))
def get_inbox(state: State, include_read: bool = False) -> Response:
    return Json(state.member.inbox(include_read=include_read))


@router.post("/board/inbox/read", status_code=204)
def mark_read(state: State, read: ReadMessages) -> None:
    state.member.mark_read(read.ids)


@router.post("/board/messages", **returns(records.Message, 201))
def send_message(state: State, new: NewMessage) -> Response:
    return Json(state.member.send(new.recipient, new.text, task_id=new.task_id), 201)


@router.get("/board/requests", **returns(list[records.Request]))
def list_requests(state: State) -> Response:
    """The permission requests and questions of a team that wait for a person."""
    return Json(state.board.requests())


@router.post("/board/requests/{id}/answer", **returns(records.Request))
def answer_request(state: State, id: int, answer: RequestAnswer) -> Response:
    if not answer.allow:
        return Json(state.member.deny(id, answer.text if isinstance(answer.text, str) else ", ".join(answer.text)))
    is_question = any(request.id == id and request.kind == "question" for request in state.board.requests())
    return Json(state.member.answer(id, answer.text) if is_question else state.member.allow(id))


@router.get("/team/runs", tags=["team"], **returns(list[records.Run]))
def list_runs(state: State) -> Response:
    return Json(state.board.runs())


@router.post("/team/runs", tags=["team"], **returns(records.Run, 201))
async def start_run(state: State, new: NewRun) -> Response:
    """Run the team whose file was given at start."""
    id = await state.team.start(new.goal)
    return Json(next(run for run in await asyncio.to_thread(state.board.runs) if run.id == id), 201)


@router.post("/team/runs/{id}/stop", tags=["team"], status_code=204)
async def stop_run(state: State, id: int) -> None:
    await state.team.stop(id)
