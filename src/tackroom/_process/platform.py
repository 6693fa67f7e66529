"""Starting and ending a whole tree of processes: a guardian on POSIX, a job object on Windows (untested)."""

import asyncio
import contextlib
import marshal
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

if TYPE_CHECKING:
    from .forking import Forked

#: The variable of `depth`, which a guardian carries for its descendants to read.
DEPTH_LEFT = "TACKROOM_DEPTH_LEFT"
#: How many of a loop's guardians are a Python of their own. Further ones share the memory of one parent.
UNSHARED = 4

_running: WeakKeyDictionary[asyncio.AbstractEventLoop, int] = WeakKeyDictionary()


def guardians_variables() -> dict[str, str]:
    kept = "LD_", "DYLD_", "LC_", "LANG", DEPTH_LEFT
    return {name: value for name, value in os.environ.items() if name.startswith(kept)}


def start_guardian(line: socket.socket, cwd: Path, streams: int, *arguments: str) -> subprocess.Popen[bytes]:
    """Not by asyncio's subprocess: on Python 3.11 that spends a thread on each child."""
    return subprocess.Popen(
        [sys.executable, "-I", "-S", Path(__file__).with_name("guardian.py"), str(line.fileno()), *arguments],
        bufsize=0,
        stdin=streams,
        stdout=streams,
        stderr=streams,
        cwd=cwd,
        env=guardians_variables(),
        pass_fds=[line.fileno()],
        start_new_session=True,
    )


if sys.platform != "win32":

    class Tree:
        """A child and all its descendants. `on_end` is called once they are all gone."""

        def __init__(
            self,
            argv: Sequence[str],
            cwd: Path,
            env: Mapping[str, str],
            scratch: Path | None,
            on_end: Callable[[], None],
        ) -> None:
            self.exit_code: int | None = None
            self.failure: OSError | None = None
            self._on_end = on_end
            self._reports = b""
            self._loop = asyncio.get_running_loop()
            job = marshal.dumps((list(argv), dict(env), str(scratch or ""), os.getpid()))
            self._socket, theirs = socket.socketpair()
            try:
                forked = None
                if sys.platform == "linux" and _running.get(self._loop, 0) >= UNSHARED:
                    from .forking import fork_guardian

                    forked = fork_guardian(theirs, cwd)
                self.popen: subprocess.Popen[bytes] | Forked = forked or start_guardian(theirs, cwd, subprocess.PIPE)
            except BaseException:
                self._socket.close()
                raise
            finally:
                theirs.close()
            _running[self._loop] = _running.get(self._loop, 0) + 1
            self._send(len(job).to_bytes(4) + job)
            self._loop.add_reader(self._socket, self._read)

        @property
        def child_exited(self) -> bool:
            """Its descendants may still be running."""
            return b"exited" in self._reports

        def stop(self, grace: float) -> None:
            """Ask them all to end, and kill what is left after `grace` seconds."""
            self._send(b"stop %f\n" % grace)

        def end_orphans(self, age: float) -> None:
            """Kill the descendants of the last `age` seconds whose parent has gone. Linux only."""
            if sys.platform == "linux":
                tick = 1 / os.sysconf("SC_CLK_TCK")
                self._send(b"orphans %f\n" % (time.clock_gettime(time.CLOCK_BOOTTIME) - age - tick))

        def _send(self, data: bytes) -> None:
            with contextlib.suppress(OSError):
                self._socket.sendall(data)

        def _read(self) -> None:
            with contextlib.suppress(ConnectionError):
                if data := self._socket.recv(4096):
                    self._reports += data
                    return
            self._loop.remove_reader(self._socket)
            self._socket.close()
            _running[self._loop] -= 1
            own_code = self.popen.wait()  # The socket closes only as the guardian exits.
            reports = {verb: int(number) for verb, number in map(bytes.split, self._reports.splitlines())}
            self.exit_code = reports.get(b"exited", own_code)
            if b"failed" in reports:
                self.failure = OSError(reports[b"failed"], os.strerror(reports[b"failed"]))
            elif b"started" in reports and b"exited" not in reports:
                with contextlib.suppress(OSError):  # Someone killed the guardian, so do what we still can.
                    os.killpg(reports[b"started"], signal.SIGKILL)
            self._on_end()

else:
    import ctypes
    from asyncio.windows_utils import Popen
    from ctypes import wintypes

    CREATE_SUSPENDED = 0x4
    EXTENDED_LIMIT_INFORMATION = 9
    KILL_ON_JOB_CLOSE = 0x2000

    class _JobLimits(ctypes.Structure):
        """JOBOBJECT_EXTENDED_LIMIT_INFORMATION on 64-bit Windows, with only the flags named."""

        _fields_ = (("time", ctypes.c_int64 * 2), ("flags", wintypes.DWORD), ("rest", ctypes.c_byte * 124))

    class Tree:
        """A child in a job object, which Windows empties when its last handle closes."""

        def __init__(
            self,
            argv: Sequence[str],
            cwd: Path,
            env: Mapping[str, str],
            scratch: Path | None,
            on_end: Callable[[], None],
        ) -> None:
            self.exit_code: int | None = None
            self.failure: OSError | None = None
            self._on_end = on_end
            self._kernel = ctypes.WinDLL("kernel32", use_last_error=True)
            self._kernel.CreateJobObjectW.restype = wintypes.HANDLE
            self.popen = Popen(
                list(argv),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=cwd,
                env=dict(env),
                creationflags=CREATE_SUSPENDED | subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP,
            )
            process = wintypes.HANDLE(int(self.popen._handle))
            self._job: wintypes.HANDLE | None = wintypes.HANDLE(self._kernel.CreateJobObjectW(None, None))
            limits = _JobLimits(flags=KILL_ON_JOB_CLOSE)
            self._kernel.SetInformationJobObject(
                self._job, EXTENDED_LIMIT_INFORMATION, ctypes.byref(limits), ctypes.sizeof(limits)
            )
            self._kernel.AssignProcessToJobObject(self._job, process)
            ctypes.WinDLL("ntdll").NtResumeProcess(process)
            self._waiting = asyncio.ensure_future(self._wait())

        @property
        def child_exited(self) -> bool:
            return self.popen.poll() is not None

        def stop(self, grace: float) -> None:
            """Windows has no signal that asks politely, so this kills at once."""
            if self._job is not None:
                self._kernel.CloseHandle(self._job)
                self._job = None

        def end_orphans(self, age: float) -> None:
            """Orphans stay in the job until it closes."""

        async def _wait(self) -> None:
            while self.popen.poll() is None:
                await asyncio.sleep(0.1)
            self.exit_code = self.popen.returncode
            self.stop(0)
            self._on_end()


def unwrap_launcher(program: Path) -> Path:
    """The file that one of npm's `.cmd` launchers runs. We run it ourselves, so that nothing passes through cmd.exe."""
    if program.suffix.lower() not in (".cmd", ".bat"):
        return program
    import re

    targets = re.findall(r'"%~?dp0%?\\([^"]+)"\s+%\*', program.read_text(errors="replace"))
    if not targets:
        raise OSError(f"{program} is a batch file, which needs a shell; pass the program it starts as `binary`")
    return program.parent.joinpath(*targets[-1].split("\\"))
