"""One form of diff, whichever way an agent describes an edit."""

import difflib
from pathlib import Path

#: Comparing takes quadratic time at worst, and it runs on the event loop. A longer edit is shown as a replacement.
MOST_LINES_COMPARED = 5000
LARGEST_FILE_COMPARED = 4 * 2**20


def unified_diff(path: str, old: str | None, new: str) -> str:
    """`old` is `None` for a new file."""
    before, after = (old or "").splitlines(), new.splitlines()
    source = "/dev/null" if old is None else path
    if len(before) + len(after) <= MOST_LINES_COMPARED:
        lines = list(difflib.unified_diff(before, after, source, path, lineterm=""))
    else:
        header = [f"--- {source}", f"+++ {path}", f"@@ -1,{len(before)} +1,{len(after)} @@"]
        lines = [*header, *("-" + line for line in before), *("+" + line for line in after)]
    return "".join(line + "\n" for line in lines)


def written_diff(path: str, new: str) -> str:
    """The diff of replacing a file whole, for an agent that does not say what it holds now."""
    file = Path(path)
    try:
        # Reading a pipe or a device could block.
        readable = file.is_file() and file.stat().st_size <= LARGEST_FILE_COMPARED
        return unified_diff(path, file.read_text("utf-8", "replace") if readable else None, new)
    except (OSError, ValueError):
        return unified_diff(path, None, new)
