"""The board as tools for agents. The docstrings are what a model reads, and the member is never an argument."""

import functools
from collections.abc import Callable
from typing import Any, Literal

import msgspec

from ._board import Board
from ._error import BoardError
from ._member import Member
from ._records import Column, Priority, Task


def details(board: Board, task_id: int) -> dict[str, Any]:
    """A task with the discussion around it."""
    return msgspec.structs.asdict(board.task(task_id)) | {
        "comments": board.comments(task_id),
        "reviews": board.reviews(task_id),
        "attachments": board.attachments(task_id),
    }


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _brief(task: Task) -> dict[str, Any]:
    return {field: getattr(task, field) for field in ("id", "title", "column", "priority", "owner", "blocked_by")}


def board_tools(board: Board, member: Member) -> dict[str, Callable[..., str]]:
    """Functions by name, each acting as `member`."""

    def list_tasks(column: Column | None = None, owner: str | None = None, offset: int = 0) -> str:
        """List up to 100 tasks on the team's board, in brief. Filter by column or owner; use offset for more."""
        return _json([_brief(task) for task in board.tasks(column=column, owner=owner, limit=100, offset=offset)])

    def show_task(task_id: int) -> str:
        """Read one task in full, with its description, dependencies, comments, reviews and list of attachments."""
        return _json(details(board, task_id))

    def add_task(
        title: str,
        description: str = "",
        priority: Priority = "normal",
        after: list[int] | None = None,
        labels: list[str] | None = None,
    ) -> str:
        """Add a task to the todo column. The title is one line. `after` lists the tasks that must be done first."""
        task = member.add(title, description=description, priority=priority, after=after or (), labels=labels or ())
        return _json(_brief(task))

    def update_task(
        task_id: int,
        title: str | None = None,
        description: str | None = None,
        priority: Priority | None = None,
        after: list[int] | None = None,
        labels: list[str] | None = None,
    ) -> str:
        """Change the fields that you give and keep the others. `after` and `labels` replace the whole list."""
        task = member.update(
            task_id, title=title, description=description, priority=priority, after=after, labels=labels
        )
        return _json(_brief(task))

    def claim_task() -> str:
        """Take the most urgent task that is ready, and start it as its owner. Gives null when none is ready."""
        task = member.claim()
        return _json(task and details(board, task.id))

    def move_task(task_id: int, column: Column) -> str:
        """Move a task: to in_progress to start it, to review when your work is ready, or to todo to give it up.

        A task reaches done only after another member has approved it.
        """
        return _json(_brief(member.move(task_id, column)))

    def submit_commit(task_id: int, commit: str) -> str:
        """Put your task in review, for exactly this git commit. An approval of an earlier commit lapses."""
        return _json(_brief(member.submit(task_id, commit=commit)))

    def review_task(
        task_id: int, verdict: Literal["approve", "request_changes"], text: str = "", commit: str | None = None
    ) -> str:
        """Review another member's task that is in review. To request changes, say in `text` what must change.

        Give the `commit` that you read, so that the review is refused if the work has changed since.
        """
        review = member.approve if verdict == "approve" else member.request_changes
        return _json(_brief(review(task_id, text, commit=commit)))

    def comment_on_task(task_id: int, text: str) -> str:
        """Leave a comment on a task for everyone to read. Its owner also gets it as a message."""
        return _json({"comment": member.comment(task_id, text).id})

    def attach_text(task_id: int, name: str, text: str) -> str:
        """Attach a text file, such as a log or notes, to a task."""
        return _json(member.attach(task_id, name, text.encode()))

    def read_attachment(attachment_id: int, offset: int = 0) -> str:
        """Read up to 50,000 characters of an attachment as text, from `offset`. show_task lists their ids."""
        return board.read_attachment(attachment_id).decode(errors="replace")[offset : offset + 50_000]

    def send_message(recipient: str, text: str) -> str:
        """Put a message in the inbox of another member, by name. It does not wait for a reply."""
        return _json({"message": member.send(recipient, text).id})

    def read_inbox() -> str:
        """Get the messages sent to you since you last looked, and mark them read."""
        messages = member.inbox()
        member.mark_read(message.id for message in messages)
        return _json(messages)

    tools: list[Callable[..., str]] = [list_tasks, show_task, add_task, update_task, claim_task, move_task]
    tools += [submit_commit, review_task, comment_on_task, attach_text, read_attachment, send_message, read_inbox]
    return {tool.__name__: tool for tool in tools}


def serve_stdio(board: Board, member: Member) -> None:
    """Serve every tool to the MCP client on standard input and output, until it hangs up."""
    from mcp.server import MCPServer
    from mcp.server.mcpserver.exceptions import ToolError

    def explaining(tool: Callable[..., str]) -> Callable[..., str]:
        @functools.wraps(tool)
        def call(**arguments: Any) -> str:
            try:
                return tool(**arguments)
            except BoardError as error:  # mcp 2.4 shows the client no other exception's text
                raise ToolError(str(error)) from None

        return call

    instructions = f"A task board shared by people and agents. On it you are {member.name}."
    server = MCPServer("tackroom-board", instructions=instructions, log_level="ERROR")
    for tool in board_tools(board, member).values():
        server.add_tool(explaining(tool), structured_output=False)
    server.run()
