import tracemalloc

import pytest

import tackroom
from tackroom._events import to_json
from tests.faults.rig import one_dialect, text_of


async def test_long_lines_are_delivered(puppet):
    sizes = [70_000, 16 * 2**20] + [64 * 2**20] * (puppet.dialect == "acp")
    events, result = await puppet.play(f"for size in {sizes}: say(b'x' * size)\nend()")
    assert [len(event.text) for event in events if isinstance(event, tackroom.TextDelta)] == sizes
    assert len(result.text) == sum(sizes)


@one_dialect
async def test_an_endless_line_is_refused_in_bounded_memory(puppet):
    tracemalloc.start()
    try:
        with pytest.raises(tackroom.ProtocolError, match="128 MiB") as caught:
            await puppet.play("say('Before')\nwhile True: write(b'x' * 2**20)")
        assert tracemalloc.get_traced_memory()[1] < 160 * 2**20
    finally:
        tracemalloc.stop()
    assert caught.value.partial.text == "Before"


@pytest.mark.parametrize("line", ["deep + b'\\n'", "delta('x').replace(b'{', b'{\"extra\":' + deep + b',', 1)"])
async def test_deep_nesting_is_refused(puppet, line):
    with pytest.raises(tackroom.ProtocolError, match="nested past the limit"):
        await puppet.play(f"deep = b'[' * 100_000 + b']' * 100_000\nwrite({line})")


@one_dialect
async def test_the_limit_on_nesting_is_exact_and_ignores_text(puppet, tmp_path):
    code = "write(b'{{\"a\":' * {0} + b'1' + b'}}' * {0} + b'\\n')\nwrite(delta('\"[' * 2000))\nend()"
    assert (await puppet.play(code.format(500), record=tmp_path / "wire"))[1].text == '"[' * 2000
    with pytest.raises(tackroom.ProtocolError, match="limit of 500 levels"):
        await puppet.play(code.format(501))


NOISE = [
    b"Welcome to the agent!",
    b"\x1b[32mready\x1b[0m",
    b"{ level: 'info' }",
    b"42",
    b"null",
    b'"text"',
    b"[1]",
    b"",
    b"\xff\xfe\x00",
    b'{"cut": "sho',
]


async def test_noise_between_messages_is_skipped(puppet):
    chatter = f"for line in {NOISE}: write(line + b'\\n')"
    events, result = await puppet.play(f"say('a')\n{chatter}\nsay('b')\nend()", env={"PUPPET_START": chatter})
    assert result.text == "ab"
    assert not [event for event in events if isinstance(event, tackroom.Unknown)]


async def test_noise_is_kept_for_diagnostics(puppet):
    with pytest.raises(tackroom.AgentExited) as caught:
        await puppet.play("write(b'Please update to go on\\n'); exit(1)")
    assert "Please update to go on" in caught.value.stderr


async def test_escapes_around_a_message_are_dropped(puppet):
    prefixes = [b"\x1b]0;title\x07", b"\x1b]0;{title}\x1b\\", b"\x1b[2K\r", b"\x1b[?25l\x1b[0m", b"\xef\xbb\xbf", b"  "]
    code = f"""
for prefix in {prefixes}: write(prefix + delta('x'))
write(delta('y')[:-1] + b'\\x1b[0m\\n')
write(b''.join(b'\\x1b]0;done\\x07' + lines([message]) for message in wire.end()))
"""
    assert (await puppet.play(code))[1].text == "x" * len(prefixes) + "y"


async def test_damaged_text_arrives_and_can_be_printed(puppet):
    code = r"""
say(b'a\xe2\x80\xa8b'); say(b'c\xffd'); say(b'e\\ud83df'); say(b'g\\ude00h'); say(b'\\ud83d\\ude00'); say(b'\\u0000')
write(delta('i').replace(b'\n', b'\r\n'))
line = delta(b'\xf0\x9f\x98\x80')
cut = line.index(b'\x98')
write(line[:cut]); sleep(0.05); write(line[cut:])
write(lines(wire.end()).replace(b'\n', b'\r\n'))
"""
    events, result = await puppet.play(code)
    assert result.text == text_of(events) == "a\u2028bc\ufffdde\ufffdfg\ufffdh😀\0i😀"
    assert all(to_json(event) for event in events)


async def test_a_last_line_needs_no_newline(puppet):
    assert (await puppet.play("say('All'); write(lines(wire.end())[:-1]); exit(0)"))[1].text == "All"
