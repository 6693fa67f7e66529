"""Damaged copies of what the real agents said, played to their drivers. Only our typed errors may come out."""

import asyncio
import copy
from collections import Counter

import msgspec
import pytest

import tackroom
from tackroom._driver import driver
from tackroom._events import to_json
from tests.faults.playback import CORPUS, read, two_turns
from tests.fuzzing import cases, fuzzer

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("played_back")]

ODD_VALUES = [
    None,
    True,
    0,
    -1,
    2**70,
    1e308,
    0.5,
    "",
    "x",
    "\0",
    "\ud83d",
    "/",
    "9" * 5000,
    [],
    [None],
    [[]],
    {},
    [{}],
]
ODD_BYTES = [b"\xff", b"\x1b", b"\x1b]0;", b"\n", b"\r", b'"', b"\\", b"\\ud83d", b"{", b"]", b"\0", b"[" * 2000]


def places(value):
    """Each container within `value`, with each of its keys."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def damage(entries, rng):
    entries = list(entries)
    said = [n for n, entry in enumerate(entries) if "from_agent" in entry]
    # Most cases get past the handshake, since most of a driver lies behind it.
    for n in rng.choices(said, [1 + min(n, 15) for n in said], k=rng.choice([1, 2, 5, 20])):
        other = entries[rng.choice(said)]
        if rng.random() < 0.15:
            entries[n] = other
            continue
        entries[n] = entry = copy.deepcopy(entries[n])
        if rng.random() < 0.1:
            entry["splice"] = rng.random(), rng.choice(ODD_BYTES), rng.choice([0, 1, 10])
        elif spots := list(places(entry["from_agent"])):
            container, key = rng.choice(spots)
            borrowed = [each[at] for each, at in places(other["from_agent"])]
            if rng.random() < 0.25:
                del container[key]
            else:
                container[key] = copy.deepcopy(rng.choice(borrowed if borrowed and rng.random() < 0.3 else ODD_VALUES))
    return entries


def check(events, error):
    for event in events:
        assert type(msgspec.json.decode(to_json(event), type=tackroom.Event)) is type(event)
    calls = Counter(event.id for event in events if isinstance(event, tackroom.ToolCall))
    assert calls == Counter(event.id for event in events if isinstance(event, tackroom.ToolResult))
    assert [event for event in events if isinstance(event, tackroom.Done)] == ([] if error else events[-1:])
    if error:
        msgspec.json.decode(to_json(error.partial), type=tackroom.Result[None])
        # The base driver reports even its own bugs as a ProtocolError, which must not hide them here.
        assert error.__cause__ is None or isinstance(error.__cause__, driver.Drift), repr(error.__cause__)


async def converse(entries, cwd):
    """How each of two turns ended."""
    endings = []
    for events, error in await two_turns(entries, cwd):
        check(events, error)
        endings.append(type(error).__name__ if error else events[-1].result.text)
    return endings


@pytest.mark.filterwarnings("error::DeprecationWarning")
@fuzzer
@pytest.mark.parametrize("sample", CORPUS, ids=lambda path: path.stem)
async def test_only_typed_errors_come_out(sample, tmp_path):
    stray = []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: stray.append(context))
    entries = read(sample)
    assert (await converse(entries, tmp_path))[0].endswith("Done"), "The corpus is stale: see record_corpus.py."

    endings = Counter()
    for rng in cases(25, share=1 / len(CORPUS)):
        try:
            ended = await converse(damage(entries, rng), tmp_path)
            assert not stray
        except Exception as error:
            error.add_note(f"Seed and case: {rng.name}")
            raise
        endings.update(ending if ending in tackroom.__all__ else "Done" for ending in ended)
    print(f"{sample.stem}: {dict(endings)}")


@pytest.mark.parametrize("sample", CORPUS, ids=lambda path: path.stem)
async def test_a_model_that_is_no_name_never_reaches_the_result(sample, tmp_path):
    entries = read(sample)
    for container, key in list(places([entry.get("from_agent") for entry in entries])):
        if key in ("model", "modelId") and isinstance(container[key], str):
            container[key] = 0.5
    assert len(await converse(entries, tmp_path)) == 2
