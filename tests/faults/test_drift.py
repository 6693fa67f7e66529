import pytest

import tackroom
from tackroom import Done, ToolCall, ToolResult, Unknown
from tests.faults.rig import long_lived, only, text_of


def unknown(events):
    return [event.raw for event in events if isinstance(event, Unknown)]


async def test_an_unknown_update_is_reported_and_the_turn_goes_on(puppet):
    events, result = await puppet.play("say('a'); send(wire.odd_update()); say('b'); end()")
    assert (result.text, result.stop_reason) == ("ab", "done")
    assert "heard_of" in str(*unknown(events))


async def test_an_unknown_field_is_ignored(puppet):
    code = "write(lines([*wire.text('a'), *wire.end()]).replace(b'{\"', b'{\"novel\":[{}],\"'))"
    assert (await puppet.play(code))[1].text == "a"


@only(lambda wire: wire.has_stop_reason)
async def test_an_unknown_stop_reason_is_reported_and_ends_the_turn(puppet):
    events, result = await puppet.play("say('a'); send(wire.end('never_heard_of'))")
    assert (result.text, result.stop_reason) == ("a", "done")
    assert "never_heard_of" in str(*unknown(events))


@only(lambda wire: wire.odd_request())
async def test_an_unknown_request_is_refused_at_once(puppet):
    assert (await puppet.play("send(wire.odd_request()); say(str(wire.refuses(answers.get()))); end()"))[
        1
    ].text == "True"


async def test_text_of_the_wrong_type_never_reaches_the_caller(puppet):
    events, result = await puppet.play("for odd in (7, None, ['x'], {}): send(wire.text(odd))\nsay('a'); end()")
    assert result.text == text_of(events) == "a"


@only(lambda wire: wire.agent == "codex")
@pytest.mark.filterwarnings("error::DeprecationWarning")
async def test_a_null_command_is_not_read_from_our_stdin(puppet):
    assert (await puppet.play("send(wire.tool(None)); say('a'); end()"))[1].text == "a"


async def test_an_object_that_is_no_message_is_reported(puppet):
    events, result = await puppet.play("send([{}, {'level': 'info'}, {'id': 999, 'result': 1}]); say('a'); end()")
    assert result.text == "a"
    assert {"level": "info"} in unknown(events)


async def test_every_tool_call_gets_exactly_one_result(puppet):
    for steps in ("wire.tool('make')", "wire.tool_end() + wire.tool('make') * 2 + wire.tool_end() * 2"):
        events, _ = await puppet.play(f"send({steps}); end()")
        calls, results = ([event.id for event in events if isinstance(event, kind)] for kind in (ToolCall, ToolResult))
        assert calls and calls == results
        assert isinstance(events[-1], Done)


@long_lived
async def test_a_handshake_of_the_wrong_shape_is_a_typed_error(puppet):
    garble = """
hear = wire.hear
def garbled(message):
    kind, content, replies = hear(message)
    for reply in replies:
        reply.update({key: [7] for key in ('result', 'data') if key in reply})
        reply.get('response', {}).update(response=[7])
    return kind, content, replies
wire.hear = garbled
"""
    with pytest.raises(tackroom.ProtocolError):
        await puppet.play("end()", env={"PUPPET_START": garble})


@only(lambda wire: wire.agent == "codex")
async def test_a_thread_without_an_id_is_a_typed_error(puppet):
    nameless = "result = wire.result; wire.result = lambda method: {**result(method), 'thread': {'id': ''}}"
    with pytest.raises(tackroom.ProtocolError, match="no id"):
        await puppet.play("end()", env={"PUPPET_START": nameless})
