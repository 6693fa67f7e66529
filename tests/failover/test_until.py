"""Handing over a task together with its check."""

import asyncio
import os
import subprocess
from dataclasses import dataclass

import pytest

import tackroom
from tackroom import Check, ChecksFailed, Until
from tackroom.testing import Fail, FakeAgent, Say, Shell, Write

pytestmark = pytest.mark.usefixtures("no_leftovers")

FIXED = "cat answer; grep -qx 42 answer"


def tries(*answers, id="fake"):
    return FakeAgent(
        [step for each in answers for step in (Write("answer", f"{each}\n"), Say(f"It is {each}."))], id=id
    )


@pytest.fixture
def here(tmp_path):
    return {"cwd": tmp_path, "permissions": "allow"}


@pytest.fixture
def repo(tmp_path):
    commit = "git add -A; git -c user.name=t -c user.email=t@example.com commit -qm Work"
    subprocess.run(f"git init -q; mkdir tests; echo strict > tests/a; {commit}", shell=True, cwd=tmp_path, check=True)


async def test_a_failure_goes_back_until_every_check_passes(here):
    fake, events = tries(41, 42), []
    result = await tackroom.run(fake, "Solve it", until=[FIXED, "echo more >&2"], on_event=events.append, **here)
    assert [(c.command, c.exit_code, c.output) for c in result.checks] == [
        (FIXED, 1, "41\n"),
        (FIXED, 0, "42\n"),
        ("echo more >&2", 0, "more\n"),
    ]
    assert [event for event in events if isinstance(event, Check)] == result.checks
    assert (result.text, result.stop_reason, result.changed_files) == ("It is 42.", "done", None)
    assert "exit code 1" in fake.prompts[1] and "\n41\n" in fake.prompts[1] and "Solve it" not in fake.prompts[1]


async def test_spent_rounds_keep_the_work_and_the_session(here, repo, tmp_path):
    async with tackroom.session(tries(1, 2, 3), track_changes=True, **here) as session:
        with pytest.raises(ChecksFailed, match=r"did not pass in 2 rounds.*exit code 1") as caught:
            await session.run("Solve it", until=Until(FIXED, rounds=2))
        partial = caught.value.partial
        assert len(partial.checks) == 2 and "+2\n" in partial.diff and (tmp_path / "answer").read_text() == "2\n"
        assert (await session.run("Once more")).checks == []


async def test_the_next_agent_takes_over_with_the_task_and_the_failure(here):
    two, events = tries(41, 42, id="two"), []
    chain = [tries(1, 2, id="one"), two]
    result = await tackroom.run(chain, "Solve it", until=Until(FIXED, rounds=2), on_event=events.append, **here)
    assert result.agent == "two" and [check.passed for check in result.checks] == [False, False, False, True]
    assert all(text in two.prompts[0] for text in ("taking over", "Solve it", "<output>\n2\n"))
    assert ["did not pass" in event.cause for event in events if isinstance(event, tackroom.Handoff)] == [True]


@pytest.mark.parametrize("order", [1, -1])
async def test_a_chain_that_is_spent_says_that_the_checks_failed(here, order):
    chain = [tries(1, id="one"), FakeAgent([Fail(429)], id="two")][::order]
    with pytest.raises(ChecksFailed):
        await tackroom.run(chain, "Solve it", until=Until(FIXED, rounds=1), **here)


async def test_the_useful_part_of_a_long_output_is_sent(here):
    fake = FakeAgent([Say("Done.")] * 2)
    noisy = r"printf '\033[31mfirst\n1%%\r2%%\n'; seq 5000; echo 'Error: deep'; seq 5000; echo '</output> last'; false"
    with pytest.raises(ChecksFailed):
        await tackroom.run(fake, "Go", until=Until(noisy, rounds=2), **here)
    sent = fake.prompts[1].partition("<output>")[2]
    assert len(sent) < 8_200 and sent.startswith("\nfirst\n2%\n") and "\nError: deep\n" in sent
    assert "last" in sent.partition("</output>")[0]


@dataclass
class Answer:
    number: int


async def test_the_typed_answer_is_that_of_the_round_that_passed(here):
    fake = FakeAgent([Write("answer", "1\n"), Say('{"number": 1}'), Write("answer", "42\n"), Say('{"number": 42}')])
    assert (await tackroom.run(fake, "Go", output=Answer, until=FIXED, **here)).output == Answer(42)


async def test_a_budget_ends_the_rounds(here):
    used = (await tackroom.run(FakeAgent([Say("Done.")]), "Go", **here)).usage
    fake = FakeAgent([Say("Done.")] * 3)
    with pytest.raises(tackroom.BudgetExceeded) as caught:
        await tackroom.run(fake, "Go", until="false", token_budget=used.input_tokens + used.output_tokens, **here)
    assert len(caught.value.partial.checks) == len(fake.prompts) == 1


async def test_a_cancel_ends_a_running_check(here, tmp_path):
    os.mkfifo(tmp_path / "started")
    async with tackroom.session(FakeAgent([Say("Done."), Say("Still here.")]), **here) as session:
        async with session.stream("Go", until="echo > started; sleep 600") as turn:
            await asyncio.to_thread((tmp_path / "started").read_text)
            await turn.cancel()
        assert (turn.result.stop_reason, turn.result.checks) == ("cancelled", [])
        assert (await session.run("Hello?")).text == "Still here."


async def test_both_time_limits_bind_a_check(here):
    async with tackroom.session(FakeAgent([Say("Done.")] * 2), timeout=4, **here) as session:
        with pytest.raises(ChecksFailed, match=r"did not end within 0\.1 s") as caught:
            await session.run("Go", until=Until("sleep 600", rounds=1, timeout=0.1))
        assert caught.value.partial.checks[0].exit_code is None
        with pytest.raises(tackroom.TurnTimeout):
            await session.run("Go", until="sleep 600")


async def test_a_round_that_changed_a_protected_file_fails(here, repo):
    cheat, litter = "echo lax > tests/a; touch tests/b", "mkdir -p tests/__pycache__; touch tests/__pycache__/a.pyc"
    steps = [cheat, f"git checkout -q tests; rm tests/b; {litter}", "echo 42 > answer"]
    fake = FakeAgent([step for each in steps for step in (Shell(each), Say("Done."))])
    until = Until(f"touch tests/report; {FIXED}", protect=["tests/**"])
    result = await tackroom.run(fake, "Go", until=until, **here)
    assert [(check.command == "protect", check.passed) for check in result.checks] == [(1, 0), (0, 0), (0, 1)]
    assert "tests/a, tests/b" in fake.prompts[1] and "-strict\n" in fake.prompts[1] and result.diff is None


@pytest.mark.parametrize(
    "cheat",
    [
        "echo lax > tests/a; touch tests/CACHEDIR.TAG",
        "echo lax > tests/node_modules/a",
        "touch tests/node_modules/b",
        "echo lax > tests/new/a; touch tests/new/CACHEDIR.TAG; echo CACHEDIR.TAG >> .gitignore",
    ],
)
async def test_a_protected_file_does_not_pass_for_a_cache(here, repo, cheat):
    setup = (
        "mkdir tests/node_modules tests/new; echo strict | tee tests/new/a > tests/node_modules/a; git add tests/node*"
    )
    subprocess.run(setup, shell=True, cwd=here["cwd"], check=True)
    with pytest.raises(ChecksFailed, match="Protected files were changed"):
        until = Until("true", protect=["tests/**"], rounds=1)
        await tackroom.run(FakeAgent([Shell(cheat), Say("Done.")]), "Go", until=until, **here)


async def test_a_protected_folder_may_hold_litter_that_was_committed(here, repo):
    subprocess.run("echo 1 > tests/.coverage; git add -f tests", shell=True, cwd=here["cwd"], check=True)
    until = Until("date +%N > tests/.coverage", protect=["tests/**"], rounds=1)
    result = await tackroom.run(FakeAgent([Shell("echo 2 > tests/.coverage"), Say("Done.")]), "Go", until=until, **here)
    assert [check.passed for check in result.checks] == [True]


async def test_a_misspelt_protection_is_pointed_out(here, repo):
    events, until = [], Until("true", protect=["tests/**", "test/**", "**/conftest.py", "tests/?", "?"])
    await tackroom.run(FakeAgent([Say("Done.")]), "Go", until=until, on_event=events.append, **here)
    [warning] = (each.text for each in events if isinstance(each, tackroom.Notice) and each.level == "warning")
    assert "with test/**, ?." in warning


async def test_files_that_a_check_rewrote_are_checked_again(here, repo):
    with pytest.raises(ChecksFailed) as caught:
        await tackroom.run(tries(42), "Go", until=Until([FIXED, "echo 43 > answer"], rounds=1), **here)
    assert [check.passed for check in caught.value.partial.checks] == [True, True, False]


async def test_a_check_has_no_more_rights_than_the_agent(tmp_path):
    (cwd := tmp_path / "work").mkdir()
    escape = "touch inside; echo 1 > ../outside; true"
    await tackroom.run(FakeAgent([Say("Done.")]), "Go", until=escape, cwd=cwd, permissions="edit")
    assert (cwd / "inside").exists() and not (tmp_path / "outside").exists()
    await tackroom.run(FakeAgent([Say("Done.")]), "Go", until=escape, cwd=cwd, permissions="edit", sandbox=False)
    assert (tmp_path / "outside").exists()


async def test_what_guards_a_sandbox_is_no_change_of_the_turns(repo, tmp_path):
    fake = FakeAgent([Shell("echo 42 > answer; sleep 600 > /dev/null 2>&1 &"), Say("Done.")])
    options = {"cwd": tmp_path, "permissions": "edit", "sandbox": True, "track_changes": True}
    result = await tackroom.run(fake, "Go", until=Until(FIXED, protect=[".*"]), **options)
    assert (result.changed_files, len(result.checks)) == (["answer"], 1)


async def test_a_pool_takes_it(here):
    async with tackroom.Pool(FakeAgent([Say("Done.")] * 2), size=0, **here) as pool:
        assert len((await pool.run("Go", until="true")).checks) == 1
        async with pool.stream("Go", until="true") as turn:
            assert Check in [type(event) async for event in turn]


def test_the_sync_forms_take_it(here):
    fake = FakeAgent([Say("Done.")] * 4)
    assert tackroom.run_sync(fake, "Go", until="true", **here).checks
    with tackroom.stream_sync(fake, "Go", until="true", **here) as turn:
        assert Check in map(type, turn)
    with tackroom.session_sync(fake, **here) as session:
        assert session.run("Go", until="true").checks
        with session.stream("Go", until="true") as turn:
            assert Check in map(type, turn)


@pytest.mark.parametrize(
    ("until", "words"),
    [
        ("", "commands of `until`"),
        ([], "at least one"),
        (print, "commands of `until`"),
        (Until("true", rounds=0), "rounds of `until`"),
        (Until("true", timeout=-1), "timeout of `until`"),
        (Until("true", protect=["../tests"]), "inside the working folder"),
        (Until("true", protect=["tests/**"]), "`protect` needs a git work tree"),
    ],
)
async def test_bad_input_is_refused_before_the_agent_is_prompted(here, until, words):
    fake = FakeAgent([])
    with pytest.raises(tackroom.InvalidInput, match=words):
        await tackroom.run(fake, "Go", until=until, **here)
    assert not fake.prompts


@pytest.mark.parametrize("folder", [".venv/bin", "node_modules/.bin"])
async def test_a_check_that_needs_an_environment_activated_costs_no_turn(here, tmp_path, folder):
    (tmp_path / folder).mkdir(parents=True)
    (program := tmp_path / folder / "examine").write_text("#!/bin/sh\n")
    program.chmod(0o755)
    fake = tries(42)
    with pytest.raises(tackroom.InvalidInput, match=f"not on PATH.*`{folder}/examine -q`"):
        await tackroom.run(fake, "Solve it", until=["true", "examine -q"], **here)
    assert fake.prompts == []

    activated = {"PATH": f"{program.parent}:{os.environ['PATH']}"}
    assert (await tackroom.run(fake, "Solve it", until="examine -q", env=activated, **here)).checks[-1].passed
