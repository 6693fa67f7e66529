"""The delays that users feel, on the real agents. Only the model is scripted."""

import asyncio
import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from functools import partial
from pathlib import Path
from unittest import mock

from msgspec.structs import replace

import tackroom
from tackroom import AgentConfig
from tackroom._agents import registry
from tackroom._agents.prepare import prepare
from tackroom._agents.status import status
from tackroom._driver.driver import Driver
from tackroom._session.chain import fit
from tackroom.testing import ModelServer, Say

from .comparing import interleave, judge, ratio, show

#: How many times sooner than a cold one a pooled agent should give its first text.
PINNED = {
    "claude": 5,
    "codex": 2.5,
    "copilot": 5,
    "gemini": 20,
    "opencode": 20,
    "droid": 2.5,
    "pi": 5,
    "goose": 5,
    "qwen": 20,
}
ANSWER = "Piebald"
#: Seconds that a pooled agent is left alone, as it would be between runs.
SETTLE = 1


async def to_first_text(make_turn):
    began = time.perf_counter()
    async with make_turn() as turn:
        times = [time.perf_counter() async for event in turn if isinstance(event, tackroom.TextDelta)]
    assert turn.result.text == ANSWER
    return (times[0] - began) * 1000


async def cold(agent, options):
    return await to_first_text(lambda: tackroom.stream(agent, "Hello", **options))


async def warm(agent, options):
    async with tackroom.Pool(agent, **options) as pool:
        await asyncio.sleep(SETTLE)
        return await to_first_text(lambda: pool.stream("Hello"))


class Prepared(Exception):
    pass


async def bare(agent, options, recording):
    """The program as installed, with our arguments and our messages. Its config is written before the clock starts."""
    choice = fit(AgentConfig(agent, **options))
    driver = await prepare(choice.spec, choice.options)

    async def stop_short(launch):
        raise Prepared(driver.resolve(replace(launch, command=None)))

    driver.spawn = stop_short
    try:
        await driver.open()
    except Prepared as prepared:
        return await asyncio.to_thread(drive, *prepared.args[0], options["cwd"], recording)
    finally:
        await driver.close()


def reply_id(message):
    if "method" not in message:
        return message.get("id") or (message.get("response") or {}).get("request_id")
    return None


def session_in(message):
    result = message.get("result")
    return isinstance(result, dict) and (result.get("sessionId") or result.get("thread", {}).get("id"))


def drive(argv, env, cwd, recording):
    began, replies, renamed = time.perf_counter(), {}, {}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(argv, env=env, cwd=cwd, start_new_session=True, **pipes) as process:
        (patience := threading.Timer(60, process.kill)).start()
        try:
            for entry in recording:
                if "to_agent" in entry:
                    line = json.dumps(entry["to_agent"])
                    for old, new in renamed.items():
                        line = line.replace(old, new)
                    os.write(process.stdin.fileno(), line.encode() + b"\n")
                elif id := reply_id(entry.get("from_agent", {})):
                    while id not in replies:
                        if (line := next(process.stdout)).startswith(b"{"):
                            message = json.loads(line)
                            replies[reply_id(message)] = message
                    if old := session_in(entry["from_agent"]):
                        renamed[old] = session_in(replies[id])
            while ANSWER.encode() not in next(process.stdout):
                pass
            return (time.perf_counter() - began) * 1000
        except StopIteration:
            raise RuntimeError(f"{argv[0]} ended before its first text.") from None
        finally:
            patience.cancel()
            process.stdin.close()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(1)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def first_text(repeats, agents):
    (cwd := Path.home() / "project").mkdir(exist_ok=True)
    for agent in agents:
        with ModelServer(lambda request: Say(ANSWER)) as server:
            options, wire = {"cwd": cwd, "endpoint": server.endpoint}, Path.home() / "wire.jsonl"
            try:
                asyncio.run(cold(agent, {**options, "record": wire}))  # This also fills the agent's own caches.
            except tackroom.NotInstalled:
                print(f"{agent} is not installed, so it is left out. scripts/bench installs it.")
                continue
            before_text = wire.read_text().partition(ANSWER)[0].split("\n")[:-1]
            ways = {"bare": partial(bare, recording=list(map(json.loads, before_text))), "cold": cold, "warm": warm}
            trials = {name: partial(run_to_end, way, agent, options) for name, way in ways.items()}
            times = interleave(trials, repeats)
        show(f"Time to first text in ms, {agent}", times)
        extra = [ours - theirs for ours, theirs in zip(times["cold"], times["bare"], strict=True)]
        judge("cold - bare", extra, at_most=0 if agent == "codex" else 50)
        ratio(times, "cold", "warm", at_least=PINNED[agent])


def run_to_end(function, *arguments):
    return asyncio.run(function(*arguments))


def seconds(function):
    began = time.perf_counter()
    function()
    return time.perf_counter() - began


def doctor(repeats):
    firsts, starts = [], Counter()

    def command():
        began = time.perf_counter()
        with subprocess.Popen([sys.executable, "-m", "tackroom", "doctor"], stdout=subprocess.PIPE) as process:
            process.stdout.readline()
            firsts.append(time.perf_counter() - began)
            process.stdout.read()

    def counted(driver, launch, resolve=Driver.resolve):
        starts[driver.setup.id] += 1
        return resolve(driver, launch)

    command()
    trials = {id: partial(run_to_end, status, id) for id in registry.BUILT_IN} | {"doctor": command}
    with mock.patch.object(Driver, "resolve", counted):
        times = interleave({name: partial(seconds, trial) for name, trial in trials.items()}, min(repeats, 2))
    rounds = list(zip(*(times[id] for id in registry.BUILT_IN), strict=True))
    times |= {"slowest probe": list(map(max, rounds)), "all probes in turn": list(map(sum, rounds))}
    show("Seconds for each agent's probe alone, and for `tackroom doctor`", times)
    ratio(times, "doctor", "slowest probe")
    ratio(times, "doctor", "all probes in turn")
    judge("to its first row", firsts[1:], at_most=1)
    judge("most starts of one agent", [max(starts.values(), default=0) / len(rounds)], at_most=1)
