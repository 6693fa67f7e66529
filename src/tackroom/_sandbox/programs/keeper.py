"""Stays outside the sandbox for a whole session. It starts the sandbox when a command comes, and clears up after it.

The sandbox is put away when a turn leaves no process in it, so that the workspace has placeholders only while they are
needed, and the next turn's guards are up to date. If the host dies, our stdin closes, and we still clear up.
"""

import contextlib
import json
import marshal
import os
import select
import signal
import socket
import subprocess
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .guards import Guards, hiding, within
    from .supervisor import listen_for_commands
else:
    sys.path.append(os.path.dirname(__file__))
    from guards import Guards, hiding, within
    from supervisor import listen_for_commands

#: A start fails if a file that it guards is removed just then, as a test run's own `.git` or socket may be.
ATTEMPTS = 5


def say(what: str, detail: object = None) -> None:
    with contextlib.suppress(OSError):
        os.write(1, json.dumps([what, detail]).encode() + b"\n")


class Keeper:
    def __init__(self, plan: "dict[str, Any]") -> None:
        self.plan = plan
        self.guards = Guards(*plan["guards"]) if plan["guards"] else None
        self.commands = listen_for_commands()
        self.host = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.host.connect("host")
        self.sandbox: subprocess.Popen[bytes] | None = None
        self.supervisor: socket.socket | None = None
        self.orders = b""
        self.file_in_use = False

    def serve(self, wake: int) -> None:
        while True:
            watched: list[int | socket.socket] = [wake, 0, self.supervisor or self.commands]
            ready = select.select(watched, [], [])[0]
            if wake in ready:
                return
            if self.supervisor in ready:  # It speaks only when it is asked, so it has ended.
                self.put_away()
            elif self.commands in ready and not self.start():
                with contextlib.suppress(OSError):
                    self.commands.accept()[0].close()
            if 0 in ready:
                if not (more := os.read(0, 4096)):
                    return
                *orders, self.orders = (self.orders + more).split(b"\n")
                for order in orders:
                    self.obey(order)

    def obey(self, order: bytes) -> None:
        if order == b"start":
            self.start()
        elif order == b"probe":
            if self.supervisor or self.start(guarded=False):
                say("holds")
                self.rest(quietly=True)
        elif order in (b"rest", b"clear"):
            self.file_in_use = False
            self.rest() if order == b"rest" else self.put_away()
            say("rested")
        elif order == b"pause":
            self.file_in_use = True
            if self.supervisor and not self.ask(order):
                self.put_away()
            say("paused")
        else:
            self.file_in_use &= order != b"resume"
            self.tell(order)

    def tell(self, order: bytes) -> None:
        if self.supervisor:
            with contextlib.suppress(OSError):
                self.supervisor.sendall(order + b"\n")

    def ask(self, order: bytes) -> bool:
        """Whether the supervisor is still there when it has carried this out."""
        self.tell(order)
        with contextlib.suppress(OSError):
            return bool(self.supervisor and self.supervisor.recv(16))
        return False

    def start(self, *, guarded: bool = True) -> bool:
        for _ in range(ATTEMPTS):
            if self.supervisor or (failure := self.attempt(guarded)) is None:
                return True
            self.put_away(quietly=True)
        say("failed", failure)
        return False

    def attempt(self, guarded: bool) -> str | None:
        """Why the sandbox has not started."""
        plan, mounts, frozen = self.plan, list[str](), list[str]()
        # Commands own the folders in which bubblewrap makes its mount points, and it would follow a link of theirs.
        for path in plan["mount points"]:
            # The empty file that it made for one would otherwise show, if that file has gone since.
            if os.path.islink(path) or (os.path.isfile(path) and not os.path.getsize(path)):
                os.unlink(path)
        for path, target in plan["links"].items():
            with contextlib.suppress(OSError):
                os.makedirs(os.path.dirname(path), exist_ok=True)
                os.symlink(target, path)
        if self.guards and guarded:
            mounts, frozen = self.guards.erect(plan["writable"], plan["nothing"])
        for path in sockets() if self.guards else ():
            if within(path, plan["visible"]) and not within(path, frozen):
                mounts += [*hiding(path, plan["nothing"]), path]
        ours, theirs = socket.socketpair()
        with theirs, socket.create_server(("127.0.0.1", 0)) as canary:
            fds = [theirs.fileno(), self.host.fileno(), self.commands.fileno()]
            argv = [*plan["before guards"], *mounts, *plan["after guards"], *map(str, fds)]
            settings = {"canary": os.path.abspath("canary"), "canary port": canary.getsockname()[1]}
            settings |= {"guarded": frozen, "file in use": self.file_in_use, **plan["settings"]}
            try:
                self.sandbox = sandbox = subprocess.Popen(
                    argv,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.PIPE,
                    pass_fds=fds,
                    cwd="/",
                )
            except OSError as error:
                return str(error)
            theirs.close()
            assert sandbox.stdin and sandbox.stderr
            with contextlib.suppress(OSError), sandbox.stdin:
                sandbox.stdin.write(marshal.dumps(settings))
            self.supervisor = ours
            if ours.recv(16):
                return None
        return sandbox.stderr.read().decode(errors="replace").strip()

    def rest(self, *, quietly: bool = False) -> None:
        if not self.supervisor:
            return
        if not self.ask(b"rest"):
            self.put_away(quietly=quietly)
        elif self.guards and not quietly and (news := self.guards.news()):
            say("unguarded", news)

    def put_away(self, *, quietly: bool = False) -> None:
        """The guards stay up until the last process has gone."""
        if self.supervisor:
            self.supervisor.close()
        if self.sandbox:
            self.sandbox.wait()
            assert self.sandbox.stderr
            self.sandbox.stderr.close()
        was_running, self.supervisor, self.sandbox = self.sandbox, None, None
        if self.guards:
            self.guards.lower()
            if was_running and not quietly and (news := self.guards.news()):
                say("unguarded", news)


def sockets() -> list[str]:
    """A read-only mount does not stop a connection, so the sockets that this machine listens on are hidden."""
    with open("/proc/net/unix", errors="surrogateescape") as file:
        paths = {"".join(line.rstrip("\n").split(maxsplit=7)[7:]) for line in file}
    return [os.path.realpath(path) for path in paths if path.startswith("/") and os.path.exists(path)]


def remove(folder: str) -> None:
    """Commands may have left folders that even their owner cannot enter, as Go's cache does."""
    import shutil

    for parent, folders, _ in os.walk(folder):
        for name in folders:
            if not os.path.islink(path := os.path.join(parent, name)):
                with contextlib.suppress(OSError):
                    os.chmod(path, 0o700)
    shutil.rmtree(folder, ignore_errors=True)


def main(folder: str) -> None:
    wake, waker = os.pipe()
    os.set_blocking(waker, False)
    signal.set_wakeup_fd(waker)
    signal.signal(signal.SIGTERM, lambda *_: None)
    os.chdir(folder)
    with open("plan", "rb") as file:
        keeper = Keeper(marshal.load(file))
    try:
        keeper.serve(wake)
    finally:
        keeper.put_away(quietly=True)
        remove(folder)


if __name__ == "__main__":
    main(sys.argv[1])
    os._exit(0)
