"""The base of every protocol: it owns the process, and turns its output into messages."""

import asyncio
import contextlib
import logging
import re
from collections.abc import Coroutine, Mapping, Sequence
from datetime import datetime
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

import msgspec
from msgspec import Struct

from .._errors import AgentExited, InvalidInput, NotInstalled, ProtocolError, TackroomError, Unsupported
from .._events import Unknown
from .._options import Image, Options
from .._process import framing
from .._process.process import Captured, Process, capture
from .._process.secrets import Secrets
from . import failures, variables
from .instruction_files import repository_folders
from .recording import Recording
from .sink import IDLE, Sink

if TYPE_CHECKING:
    from .._sandbox.confinement import Confinement
    from .._sandbox.stand_ins import StandIns
    from .._sandbox.view import Passage

log = logging.getLogger("tackroom")

Json: TypeAlias = dict[str, Any]
Parts: TypeAlias = Sequence[str | Image]

#: What a message raises that does not decode into its struct. That is drift; any other exception is a mistake of ours.
Drift = msgspec.DecodeError
#: What a typed decoder raises for a line that is not a delta, or needs repair.
NO_DELTA = (Drift, UnicodeError, RecursionError)
#: How many lines in one read are worth taking together.
_BURST = 8
CLOSED = "This session is closed. Open another, with `resume` to go on from it."


class View(Struct, frozen=True, kw_only=True):
    """Files that are different for the agent alone, in a mount namespace. What does not exist is left so.

    A `hidden` file or folder looks empty, a `replaced` one like another, and a `closed` folder cannot be opened. The
    system's `shells` of these names run their commands outside the view: in the session's sandbox if it has one. They
    still run scripts themselves.
    """

    hidden: Sequence[Path] = ()
    replaced: Mapping[Path, Path] = {}
    closed: Sequence[Path] = ()
    shells: Sequence[str] = ("bash",)


class Launch(Struct, frozen=True):
    """How to start the agent. A variable set to `None` is removed; `command` replaces the program that was found.

    `inherit` has patterns for variables that it keeps even under `inherit_env=False`, such as its provider's key.
    `cwd` is where the process starts, for an agent that is told of the workspace some other way.
    """

    args: Sequence[str] = ()
    env: Mapping[str, str | None] = {}
    command: Sequence[str] | None = None
    inherit: Sequence[str] = ()
    cwd: Path | None = None
    view: View | None = None


class Setup(Struct, frozen=True, kw_only=True):
    """What a driver is given. `command` starts the program that was found, and `login` is the command that logs in."""

    id: str
    name: str
    login: str
    transport: str
    command: Sequence[str]
    env: Mapping[str, str]
    #: The variables that `inherit_env=False` keeps from the agent.
    withheld: Mapping[str, str] = {}
    options: Options
    secrets: Secrets
    recording: Recording | None = None
    #: The folders of the skills that the model may use, and so read.
    skills: Sequence[Path] = ()
    #: With `sandbox=`, the agent must start every command with one of this one's shells.
    sandbox: "Confinement | None" = None


class Driver:
    """One conversation with one agent. A subclass translates its protocol, and reports to `self.turn`.

    The session calls `open`, then `prompt` for each turn, and `close`. It also keeps every time limit and notices
    the process's death, so a subclass simply awaits the replies that it needs.
    """

    #: Whether a `Decision`'s reason reaches the model. If not, the session tells it by `steer` or with the next prompt.
    gives_reasons: ClassVar[bool] = True

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.options = setup.options
        self.turn: Sink = IDLE
        #: The agent's own id for the conversation, and the model in use. Set them as soon as they are known.
        self.session_id: str | None = None
        self.model = setup.options.model
        #: False while the agent could not resume `session_id`, although it has been prompted.
        self.stored = True
        #: Words of the agent's that start with its version, which spare `tackroom doctor` a second start of it.
        self._said_version = ""
        self.process: Process | None = None
        #: Resolves to the cause when this driver can take no more turns.
        self.lost: asyncio.Future[TackroomError] = asyncio.get_running_loop().create_future()
        self.__lines = framing.Lines()
        self.__passage: Passage | None = None
        self.__tasks: set[asyncio.Task[None]] = set()

    # What a subclass provides.

    def launch(self) -> Launch:
        """The arguments and variables for `self.options`. Secrets go in variables or in `write_file`, never in args."""
        return Launch()

    async def open(self) -> None:
        """Start the agent, and create, resume or fork its conversation."""
        await self.spawn(self.launch())

    async def prompt(self, parts: Parts, schema: Json | None) -> None:
        """Begin a turn, which lasts until `self.turn.end` or `fail`. `schema` is given where `output` is native."""
        raise NotImplementedError

    async def cancel(self) -> None:
        """Ask the agent to end the turn. If it does not, the session ends the process."""
        raise NotImplementedError

    async def steer(self, text: str) -> None:
        raise Unsupported(f"{self.setup.name} cannot be steered.", options=["steer"])

    async def compact(self) -> None:
        """Have the agent put a summary in place of the history. This is a turn, which lasts until `self.turn.end`."""
        raise Unsupported(f"{self.setup.name} cannot compact its conversation.", options=["compact"])

    async def set_model(self, model: str) -> None:
        raise Unsupported(f"{self.setup.name} cannot change its model.", options=["set_model"])

    async def models(self) -> list[str]:
        raise Unsupported(f"{self.setup.name} cannot list its models.", options=["models"])

    async def logged_in(self) -> bool | None:
        """Probe the login, in place of `open`, with no model call and no browser. `None` is "cannot tell"."""
        return None

    def _outdated(self) -> bool:
        """Whether the workspace has changed so that the next turn needs a new process."""
        return False

    def ran_confined(self, command: str, runs: Sequence[Sequence[str]]) -> bool:
        """Whether a command that has run is among the `runs`: the arguments of the shells that ran in this turn.

        If not, the session ends. Agents quote and wrap a command, so only the order of its words is compared.
        """
        for run in runs:
            words = iter(re.findall(r"\w+", " ".join(run)))
            if all(word in words for word in re.findall(r"\w+", command)):
                return True
        return False

    def handle_fast(self, line: bytes) -> bool:
        """Take a streamed delta through a typed decoder. Any other line may fail to decode, or return false."""
        return False

    def _take_burst(self, lines: list[bytes]) -> int:
        """Do as `handle_fast` would with the text that one read begins with, but at once. Says how many lines."""
        return 0

    def handle(self, message: Json) -> None:
        """Translate one message. This runs in the order of the stream, so end the turn here and not in a task.

        Read it with `msgspec.convert`. One that does not fit becomes an `Unknown` event, and the turn goes on.
        """
        raise NotImplementedError

    def exited(self, process: Process) -> None:
        """The process has ended, and all its output has been handled."""
        self.abandon(self.explain_exit(process))

    def explain_exit(self, process: Process) -> TackroomError:
        name, code = self.setup.name, process.exit_code or 0
        if process.failure:
            return NotInstalled(
                f"Cannot start {name} ({self.setup.command[0]}): {process.failure.strerror}. Reinstall it."
            )
        stderr = self.setup.secrets.mask(process.stderr)
        how = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
        last = " ".join(line.strip() for line in stderr.strip().splitlines()[-3:])[-500:].rstrip(".")
        said = f": {last}" if last else ""
        return AgentExited(
            f"{name} {how} before it had finished{said}. Try again, or check it with `tackroom doctor`.",
            exit_code=code,
            stderr=stderr,
        )

    # What a subclass uses.

    @cached_property
    def scratch(self) -> Path:
        """A folder that only this user can read. It is removed with the session, even if we are killed."""
        import tempfile

        folder = Path(tempfile.mkdtemp(prefix="tackroom-"))
        (folder / "tmp").mkdir()
        return folder

    def forget_scratch(self) -> None:
        """Between two processes, no guardian is there to remove it should we be killed. Its shells go with it."""
        if passage := self.__passage:
            self.__passage = None
            passage.process.kill()
        if scratch := self.__dict__.pop("scratch", None):
            _remove(scratch)

    def write_file(self, name: str, content: str | bytes | Json) -> Path:
        """Put transient config in `scratch`. A dict is written as JSON."""
        path = self.scratch / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict):
            content = msgspec.json.encode(content)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def failure(self, detail: str, status: int | None = None, reset_at: datetime | None = None) -> TackroomError:
        """The typed error for a failed model call."""
        return failures.classify(self.setup.name, self.setup.login, self.setup.secrets.mask(detail), status, reset_at)

    async def shell(self, name: str = "bash") -> Path:
        """A program that the agent can take for this shell. Its commands run outside any `View`, and in any sandbox."""
        return (await self.__shells()).shell(name)

    async def spawn(self, launch: Launch) -> None:
        argv, env = await self.__resolve_in_view(launch)
        self.__lines = framing.Lines()
        self.process = process = Process(self.__receive, lambda: self.__ended(process))
        if recording := self.setup.recording:
            recording.begin(self.setup.id, self.setup.transport, self.options.cwd)
        log.debug("starting %s: %s", self.setup.id, argv[0])
        try:
            await process.start(argv, cwd=launch.cwd or self.options.cwd, env=env, scratch=self.scratch)
        except OSError as error:
            raise AgentExited(f"Cannot start {self.setup.name}: {error}.") from error

    async def capture(self, launch: Launch) -> Captured:
        """Run one of the agent's other commands to its end."""
        argv, env = await self.__resolve_in_view(launch)
        return await capture(argv, cwd=self.options.cwd, env=env, scratch=self.scratch)

    def send(self, message: Json) -> None:
        if recording := self.setup.recording:
            recording.write({"to_agent": message})
        if self.process and self.process.unread > framing.MAX_LINE:
            self.abandon(ProtocolError(f"{self.setup.name} has left over the limit of 128 MiB of our messages unread."))
        elif self.process:
            try:
                self.process.write(msgspec.json.encode(message) + b"\n")
            except UnicodeEncodeError as error:  # As from a folder's name.
                self.abandon(
                    InvalidInput(f"{error.object[:200]!r} is not UTF-8, so {self.setup.name} cannot be given it.")
                )

    def background(self, work: Coroutine[Any, Any, object]) -> None:
        """Run `work` until it ends or the driver closes. If it raises, the turn that started it fails."""
        turn = self.turn

        async def supervised() -> None:
            try:
                await work
            except TackroomError as error:
                turn.fail(error)
            except Exception as error:
                self.abandon(self.unreadable(error))

        task = asyncio.create_task(supervised())
        self.__tasks.add(task)
        task.add_done_callback(self.__tasks.discard)
        task.add_done_callback(lambda _: work.close())  # It may have been cancelled before its first step.

    def unreadable(self, cause: Exception) -> ProtocolError:
        """The error for a reply that cannot be done without and does not decode, or for a mistake in the driver."""
        if isinstance(cause, Drift):
            error = ProtocolError(
                f"Cannot follow {self.setup.name}'s reply ({cause}). Check it with `tackroom verify`."
            )
        else:
            log.error("the driver for %s has a bug", self.setup.id, exc_info=cause)
            error = ProtocolError(f"The driver for {self.setup.name} has a bug ({cause!r}). Please report it.")
        error.__cause__ = cause
        return error

    def abandon(self, error: TackroomError) -> None:
        """Give up on this process, and fail the turn if one is running."""
        if not self.lost.done():
            self.lost.set_result(error)
        if self.process:
            self.process.kill()
        self.turn.fail(error)

    def end_commands(self, age: float) -> None:
        """Kill what the last `age` seconds have left. Some agents kill a command's shell, but not what that started."""
        if self.process:
            self.process.end_orphans(age)
        if self.__passage:
            self.__passage.process.end_orphans(age)
        if self.setup.sandbox:
            self.setup.sandbox.end_commands(age)

    async def close(self) -> None:
        try:
            if self.process:
                await self.process.stop()
            if self.__passage:
                await self.__passage.process.stop()
            for task in self.__tasks:
                task.cancel()
            await asyncio.gather(*self.__tasks, return_exceptions=True)
        finally:
            if self.__passage:
                self.__passage.process.kill()
            if not self.lost.done():  # It had no process yet, and whoever is opening it must stop.
                self.abandon(InvalidInput(CLOSED))
            if "scratch" in self.__dict__:
                _remove(self.scratch)

    def resolve(self, launch: Launch) -> tuple[list[str], dict[str, str]]:
        """The whole command line and environment."""
        # Agents leave files in the temporary folder, so each gets one that goes when it does.
        temporary = {} if "TMPDIR" in self.options.env else {"TMPDIR": str(self.scratch / "tmp")}
        kept = {k: v for k, v in self.setup.withheld.items() if any(fnmatchcase(k, each) for each in launch.inherit)}
        merged = {**kept, **self.setup.env, **temporary, **launch.env}
        env = {name: value for name, value in merged.items() if value is not None}
        if any(env.get(name) for name in variables.PROXIES):
            env |= variables.direct_loopback(env)
        self.setup.secrets.add_named(env)
        if sandbox := self.setup.sandbox:
            env = sandbox.for_agent(env, {name: value for name, value in launch.env.items() if value is not None})
        return [*(launch.command or self.setup.command), *launch.args], env

    async def __shells(self) -> "StandIns":
        from .._sandbox.view import Passage

        if self.setup.sandbox:
            return self.setup.sandbox.shells
        if self.__passage is None:
            self.__passage = Passage(self.scratch)
            await self.__passage.open(self.setup.env.get("PATH"))
        return self.__passage.shells

    async def __resolve_in_view(self, launch: Launch) -> tuple[list[str], dict[str, str]]:
        argv, env = self.resolve(launch)
        if (wanted := launch.view) is None:
            return argv, env
        from .._sandbox import view

        sandbox, hides = self.setup.sandbox, wanted.hidden or wanted.replaced or wanted.closed
        if why := await asyncio.to_thread(view.obstacle):
            need = "keep this workspace's code from it" if hides else "give it the sandbox's shell"
            message = f"{self.setup.name} needs a mount namespace here, to {need}, but {why}"
            raise Unsupported(message, options=["sandbox" if sandbox else "project_config"])
        top = repository_folders(self.options.cwd)[0]
        for place in (each for each in (*wanted.hidden, *wanted.replaced) if each.is_relative_to(top)):
            if view.would_blank_out(place, top):
                message = f"{self.setup.name} would obey {place}, which cannot be hidden, since a link leads to it."
                raise Unsupported(f"{message} Trust it with project_config=True.", options=["project_config"])
        writable = [*(sandbox.limits.write if sandbox else ()), env.get("TMPDIR") or self.scratch / "tmp"]
        entry = view.command(
            self.scratch,
            await self.__shells() if wanted.shells else None,
            hidden=wanted.hidden,
            replaced=wanted.replaced,
            closed=wanted.closed,
            names=wanted.shells,
            path=env.get("PATH", ""),
            writable=[*writable, *([sandbox.shells.folder] if sandbox else [])],
        )
        return [*entry, *argv], env

    def __receive(self, data: bytes) -> None:
        if self.lost.done():
            return
        try:
            lines = framing.within_depth(self.__lines.feed(data))
            if self.setup.recording:
                for line in lines:
                    self.__receive_slowly(line)
            else:
                if isinstance(lines, list) and len(lines) >= _BURST:
                    del lines[: self._take_burst(lines)]
                handle_fast = self.handle_fast
                for line in lines:
                    try:
                        if handle_fast(line):
                            continue
                    except NO_DELTA:
                        pass
                    self.__receive_slowly(line)
        except TackroomError as error:
            self.abandon(error)
        except Exception as error:  # The rest of this read is lost, and the turn's end may have been in it.
            self.abandon(self.unreadable(error))
        self.turn.flush(len(data))

    def __receive_slowly(self, line: bytes) -> None:
        message = framing.decode(line)
        if not isinstance(message, dict):
            if self.process and line.strip():
                self.process.note(line + b"\n")
            return
        if recording := self.setup.recording:
            recording.write({"from_agent": message})
        try:
            with contextlib.suppress(*NO_DELTA):
                # A line that needed repair, or is being recorded, may still be a delta.
                if self.handle_fast(msgspec.json.encode(message)):
                    return
            self.handle(message)
        except Drift as error:
            log.debug("%s sent a message of an unknown shape: %s", self.setup.id, type(error).__name__)
            self.turn.emit(Unknown(message))

    def __ended(self, process: Process) -> None:
        log.debug("%s ended with %s", self.setup.id, process.exit_code)
        if self.__lines.unfinished():
            self.__receive(b"\n")
        if recording := self.setup.recording:
            recording.write({"exit": process.exit_code})
        self.exited(process)


def _remove(folder: Path) -> None:
    import shutil

    with contextlib.suppress(OSError):  # This takes no descriptor, for lack of which the start may have failed.
        (folder / "tmp").rmdir()
        folder.rmdir()
    shutil.rmtree(folder, ignore_errors=True)
