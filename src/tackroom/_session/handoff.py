"""What the next agent of a chain is told, and when a turn moves to it."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime

from .._errors import AgentExited, AgentStalled, ModelError, NotAuthenticated, NotInstalled, RateLimited, TackroomError
from .._events import ToolCall, ToolResult
from .._options import Image

#: The most characters of history that a handoff carries, and that one entry of it takes. The task is never cut.
LONGEST = 60_000
LONGEST_ENTRY = 8_000
#: The same for a tool call's arguments, and for its output.
LONGEST_DETAIL = 1_000
MOST_FILES = 200


def fails_over(error: TackroomError) -> bool:
    if isinstance(error, ModelError):
        return (error.status or 0) >= 500
    return isinstance(error, RateLimited | NotAuthenticated | NotInstalled | AgentExited | AgentStalled)


def final_error(errors: Sequence[TackroomError]) -> TackroomError:
    """A spent chain is worth trying again as soon as any of its agents is."""
    limits = [error for error in errors if isinstance(error, RateLimited)]
    if not limits or not fails_over(errors[-1]):
        return errors[-1]
    return min(limits, key=lambda error: error.reset_at or datetime.max.replace(tzinfo=UTC))


def summary(call: ToolCall, result: ToolResult) -> str:
    """With its arguments, so that a call with effects outside the folder is not made again."""
    arguments = "" if result.diff or not call.input else " " + _cut(json.dumps(call.input, default=str), LONGEST_DETAIL)
    outcome = _cut(result.diff, LONGEST_ENTRY) if result.diff else _cut(result.output, LONGEST_DETAIL)
    return f"Tool call ({result.status}): {call.title}{arguments}\n{outcome}".rstrip()


def _cut(text: str, longest: int) -> str:
    return text if len(text) <= longest else text[:longest] + " [cut]"


class History:
    """The latest of a conversation, in words that any agent can read."""

    def __init__(self) -> None:
        self._entries: list[str] = []
        self._cut = False

    def add(self, prompt: Sequence[str | Image], actions: Sequence[str], answer: str) -> None:
        if prompt:
            self._keep("User: " + "\n".join(part if isinstance(part, str) else "[an image]" for part in prompt))
        for action in actions:
            self._keep(action)
        if answer:
            self._keep(f"Agent: {answer}")

    def briefing(self, changed_files: Sequence[str] | None = None) -> list[str]:
        """The text to put before the task, or nothing if nothing has happened yet."""
        lines = ["[Earlier parts are left out.]", *self._entries] if self._cut else list(self._entries)
        if changed_files:
            more = f" and {len(changed_files) - MOST_FILES} more" if len(changed_files) > MOST_FILES else ""
            lines.append(f"Files changed for the current task: {', '.join(changed_files[:MOST_FILES])}{more}")
        if not lines:
            return []
        record = "\n\n".join(lines).replace("</history>", "&lt;/history>")
        return [
            "You are taking over from another agent that had to stop. Its work is in the working folder: check it and "
            f"build on it, and do not redo it.\n<history>\n{record}\n</history>\nThe current task follows."
        ]

    def _keep(self, entry: str) -> None:
        self._entries.append(_cut(entry, LONGEST_ENTRY))
        while sum(map(len, self._entries)) > LONGEST:
            del self._entries[0]
            self._cut = True
