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

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

LINUX = sys.platform == "linux"
CANNOT_RUN = 126
PR_SET_DUMPABLE = 4
KEYCTL, JOIN_SESSION_KEYRING = {"x86_64": 250, "aarch64": 219, "riscv64": 219}, 1


def breach(settings: "dict[str, Any]") -> str:
    """What it can do that no command may."""
    for what, mode in (("read", "rb"), ("write", "r+b")):
        with contextlib.suppress(OSError), open(settings["canary"], mode):
            return f"a command could {what} a file outside it"
    with contextlib.suppress(OSError), socket.socket() as probe:
        probe.connect(("127.0.0.1", settings["canary port"]))
        return "a command could reach a port of this machine"
    return "" if guarded(settings) else "a command could write a protected file"


def guarded(settings: "dict[str, Any]") -> bool:
    """A mount falls away when its file is replaced from outside, as an editor does to save it."""
    try:
        return all(os.statvfs(path).f_flag & os.ST_RDONLY for path in settings["guarded"])
    except OSError:
        return False


def processes() -> dict[int, tuple[int, float]]:
    """The session and the start, in seconds since boot, of each other process in the sandbox."""
    found = {}
    for name in os.listdir("/proc") if LINUX else ():
        if name.isdigit() and name != "1":
            with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
                fields = file.read().rpartition(b")")[2].split()
                found[int(name)] = int(fields[3]), int(fields[19]) / os.sysconf("SC_CLK_TCK")
    return found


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
    def __init__(self, keeper: socket.socket, commands: socket.socket, settings: "dict[str, Any]") -> None:
        self.keeper, self.commands, self.settings = keeper, commands, settings
        #: The stand-in of each command that is running, by the command's process id.
        self.running: dict[int, socket.socket] = {}
        #: Without a list of processes, the groups are all that we know of what a command has left.
        self.groups: set[int] = set()

    def serve(self) -> None:
        wake, waker = os.pipe()
        os.set_blocking(waker, False)
        signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # Process 1 gets only the signals that it handles.
        while True:
            watched: list[int | socket.socket] = [wake, self.keeper, self.commands, *self.running.values()]
            ready = select.select(watched, [], [])[0]
            if wake in ready:
                os.read(wake, 4096)
            self.reap()
            for pid, link in list(self.running.items()):
                if link in ready:
                    self.relay(pid, link)
            if self.keeper in ready and not self.obey():
                return
            if self.commands in ready:
                if not guarded(self.settings):
                    return  # The keeper starts the sandbox anew, for the command that still waits.
                with contextlib.suppress(OSError, EOFError, ValueError):
                    self.start(self.commands.accept()[0])

    def start(self, link: socket.socket) -> None:
        link.setblocking(True)
        size, streams, _, _ = socket.recv_fds(link, 4, 3)
        try:
            argv, env, cwd, umask = marshal.loads(link.recv(int.from_bytes(size), socket.MSG_WAITALL))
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
            for other, (session, _) in processes().items():
                if session == pid:
                    attempt_kill(other, signal.SIGKILL)

    def obey(self) -> bool:
        """Carry out the keeper's orders, and say whether to go on."""
        orders = self.keeper.recv(4096).splitlines()
        for verb, _, number in (order.partition(b" ") for order in orders):
            if verb == b"end":
                while late := [pid for pid, (_, start) in processes().items() if start >= float(number)]:
                    for pid in late:
                        attempt_kill(pid, signal.SIGKILL)
                    select.select([], [], [], 0.005)
                    self.reap()
            elif LINUX and not processes():
                return False
            else:
                self.keeper.sendall(b"busy\n")
        return bool(orders)


def attempt_kill(pid: int, number: int) -> None:
    with contextlib.suppress(OSError):
        os.kill(pid, number)


def main(keeper: socket.socket, host: socket.socket, commands: socket.socket) -> None:
    for each in (keeper, host, commands):
        each.set_inheritable(False)
    settings = marshal.load(sys.stdin.buffer)
    if LINUX:
        import ctypes

        libc = ctypes.CDLL(None)
        libc.prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)  # Or a command could take our sockets through /proc.
        if keyctl := KEYCTL.get(os.uname().machine):
            libc.syscall(keyctl, JOIN_SESSION_KEYRING, None)  # An empty one, in place of the user's.
    if problem := breach(settings):
        sys.exit(f"It does not hold: {problem}")
    # A socket stays in the network that it was made in, so the host can accept on these from outside.
    with host:
        for port in settings["ports"]:
            with contextlib.suppress(PermissionError), socket.create_server(("127.0.0.1", port)) as listener:
                socket.send_fds(host, [b"listener"], [listener.fileno()])
    keeper.sendall(b"ready\n")
    supervisor = Supervisor(keeper, commands, settings)
    try:
        supervisor.serve()
    finally:
        for group in supervisor.groups:
            attempt_kill(-group, signal.SIGKILL)


if __name__ == "__main__":
    main(*(socket.socket(fileno=int(fd)) for fd in sys.argv[1:]))
    os._exit(0)
