"""One session's sandbox, as the session and its drivers hold it."""

import asyncio
import contextlib
import io
import marshal
import os
import shutil
import socket
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Self

import msgspec

from .. import _hosts as hosts
from .._errors import TackroomError, Unsupported
from .._process.framing import Lines
from .._process.process import Process
from . import bubblewrap, seatbelt, stand_ins, toolchains
from .limits import Limits
from .variables import Variables

#: Where the proxy listens, on the sandbox's own loopback.
PROXY_PORT = 31280
#: Each takes two of our file descriptors. Package managers open up to 50.
MOST_CONNECTIONS = 256

_held = False


class Confinement:
    """Commands that are run by one of its `shell`s are confined. Use it in `async with`, or `open` and `close` it.

    `env`, `given` and `logins` are those of `Variables`. `on_notice` is told what the caller should know, and
    `on_failure` that no more commands can run.
    """

    def __init__(
        self,
        limits: Limits,
        env: Mapping[str, str],
        *,
        given: Iterable[str] = (),
        logins: Iterable[str] = (),
        on_notice: Callable[[str], None] = lambda text: None,
        on_failure: Callable[[TackroomError], None] = lambda error: None,
    ) -> None:
        self.limits = limits
        self.on_notice, self.on_failure = on_notice, on_failure
        #: Asked when a command ends between `pause` and `resume`. If it says no, the agent never hears of that end.
        self.may_go_on: Callable[[], bool] = lambda: True
        self._env, self._variables = env, Variables(limits, env, given, logins)
        self._lines = Lines()
        self._keeper = Process(self._heard, lambda: self._fail("its keeper has ended"))
        #: The keeper answers in the order in which it was asked.
        self._replies: deque[asyncio.Future[None]] = deque()
        self._failure: Unsupported | None = None
        self._listeners: dict[int, socket.socket] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._stack = contextlib.AsyncExitStack()
        self._runs: dict[bytes, list[str]] = {}
        self._runs_read, self._runs_ended = 0, set[bytes]()
        self._refused: set[str] = set()
        self._proxy_port = PROXY_PORT
        self._proof: asyncio.Future[None] | None = None
        self._closed = False

    @property
    def bin(self) -> Path:
        """A folder with nothing but the stand-ins, to put first on an agent's PATH."""
        return self.shells.bin

    @property
    def tmp(self) -> Path:
        """The commands' temporary folder, which has this path outside too. A file in it may be a link to anywhere."""
        return self._folder / "tmp"

    @property
    def shared(self) -> Path:
        """For the files that an agent and its commands both use. Commands can write here, but make no link."""
        return self._folder / "shared"

    def shell(self, name: str = "bash") -> Path:
        """A program that takes the arguments of this shell, and runs it in the sandbox."""
        return self.shells.shell(name)

    def for_agent(self, env: Mapping[str, str], own: Mapping[str, str]) -> dict[str, str]:
        """The agent's variables, made safe from commands. Its `own`, which its driver has set, are kept from them."""
        safe = self._variables.for_agent(env)
        self._variables.withhold(own)
        self._write_variables()
        return safe

    def runs(self, *, anew: bool = False) -> list[list[str]]:
        """The arguments of each shell that has run since this was last called `anew`, or runs still."""
        with (self._folder / "runs").open("rb") as file:
            file.seek(self._runs_read)
            data = io.BytesIO(file.read())
        with contextlib.suppress(EOFError):
            while True:
                at = data.tell()
                token, argv = marshal.load(data)
                self._runs_read += data.tell() - at
                self._runs.update({token: argv}) if argv else self._runs_ended.add(token)
        while anew and self._runs_ended:
            self._runs.pop(self._runs_ended.pop(), None)
        return list(self._runs.values())

    async def pause(self) -> None:
        """Stop every command, since one of the agent's file tools is about to be used."""
        (self._folder / "file in use").touch()
        await self._ask(b"pause")

    def resume(self) -> None:
        (self._folder / "file in use").unlink(missing_ok=True)
        self._keeper.write(b"resume\n")

    def prepare(self) -> None:
        """Start the sandbox now, since a command is about to come."""
        self._keeper.write(b"start\n")

    def end_commands(self, age: float) -> None:
        """Kill every process that has started in the last `age` seconds."""
        if sys.platform == "linux":
            since = time.clock_gettime(time.CLOCK_BOOTTIME) - age - 1 / os.sysconf("SC_CLK_TCK")
            self._keeper.write(b"end %f\n" % since)

    async def rest(self) -> None:
        """A turn has ended. Report new protected files, and put the sandbox away unless something still runs in it."""
        self._refused.clear()
        if self._closed:
            return
        with contextlib.suppress(Unsupported):
            await self._ask(b"rest")

    async def clear(self) -> None:
        """End all that commands have left running. This raises if the sandbox has failed, which is not their fault."""
        await self._ask(b"clear")

    async def open(self) -> Self:
        """An agent may be started at once, but must not be prompted before `proven`."""
        if sys.platform not in ("linux", "darwin"):
            raise Unsupported("There is no sandbox on this system. Use WSL, or sandbox=False.", options=["sandbox"])
        try:
            self._folder = Path(tempfile.mkdtemp(prefix="tackroom-")).resolve()
            self.shells = stand_ins.StandIns(self._folder)
            self._stack.callback(self._remove)
            self._listen()
            await asyncio.to_thread(self._furnish)
            self._stack.push_async_callback(self._keeper.stop)
            keeper = stand_ins.command("keeper.py", self._folder)
            await self._keeper.start(keeper, cwd=self._folder, env=stand_ins.libraries(), scratch=self._folder)
            if not _held:  # Each later start of a sandbox tries the same before it runs anything.
                self._proof = self._send(b"probe")
        except BaseException:
            await self.close()
            raise
        return self

    async def proven(self) -> None:
        """Wait for the probe, which shows that a sandbox starts and holds on this machine."""
        global _held
        if self._proof:
            await asyncio.shield(self._proof)
            _held = _held or not self._failure
        if self._failure:
            raise self._failure

    async def close(self) -> None:
        self._closed = True
        for listener in self._listeners.values():
            asyncio.get_running_loop().remove_reader(listener)
            listener.close()
        self._listeners.clear()
        for task in self._tasks:
            task.cancel()
        await self._stack.aclose()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def __aenter__(self) -> Self:
        await self.open()
        try:
            await self.proven()
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    # Its folder.

    def _furnish(self) -> None:
        folder, limits = self._folder, self.limits
        self.shells.make(self._env.get("PATH"))
        for name in ("tmp", "shared", "nothing/folder", *(f"home/{each}" for each in toolchains.CACHES)):
            (folder / name).mkdir(parents=True)
        for name, text in toolchains.settings(limits.home, self._env).items():
            (folder / "home" / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / "home" / name).write_text(text)
        for name in ("canary", "nothing/file"):
            (folder / name).touch()
        for name in ("file", "folder"):
            (folder / "nothing" / name).chmod(0)
        self._write_variables()
        (folder / "plan").write_bytes(marshal.dumps(self._plan(stand_ins.command("supervisor.py"))))

    def _remove(self) -> None:
        """The keeper has done this, if it started."""
        with contextlib.suppress(OSError):
            (self._folder / "nothing/folder").rmdir()  # Only root could look into it.
        shutil.rmtree(self._folder, ignore_errors=True)

    def _plan(self, supervisor: list[str]) -> dict[str, object]:
        limits, folder = self.limits, self._folder
        forwarded = hosts.forwarded_ports(limits.network)
        if sys.platform == "darwin":
            profile = seatbelt.profile(limits, folder, stand_ins.PROGRAMS, [self._proxy_port, *forwarded])
            words = {"before guards": [seatbelt.PROGRAM, "-p", profile], "after guards": supervisor}
            settings = {"ports": [], "shared": str(self.shared)}
            return {**words, "guards": None, "mount points": [], "links": {}, "settings": settings}
        mounts = bubblewrap.Mounts(limits, folder, stand_ins.PROGRAMS)
        shown = [str(path) for path in (*limits.read, *limits.write)]
        unwritable = [*map(str, limits.unwritable)]
        searched = shown if limits.unreadable else []
        unreadable, files = "|".join(limits.unreadable), [*map(str, limits.files)]
        return {
            "before guards": mounts.before_guards(),
            "after guards": [*mounts.after_guards(), *supervisor],
            "guards": (str(limits.cwd), limits.protected, unreadable, unwritable, searched, files),
            "writable": [*map(str, limits.write)],
            "visible": [*shown, *map(str, limits.toolchains), *toolchains.SYSTEM],
            "nothing": str(folder / "nothing"),
            "mount points": mounts.points(),
            "links": mounts.owned_links(),
            "settings": {
                "ports": [PROXY_PORT, *forwarded],
                "shared": bubblewrap.SHARED,
                "links allowed": mounts.writable(),
            },
        }

    def _write_variables(self) -> None:
        home = self.limits.home if sys.platform == "linux" else self._folder / "home"
        self.shells.set_variables(self._variables.rules(home, self.tmp, self._proxy_port))

    # The keeper.

    def _send(self, order: bytes) -> asyncio.Future[None]:
        self._replies.append(reply := asyncio.get_running_loop().create_future())
        self._keeper.write(order + b"\n")
        return reply

    async def _ask(self, order: bytes) -> None:
        if not self._failure:
            await asyncio.shield(self._send(order))
        if self._failure:
            raise self._failure

    def _heard(self, data: bytes) -> None:
        for line in filter(None, self._lines.feed(data)):
            what, detail = msgspec.json.decode(line, type=tuple[str, str | list[str] | None])
            if what == "failed":
                self._fail(str(detail))
            elif what == "unguarded":
                names = ", ".join(os.path.relpath(path, self.limits.cwd) for path in detail or ())
                self.on_notice(f"A command made {names}, which can run code or widen an agent's rights. Look it over.")
            elif self._replies:
                self._replies.popleft().set_result(None)

    def _fail(self, cause: str) -> None:
        if not self._failure:
            self._failure = bubblewrap.unavailable(f"{cause} {self._keeper.stderr}".strip()[-1000:])
            while self._replies:
                self._replies.popleft().set_result(None)
            if not self._closed:
                self.on_failure(self._failure)

    # The way out.

    def _listen(self) -> None:
        """The supervisor sends us the sockets that it listens on inside, and a stand-in the pipe that it waits on."""
        loop = asyncio.get_running_loop()
        door = self._stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        folder = os.open(self._folder, os.O_RDONLY)
        try:  # A socket's path may be only about 100 bytes long.
            door.bind(f"/proc/self/fd/{folder}/host" if sys.platform == "linux" else str(self._folder / "host"))
        finally:
            os.close(folder)

        def receive() -> None:
            what, fds, _, _ = socket.recv_fds(door, 16, 1)
            for fd in fds:
                os.set_inheritable(fd, False)
                if what == b"listener":
                    self._accept_on(socket.socket(fileno=fd))
                elif self.may_go_on():
                    os.close(fd)
                else:
                    self._stack.callback(os.close, fd)

        loop.add_reader(door, receive)
        self._stack.callback(loop.remove_reader, door)
        if sys.platform == "darwin":
            listener = socket.create_server(("127.0.0.1", 0))
            self._proxy_port = listener.getsockname()[1]
            self._accept_on(listener)

    def _accept_on(self, listener: socket.socket) -> None:
        loop, port = asyncio.get_running_loop(), listener.getsockname()[1]
        if stale := self._listeners.pop(port, None):
            loop.remove_reader(stale)
            stale.close()
        if self._closed:
            return listener.close()
        listener.setblocking(False)
        self._listeners[port] = listener

        def accept() -> None:
            with contextlib.suppress(OSError):
                connection = listener.accept()[0]
                if len(self._tasks) >= MOST_CONNECTIONS:
                    connection.close()
                    return
                task = loop.create_task(self._serve(connection, port))
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)

        return loop.add_reader(listener, accept)

    async def _serve(self, connection: socket.socket, port: int) -> None:
        from .proxy import Proxy, join

        near = await asyncio.open_connection(sock=connection)
        if port == self._proxy_port:
            return await Proxy(self.limits.network, self._env, self._note_refusal).serve(*near)
        with contextlib.closing(near[1]), contextlib.suppress(OSError):
            far = await asyncio.open_connection("localhost", port)
            with contextlib.closing(far[1]):
                await join(near, far)
        return None

    def _note_refusal(self, text: str) -> None:
        if text not in self._refused and len(self._refused) < 20:
            self._refused.add(text)
            self.on_notice(text)
