"""What an agent takes for its shell. It has the supervisor run the real one, and ends as that does.

It starts for every command, so it imports only modules that are built in.
"""

import marshal
import posix
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal as _signal
    import socket as _socket
else:
    import _signal
    import _socket

CANNOT_RUN = 126
FORWARDED = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGWINCH")


def give_up_terminal() -> None:
    """A terminal controls one session. The command needs it for job control, and to be sent Ctrl-C."""
    if posix.isatty(0) and posix.getsid(0) == posix.getpid():
        import fcntl
        import termios

        _signal.signal(_signal.SIGHUP, _signal.SIG_IGN)
        try:  # noqa: SIM105
            fcntl.ioctl(0, termios.TIOCNOTTY)
        except OSError:
            pass


def visible(env: dict[bytes, bytes], rules: dict[str, dict[bytes, bytes]]) -> dict[bytes, bytes]:
    """Secrets are dropped here, outside, so that nothing inside ever holds them."""

    def secret(name: bytes, value: bytes) -> bool:
        if name in rules["inherited"] and rules["inherited"][name] == value:
            return False
        hidden = name in rules["withheld"] or any(word in name.upper() for word in rules["secret words"])
        return hidden or any(each in value for each in rules["secrets"])

    return {name: value for name, value in env.items() if not secret(name, value)} | rules["set"] if rules else env


def send(link: "_socket.socket", data: bytes, fds: list[int]) -> None:
    packed = b"".join(fd.to_bytes(4, sys.byteorder) for fd in fds)
    link.sendmsg([data], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, packed)])


def wait_for_host() -> None:
    """A file tool was allowed before this command ended. The agent must wait until the host has looked again."""
    for name in FORWARDED:
        _signal.signal(getattr(_signal, name), _signal.SIG_IGN)
    closed, handed = posix.pipe()
    door = _socket.socket(_socket.AF_UNIX, _socket.SOCK_DGRAM)
    door.connect("host")
    send(door, b"ended", [handed])
    posix.close(handed)
    posix.read(closed, 1)


def main(folder: str, shell: str) -> None:
    with open(f"{folder}/variables", "rb") as file:
        env = visible(posix.environ, marshal.load(file))
    argv, cwd = [shell, *sys.argv[1:]], posix.getcwd()
    posix.umask(umask := posix.umask(0))
    runs, token = posix.open(f"{folder}/runs", posix.O_WRONLY | posix.O_APPEND), posix.urandom(8)
    posix.write(runs, marshal.dumps((token, argv)))
    give_up_terminal()

    link = _socket.socket(_socket.AF_UNIX)
    posix.chdir(folder)  # A socket's path may be only about 100 bytes long.
    for _ in range(3000):  # The keeper starts beside the agent, and may not be listening yet.
        if posix.access("commands", posix.F_OK) or not posix.access("plan", posix.F_OK):
            break
        __import__("time").sleep(0.01)
    link.connect("commands")
    request = marshal.dumps((argv, env, cwd, umask))
    send(link, len(request).to_bytes(4), [0, 1, 2])
    link.sendall(request)
    for name in FORWARDED:
        _signal.signal(getattr(_signal, name), lambda number, _: link.send(bytes([number])))

    reply = link.recv(4)
    posix.write(runs, marshal.dumps((token, None)))
    if posix.access("file in use", posix.F_OK):
        wait_for_host()
    if not reply:
        raise ConnectionError("it was ended, as it is when a protected file changes outside. Try again")
    if (code := int.from_bytes(reply, signed=True)) < 0:
        if -code != _signal.SIGKILL:
            _signal.signal(-code, _signal.SIG_DFL)
        posix.kill(posix.getpid(), -code)
    posix._exit(code if code >= 0 else 128 - code)


def run(folder: str, shell: str) -> None:
    try:
        main(folder, shell)
    except OSError as error:
        print(f"The sandbox could not run this command: {error}", file=sys.stderr, flush=True)
        posix._exit(CANNOT_RUN)


def run_in_view(folder: str, real: str, names: list[str], writable: list[str]) -> None:
    """For one that is mounted over the system's shell. A launcher or an MCP server may be a script, and no command."""
    import os

    called = sys.argv[0]
    operands = [word for word in sys.argv[1:] if not word.startswith("-")]
    options = sys.argv[1 : sys.argv.index(operands[0], 1)] if operands else []
    is_script = operands and os.path.isfile(operands[0]) and set("".join(options)).isdisjoint("cs")
    if is_script:
        places = (os.path.abspath(operands[0]), os.path.realpath(operands[0]))
        is_script = not any(place.startswith(each + "/") for place in places for each in writable)
    if is_script or os.path.basename(called) not in names:  # On some systems `sh` is a link to bash.
        for ignored in (_signal.SIGPIPE, _signal.SIGXFSZ):
            _signal.signal(ignored, _signal.SIG_DFL)
        os.execv(real, sys.argv)
    run(folder, os.path.abspath(called))
