import asyncio
import os
import signal
import sys
import time

import psutil
import pytest

import tackroom
from tackroom._process import platform
from tackroom._process.process import capture
from tests.faults.rig import gone, long_lived, one_dialect, until
from tests.processes import children

pytestmark = pytest.mark.slow

DAEMON = "os.system('setsid env -i sleep 300 >/dev/null 2>&1 & echo $! > d.new; mv d.new daemon')"
STUBBORN = "signal.signal(signal.SIGTERM, signal.SIG_IGN); on_eof = lambda: sleep(300)"


@pytest.fixture(params=["fresh", "forked"])
def either_guardian(request, monkeypatch):
    if request.param == "forked":
        monkeypatch.setattr(platform, "UNSHARED", 0)


@one_dialect
async def test_a_stubborn_agent_is_killed_after_its_grace(puppet):
    async with puppet.session(env={"PUPPET_START": STUBBORN}) as session:
        await session.run("mark('pid', os.getpid()); end()")
        began = time.monotonic()
    assert time.monotonic() - began >= 2
    assert gone(await puppet.marked("pid"))


async def test_a_daemon_is_gone_when_the_session_closes(puppet):
    await puppet.play(f"{DAEMON}; end()")
    assert gone(await puppet.marked("daemon"))


@long_lived
async def test_a_cancel_ends_that_turns_daemons_and_no_others(puppet):
    async with puppet.session() as session:
        await session.run(f"{DAEMON}; os.rename('daemon', 'kept'); sleep(0.05); end()")
        async with session.stream(f"{DAEMON}; await_cancel()"):
            daemon = await puppet.marked("daemon")
        await until(lambda: gone(daemon))
        assert not gone(await puppet.marked("kept"))


async def test_an_exit_is_seen_while_a_descendant_holds_the_output(puppet):
    holder = "os.system('(trap \"\" TERM; exec setsid sleep 300) & echo $! > holder'); exit(1)"
    with pytest.raises(tackroom.AgentExited):
        await puppet.play(holder)
    assert gone(await puppet.marked("holder"))


@one_dialect
async def test_descendants_that_keep_forking_are_ended(puppet, either_guardian):
    hop = "hop() { echo hop >> hops; sleep 0.01; hop & }; trap '' TERM; hop"
    await puppet.play(f"os.system({hop!r}); end()")
    hops = (puppet.folder / "hops").read_text()
    await asyncio.sleep(0.2)
    assert (puppet.folder / "hops").read_text() == hops


@one_dialect
async def test_the_agent_does_not_outlive_its_guardian(puppet, either_guardian):
    with pytest.raises(tackroom.AgentExited):
        await puppet.play("mark('pid', os.getpid()); os.kill(os.getppid(), signal.SIGKILL); sleep(300)")
    pid = await puppet.marked("pid")
    await until(lambda: gone(pid))


HOST = """
import asyncio, os, pathlib, sys, time, tackroom, tackroom._process.platform
from tests.faults.rig import puppet_agent

async def main(dialect, folder, code, fork, unshared):
    tackroom._process.platform.UNSHARED = int(unshared)
    async with tackroom.session(puppet_agent(dialect, pathlib.Path(folder)), cwd=folder) as session:
        if fork and not os.fork():
            pathlib.Path(folder, "fork").write_text(str(os.getpid()))
            time.sleep(300)
        await session.run(code)

asyncio.run(main(*sys.argv[1:]))
"""


async def kill_the_host(puppet, isolated, fork=""):
    code = f"mark('pid', os.getpid()); {DAEMON}; sleep(300)"
    arguments = ["-c", HOST, puppet.dialect, puppet.folder, code, fork, str(platform.UNSHARED)]
    root = os.path.join(os.path.dirname(__file__), "../..")
    host = await asyncio.create_subprocess_exec(sys.executable, *arguments, cwd=root)
    try:
        daemon, agent = await puppet.marked("daemon"), await puppet.marked("pid")
        guardians = [each.pid for each in psutil.Process(int(agent)).parents()[: 1 if platform.UNSHARED else 2]]
        assert psutil.Process(guardians[-1]).ppid() == host.pid
        assert list(isolated.tmp.glob("tackroom*"))
    finally:
        host.kill()
    await host.wait()
    await until(lambda: gone(agent) and gone(daemon), seconds=3)
    await until(lambda: all(map(gone, guardians)))
    assert not list(isolated.tmp.glob("tackroom*"))


async def test_nothing_outlives_a_killed_host(puppet, isolated):
    await kill_the_host(puppet, isolated)


@one_dialect
async def test_a_forked_copy_of_a_killed_host_keeps_nothing_alive(puppet, isolated, either_guardian):
    try:
        await kill_the_host(puppet, isolated, fork="yes")
    finally:
        os.kill(int(await puppet.marked("fork")), signal.SIGKILL)


async def test_a_forked_guardian_passes_on_what_a_fresh_one_would(monkeypatch, tmp_path, no_leftovers):
    """Also once the program has changed its own state, and after the guardians' parent has been killed."""
    report = "umask; ulimit -c; pwd; echo $WORD; ls /proc/$$/fd; grep 'Sig[IB]' /proc/self/status; echo e >&2; exit 3"

    async def compare():
        seen = []
        for unshared in (0, 100):
            monkeypatch.setattr(platform, "UNSHARED", unshared)
            seen.append(await capture(["/bin/sh", "-c", report], cwd=tmp_path, env={"WORD": "bay"}))
        assert seen[0] == seen[1] and seen[0].exit_code == 3

    monkeypatch.setattr(platform, "UNSHARED", 0)
    holding = asyncio.create_task(capture(["/bin/sleep", "300"], cwd=tmp_path, env={}))
    await until(lambda: [parent for parent in children() if len(parent.children(recursive=True)) == 2])
    [parent] = children()
    await compare()
    before = os.umask(0o171)
    try:
        await compare()
    finally:
        os.umask(before)
    monkeypatch.setattr(platform, "UNSHARED", 0)
    with pytest.raises(FileNotFoundError, match="missing"):
        await capture(["/bin/true"], cwd=tmp_path / "missing", env={})
    second = asyncio.create_task(capture(["/bin/sleep", "300"], cwd=tmp_path, env={}))
    await until(lambda: [each for each in children() if each != parent and len(each.children(recursive=True)) == 2])
    started = psutil.Process().children(recursive=True)
    for each in children():
        each.kill()
    await until(lambda: all(each.status() == psutil.STATUS_ZOMBIE for each in children()))
    await compare()
    assert not holding.done() and not second.done()
    for task in (holding, second):
        task.cancel()
    await asyncio.wait([holding, second])
    await until(lambda: all(gone(each.pid) for each in started if each.is_running() and each.name() != "postgres"))
