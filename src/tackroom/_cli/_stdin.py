"""Piped input, which joins a prompt."""

import contextlib
import glob
import os
import select
import sys
from pathlib import Path

from .._errors import InvalidInput
from ._failures import warn

LARGEST = 10 * 2**20
#: Seconds to wait for the first byte, where a program may have left the pipe open without meaning to write.
WAIT = 5


def piped_text(*, expected: bool) -> str:
    """`expected` means that the user asked for it to be read, so it is waited for however long it takes."""
    if sys.stdin is None or os.isatty(0):
        return ""
    if sys.platform != "win32" and not select.select([0], [], [], WAIT)[0]:
        if not expected and not os.isatty(2) and not _in_a_pipeline():
            warn(
                f"Nothing came on standard input in {WAIT} s, so it is left out. End the prompt with - to wait for it."
            )
            return ""
        if os.isatty(2):
            warn("Waiting for standard input. Ctrl-C stops.")
    data = sys.stdin.buffer.read(LARGEST + 1)
    if len(data) > LARGEST:
        raise InvalidInput(
            "Standard input is over the limit of 10 MiB. Save it in a file, and name that in the prompt."
        )
    if b"\0" in data:
        raise InvalidInput("Standard input is not UTF-8 text. Save it in a file, and name that in the prompt.")
    return data.decode("utf-8-sig", errors="replace")


def came_late() -> bool:
    """Whether standard input was left out for its silence, and has had something to say since."""
    if sys.platform == "win32" or sys.stdin is None or os.isatty(0):
        return False
    return bool(select.select([0], [], [], 0)[0] and os.read(0, 1))


def _in_a_pipeline() -> bool:
    """Whether our input is the output of a program that did not start us, as in `make | tackroom`. Only Linux tells."""
    pipe, callers, pid = os.fstat(0), set(), str(os.getpid())
    with contextlib.suppress(OSError):
        while pid != "0":
            callers.add(pid)
            pid = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1].decode()
    for link in glob.iglob("/proc/[0-9]*/fd/1"):
        with contextlib.suppress(OSError):
            if link.split("/")[2] not in callers and os.readlink(link) == f"pipe:[{pipe.st_ino}]":
                return True
    return False
