"""Races between fake agents, on real git and in the real sandbox."""

import asyncio
import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import tackroom
from tackroom import AgentConfig, BudgetExceeded, Check, ChecksFailed, InvalidInput, RaceEntry, Rules, Until
from tackroom.testing import Fail, FakeAgent, Pause, Read, Say, Shell, Write
from tests.team.project import eventually
from tests.workspace.installed import SHOW_NODE, commit_project, contents, install_node, install_python, sh, write
from tests.workspace.interrupting import cancelled_as_it_writes

pytestmark = pytest.mark.usefixtures("no_leftovers")
CHECK = "grep -q right answer"
FOR_EVER = Pause(170)


@pytest.fixture
def repo(tmp_path, monkeypatch):
    write(tmp_path / "repo/answer", "none\n")
    write(tmp_path / "repo/notes", "1\n2\n3\n4\n5\n")
    commit_project(tmp_path / "repo")
    monkeypatch.chdir(tmp_path / "repo")
    yield tmp_path / "repo"
    assert not copies()


def copies():
    return list(Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").glob("tackroom/copies/*"))


def doing(command, id="fake"):
    """In each round."""
    return FakeAgent(lambda request: [Shell(command), Say("Done")], id=id)


def outcomes(entries):
    return [(entry.agent, entry.outcome) for entry in entries]


async def test_the_first_to_pass_wins_and_only_its_changes_are_applied(repo):
    sh("echo 0 >>notes; git add notes; echo mine >untracked", repo)
    slow = FakeAgent([Write("half", "done\n"), FOR_EVER], id="slow")
    right = FakeAgent(
        [Write("answer", "wrong\n"), Say("?"), Shell("echo right `cat untracked` >answer; rm src/*"), Say("!")]
    )
    broken = FakeAgent([Fail(400, "No such model")], id="broken")
    git, ended, begun = contents(repo / ".git"), {}, asyncio.Event()

    async def watch(position, news):
        if isinstance(news, RaceEntry):
            ended[position] = news.outcome
        elif position == 0 and isinstance(news, tackroom.ToolResult):
            begun.set()

    async def when_the_others_are_through(request):
        await begun.wait()
        while len(ended) < 2:
            await asyncio.sleep(0.05)
        return True

    agents = [
        slow,
        AgentConfig(right, permissions=when_the_others_are_through),
        doing("echo no >answer", "wrong"),
        broken,
    ]
    race = await tackroom.race(agents, f"Mend {repo}/answer", until=Until(CHECK, rounds=2), on_progress=watch)

    assert outcomes(race.entries) == [("slow", "stopped"), ("fake", "passed"), ("wrong", "failed"), ("broken", "error")]
    assert ended == {position: entry.outcome for position, entry in enumerate(race.entries)}
    assert race.winner == race.entries[1].result and [check.passed for check in race.winner.checks] == [False, True]
    assert race.winner.changed_files == ["answer", "src/by_pth.py"] and "+right mine" in race.winner.diff
    assert "+done" in race.entries[0].result.diff and "+no" in race.entries[2].result.diff
    assert "No such model" in str(race.entries[3].error) and str(repo) not in right.prompts[0]
    assert contents(repo / ".git") == git and (repo / "answer").read_text() == "right mine\n"
    assert sh("git status -s", repo).split() == ["M", "answer", "M", "notes", "D", "src/by_pth.py", "??", "untracked"]


@pytest.mark.parametrize("sandbox", [None, False])
def test_each_entry_tests_its_own_copy_of_what_is_installed(repo, monkeypatch, sandbox):
    install_python(repo, repo / ".venv")
    install_node(repo)
    monkeypatch.setenv("PATH", f"{repo}/.venv/bin{os.pathsep}{os.environ['PATH']}")
    before = contents(repo / ".venv")
    agents = [
        doing("echo 'def (' >src/by_pth.py; rm -r .venv/lib/*/*/dependency"),
        doing("git grep -l old | xargs sed -i s/old/new/"),
    ]
    until = Until(f"show && {SHOW_NODE} && git log -1 --format=%s", rounds=1)

    race = tackroom.race_sync(agents, "Renew", until=until, wait_for_all=True, sandbox=sandbox, permissions="allow")

    assert outcomes(race.entries) == [("fake", "failed"), ("fake", "passed")]
    assert [check.output.split() for check in race.winner.checks] == [[*["new"] * 6, "Project"]]
    assert contents(repo / ".venv") == before and sh("show", repo) == "new new new"


async def test_by_default_an_entry_cannot_reach_the_workspace_and_its_deny_rules_follow_it(repo):
    write(repo / ".env", "s3cret")
    agent = FakeAgent(
        [
            Shell(f"echo spoilt >{repo}/notes"),
            Write(repo / "notes", "x"),
            Read(".env"),
            Write("answer", "right"),
            Say(""),
        ]
    )
    seen = []
    rules = Rules(deny=[f"read:{repo}/.env"], otherwise="edit")
    before = contents(repo)
    race = await tackroom.race([agent], "Go", until=CHECK, apply=False, permissions=rules, on_event=seen.append)
    assert contents(repo) == before and "s3cret" not in repr(seen) and len(race.winner.denied) == 2
    sh("git apply", repo, input=race.winner.diff)
    assert (repo / "answer").read_text() == "right"


@pytest.mark.parametrize(
    ("edit", "error", "message"),
    [
        ("sed -i s/5/five/ notes", None, ""),
        ("sed -i s/1/uno/ notes", tackroom.TackroomError, "collide with later edits to notes. Nothing was applied"),
        ("touch veto", ChecksFailed, "Combined with the later edits to veto, `test ! -e veto` failed"),
    ],
)
async def test_where_the_workspace_has_changed_the_combined_files_are_checked(repo, edit, error, message):
    edited = []

    def edit_once(position, news):
        if isinstance(news, Check) and not edited:
            sh(edit, repo)
            edited.append(contents(repo))

    racing = tackroom.race(
        [doing("sed -i s/1/one/ notes; touch new")], "Go", until="test ! -e veto", on_progress=edit_once
    )
    if error:
        with pytest.raises(error, match=message) as raised:
            await racing
        assert contents(repo) == edited[0] and "+one" in raised.value.partial.diff
        assert outcomes(raised.value.entries) == [("fake", "passed")]
    else:
        assert len((await racing).winner.checks) == 2
        assert (repo / "notes").read_text().split() == ["one", "2", "3", "4", "five"] and (repo / "new").exists()


async def test_only_what_is_applied_can_make_an_entry_pass(repo):
    install_node(repo)
    write(repo / ".env", "mine")
    (repo / "src/deep").mkdir()
    agents = [
        doing("cd ../..; echo right >node_modules/dependency/index.js", "installed"),
        doing("cd ../..; echo right >.env", "ignored"),
        doing("cd ../..; mkdir lib; echo right >lib/needed.txt; touch beside", "new"),
    ]
    until = Until(
        "cd ../..; mkdir -p data; date >data/made; grep -qs right .env lib/* node_modules/*/index.js", rounds=1
    )
    free = {"permissions": "allow", "sandbox": False}

    race = await tackroom.race(agents, "Go", until=until, wait_for_all=True, cwd=repo / "src/deep", **free)

    assert outcomes(race.entries) == [("installed", "failed"), ("ignored", "failed"), ("new", "passed")]
    assert "passes only with changes that cannot be applied, to .env" in str(race.entries[1].error)
    assert race.winner.changed_files == ["beside", "lib/needed.txt"] and not (repo / "data").exists()
    sh(until.commands, repo / "src/deep")


async def test_when_nobody_passes_nothing_is_applied_and_the_error_has_the_work(repo):
    before = contents(repo)
    with pytest.raises(ChecksFailed, match=r"(?s)No entry passed.*a: .*exit code 1.*b: ") as raised:
        await tackroom.race(
            [doing("echo 1 >answer", "a"), doing("echo 2 >answer", "b")], "Go", until=Until(CHECK, rounds=1)
        )
    assert [entry.result.diff[-3:] for entry in raised.value.entries] == ["+1\n", "+2\n"] and contents(repo) == before


async def test_one_budget_covers_all_entries(repo):
    options = {"until": Until(CHECK, rounds=3), "sandbox": False}
    with pytest.raises(ChecksFailed) as raised:
        await tackroom.race([FakeAgent(lambda _: Say("No"))], "Go", **options)
    usage = raised.value.partial.usage
    enough_for_each = int((usage.input_tokens + usage.output_tokens) * 1.2)
    with pytest.raises(BudgetExceeded, match="The race has used"):
        await tackroom.race([FakeAgent(lambda _: Say("No"))] * 3, "Go", token_budget=enough_for_each, **options)


async def test_a_cancelled_race_applies_nothing(repo):
    def cancel(position, news):
        if isinstance(news, tackroom.ToolResult):
            racing.cancel()

    before = contents(repo)
    agents = [FakeAgent([Write("answer", "right"), FOR_EVER]), FakeAgent([FOR_EVER])]
    racing = asyncio.create_task(tackroom.race(agents, "Go", until=CHECK, on_progress=cancel))
    with pytest.raises(asyncio.CancelledError):
        await racing
    assert contents(repo) == before


async def test_a_race_that_is_cancelled_as_it_applies_takes_that_back(repo, monkeypatch):
    before = contents(repo)
    racing = tackroom.race([doing("echo right | tee answer notes > new")], "Go", until=CHECK)
    await cancelled_as_it_writes(racing, repo / "answer", monkeypatch)
    assert contents(repo) == before


@pytest.mark.parametrize("again", ["", "; touch .env"])
async def test_what_names_the_copy_names_the_workspace_once_it_is_applied(repo, again):
    fake = doing(f"echo data=$PWD/notes > answer; ln -sfn $PWD/notes link{again}")
    check = f"grep -qx data={repo}/notes answer && test -e link"
    race = await tackroom.race([fake], "Go", until=check, permissions="allow", sandbox=False)
    assert len(race.winner.checks) == 1 + bool(again) and "copies" not in race.winner.diff
    sh(check, repo)


async def test_a_move_is_applied_whole_though_git_ignores_one_end(repo):
    write(repo / "data/tool.py", "print('mine')\n")
    sh("sleep 0.05", repo)
    moves = "mv notes data; echo 6 >> data/notes; mv data/tool.py .; echo noise > data/other"
    write(repo / "notes", "Buy oats\nMend the gate\n")
    await tackroom.race([doing(moves)], "Go", until="true")
    assert (repo / "data/notes").read_text() == "Buy oats\nMend the gate\n6\n" and not (repo / "notes").exists()
    assert (repo / "tool.py").exists() and not (repo / "data/other").exists()


@pytest.mark.parametrize(
    ("moves", "places"),
    [
        ("mv jan data; echo 'See data/' > jan", ["data/jan", "year"]),
        ("mv jan year data", ["data/jan", "data/year"]),
        ("mv jan data/old", ["jan", "year"]),
    ],
)
async def test_no_move_into_an_ignored_place_loses_the_file(repo, moves, places):
    texts = {"jan": "Oats 12\nHay 30\n", "year": "Oats 12\nHay 30\nShoes 80\n", "old": "Kept\n"}
    for path in ("jan", "year", "data/old"):
        write(repo / path, texts[Path(path).name])
    await tackroom.race([doing(moves)], "Go", until="true")
    assert all((repo / path).read_text() == texts[Path(path).name] for path in [*places, "data/old"])


def commit_sources(repo):
    for path, text in {"one": "print('one')\n", "two": "print('two')\n", "data/one": "", "data/two": ""}.items():
        write(repo / path, text)
    sh("git add one two; git -c user.name=User -c user.email=user@example.com commit -qm Sources", repo)


async def test_a_build_into_an_ignored_folder_is_no_move(repo):
    commit_sources(repo)
    await tackroom.race([doing("cp one data; rm data/two; cp two data; rm one; echo new >two")], "Go", until="true")
    assert not (repo / "one").exists() and (repo / "two").read_text() == "new\n"


async def test_a_move_onto_an_ignored_file_is_held_back_in_the_open(repo):
    commit_sources(repo)
    write(repo / "two", "print('not committed')\n")
    seen, moves = [], "mv one data; cp two data; rm two"
    await tackroom.race([doing(moves)], "Go", until="true", on_progress=lambda _, news: seen.append(news))
    assert (repo / "one").exists() and (repo / "two").exists()
    assert "It moved one, two onto an ignored file of yours" in repr(seen)


@pytest.mark.parametrize("again", ["", "; touch made.log"])
async def test_empty_folders_go_into_a_copy_and_come_out(repo, again):
    sh("mkdir -p out/mine; echo '*.log' >> .gitignore", repo)
    check = "test -d out/mine && test -d logs/today && test -d data/new"
    await tackroom.race([doing(f"mkdir -p logs/today data/new __pycache__{again}")], "Go", until=Until(check, rounds=1))
    sh(check, repo)
    assert not (repo / "__pycache__").exists() and not (repo / ".claude").exists()


@pytest.mark.parametrize(
    ("agents", "options", "message"),
    [
        ("claude", {}, "list of agents"),
        ([], {}, "list of agents"),
        (None, {"until": None}, "needs `until`"),
        (None, {"until": []}, "at least one"),
        (None, {"resume": "fake:1"}, "new conversations"),
        (None, {"cwd": ".."}, "needs a git work tree"),
        (None, {"permissions": "ask"}, "nobody would see"),
        ([AgentConfig("claude", cwd="src")], {}, "one folder"),
    ],
)
async def test_bad_input_is_named(repo, agents, options, message):
    with pytest.raises(InvalidInput, match=message):
        await tackroom.race([FakeAgent()] if agents is None else agents, "Go", **{"until": CHECK} | options)


RACE = """
import tackroom
from tackroom.testing import FakeAgent, Say, Shell
agent = FakeAgent(lambda _: [Shell("echo right >answer; while :; do touch begun; sleep 0.01; done"), Say("")])
tackroom.race_sync([agent, agent], "Go", until="true")
"""


@pytest.mark.slow
@pytest.mark.parametrize("guardians_too", [False, True])
async def test_a_killed_race_leaves_the_workspace_as_it_was_and_nothing_for_good(repo, guardians_too):
    before = contents(repo)
    (repo.parent / "tmp").mkdir()
    with subprocess.Popen(
        [sys.executable, "-c", RACE], env=os.environ | {"TMPDIR": str(repo.parent / "tmp")}
    ) as process:
        eventually(lambda: sum((each / "repo/begun").exists() for each in copies()) == 2)
        started = psutil.Process(process.pid).children(recursive=True)
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for each in [process, *(started if guardians_too else ())]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    each.send_signal(number)
    assert not psutil.wait_procs(started, timeout=60)[1] and contents(repo) == before
    assert bool(copies()) == guardians_too
    await tackroom.race([doing("true")], "Go", until="true")


KILLED_IN_THE_APPLY = """
import os, sys, tackroom
from tackroom.testing import FakeAgent, Say, Shell

def kill(event, arguments):
    if event == "os.rename" and os.fsdecode(arguments[1]) == os.path.abspath("notes"):
        os.kill(os.getpid(), 9)

sys.addaudithook(kill)
tackroom.race_sync([FakeAgent([Shell("echo right >answer; echo 6 >>notes"), Say("Done")])], "Go", until="true")
"""


@pytest.mark.slow
async def test_a_winner_that_was_half_applied_is_rolled_back_by_the_next_race(repo):
    before = contents(repo)
    assert subprocess.run([sys.executable, "-c", KILLED_IN_THE_APPLY]).returncode == -signal.SIGKILL
    assert (repo / "answer").read_text() == "right\n" and "6" not in (repo / "notes").read_text()
    await tackroom.race([doing("true")], "Go", until="grep -q none answer")
    assert contents(repo) == before
