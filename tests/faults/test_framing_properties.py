"""Framing, fed with bytes."""

import itertools
import json

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tackroom import ProtocolError
from tackroom._process.framing import Lines, decode
from tests.fuzzing import cases, fuzzer

seeded = settings(derandomize=True, deadline=None, max_examples=100, database=None)

chunks = st.lists(st.lists(st.sampled_from([b"\n", b"\r", b"a", b"\xe2\x80\xa8"]), max_size=8).map(b"".join))
any_text = st.text(st.sampled_from('a"\\udD83\n\x1b\u2028😀\ud83d\ude00'))
escapes = st.lists(st.sampled_from([b"\x1b[0m", b"\x1b[?25h", b"\x1b]0;{t}\x07", b"\x1b]2;t\x1b\\", b"\r"]), max_size=3)


@seeded
@given(chunks)
def test_lines_do_not_depend_on_where_reads_end(chunks):
    lines = Lines()
    found = [line for chunk in chunks for line in lines.feed(chunk)]
    assert [*found, lines.unfinished()] == b"".join(chunks).split(b"\n")


@seeded
@given(st.lists(st.integers(0, 10), max_size=12))
def test_a_line_is_refused_as_soon_as_it_passes_the_limit(sizes):
    lines = Lines(limit=30)
    for size, total in zip(sizes, itertools.accumulate(sizes), strict=True):
        if total > 30:
            with pytest.raises(ProtocolError):
                lines.feed(b"x" * size)
            break
        assert lines.feed(b"x" * size) == []


@seeded
@given(any_text, escapes, escapes)
def test_only_what_is_broken_is_replaced(text, before, after):
    line = b"".join([*before, json.dumps({"text": text}).encode(), *after])
    assert decode(line) == {"text": text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")}


@fuzzer
def test_any_bytes_give_a_value_that_can_be_encoded_or_a_typed_error():
    pieces = [*(bytes([byte]) for byte in b'{}[]":,\\ \r\n\x00\x07\x1b\xff\xed\xa0-e1'), b'{"a":"', b'"}', b"\\ud83d"]
    pieces += [b"\\udc00", b"\\u", b"\x1b]", b"\x1b[", b"1e999", b"9" * 5000, b"[" * 600, b"\xef\xbb\xbf", b"null"]
    for rng in cases(5000, share=0.1):
        middle = b"".join(rng.choices(pieces, k=rng.randrange(12)))
        for line in Lines().feed(rng.choice([b"%s\n", b'{"a":"%s"}\n', b'{"a":%s}\n']) % middle):
            try:
                value = decode(line)
            except ProtocolError:
                continue
            assert msgspec.json.decode(msgspec.json.encode(value)) == value
