import asyncio

from tackroom import Done, TextDelta, ThinkingDelta, history
from tests.faults.rig import drain, long_lived, one_dialect, only, text_of


async def test_one_write_keeps_its_order_and_done_is_last(puppet):
    events, _ = await puppet.play("write(b''.join(delta(f'{n} ') for n in range(200)) + lines(wire.end()))")
    assert [event.text for event in events if isinstance(event, TextDelta)] == [f"{n} " for n in range(200)]
    assert [event for event in events if isinstance(event, Done)] == events[-1:]


@one_dialect
async def test_a_burst_of_text_takes_in_nothing_else(puppet):
    others = [
        "wire.update('agent_thought_chunk', content={'text': 'thought'})",
        "wire.update('agent_message_chunk', 'another', content={'text': 'STRAY'})",
        "wire.text('')",
        "wire.text(7)",
    ]
    seen = []
    async with puppet.session(history=True, on_event=seen.append) as session:
        for other in others:
            result = await session.run(f"write(delta('a') * 9 + lines({other}) + delta('b') * 9 + lines(wire.end()))")
            assert result.text == "a" * 9 + "b" * 9
    assert [event.text for event in seen if isinstance(event, TextDelta)] == list(result.text * len(others))
    assert [event.text for event in seen if isinstance(event, ThinkingDelta)] == ["thought"]
    [stored] = history.sessions()
    assert text_of(entry.item for entry in history.read(stored.id)) == result.text * len(others)


@long_lived
async def test_what_follows_the_end_is_in_no_turn(puppet):
    late = "write(delta('one') + lines(wire.end()) + delta('LATE'))\nsleep(0.1); say('LATER'); end(); mark('over')"
    async with puppet.session() as session:
        assert (await session.run(late)).text == "one"
        await puppet.marked("over")
        await asyncio.sleep(0.05)  # The pipe is read in this pause.
        assert (await session.run("say('two'); end()")).text == "two"


@only(lambda wire: wire.permission("make"))
async def test_a_request_between_turns_is_refused(puppet):
    async with puppet.session(permissions="allow") as session:
        await session.run("end(); await_file('idle'); mark('allowed', ask('make'))")
        (puppet.folder / "idle").touch()
        assert await puppet.marked("allowed") == "False"


@only(lambda wire: wire.subagent_end())
async def test_a_subagents_end_is_not_ours(puppet):
    _, result = await puppet.play("say('a'); send(wire.subagent_end()); sleep(0.1); say('b'); end()")
    assert result.text == "ab"


async def test_a_new_turn_holds_nothing_of_an_abandoned_one(puppet):
    endless = "while not cancelled.is_set(): say('OLD'); sleep(0.002)\nsleep(0.1); say('OLD'); send(wire.cancelled())"
    async with puppet.session() as session:
        async with session.stream(endless) as old:
            async for _ in old:
                break
            async with session.stream("say('new'); end()") as new:
                events, _ = await drain(new)
        assert (old.result.stop_reason, text_of(events), new.result.text) == ("cancelled", "new", "new")


@long_lived
async def test_an_end_that_crosses_a_cancel_leaves_the_session_usable(puppet):
    async with puppet.session() as session:
        async with session.stream("say('a'); cancelled.wait(); end()") as turn:
            async for _ in turn:
                await turn.cancel()
        assert turn.result.stop_reason == "cancelled"
        assert (await session.run("say('b'); end()")).text == "b"
