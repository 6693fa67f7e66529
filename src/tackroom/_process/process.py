"""One child process: its pipes, the tail of its stderr, and stopping it in stages."""

import asyncio
import contextlib
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from .platform import Tree

STDERR_TAIL = 64 * 1024
#: Seconds between closing its stdin and SIGTERM, and between SIGTERM and SIGKILL.
EXIT_WAIT = 0.5
KILL_GRACE = 2.0


class _Reader(asyncio.Protocol):
    def __init__(self, on_data: Callable[[bytes], None], on_end: Callable[[], None]) -> None:
        self.data_received = on_data  # type: ignore[method-assign,assignment]
        self._on_end = on_end

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        # A pipe holds no more. For asyncio's own 256 KiB, malloc would map and unmap memory at every read.
        with contextlib.suppress(AttributeError):
            transport.max_size = 2**16  # type: ignore[attr-defined]

    def connection_lost(self, exc: Exception | None) -> None:
        self._on_end()


class Process:
    """A child that runs without a shell or a terminal, and whose descendants end with it or with us.

    `on_output` gets its stdout as it is read. `on_exit` is called once, after the last of it, when they are all gone.
    """

    def __init__(self, on_output: Callable[[bytes], None], on_exit: Callable[[], None] = lambda: None) -> None:
        self._on_output = on_output
        self._on_exit = on_exit
        #: Sees whatever joins the tail of stderr.
        self.on_note: Callable[[bytes], None] = lambda data: None
        self._loop = asyncio.get_running_loop()
        self._stderr = bytearray()
        self._readers: list[asyncio.ReadTransport] = []
        self._stdin: asyncio.WriteTransport | None = None
        self._open_pipes = 2
        self._stopping = False
        self._timer: asyncio.TimerHandle | None = None
        self._tree: Tree | None = None
        self.ended: asyncio.Future[None] = self._loop.create_future()

    async def start(
        self, argv: Sequence[str], *, cwd: Path, env: Mapping[str, str], scratch: Path | None = None
    ) -> None:
        """`argv[0]` is a path. `scratch` is a folder to remove if we die while the child runs."""
        self._tree = tree = Tree(argv, cwd, env, scratch, self._tree_ended)
        connecting = asyncio.ensure_future(self._connect(tree))
        try:
            await asyncio.shield(connecting)
        except BaseException:
            self.kill()
            raise

    async def _connect(self, tree: Tree) -> None:
        self._stdin, _ = await self._loop.connect_write_pipe(asyncio.Protocol, tree.popen.stdin)
        for pipe, reader in (
            (tree.popen.stdout, _Reader(self._on_output, self._stdout_closed)),
            (tree.popen.stderr, _Reader(self.note, self._pipe_closed)),
        ):
            self._readers.append((await self._loop.connect_read_pipe(lambda r=reader: r, pipe))[0])  # type: ignore[misc]

    @property
    def exit_code(self) -> int | None:
        return self._tree.exit_code if self._tree else None

    @property
    def dying(self) -> bool:
        """The child has exited, and what it started is being ended."""
        return bool(self._tree and self._tree.child_exited) and not self.ended.done()

    @property
    def failure(self) -> OSError | None:
        """Why the program could not be started at all."""
        return self._tree.failure if self._tree else None

    @property
    def stderr(self) -> str:
        """Its tail, without the colours that some programs write even to a pipe."""
        return re.sub(rb"\x1b\[[\d;]*m", b"", self._stderr[-STDERR_TAIL:]).decode(errors="replace")

    @property
    def unread(self) -> int:
        """How many bytes wait for the child to read its stdin."""
        return self._stdin.get_write_buffer_size() if self._stdin else 0

    def note(self, data: bytes) -> None:
        """Add to the tail that is kept for diagnostics."""
        self._stderr += data[-STDERR_TAIL:]
        del self._stderr[:-STDERR_TAIL]
        self.on_note(data)

    def write(self, data: bytes) -> None:
        if self._stdin and not self._stdin.is_closing():
            self._stdin.write(data)

    def close_stdin(self) -> None:
        if self._stdin:
            self._stdin.close()

    def pause(self) -> None:
        """Stop reading stdout, so that the child blocks when the pipe is full."""
        if self._readers and not self._stopping:
            self._readers[0].pause_reading()

    def resume(self) -> None:
        if self._readers:
            self._readers[0].resume_reading()

    def end_orphans(self, age: float) -> None:
        if self._tree:
            self._tree.end_orphans(age)

    def kill(self, grace: float = KILL_GRACE) -> None:
        """Send SIGTERM now and SIGKILL after `grace`. It is carried out even if our event loop stops."""
        self._stopping = True
        self.resume()
        if self._tree:
            self._tree.stop(grace)

    async def stop(self) -> None:
        """Close its stdin, then send SIGTERM, then SIGKILL, and wait until every descendant is gone."""
        if self._tree is None:
            return
        self._stopping = True
        self.resume()
        self.close_stdin()
        try:
            await asyncio.wait([self.ended], timeout=EXIT_WAIT)
        finally:
            self.kill()
        # Only a process stuck in the kernel, or one of another user, outlasts this.
        await asyncio.wait([self.ended], timeout=KILL_GRACE + 10)

    def _later(self, seconds: float, action: Callable[[], None]) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self._loop.call_later(seconds, action)

    def _stdout_closed(self) -> None:
        if self.exit_code is None:
            self._later(KILL_GRACE, self.kill)  # It can never answer again.
        self._pipe_closed()

    def _pipe_closed(self) -> None:
        self._open_pipes -= 1
        if not self._open_pipes and self.exit_code is not None:
            self._finish()

    def _tree_ended(self) -> None:
        self._stopping = True
        self.resume()
        if self._open_pipes:
            self._later(1, self._finish)  # Without a subreaper, a descendant may still hold them.
        else:
            self._finish()

    def _finish(self) -> None:
        if self.ended.done():
            return
        if self._timer:
            self._timer.cancel()
        for reader in self._readers:
            reader.close()
        if self._stdin and (not self._stdin.is_closing() or self._stdin.get_write_buffer_size()):
            self._stdin.abort()
        self.ended.set_result(None)
        self._on_exit()


class Captured(NamedTuple):
    exit_code: int
    stdout: str
    stderr: str


async def capture(
    argv: Sequence[str], *, cwd: Path, env: Mapping[str, str], scratch: Path | None = None, keep: int = 16 * 2**20
) -> Captured:
    """Run a command to its end, and keep the last `keep` bytes of its stdout. Cancelling this ends the command."""
    stdout = bytearray()

    def collect(data: bytes) -> None:
        stdout.extend(data)
        del stdout[:-keep]

    process = Process(collect)
    try:
        await process.start(argv, cwd=cwd, env=env, scratch=scratch)
        process.close_stdin()
        await asyncio.shield(process.ended)
    finally:
        process.kill()
        await process.stop()
    if process.failure:
        raise process.failure
    return Captured(process.exit_code or 0, stdout.decode(errors="replace"), process.stderr)
