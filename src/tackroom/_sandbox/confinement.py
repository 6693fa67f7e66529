"""One session's sandbox, as the session and its drivers hold it."""

import asyncio
import contextlib
import io
import marshal
import os
import re
import shutil
import socket
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Self

import msgspec

from .. import _hosts as hosts
from .._errors import TackroomError, Unsupported
from .._process.framing import Lines
from .._process.process import Process
from .._process.programs import which
from .._process.secrets import SHORTEST, is_secret
from . import bubblewrap, seatbelt, toolchains
from .limits import Limits

PROGRAMS = Path(__file__).with_name("programs").resolve()
#: Where the proxy listens, on the sandbox's own loopback.
PROXY_PORT = 31280
SHELLS = ("bash", "sh", "zsh", "dash")
_SECRET_WORDS = ("KEY", "TOKEN", "SECRET", "PASSW", "CREDENTIAL", "AUTH", "COOKIE", "TACKROOM_")
_PASSWORD_IN_URL = re.compile(r"://[^/\s@]*:[^/\s@]+@")
#: These name what the sandbox does not have.
_ELSEWHERE = ("XDG_RUNTIME_DIR", "DBUS_*", "SSH_*", "DOCKER_HOST", "DISPLAY", "WAYLAND_DISPLAY", "*_PROXY")

_held = False


class Confinement:
    """Commands that are run by one of its `shell`s are confined. Use it in `async with`, or `open` and `close` it.

    `env` is the environment before anything was added for an agent. Of that, commands see the variables in `given`,
    and the others but for `logins` (patterns) and those that look secret. `on_notice` is told what the caller should
    know, and `on_failure` that no more commands can run.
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
        self._env, self._given, self._logins = env, set(given), (*logins, *_ELSEWHERE)
        self._withheld: dict[str, str] = {}
        self._lines = Lines()
        self._keeper = Process(self._heard, lambda: self._fail("its keeper has ended"))
        self._replies: asyncio.Queue[str] = asyncio.Queue()
        self._failure: Unsupported | None = None
        self._listeners: dict[int, socket.socket] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._stack = contextlib.AsyncExitStack()
        self._runs_read = 0
        self._refused: set[str] = set()
        self._proxy_port = PROXY_PORT
        self._closed = self._proving = False

    @property
    def bin(self) -> Path:
        """A folder with nothing but the stand-ins, to put first on an agent's PATH."""
        return self._folder / "bin"

    @property
    def tmp(self) -> Path:
        """The commands' temporary folder, which has this path outside too. A file in it may be a link to anywhere."""
        return self._folder / "tmp"

    def shell(self, name: str = "bash") -> Path:
        """A program that takes the arguments of this shell, and runs it in the sandbox."""
        if not (self.bin / name).exists():
            raise Unsupported(f"The sandbox needs {name}, which is not on PATH. Install it.", options=["sandbox"])
        return self.bin / name

    def withhold(self, variables: Mapping[str, str]) -> None:
        """Keep from commands what a driver has set for its agent alone."""
        self._withheld |= {name: value for name, value in variables.items() if self._env.get(name) != value}
        self._write_variables()

    def new_runs(self) -> list[list[str]]:
        """The arguments of each shell that has been started since this was last called."""
        with (self._folder / "runs").open("rb") as file:
            file.seek(self._runs_read)
            data, runs = io.BytesIO(file.read()), []
        with contextlib.suppress(EOFError):
            while True:
                at = data.tell()
                runs.append(marshal.load(data))
                self._runs_read += data.tell() - at
        return runs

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
            self._keeper.write(b"rest\n")
            await self._reply("rested")

    async def clear(self) -> None:
        """End all that commands have left running. This raises if the sandbox has failed, which is not their fault."""
        self._keeper.write(b"clear\n")
        await self._reply("rested")

    async def open(self) -> Self:
        """An agent may be started at once, but must not be prompted before `proven`."""
        if sys.platform not in ("linux", "darwin"):
            raise Unsupported("There is no sandbox on this system. Use WSL, or sandbox=False.", options=["sandbox"])
        try:
            self._folder = Path(tempfile.mkdtemp(prefix="tackroom-")).resolve()
            self._stack.callback(shutil.rmtree, self._folder, ignore_errors=True)
            self._listen()
            await asyncio.to_thread(self._furnish)
            self._stack.push_async_callback(self._keeper.stop)
            keeper = [sys.executable, "-I", "-S", str(PROGRAMS / "keeper.py"), str(self._folder)]
            libraries = {name: value for name, value in os.environ.items() if name.startswith(("LD_", "DYLD_"))}
            await self._keeper.start(keeper, cwd=self._folder, env=libraries, scratch=self._folder)
            self._proving = not _held  # Each later start of a sandbox tries the same before it runs anything.
            if self._proving:
                self._keeper.write(b"probe\n")
        except BaseException:
            await self.close()
            raise
        return self

    async def proven(self) -> None:
        """Wait for the probe, which shows that a sandbox starts and holds on this machine."""
        global _held
        if self._proving:
            await self._reply("holds")
            self._proving, _held = False, True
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
        for name in ("bin", "tmp", "nothing/folder", *(f"home/{each}" for each in toolchains.CACHES)):
            (folder / name).mkdir(parents=True)
        for name, text in toolchains.settings(limits.home).items():
            (folder / "home" / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / "home" / name).write_text(text)
        for name in ("canary", "runs", "nothing/file"):
            (folder / name).touch()
        for name in ("file", "folder"):
            (folder / "nothing" / name).chmod(0)
        python = os.path.realpath(getattr(sys, "_base_executable", sys.executable))
        (folder / "python").symlink_to(python)  # A first line may have only one word, and that not a long one.
        start = f"#!{python if re.fullmatch(r'[!-~]{1,120}', python) else folder / 'python'} -IS\nimport sys\n"
        for name in SHELLS:
            if real := which(name, self._env.get("PATH")) or which(name, os.defpath):
                call = f"sys.path.append({str(PROGRAMS)!r})\n__import__('stand_in').run({str(folder)!r}, {real!r})\n"
                (folder / "bin" / name).write_text(start + call)
                (folder / "bin" / name).chmod(0o700)
        self._write_variables()
        (folder / "plan").write_bytes(marshal.dumps(self._plan([python, "-I", "-S", str(PROGRAMS / "supervisor.py")])))

    def _plan(self, supervisor: list[str]) -> dict[str, object]:
        limits, folder = self.limits, self._folder
        forwarded = hosts.forwarded_ports(limits.network)
        if sys.platform == "darwin":
            profile = seatbelt.profile(limits, folder, PROGRAMS, [self._proxy_port, *forwarded])
            words = {"before guards": [seatbelt.PROGRAM, "-p", profile], "after guards": supervisor}
            return {**words, "guards": None, "mount points": [], "ports": []}
        before, after, points = bubblewrap.arguments(limits, folder, PROGRAMS)
        shown = [str(path) for path in (*limits.read, *limits.write)]
        unwritable = [*map(str, limits.unwritable)]
        searched = shown if limits.unreadable else []
        return {
            "before guards": before,
            "after guards": [*after, *supervisor],
            "guards": (str(limits.cwd), limits.protected, "|".join(limits.unreadable), unwritable, searched),
            "writable": [*map(str, limits.write)],
            "visible": [*shown, *map(str, limits.toolchains), *toolchains.SYSTEM],
            "nothing": str(folder / "nothing"),
            "mount points": points,
            "ports": [PROXY_PORT, *forwarded],
        }

    def _write_variables(self) -> None:
        def hidden(name: str, value: str) -> bool:
            login = any(fnmatchcase(name.upper(), pattern) for pattern in self._logins)
            return login or is_secret(name) or name.startswith("TACKROOM_") or bool(_PASSWORD_IN_URL.search(value))

        inherited = {name: value for name, value in self._env.items() if name in self._given or not hidden(name, value)}
        withheld = {name: value for name, value in self._env.items() if name not in inherited} | self._withheld
        secrets = [value for name, value in withheld.items() if is_secret(name) and len(value) >= SHORTEST]
        home = self.limits.home if sys.platform == "linux" else self._folder / "home"
        direct = [each for each in ("localhost", "127.0.0.1", "::1") if each not in self.limits.network]
        fixed = {name: inherited[name] for name in self._withheld if name in inherited}
        fixed |= {"HOME": str(home), "TMPDIR": str(self.tmp), "GIT_OPTIONAL_LOCKS": "0", "NODE_USE_ENV_PROXY": "1"}
        for name, usual in (("CACHE", ".cache"), ("DATA", ".local/share"), ("STATE", ".local/state")):
            if f"XDG_{name}_HOME" in inherited:
                fixed[f"XDG_{name}_HOME"] = str(home / usual)
        for name in ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"):
            fixed[name] = fixed[name.lower()] = f"http://127.0.0.1:{self._proxy_port}"
        fixed["NO_PROXY"] = fixed["no_proxy"] = ",".join(direct)
        rules = {
            "inherited": inherited,
            "withheld": dict.fromkeys(withheld, ""),
            "secret words": dict.fromkeys(_SECRET_WORDS, ""),
            "secrets": dict.fromkeys(secrets, ""),
            "set": fixed,
        }
        encoded = {key: {os.fsencode(a): os.fsencode(b) for a, b in each.items()} for key, each in rules.items()}
        (self._folder / "variables.new").write_bytes(marshal.dumps(encoded))
        (self._folder / "variables.new").replace(self._folder / "variables")

    # The keeper.

    async def _reply(self, reply: str) -> None:
        while not self._failure:
            if await self._replies.get() == reply:
                return
        raise self._failure

    def _heard(self, data: bytes) -> None:
        for line in filter(None, self._lines.feed(data)):
            what, detail = msgspec.json.decode(line, type=tuple[str, str | list[str] | None])
            if what == "failed":
                self._fail(str(detail))
            elif what == "unguarded":
                names = ", ".join(os.path.relpath(path, self.limits.cwd) for path in detail or ())
                self.on_notice(f"A command made {names}, which can run code or widen an agent's rights. Look it over.")
            else:
                self._replies.put_nowait(what)

    def _fail(self, cause: str) -> None:
        if not self._failure:
            self._failure = bubblewrap.unavailable(f"{cause} {self._keeper.stderr}".strip()[-1000:])
            self._replies.put_nowait("failed")
            if not self._closed:
                self.on_failure(self._failure)

    # The way out.

    def _listen(self) -> None:
        """The supervisor sends us the sockets that it listens on inside, each time that it starts."""
        loop = asyncio.get_running_loop()
        door = self._stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        folder = os.open(self._folder, os.O_RDONLY)
        try:  # A socket's path may be only about 100 bytes long.
            door.bind(f"/proc/self/fd/{folder}/host" if sys.platform == "linux" else str(self._folder / "host"))
        finally:
            os.close(folder)
        loop.add_reader(door, lambda: self._accept_on(socket.socket(fileno=socket.recv_fds(door, 16, 1)[1][0])))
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
        listener.set_inheritable(False)
        listener.setblocking(False)
        self._listeners[port] = listener

        def accept() -> None:
            with contextlib.suppress(OSError):
                task = loop.create_task(self._serve(listener.accept()[0], port))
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
