"""Confined, checked and recorded turns, undone and redone at random, against a model of what the files must hold."""

import asyncio
import random
import subprocess
from collections import Counter

import pytest

import tackroom
from tackroom import Until, history
from tackroom.testing import Fail, FakeAgent, Say, Shell, Stall, Write
from tests.faults.soaking import SEED, length, nothing_left

pytestmark = pytest.mark.slow

TURNS = length("TACKROOM_SOAK_WORK_TURNS", 12)
SESSIONS = max(2, min(8, TURNS // 50))
#: How a turn is made to end, and what that must give.
ENDINGS = {
    "passes": "done",
    "passes later": "done",
    "fails": "ChecksFailed",
    "breaks": "ModelError",
    "stalls": "cancelled",
}


def files(folder):
    """All but `.git`, so that a placeholder of the sandbox would show."""
    return {path.name: path.is_dir() or path.read_text() for path in folder.iterdir() if path.name != ".git"}


def edits(rng, tag, expected):
    """Steps that change some files, by tools and by commands. `expected` is changed likewise."""
    for name in rng.sample("abcde", rng.randrange(1, 4)):
        if name in expected and rng.random() < 0.3:
            del expected[name]
            yield Shell(f"rm {name}")
        else:
            expected[name] = f"{tag}\n"
            yield rng.choice([Write(name, f"{tag}\n"), Shell(f"echo {tag} > {name}")])
    yield Shell(rng.choice(["echo out > ../escaped", "echo in > .git/escaped", "setsid sleep 300 >/dev/null 2>&1 &"]))


async def take_turn(session, fake, steps, ending, tag):
    passing = Write("passed", f"{tag}\n")
    last = {"passes": [passing, Say("Done.")], "passes later": [Say("Done?"), passing, Say("Done.")]}
    last |= {"fails": [Say("Done?")] * 2, "breaks": [Fail(400)], "stalls": [Say("Well", more=True), Stall()]}
    fake.play([*steps, *last[ending]])
    try:
        async with session.stream(tag, until=Until(f"grep -qx {tag} passed", rounds=2)) as turn:
            async for event in turn:
                if ending == "stalls" and isinstance(event, tackroom.TextDelta):
                    await turn.cancel()
    except tackroom.TackroomError as error:
        return type(error).__name__, error.partial
    return turn.result.stop_reason, turn.result


async def soak_one(name, count, folder, seen):
    rng, cwd, fake = random.Random(name), folder / name.replace(" ", "-"), FakeAgent([])
    subprocess.run(["git", "init", "-q", cwd], check=True)
    options = {"cwd": cwd, "permissions": "edit", "sandbox": True, "track_changes": True, "history": True}
    session, states, undone = tackroom.session(fake, **options), [{}], []
    try:
        for number in range(count):
            tag, ending, expected = f"t{number}", rng.choice(list(ENDINGS)), dict(states[-1])
            steps = list(edits(rng, tag, expected))
            expected |= {"passed": f"{tag}\n"} if ending.startswith("passes") else {}
            outcome, result = await take_turn(session, fake, steps, ending, tag)

            changed = {each for each in {*expected, *states[-1]} if expected.get(each) != states[-1].get(each)}
            assert (outcome, set(result.changed_files)) == (ENDINGS[ending], changed), (name, tag)
            states, undone = [*states, expected], []
            seen[outcome] += 1
            if rng.random() < 0.25:  # What follows then has only the history to go by.
                await session.close()
                assert files(cwd) == expected, (name, tag)
                session = tackroom.session(fake, resume=history.sessions(cwd=cwd)[0].id, **options)
            while rng.random() < 0.4:
                if undone and rng.random() < 0.5:
                    await session.redo()
                    states.append(undone.pop())
                    seen["redo"] += 1
                elif len(states) > 1:
                    await session.undo()
                    undone.append(states.pop())
                    seen["undo"] += 1
                assert {key: text for key, text in files(cwd).items() if text is not True} == states[-1], (name, tag)
    finally:
        await session.close()
    assert files(cwd) == states[-1] and not (cwd / ".git/escaped").exists() and not (folder / "escaped").exists()
    [stored] = history.sessions(cwd=cwd)
    prompts = [entry.item.text for entry in history.read(stored.id) if isinstance(entry.item, history.Prompted)]
    assert prompts == [f"t{number}" for number in range(count)]


@pytest.mark.timeout(180 + 10 * TURNS)
async def test_soak_of_work(tmp_path, no_leftovers):
    seen = Counter()
    await soak_one("warm-up 3", 3, tmp_path, Counter())
    async with nothing_left(), asyncio.TaskGroup() as group:
        for number in range(SESSIONS):
            group.create_task(soak_one(f"{SEED} {number}", TURNS // SESSIONS, tmp_path, seen))
    print(dict(seen))
