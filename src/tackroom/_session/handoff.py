"""What the next agent of a chain is told, and when a turn moves to it."""

from collections.abc import Sequence
from datetime import UTC, datetime

from .._errors import AgentExited, AgentStalled, ModelError, NotAuthenticated, NotInstalled, RateLimited, TackroomError
from .._events import ToolResult
from .._options import Image

#: The most characters of history that a handoff carries, and that one entry of it takes. The task is never cut.
LONGEST = 60_000
LONGEST_ENTRY = 8_000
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


class History:
    """The latest of a conversation, in words that any agent can read."""

    def __init__(self) -> None:
        self._entries: list[str] = []
        self._cut = False

    def add(self, prompt: Sequence[str | Image], actions: Sequence[tuple[str, ToolResult]], answer: str) -> None:
        if prompt:
            self._keep("User: " + "\n".join(part if isinstance(part, str) else "[an image]" for part in prompt))
        for title, result in actions:
            self._keep(f"Tool call ({result.status}): {title}\n{result.diff or result.output}".rstrip())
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
        record = "\n\n".join(lines)
        return [
            "You are taking over from another agent that had to stop. Its work is in the working folder: check it and "
            f"build on it, and do not redo it.\n<history>\n{record}\n</history>\nThe current task follows."
        ]

    def _keep(self, entry: str) -> None:
        self._entries.append(entry if len(entry) <= LONGEST_ENTRY else entry[:LONGEST_ENTRY] + " [cut]")
        while sum(map(len, self._entries)) > LONGEST:
            del self._entries[0]
            self._cut = True
