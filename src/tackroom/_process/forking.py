"""Guardians that are forked from one parent, and so share most of their memory. Linux only.

The parent is there only while one of them is, and they do not need it once they have started.
"""

import asyncio
import contextlib
import os
import signal
import socket
import subprocess
from pathlib import Path
from weakref import WeakKeyDictionary

from .platform import guardians_variables, start_guardian

_IN_STATUS = (
    *(b"Tgid", b"Umask", b"Uid", b"Gid", b"Groups", b"Cap", b"NoNewPrivs", b"Seccomp"),
    *(b"SigIgn", b"Cpus_allowed", b"Mems_allowed"),
)


def _heritage() -> list[object]:
    """What a child gets from this thread. A program that has since given up rights must not pass on the old ones."""
    me = Path("/proc/thread-self")
    found: list[object] = [line for line in (me / "status").read_bytes().splitlines() if line.startswith(_IN_STATUS)]
    found += [(root := os.stat("/")).st_dev, root.st_ino, os.getpriority(os.PRIO_PROCESS, 0), guardians_variables()]
    for name in ("limits", "cgroup", "oom_score_adj", "personality", "attr/current", "attr/exec"):
        with contextlib.suppress(OSError):
            found.append((me / name).read_bytes())
    for namespace in sorted((me / "ns").iterdir()):
        with contextlib.suppress(OSError):
            found.append(os.readlink(namespace))
    return found


class _Parent:
    def __init__(self, heritage: list[object]) -> None:
        self.heritage, self.guardians = heritage, 0
        self.requests, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs, contextlib.ExitStack() as undo:
            undo.enter_context(self.requests).setblocking(False)
            self.process = start_guardian(theirs, Path("/"), subprocess.DEVNULL, str(os.getpid()))
            undo.pop_all()

    def serves(self, heritage: list[object]) -> bool:
        if self.heritage != heritage or self.process.poll() is not None:
            return False
        os.readlink(f"/proc/{self.process.pid}/cwd")  # Landlock shows nowhere, but refuses us this after a new rule.
        return True

    def release(self) -> None:
        self.guardians -= 1
        if not self.guardians:
            with self.requests:
                self.requests.shutdown(socket.SHUT_WR)  # A forked copy of ours would keep it open.
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(1)
            self.process.kill()
            self.process.wait()


class Forked:
    """One of those guardians, with as much of `Popen` as a `Tree` uses."""

    def __init__(self, parent: _Parent, line: socket.socket, cwd: Path) -> None:
        self._parent = parent
        parent.guardians += 1
        with contextlib.ExitStack() as sent, contextlib.ExitStack() as kept:
            kept.callback(parent.release)
            sent.callback(os.close, folder := os.open(f"{cwd}/.", os.O_PATH))  # The dot needs the right to enter.
            ours, theirs = [], [line.fileno(), folder]
            for mode in ("wb", "rb", "rb"):
                mine, other = os.pipe()[:: -1 if mode == "wb" else 1]
                sent.callback(os.close, other)
                ours.append(kept.enter_context(open(mine, mode, buffering=0)))
                theirs.append(other)
            socket.send_fds(parent.requests, [b"."], theirs)
            kept.pop_all()
        self.stdin, self.stdout, self.stderr = ours

    def wait(self) -> int:
        """Its own exit code matters only if it has made no report, and so was killed."""
        self._parent.release()
        return -signal.SIGKILL


_parents: WeakKeyDictionary[asyncio.AbstractEventLoop, _Parent] = WeakKeyDictionary()


def fork_guardian(line: socket.socket, cwd: Path) -> Forked | None:
    """`None` if anything is amiss. One that is started afresh then works, or gives the error."""
    loop = asyncio.get_running_loop()
    with contextlib.suppress(OSError):
        parent, heritage = _parents.get(loop), _heritage()
        if not (parent and parent.serves(heritage)):
            parent = _parents[loop] = _Parent(heritage)
        return Forked(parent, line, cwd)
    return None
