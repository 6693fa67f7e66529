"""Keeps links out of the one folder that commands share with the agent, whose own process would follow them."""

import contextlib
import ctypes
import os
import struct

#: Landlock's system calls have these numbers on every architecture.
CREATE_RULESET, ADD_RULE, RESTRICT_SELF = 444, 445, 446
ASK_FOR_VERSION = PATH_BENEATH = 1
MAKE_LINK, MOVE_BETWEEN_FOLDERS = 1 << 12, 1 << 13


def allow_only_in(libc: ctypes.CDLL, folders: list[str]) -> bool:
    """Whether the kernel now holds us to that. Before Linux 5.19 it would also stop files from changing folder."""
    if libc.syscall(CREATE_RULESET, None, ctypes.c_size_t(0), ASK_FOR_VERSION) < 2:
        return False
    rights = MAKE_LINK | MOVE_BETWEEN_FOLDERS
    ruleset = libc.syscall(CREATE_RULESET, struct.pack("=Q", rights), ctypes.c_size_t(8), 0)
    for folder in folders:
        with contextlib.suppress(OSError):
            fd = os.open(folder, os.O_PATH | os.O_DIRECTORY)
            libc.syscall(ADD_RULE, ruleset, PATH_BENEATH, struct.pack("=Qi", rights, fd), 0)
            os.close(fd)
    held: bool = libc.syscall(RESTRICT_SELF, ruleset, 0) == 0
    with contextlib.suppress(OSError):
        os.close(ruleset)
    return held
