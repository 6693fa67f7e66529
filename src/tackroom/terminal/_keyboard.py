"""Reads a line from the person at the terminal, even where standard input is a pipe."""

import asyncio
import contextlib
import os
import sys
from collections.abc import Iterator

if sys.platform != "win32":
    import termios

    def _open() -> int:
        if os.isatty(0):
            return os.dup(0)
        with contextlib.suppress(OSError):  # After `su`, the terminal's own file is another user's.
            os.tcgetpgrp(2)  # This fails unless it is our controlling terminal.
            return os.open(os.ttyname(2), os.O_RDWR | os.O_NOCTTY)  # macOS's kqueue refuses to watch /dev/tty.
        return os.open("/dev/tty", os.O_RDWR)

    @contextlib.contextmanager
    def _opened() -> Iterator[int | None]:
        try:
            fd = _open()
        except OSError:
            yield None
            return
        try:
            foreground = True
            with contextlib.suppress(OSError):  # It need not be our controlling terminal.
                foreground = os.tcgetpgrp(fd) == os.getpgrp()
            yield fd if foreground else None  # A background job that touches the terminal is stopped.
        finally:
            os.close(fd)

    def present() -> bool:
        """Whether someone can see a prompt and answer it."""
        with _opened() as fd:
            return fd is not None and os.isatty(2)

    @contextlib.contextmanager
    def echo(on: bool) -> Iterator[None]:
        with _opened() as fd, contextlib.ExitStack() as undo:
            if fd is not None:
                undo.enter_context(contextlib.suppress(termios.error))  # The terminal may have closed by then.
                modes = termios.tcgetattr(fd)
                undo.callback(termios.tcsetattr, fd, termios.TCSANOW, list(modes))
                modes[3] = modes[3] | termios.ECHO if on else modes[3] & ~termios.ECHO
                termios.tcsetattr(fd, termios.TCSANOW, modes)
            yield

    def discard_typed() -> None:
        """What was typed before a prompt was shown is no answer to it."""
        with _opened() as fd:
            if fd is not None:
                termios.tcflush(fd, termios.TCIFLUSH)

    async def read_line() -> str | None:
        """`None` is the end of input."""
        with _opened() as fd:
            if fd is None:
                return None
            loop, ready = asyncio.get_running_loop(), asyncio.Event()
            loop.add_reader(fd, ready.set)
            try:
                await ready.wait()
            finally:
                loop.remove_reader(fd)
            with contextlib.suppress(OSError):
                return os.read(fd, 65536).decode(errors="replace") or None
            return None

else:
    import msvcrt

    def present() -> bool:
        return os.isatty(0) and os.isatty(2)

    def echo(on: bool) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()  # A Windows console echoes only while it is being read.

    def discard_typed() -> None:
        while msvcrt.kbhit():
            msvcrt.getwch()

    async def read_line() -> str | None:
        while not msvcrt.kbhit():
            await asyncio.sleep(0.05)
        return await asyncio.to_thread(sys.stdin.readline) or None
