"""Many turns side by side, each with a random fault and a random interruption, and then nothing left over."""

import asyncio
import contextlib
import random
import re
import signal
from collections import Counter

import psutil
import pytest

import tackroom
from tackroom import AgentConfig, AgentExited, Done
from tackroom._session import exchange
from tackroom._session.core import SessionCore
from tackroom.testing import Fail, Pause, Say, Shell, Think
from tests.faults.dialects import DIALECTS
from tests.faults.rig import puppet_agent, text_of
from tests.faults.soaking import SEED, length, nothing_left
from tests.processes import children

pytestmark = pytest.mark.slow

TURNS = length("TACKROOM_SOAK_TURNS", 90)
SESSIONS = max(len(DIALECTS), min(50, TURNS // 100))
REAL_TURNS = length("TACKROOM_SOAK_REAL_TURNS", 0)
REAL_AGENTS = ["claude", "codex", "copilot", "gemini", "opencode", "droid", "pi", "goose", "qwen", "kimi"]

#: What the puppet does in the middle of its text, and the error that this must cause.
FAULTS = {
    "nothing": ("pass", None),
    "noise": (r"write(b'Banner\n42\n{ a: 1 }\n\x1b]0;title\x07')", None),
    "long line": ("write(b'.' * 2**20 + b'\\n')", None),
    "drift": ("send(wire.odd_update())", None),
    "odd request": ("wire.odd_request() and (send(wire.odd_request()), answers.get())", None),
    "subagent": ("send(wire.subagent_end() or [])", None),
    "permission": ("wire.permission('make') and ask('make')", None),
    "open tool": ("send(wire.tool('make'))", None),
    "stderr": ("complain('x' * 2**20)", None),
    "daemon": ("os.system('setsid sleep 300 &')", None),
    "flood": ("send(wire.odd_update() * 1000)", None),
    "nesting": ("write(b'[' * 100_000 + b'\\n'); sleep(300)", tackroom.ProtocolError),
    "exit": ("complain('bye'); exit(3)", AgentExited),
    "cut line": ("write(delta('cut')[:-9]); exit(0)", AgentExited),
    "held pipe": ("os.system('sleep 300 &'); exit(1)", AgentExited),
    "silence": ("sleep(300)", tackroom.AgentStalled),
    "429": ("send(wire.failed(429, 'API Error: 429')); raise Over", tackroom.RateLimited),
    "500": ("send(wire.failed(500, 'API Error: 500')); raise Over", tackroom.ModelError),
    "401 again": (
        "again = wire.retry(401); send(again * 3 if again else wire.failed(401, 'API Error: 401')); "
        "again and await_cancel(); raise Over",
        tackroom.NotAuthenticated,
    ),
}
INTERRUPTIONS = {None: 12, "cancel": 2, "leave": 2, "cancel the task": 2, "kill": 1, "close": 1}
PROGRAM = """
class Over(Exception): pass
try:
    for word in {before}: say(word)
    {fault}
    for word in {after}: cancelled.is_set() or say(word)
    write(lines(wire.cancelled() if cancelled.is_set() else wire.end()) + delta('LATE') * (not wire.one_shot))
except Over: pass
"""


def kill_agent(session):
    driver = session._core.connection and session._core.connection.driver
    if driver and driver.process and not driver.process.ended.done():
        with contextlib.suppress(psutil.NoSuchProcess):
            for pid in re.findall(rb"\Astarted (\d+)\n\Z", driver.process._tree._reports):
                psutil.Process(int(pid)).send_signal(signal.SIGKILL)


def set_idle_timeout(session, seconds):
    session._core.adopt(SessionCore([AgentConfig(each, idle_timeout=seconds) for each in session.chain], {}))


async def take_turn(session, prompt, interruption, at):
    """Interrupts after `at` events. Checks what holds for every turn, and gives its text and its result or error."""
    events, turn = [], session.stream(prompt)

    async def interrupt():
        if interruption == "cancel":
            await turn.cancel()
        elif interruption == "close":
            await session.close()
        elif interruption == "kill":
            kill_agent(session)
        elif interruption == "cancel the task":
            reader.cancel()

    async def read():
        async with turn:
            while True:
                if len(events) == at:
                    if interruption == "leave":
                        return
                    await interrupt()
                events.append(await anext(turn))

    reader = asyncio.create_task(read())
    await asyncio.wait([reader], timeout=150)
    assert reader.done(), "The turn hangs."
    if not reader.cancelled() and not isinstance(reader.exception(), StopAsyncIteration | tackroom.TackroomError):
        reader.result()
    try:
        async for event in turn:
            events.append(event)
        outcome = result = turn.result
    except tackroom.TackroomError as error:
        outcome, result = error, error.partial
    assert [event for event in events if isinstance(event, Done)] == (events[-1:] if outcome is result else [])
    calls = Counter(event.id for event in events if isinstance(event, tackroom.ToolCall))
    assert calls == Counter(event.id for event in events if isinstance(event, tackroom.ToolResult))
    assert text_of(events).endswith(result.text)
    return text_of(events), outcome


def name_of(outcome):
    return outcome.stop_reason if isinstance(outcome, tackroom.Result) else type(outcome).__name__


async def soak_one(number, turns, folder, seed, endings):
    rng, dialect = random.Random(f"{seed} {number}"), list(DIALECTS)[number % len(DIALECTS)]
    (cwd := folder / f"{seed}-{number}").mkdir()
    agent = puppet_agent(dialect, cwd)

    async def slowly_allow(request):
        await asyncio.sleep(0.005)
        return True

    def fresh():
        return tackroom.session(agent, cwd=cwd, permissions="allow" if dialect == "one-shot" else slowly_allow)

    session = fresh()
    try:
        for count in range(turns):
            words = [f"{number}.{count}.{n} " for n in range(rng.randrange(1, 40))]
            cut, name = rng.randrange(len(words)), rng.choice(list(FAULTS))
            [interruption] = rng.choices(list(INTERRUPTIONS), list(INTERRUPTIONS.values()))
            fault, expected = FAULTS[name]
            await session
            set_idle_timeout(session, 0.5 if name == "silence" else 120)
            prompt = PROGRAM.format(before=words[:cut], fault=fault, after=words[cut:])
            text, outcome = await take_turn(session, prompt, interruption, rng.randrange(len(words) + 1))

            context = (dialect, number, count, name, interruption, outcome)
            whole = "".join(words[:cut] if expected else words)
            assert whole.startswith(text), context
            ending = expected.__name__ if expected else "done"
            early = {None: ending, "kill": "AgentExited"}.get(interruption, "cancelled")
            assert name_of(outcome) in (ending, early), context
            # On a busy machine, the short limit may be met before the puppet has said it all.
            if name_of(outcome) == ending and name != "silence" and (interruption != "kill" or ending == "done"):
                assert text == whole, context
            endings[name_of(outcome)] += 1
            set_idle_timeout(session, 120)
            # A kill that came too late for this turn would end the next.
            if interruption == "close" or (interruption == "kill" and not isinstance(outcome, AgentExited)):
                await session.close()
                session = fresh()
    finally:
        await session.close()


@pytest.mark.timeout(180 + TURNS)
async def test_soak(tmp_path, no_leftovers, monkeypatch):
    monkeypatch.setattr(exchange, "CANCEL_GRACE", 1)
    endings = Counter()

    async def soak(sessions, turns, seed):
        async with asyncio.TaskGroup() as group:
            for number in range(sessions):
                group.create_task(soak_one(number, turns // sessions, tmp_path, seed, endings))

    await soak(len(DIALECTS), 3 * len(DIALECTS), "warm-up")
    endings.clear()
    async with nothing_left():
        await soak(SESSIONS, TURNS, SEED)
    print(f"{endings.total()} turns, {dict(endings)}")


def real_script(request):
    tag, kind = re.findall(r"Turn (\S+) (\w+)", request.prompt)[-1]
    words = [step for n in range(12) for step in (Say(f"{tag}.{n} ", more=True), Pause(0.02))]
    first = {"plain": [], "shell": [Think("Hm"), Shell("sleep 0.2")], "fail": [Fail(400)]}[kind]
    return [*first, *words, Say("end")]


@pytest.mark.real
@pytest.mark.timeout(180 + REAL_TURNS * 20)
@pytest.mark.parametrize("agent", REAL_AGENTS if REAL_TURNS else ["claude", "codex"])
async def test_soak_a_real_agent(agent, real_agent, model_server, tmp_path):
    model_server.play(real_script)
    rng, endings = random.Random(f"{SEED} {agent}"), Counter()

    def fresh():
        return tackroom.session(real_agent(agent), cwd=tmp_path, endpoint=model_server.endpoint, permissions="allow")

    session = fresh()
    try:
        for count in range(-(-REAL_TURNS // len(REAL_AGENTS)) or 4):
            [kind] = rng.choices(["plain", "shell", "fail"], [4, 3, 1])
            interruption = rng.choice([None, *INTERRUPTIONS])
            await session
            text, outcome = await take_turn(session, f"Turn t{count} {kind}", interruption, rng.randrange(8))

            context = (count, kind, interruption, text, outcome)
            whole = "" if kind == "fail" else "".join(f"t{count}.{n} " for n in range(12)) + "end"
            ending = "ModelError" if kind == "fail" else "done"
            early = {None: ending, "kill": "AgentExited"}.get(interruption, "cancelled")
            assert name_of(outcome) in (ending, early), context
            assert text == whole if name_of(outcome) == ending else whole.startswith(text), context
            endings[name_of(outcome)] += 1
            if interruption in ("close", "kill"):
                await session.close()
                session = fresh()
    finally:
        await session.close()
    print(f"{agent}: {dict(endings)}")
    assert not children()
