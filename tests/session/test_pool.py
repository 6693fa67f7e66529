import asyncio

import psutil
import pytest

import tackroom
from tackroom import Pool
from tackroom.testing import FakeAgent, Say, Shell, Stall, Write
from tests.faults.rig import gone, puppet_agent

pytestmark = pytest.mark.usefixtures("no_leftovers")


def agents(fake):
    """The ids of the fake's processes."""
    found = set()
    for process in psutil.Process().children(recursive=True):
        try:
            if process.cmdline() == fake.command:
                found.add(process.pid)
        except psutil.Error:
            continue
    return found


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.05)


@pytest.fixture
def fake():
    """Answers with the id of its process."""
    return FakeAgent(lambda _: [Shell("echo $PPID"), lambda request: Say(request.tool_results[-1])])


async def test_each_run_takes_a_started_agent_and_a_new_conversation(fake):
    async with Pool(fake, size=2, permissions="allow") as pool:
        started = agents(fake)
        results = await asyncio.gather(pool.run("one"), pool.run("two"))
        assert {int(result.text) for result in results} == started
        await until(lambda: len(agents(fake) - started) == 2)
        refilled = agents(fake)
        assert int((await pool.run("three")).text) in refilled - started
        assert "one" not in fake.requests[-1].text
    assert not agents(fake)


async def test_a_burst_past_its_size_starts_cold(fake):
    async with Pool(fake, size=1, permissions="allow") as pool:
        results = await asyncio.gather(*(pool.run("go") for _ in range(4)))
    assert len({result.text for result in results}) == 4


async def test_options_that_are_fixed_at_start_get_a_cold_agent(fake):
    async with Pool(fake, permissions="allow") as pool:
        [spare] = agents(fake)
        assert int((await pool.run("go", instructions="Be brief")).text) != spare
        assert fake.requests[-1].system == "Be brief"
        assert int((await pool.run("go", permissions="allow")).text) == spare


async def test_a_started_agent_takes_new_functions_and_limits(fake):
    events = []
    async with Pool(fake, size=2, permissions=lambda request: False) as pool:
        started = agents(fake)
        assert int((await pool.run("go", permissions=lambda request: True, on_event=events.append)).text) in started
        assert isinstance(events[-1], tackroom.Done)
        fake.play([Stall()])
        with pytest.raises(tackroom.TurnTimeout):
            await pool.run("go", timeout=0.2)
        assert not started & agents(fake)


async def test_one_runs_permissions_do_not_reach_the_next(tmp_path):
    fake = FakeAgent(lambda request: [Write(request.prompt, "x"), Say("Done")])
    async with Pool(fake, size=2, cwd=tmp_path, permissions=lambda request: False) as pool:
        await pool.run("allowed", permissions=lambda request: True)
        await pool.run("refused")
    assert [path.name for path in tmp_path.iterdir()] == ["allowed"]


async def test_a_dead_agent_is_replaced(fake):
    async with Pool(fake, permissions="allow") as pool:
        [dead] = agents(fake)
        psutil.Process(dead).kill()
        await until(lambda: agents(fake) - {dead})
        [replacement] = agents(fake)
        assert int((await pool.run("go")).text) == replacement


async def test_idle_agents_end_and_the_next_run_brings_them_back(fake):
    async with Pool(fake, max_idle=0.3, permissions="allow") as pool:
        await until(lambda: not agents(fake))
        pool._max_idle = 60
        assert (await pool.run("go")).stop_reason == "done"
        await until(lambda: agents(fake))


async def test_closing_ends_what_was_taken_and_what_is_starting(fake):
    pool = await Pool(fake, size=2)
    taken, _never_entered = await pool.session(), pool.session()
    await until(lambda: len(agents(fake)) > 2)
    await pool.close()
    assert not agents(fake)
    with pytest.raises(tackroom.InvalidInput, match="closed"):
        await taken.run("go")
    with pytest.raises(tackroom.InvalidInput, match="not open"):
        await pool.run("go")


async def test_a_run_waits_for_its_agents_end_only_after_a_tool_call(fake, tmp_path):
    async with Pool(fake, permissions="allow") as pool:
        assert gone((await pool.run("go")).text)

    who, lingering = "say(str(os.getpid())); end()", {"PUPPET_START": "on_eof = lambda: sleep(300)"}
    async with Pool(agent := puppet_agent("acp", tmp_path), size=2, env=lingering) as pool:
        first = await pool.run(who)
        assert not gone(first.text)
        async with tackroom.session(agent, resume=first.session_id):  # It may still have been storing that.
            assert gone(first.text)
        second = await pool.run(who)
    assert gone(second.text)


async def test_it_says_at_once_why_it_cannot_start():
    with pytest.raises(tackroom.NotInstalled):
        await Pool("codex", size=2)
    for bad in ({"size": -1}, {"max_idle": 0}, {"resume": "x"}, {"modle": "x"}):
        with pytest.raises(tackroom.InvalidInput):
            Pool(FakeAgent(), **bad)


@pytest.mark.real
@pytest.mark.parametrize("agent", ["claude", "codex"])
async def test_nothing_carries_over_on_a_real_agent(agent, real_agent, model_server, tmp_path):
    model_server.play(lambda request: Say("Noted"))
    async with Pool(real_agent(agent), size=2, cwd=tmp_path, endpoint=model_server.endpoint) as pool:
        first, second = await pool.run("Remember plum"), await pool.run("What was it?")
        assert first.session_id != second.session_id
        assert "plum" not in model_server.requests[-1].text
        await pool.run("And now?", resume=second.session_id)
    assert "What was it?" in model_server.requests[-1].text and "Noted" in model_server.requests[-1].text
