"""The first process inside the sandbox. It shows that the sandbox holds, and then runs the stand-ins' commands.

On Linux it is process 1 there. So no command can signal it, it adopts every orphan, and all of them end with it.
"""

import contextlib
import fcntl
import marshal
import os
import select
import signal
import socket
import sys
import termios
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

LINUX = sys.platform == "linux"
CANNOT_RUN = 126
PR_SET_DUMPABLE = 4
KEYCTL, JOIN_SESSION_KEYRING = {"x86_64": 250, "aarch64": 219, "riscv64": 219}, 1
#: Seconds for which commands stand still for a file tool. The agent may be waiting for one of them before it uses it.
LONGEST_PAUSE = 2.0


def breach(settings: "dict[str, Any]") -> str:
    """What it can do that no command may."""
    for what, mode in (("read", "rb"), ("write", "r+b")):
        with contextlib.suppress(OSError), open(settings["canary"], mode):
            return f"a command could {what} a file outside it"
    with contextlib.suppress(OSError), socket.socket() as probe:
        probe.connect(("127.0.0.1", settings["canary port"]))
        return "a command could reach a port of this machine"
    writable = [path for path in settings["guarded"] if not os.statvfs(path).f_flag & os.ST_RDONLY]
    return f"a command could write {writable[0]}" if writable else ""


def identities(paths: list[str]) -> list[tuple[int, int]] | None:
    with contextlib.suppress(OSError):
        return [(each.st_dev, each.st_ino) for each in map(os.stat, paths)]
    return None


def processes() -> dict[int, tuple[int, float, bytes]]:
    """The session, the start in seconds since boot, and the state of each process but the first."""
    found = {}
    for name in os.listdir("/proc") if LINUX else ():
        if name.isdigit() and name != "1":
            with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
                fields = file.read().rpartition(b")")[2].split()
                found[int(name)] = int(fields[3]), int(fields[19]) / os.sysconf("SC_CLK_TCK"), fields[0]
    return found


def attempt_kill(pid: int, number: int) -> None:
    with contextlib.suppress(OSError):
        os.kill(pid, number)


def listen_for_commands() -> socket.socket:
    """In the current folder. A stand-in that finds the name can connect at once."""
    commands = socket.socket(socket.AF_UNIX)
    commands.bind("commands.new")
    commands.listen(128)
    os.rename("commands.new", "commands")
    commands.setblocking(False)
    return commands


def become(argv: list[str], env: dict[bytes, bytes], cwd: str, umask: int, streams: list[int]) -> None:
    try:
        signal.set_wakeup_fd(-1)
        for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored, signal.SIG_DFL)
        os.setsid()
        for number, fd in enumerate(streams):
            os.dup2(fd, number)
        os.closerange(3, max(streams) + 1)
        if os.isatty(0):
            with contextlib.suppress(OSError):
                fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        os.umask(umask)
        os.chdir(cwd)
        os.execve(argv[0], argv, env)
    except (OSError, ValueError) as error:
        os.write(2, f"The sandbox could not run this command: {error}\n".encode(errors="replace"))
    finally:
        os._exit(CANNOT_RUN)


class Supervisor:
    """Runs each stand-in's command as its own child, for as long as `orders` stays open."""

    def __init__(self, orders: int, commands: socket.socket) -> None:
        self.orders, self.commands = orders, commands
        #: The stand-in of each command that is running, by the command's process id.
        self.running: dict[int, socket.socket] = {}
        #: Without a list of processes, the groups are all that we know of what a command has left.
        self.groups: set[int] = set()
        #: Files that ask for attention when the guards may have changed.
        self.alarms: list[int] = []

    def serve(self) -> None:
        wake, waker = os.pipe()
        os.set_blocking(waker, False)
        signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # Process 1 gets only the signals that it handles.
        while True:
            watched: list[int | socket.socket] = [wake, self.orders, self.commands, *self.running.values()]
            ready, _, alarmed = select.select(watched, [], self.alarms, self.patience())
            if (alarmed or self.commands in ready) and not self.holds():
                return  # The keeper starts the sandbox anew, for a command that still waits.
            if wake in ready:
                os.read(wake, 4096)
            self.reap()
            for pid, link in list(self.running.items()):
                if link in ready:
                    self.relay(pid, link)
            if self.orders in ready:
                orders = os.read(self.orders, 4096).splitlines()
                if not (orders and all(map(self.obey, orders))):
                    return
            if self.commands in ready:
                with contextlib.suppress(OSError, EOFError, ValueError):
                    self.start(self.commands.accept()[0])

    def patience(self) -> float | None:
        return None

    def holds(self) -> bool:
        return True

    def obey(self, order: bytes) -> bool:
        """Whether to go on."""
        return True

    def command_ended(self) -> None:
        """Called before its stand-in hears of that."""

    def start(self, link: socket.socket) -> None:
        link.setblocking(True)
        size, streams, _, _ = socket.recv_fds(link, 4, 3)
        try:
            request = b""
            while missing := int.from_bytes(size) - len(request):
                if not (more := link.recv(missing)):
                    raise EOFError
                request += more
            argv, env, cwd, umask = marshal.loads(request)
            if not (pid := os.fork()):
                become(argv, env, cwd, umask, streams)
            self.running[pid] = link
            if not LINUX:
                self.groups.add(pid)
        finally:
            for fd in streams:
                os.close(fd)

    def reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if link := self.running.pop(ended[0], None):
                    self.command_ended()
                    with link, contextlib.suppress(OSError):
                        link.send(os.waitstatus_to_exitcode(ended[1]).to_bytes(4, signed=True))

    def relay(self, pid: int, link: socket.socket) -> None:
        """Pass on the signals that the stand-in got. If it was killed, so is all that its command started."""
        numbers = b""
        with contextlib.suppress(OSError):
            numbers = link.recv(64)
        for number in numbers or [signal.SIGKILL]:
            try:
                os.killpg(pid, number)
            except OSError:  # It has yet to make its group.
                attempt_kill(pid, number)
        if not numbers:
            self.running.pop(pid).close()
            for other, (session, _, _) in processes().items():
                if session == pid:
                    attempt_kill(other, signal.SIGKILL)


class Inside(Supervisor):
    """One in a sandbox, where every process that it can see is a command's."""

    def __init__(self, keeper: int, commands: socket.socket, settings: "dict[str, Any]", sweeps: bool) -> None:
        super().__init__(keeper, commands)
        self.settings, self.sweeps = settings, sweeps
        self.guards = identities(settings["guarded"])
        self.alarms = [os.open("/proc/self/mountinfo", os.O_RDONLY)] if LINUX else []
        #: Whether one of the agent's file tools is under way, and when the pause for it began.
        self.file_in_use: bool = settings["file in use"]
        self.paused: float | None = None

    def holds(self) -> bool:
        """A mount falls away when its file is replaced from outside, as an editor does to save it."""
        if self.guards is not None and identities(self.settings["guarded"]) == self.guards:
            return True
        if os.getpid() == 1:
            attempt_kill(-1, signal.SIGKILL)
        return False

    def obey(self, order: bytes) -> bool:
        verb, _, number = order.partition(b" ")
        if verb == b"end":
            while late := [pid for pid, (_, start, _) in processes().items() if start >= float(number)]:
                for pid in late:
                    attempt_kill(pid, signal.SIGKILL)
                time.sleep(0.005)
                self.reap()
            return True
        self.file_in_use = verb == b"pause"
        self.pause() if self.file_in_use else self.resume()
        if verb == b"rest" and LINUX and not processes():
            return False
        if verb != b"resume":
            os.write(self.orders, b"busy\n")
        return True

    def command_ended(self) -> None:
        if self.file_in_use:
            self.pause()
        for parent, folders, files in os.walk(self.settings["shared"]) if self.sweeps else ():
            for path in (os.path.join(parent, name) for name in (*folders, *files)):
                if os.path.islink(path):
                    with contextlib.suppress(OSError):
                        os.unlink(path)

    def pause(self) -> None:
        """No command may swap a file for a link between our look at it and the agent's use of it.

        Shells stop first and go on last, or one with job control would take its job for suspended.
        """
        if os.getpid() != 1 or not processes():
            return
        for _ in range(200):
            awake = {pid: session for pid, (session, _, state) in processes().items() if state not in b"TtZ"}
            if not awake:
                break
            for pid, session in awake.items():
                if pid == session or session not in awake:
                    attempt_kill(pid, signal.SIGSTOP)
            time.sleep(0.0005)
        attempt_kill(-1, signal.SIGSTOP)
        self.paused = time.monotonic()

    def resume(self) -> None:
        if self.paused is not None:
            for pid in sorted(processes(), reverse=True):
                attempt_kill(pid, signal.SIGCONT)
        self.paused = None

    def patience(self) -> float | None:
        if self.paused is not None and (left := self.paused + LONGEST_PAUSE - time.monotonic()) > 0:
            return left
        self.resume()
        return None


def harden(settings: "dict[str, Any]") -> bool:
    """Whether the kernel keeps links out of the shared folder."""
    import ctypes

    if TYPE_CHECKING:
        from .links import allow_only_in
    else:
        sys.path.append(os.path.dirname(__file__))
        from links import allow_only_in

    libc = ctypes.CDLL(None)
    libc.prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)  # Or a command could take our sockets through /proc.
    if keyctl := KEYCTL.get(os.uname().machine):
        libc.syscall(keyctl, JOIN_SESSION_KEYRING, None)  # An empty one, in place of the user's.
    return allow_only_in(libc, settings["links allowed"])


def main(keeper: int, host: int, commands: int) -> None:
    for each in (keeper, host, commands):
        os.set_inheritable(each, False)
    settings = marshal.load(sys.stdin.buffer)
    no_links = LINUX and harden(settings)
    if problem := breach(settings):
        sys.exit(f"It does not hold: {problem}")
    # A socket stays in the network that it was made in, so the host can accept on these from outside.
    with socket.socket(fileno=host) as door:
        for port in settings["ports"]:
            with contextlib.suppress(PermissionError), socket.create_server(("127.0.0.1", port)) as listener:
                socket.send_fds(door, [b"listener"], [listener.fileno()])
    supervisor = Inside(keeper, socket.socket(fileno=commands), settings, sweeps=not no_links)
    os.write(keeper, b"ready\n")
    try:
        supervisor.serve()
    finally:
        for group in supervisor.groups:
            attempt_kill(-group, signal.SIGKILL)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
    os._exit(0)
