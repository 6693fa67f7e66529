import asyncio
import sys

import pytest

import tackroom
from tackroom._process import framing
from tackroom._session import exchange
from tests.faults.rig import drain, gone, long_lived, one_dialect, only, until

pytestmark = pytest.mark.slow

asks = only(lambda wire: wire.permission("make"))


@pytest.mark.parametrize("how", ["cancel", "close"])
async def test_a_flood_waits_for_the_reader_and_can_be_stopped(puppet, how):
    async with puppet.session() as session, session.stream("flood(100); await_cancel()") as turn:
        await puppet.marked("sent")
        await asyncio.sleep(0.2)
        assert int(await puppet.marked("sent")) <= 2
        await (turn.cancel() if how == "cancel" else session.close())
        events, error = await drain(turn)
    assert (error, turn.result.stop_reason) == (None, "cancelled")
    assert len(events) < 20_000


@one_dialect
async def test_a_flood_that_outlasts_a_cancel_is_dropped(puppet):
    code = "say('a'); cancelled.wait(); cancelled.clear(); flood(30); send(wire.cancelled())"
    async with puppet.session() as session, session.stream(code) as turn:
        await anext(aiter(turn))
        await turn.cancel()
        assert len((await drain(turn))[0]) < 20_000


@one_dialect
async def test_a_slow_reader_is_not_a_stalled_agent(puppet):
    async with puppet.session(idle_timeout=1.5) as session, session.stream("flood(3); end()") as turn:
        await asyncio.sleep(2)
        assert (await drain(turn))[1] is None


@one_dialect
async def test_a_turn_that_waits_behind_an_unread_flood_gets_its_turn(puppet):
    async with puppet.session() as session, session.stream("flood(4); end()") as unread:
        await puppet.marked("sent")
        assert (await session.run("say('second'); end()")).text == "second"
        assert unread.result.stop_reason == "done"


@only(lambda wire: wire.agent == "pi" and not wire.one_shot)
async def test_steering_gets_through_a_flood(puppet):
    async with puppet.session() as session, session.stream("flood(4); await_cancel()") as turn:
        await puppet.marked("sent")
        async with asyncio.timeout(20):
            await turn.steer("left")


async def test_a_flood_of_stderr_leaves_a_bounded_tail(puppet):
    with pytest.raises(tackroom.AgentExited) as caught:
        await puppet.play("for _ in range(100): complain('x' * 2**20)\ncomplain('the last words'); exit(1)")
    assert caught.value.stderr.endswith("the last words\n")
    assert len(caught.value.stderr) <= 64 * 1024
    assert len(str(caught.value)) < 1000


@asks
async def test_a_cancel_answers_a_waiting_request_and_cancels_its_callback(puppet):
    asked, withdrawn = asyncio.Event(), asyncio.Event()

    async def undecided(request):
        asked.set()
        try:
            await asyncio.Future()
        finally:
            withdrawn.set()

    async with puppet.session(permissions=undecided) as session:
        async with session.stream("mark('allowed', ask('make')); await_cancel()") as turn:
            await asked.wait()
        assert (turn.result.stop_reason, turn.result.denied) == ("cancelled", [])
        assert await puppet.marked("allowed") == "False"
        assert withdrawn.is_set()
        assert (await session.run("say('next'); end()")).text == "next"


@asks
async def test_an_agent_that_dies_while_it_asks_fails_the_turn(puppet):
    with pytest.raises(tackroom.AgentExited):
        await puppet.play("send(wire.permission('make')); sleep(0.1); exit(1)", permissions="ask")


async def test_silence_ends_the_process(puppet):
    # Through a pool, so that the short limit does not apply to the start.
    async with tackroom.Pool(puppet.agent, cwd=puppet.folder) as pool, pool.session(idle_timeout=1) as session:
        with pytest.raises(tackroom.AgentStalled, match="idle_timeout") as caught:
            await session.run("mark('pid', os.getpid()); say('Half'); sleep(300)")
        assert caught.value.partial.text == "Half"
        pid = await puppet.marked("pid")
        await until(lambda: gone(pid))


@long_lived
async def test_silence_at_the_start_is_a_stall(puppet):
    with pytest.raises(tackroom.AgentStalled):
        await puppet.play("end()", env={"PUPPET_START": "sleep(300)"}, idle_timeout=0.2)


@long_lived
async def test_an_agent_that_is_deaf_to_a_cancel_is_replaced(puppet, monkeypatch):
    monkeypatch.setattr(exchange, "CANCEL_GRACE", 0.2)
    async with puppet.session() as session:
        async with session.stream("mark('pid', os.getpid())\nwhile True: say('OLD'); sleep(0.01)") as turn:
            await anext(aiter(turn))
        assert turn.result.stop_reason == "cancelled"
        assert (await session.run("say('new'); end()")).text == "new"
        assert gone(await puppet.marked("pid"))


@one_dialect
async def test_endless_chatter_meets_the_timeout(puppet):
    with pytest.raises(tackroom.TurnTimeout):
        await puppet.play("while not cancelled.wait(0.01): say('.')\nawait_cancel()", timeout=1)


@one_dialect
async def test_an_agent_that_reads_no_input_cannot_block_us(puppet):
    async with puppet.session() as session:
        await session.run("end(); os.kill(os.getpid(), signal.SIGSTOP)")
        turn = await session.stream("#" * 5_000_000).__aenter__()
        await asyncio.sleep(0.1)
    assert turn.result.stop_reason == "cancelled"


@one_dialect
async def test_an_agent_that_closes_its_output_is_ended(puppet):
    with pytest.raises(tackroom.AgentExited):
        await puppet.play("os.close(1); sleep(300)")


@only(lambda wire: wire.retry(401))
async def test_a_retried_401_fails_at_once_and_a_retried_500_does_not(puppet):
    retrying = "while not cancelled.is_set(): send(wire.retry(401)); sleep(0.05)\nawait_cancel()"
    with pytest.raises(tackroom.NotAuthenticated):
        await puppet.play(retrying)
    events, result = await puppet.play("send(wire.retry(500)); say('Back'); end()")
    assert result.text == "Back"
    assert [event.status for event in events if isinstance(event, tackroom.Retry)] == [500]


async def test_requests_from_an_agent_that_reads_no_answers_do_not_pile_up(monkeypatch):
    monkeypatch.setattr(framing, "MAX_LINE", 2**20)
    flood = """while True: print('{"id": "%s", "method": "unknown"}' % ("x" * 10_000))"""
    with pytest.raises(tackroom.ProtocolError, match="unread"):
        await tackroom.run(tackroom.AcpAgent([sys.executable, "-c", flood]), "Go")
