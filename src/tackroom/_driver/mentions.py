"""Keeps a prompt literal for an agent that attaches, unasked, the file that an `@path` names."""

import os
import re
from pathlib import Path

#: It is invisible, and no agent takes it for white space.
JOINER = "\u2060"


def defuse(text: str, cwd: Path, mention: re.Pattern[str]) -> str:
    """Spoil only the mentions of what exists in `cwd`. `mention` matches the `@`, and captures the path ahead."""

    def is_inside(written: str) -> bool:
        path = os.path.normpath(cwd / written)
        return os.path.lexists(path) and (
            Path(path).is_relative_to(cwd) or Path(os.path.realpath(path)).is_relative_to(cwd.resolve())
        )

    def spoil(found: re.Match[str]) -> str:
        written = "".join(found.groups(""))
        return f"@{JOINER}" if is_inside(written) or is_inside(re.sub(r"\\(.)", r"\1", written)) else "@"

    return mention.sub(spoil, text)
