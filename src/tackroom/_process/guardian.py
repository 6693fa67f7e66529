"""The parent of every child that we start on POSIX. It is run as a script, with `python -I -S`.

On Linux it is a subreaper: every orphan among the child's descendants becomes its own child. It signals only its own
children, which it has not yet reaped, so it never hits a reused pid, and it stays until none is left.

It talks to the host over a socket. First comes the job (a length, then marshalled data), which keeps the arguments
and the environment as they were given. Then the host may send `stop GRACE` and `orphans SINCE`, and is sent
`started PID`, then `failed ERRNO` or `exited CODE`. If the host dies, everything is ended and the scratch folder goes.

Given the host's pid after the socket, it guards nothing itself, and forks a guardian for each request (`forking.py`).

Start-up delays the agent, so this imports as little as it can.
"""

import _signal as signal  # type: ignore[import-not-found]
import marshal
import os
import select
import sys
import time

LINUX = sys.platform == "linux"
PR_SET_CHILD_SUBREAPER = 36
SYS_PIDFD_OPEN = 434
PF_EXITING = 4
GRACE_WITHOUT_HOST = 1.0
GRACE_AFTER_EXIT = 0.2

if LINUX:
    import ctypes

    libc = ctypes.CDLL(None)


def children() -> dict[int, float]:
    """Our children, each with its start in seconds since boot."""
    found = {}
    for name in os.listdir("/proc") if LINUX else ():
        if name.isdigit():
            try:
                with open(f"/proc/{name}/stat", "rb", buffering=0) as stat:
                    fields = stat.read().rpartition(b")")[2].split()
            except OSError:
                continue
            if fields and int(fields[1]) == os.getpid():
                found[int(name)] = int(fields[19]) / os.sysconf("SC_CLK_TCK")
    return found


def is_exiting(pid: int) -> bool:
    """A dying process closes its files one by one, so its child may see the end of stdin long before we hear of it."""
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as stat:
            return bool(int(stat.read().rpartition(b")")[2].split()[6]) & PF_EXITING)
    except OSError:
        return LINUX and not exists(pid)


def exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True


def attempt(action, *arguments) -> None:  # type: ignore[no-untyped-def]
    """For calls whose target may be gone already."""
    try:  # noqa: SIM105
        action(*arguments)
    except OSError:
        pass


class Guardian:
    def __init__(self, host: int, child: int) -> None:
        self.host = host
        self.child = child
        self.running = True
        self.deadline: float | None = None
        self.warned: set[int] = set()

    def stop(self, grace: float) -> None:
        deadline = time.monotonic() + grace
        if self.deadline is None and (self.running or not LINUX):
            attempt(os.killpg, self.child, signal.SIGTERM)
            self.warned.add(self.child)
        self.deadline = deadline if self.deadline is None else min(self.deadline, deadline)

    def reap(self) -> bool:
        """Collect the children that have ended, and say whether any is left."""
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if pid == 0:
                return True
            if pid == self.child:
                self.running = False
                attempt(os.write, self.host, b"exited %d\n" % os.waitstatus_to_exitcode(status))
                if self.deadline is None:
                    self.stop(GRACE_AFTER_EXIT)

    def press(self, deadline: float) -> None:
        """Warn each child once, and kill them all when the time is up."""
        late = time.monotonic() >= deadline
        if late and self.running:
            attempt(os.killpg, self.child, signal.SIGKILL)
        for pid in children():
            if late or pid not in self.warned:
                self.warned.add(pid)
                attempt(os.kill, pid, signal.SIGKILL if late else signal.SIGTERM)

    def end_orphans(self, since: float) -> None:
        spared = {self.child}
        while orphans := [pid for pid, start in children().items() if start >= since and pid not in spared]:
            for pid in orphans:
                try:
                    os.kill(pid, signal.SIGKILL)
                    os.waitpid(pid, 0)
                except OSError:
                    spared.add(pid)

    def watch(self, wake: int, host_pidfd: int | None) -> bool:
        """Run until no child is left, and say whether the host is still there."""
        # The socket alone is not enough: a forked copy of the host keeps it open.
        hosts = [self.host] if host_pidfd is None else [self.host, host_pidfd]
        poll = select.poll()
        for fd in (wake, *hosts):
            poll.register(fd, select.POLLIN)
        while self.reap():
            if self.deadline is not None:
                self.press(self.deadline)
            for fd, _ in poll.poll(None if self.deadline is None else 50):
                if fd == wake:
                    if set(os.read(wake, 4096)) - {signal.SIGCHLD}:
                        self.stop(GRACE_WITHOUT_HOST)
                elif hosts and not (fd == self.host and self.obey()):
                    while hosts:
                        poll.unregister(hosts.pop())
                    self.stop(GRACE_WITHOUT_HOST)
        if not LINUX:
            attempt(os.killpg, self.child, signal.SIGKILL)
        # An agent that ends when its stdin closes may be gone before we have heard of the host's death.
        return bool(hosts) and not any(fd == host_pidfd or flags & select.POLLHUP for fd, flags in poll.poll(0))

    def obey(self) -> bool:
        """Carry out the host's orders, and say whether there were any."""
        try:
            orders = os.read(self.host, 4096).splitlines()
        except OSError:
            return False
        for order in orders:
            verb, number = order.split()
            (self.stop if verb == b"stop" else self.end_orphans)(float(number))
        return bool(orders)


def read_exactly(fd: int, size: int) -> bytes:
    data = b""
    while len(data) < size:
        data += os.read(fd, size - len(data)) or sys.exit(1)
    return data


def open_pidfd(pid: int) -> int | None:
    """Not `os.pidfd_open`, which conda-forge's Python lacks. There is none on a kernel before 5.3."""
    fd: int = libc.syscall(SYS_PIDFD_OPEN, pid, 0) if LINUX else -1
    return fd if fd >= 0 else None


def fork_on_request(host: int, host_pid: int) -> int:
    """This returns only in a new guardian, with its socket. A request is that socket, a folder and the three pipes."""
    import _socket

    requests, host_pidfd, poll = _socket.socket(fileno=host), open_pidfd(host_pid), select.poll()
    own = [host] if host_pidfd is None else [host, host_pidfd]
    for fd in own:
        poll.register(fd, select.POLLIN)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel then reaps them.
    while host_pidfd not in dict(poll.poll()) and (rights := requests.recvmsg(1, _socket.CMSG_SPACE(5 * 4))[1]):
        line, folder, *pipes = memoryview(rights[0][2]).cast("i")
        try:
            os.fchdir(folder)
            is_guardian = os.fork() == 0
        except OSError as error:
            attempt(os.write, line, b"failed %d\n" % (error.errno or 0))
            is_guardian = False
        if is_guardian:
            os.setsid()
            requests.detach()
            for number, pipe in enumerate(pipes):
                os.dup2(pipe, number)
        else:
            os.chdir("/")
        for fd in (folder, *pipes, *(own if is_guardian else [line])):
            os.close(fd)
        if is_guardian:
            return line
    requests.close()
    attempt(os.wait)  # With the signal ignored, this lasts until all of them have gone.
    os._exit(0)


def main(host: int) -> None:
    os.set_inheritable(host, False)
    argv, env, scratch, host_pid = marshal.loads(read_exactly(host, int.from_bytes(read_exactly(host, 4))))
    host_pidfd = open_pidfd(host_pid)
    if LINUX:
        libc.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    wake, waker = os.pipe()
    os.set_blocking(waker, False)
    signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())

    try:
        child = os.posix_spawn(argv[0], argv, env, setpgroup=0, setsigdef=(signal.SIGPIPE, signal.SIGXFSZ))
    except OSError as error:
        attempt(os.write, host, b"failed %d\n" % (error.errno or 0))
        return
    os.closerange(0, 3)  # The pipes are the child's alone, so they close when it and its descendants end.
    attempt(os.write, host, b"started %d\n" % child)

    host_is_there = Guardian(host, child).watch(wake, host_pidfd)
    if scratch and (not host_is_there or is_exiting(host_pid)):
        import shutil

        shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    main(fork_on_request(*map(int, sys.argv[1:])) if sys.argv[2:] else int(sys.argv[1]))
    os._exit(0)
