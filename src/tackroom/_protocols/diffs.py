"""One form of diff, whichever way an agent describes an edit."""

import difflib

#: Comparing takes quadratic time at worst, and it runs on the event loop. A longer edit is shown as a replacement.
MOST_LINES_COMPARED = 5000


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
