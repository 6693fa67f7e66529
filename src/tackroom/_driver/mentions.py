"""Keeps a prompt literal for an agent that would run it as a command, or attach the file that an `@path` names."""

import os
import re
from pathlib import Path

#: It is invisible, and no agent takes it for white space.
JOINER = "\u2060"


def as_no_command(text: str) -> str:
    """Agents take what starts with one of these, even after a space, for a command, a skill or a line of shell."""
    return JOINER + text if re.match(r"[\s\ufeff]*[/$!]", text) else text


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
