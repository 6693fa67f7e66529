"""A turn's diff, and taking the turn back."""

import asyncio
import contextlib
import hashlib
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import tackroom
from tackroom._workspace import snapshots
from tackroom._workspace.applying import Collision, apply
from tackroom._workspace.changes import Changes, FileChange, Version
from tackroom._workspace.snapshots import Snapshots
from tackroom.testing import FakeAgent, Say, Shell
from tests.workspace.interrupting import cancelled_as_it_writes

pytestmark = pytest.mark.usefixtures("no_leftovers")

GIT = "git -c user.name=t -c user.email=t@example.com -c protocol.file.allow=always"
COMMIT = f"git add -A && {GIT} commit -qm Work"
# Git reads a file again while it is as new as the index, which would hide that it trusts the older ones.
AGE = "find . -name .git -prune -o -type f -exec touch -t 202001010000 {} +"


def sh(command, cwd):
    done = subprocess.run(["bash", "-ec", command], cwd=cwd, capture_output=True)
    assert not done.returncode, done.stderr
    return done.stdout


def files(root, *, folders=True):
    found = {}
    for path in root.rglob("*"):
        name = path.relative_to(root).as_posix()
        if ".git" in name.split("/"):
            continue
        if path.is_symlink():
            found[name] = os.readlink(path)
        elif path.is_file():
            found[name] = (path.stat().st_mode, path.read_bytes())
        elif folders:
            found[name] = None
    return found


def agent(*commands):
    return FakeAgent([step for command in commands for step in (Shell(command), Say("Done."))])


def session(fake, cwd):
    return tackroom.session(fake, cwd=cwd, permissions="allow", track_changes=True)


async def recorded(cwd, command):
    taking = Snapshots(cwd)
    before = await taking.take()
    sh(command, cwd)
    return Changes.decode((await taking.changes_since(before)).encode())


@pytest.fixture
def repo(tmp_path):
    sh("git init -q repo", tmp_path)
    return tmp_path / "repo"


@pytest.mark.parametrize("algorithm", ["sha1", "sha256"])
async def test_every_kind_of_change_is_in_the_diff_and_is_taken_back(tmp_path, algorithm):
    repo, copy = tmp_path / "repo", tmp_path / "copy"
    sh(f"git init -q --object-format={algorithm} repo", tmp_path)
    sh(
        rf"""seq 30 > edited; seq 50 > renamed; echo 1 > gone; printf '\0\1' > binary; printf 'caf\xe9\n' > 'latin [1]'
        echo 1 > script; echo 1 > program; chmod +x program; ln -s edited link; ln -s gone was-link; echo 1 > file
        mkdir -p folder/deep linked empty; echo 1 > folder/deep/a; echo 1 > linked/a; echo 1 > staged; {AGE}; {COMMIT}
        echo 2 > staged; git add staged; echo 3 > staged; echo key > private; chmod 600 private; printf 'a\r\nb' > dos
        cp -a . ../copy""",
        repo,
    )
    before, git_folder = files(repo), sh("find .git -type f | sort | xargs cksum", repo)
    (tmp_path / "turn").write_text(
        r"""sed -i s/^9$/nine/ edited; mv renamed moved; rm gone program private; printf '\0\2' > binary
        printf 'th\xe9\n' > 'latin [1]'; chmod +x script; ln -sf moved link; rm was-link; echo 1 > was-link
        rm file; mkdir -p file/in; echo 2 > file/in/a; rm -r folder; echo 2 > folder; rm -r linked; ln -s file/in linked
        echo 4 > staged; printf 'a\r\nc' > dos; touch empty/new $'odd\xff\n"name'"""
    )
    fake = agent("bash ../turn", "true")
    async with session(fake, repo) as talk:
        result = await talk.run("Go")
        after = files(repo)
        assert "rename from renamed\n" in result.diff and "-9\n+nine\n" in result.diff
        assert await talk.undo() == sorted(result.changed_files)
        assert files(repo) == before
        await talk.run("And now?")
        assert "took back" in fake.prompts[1] and "edited" in fake.prompts[1]
        await talk.redo()
        assert files(repo) == after
    assert sh("find .git -type f | sort | xargs cksum", repo) == git_folder
    (tmp_path / "patch").write_bytes(result.diff.encode())
    sh("git apply ../patch", copy)
    assert files(copy, folders=False) == files(repo, folders=False)


async def test_turns_go_back_one_by_one_around_the_users_edits_until_one_collides(repo):
    sh(f"seq 30 > a; echo 1 > b; {COMMIT}", repo)
    fake = agent("sed -i s/^1$/one/ a; echo 2 > b", "sed -i s/^10$/ten/ a; touch c", "true")
    async with session(fake, repo) as talk:
        with pytest.raises(tackroom.InvalidInput, match="nothing to undo"):
            await talk.undo()
        for _ in range(3):
            await talk.run("Go")
        sh("sed -i s/^30$/mine/ a; chmod 640 a; echo mine > b", repo)
        assert await talk.undo() == ["a", "c"]
        now = files(repo)
        assert now["a"] == (0o100640, sh("echo one; seq 2 29; echo mine", repo)) and "c" not in now
        with pytest.raises(tackroom.TackroomError, match=r"Nothing was changed, because of later edits to b\.$"):
            await talk.undo()
        assert files(repo) == now
        sh("echo 2 > b", repo)
        assert await talk.undo() == ["a", "b"]
        assert [await talk.redo(), await talk.redo()] == [["a", "b"], ["a", "c"]]
        with pytest.raises(tackroom.InvalidInput, match="nothing to redo"):
            await talk.redo()


def test_a_failed_turn_can_be_taken_back_also_without_an_event_loop(repo):
    fake = agent("touch made; kill -9 $PPID")
    with tackroom.session_sync(fake, cwd=repo, permissions="allow", track_changes=True) as talk:
        with pytest.raises(tackroom.AgentExited) as caught:
            talk.run("Go")
        assert "b/made" in caught.value.partial.diff
        assert talk.undo() == ["made"] and files(repo) == {}
        assert talk.redo() == ["made"]


@pytest.mark.parametrize(
    ("rule", "content"),
    [
        ("git config core.autocrlf true", r"a\r\nb\r\nc\r\n"),
        ("git config core.autocrlf input", r"a\r\nb\nc\r\n"),
        ("echo '* text=auto' > sub/.gitattributes", r"a\r\nb\nc\r\n"),
        ("echo 'f eol=crlf' > .git/info/attributes", r"a\nb\nc\n"),
        ("echo 'f ident' > .gitattributes", r"a\n$Id: mine $\nc\n"),
        ("echo 'f filter=strip' > .gitattributes; git config filter.strip.clean 'grep -v out'", r"a\nout\nc\n"),
    ],
)
async def test_the_bytes_come_back_whatever_git_makes_of_them(repo, rule, content):
    sh(f"mkdir sub; {rule}; printf '{content}' > sub/f; {AGE}; {COMMIT}; cp -a . ../copy", repo)
    before = files(repo)
    async with session(agent("sed -i s/a/z/ f"), repo / "sub") as talk:
        result = await talk.run("Go")
        assert await talk.undo() == result.changed_files == ["f"]
    assert files(repo) == before
    (repo.parent / "patch").write_bytes(result.diff.encode())
    assert sh("git apply ../../patch; head -c 1 f", repo.parent / "copy/sub") == b"z"


async def test_a_conversion_that_is_no_longer_set_gives_no_wrong_bytes(repo):
    sh(rf"printf 'a\r\nb\r\n' > dos; printf 'a\r\nb\n' > mixed; {AGE}; git -c core.autocrlf=true add -A", repo)
    changes = await recorded(repo, "echo c | tee dos > mixed")
    await apply(changes, backwards=True)
    assert (repo / "dos").read_bytes() == b"a\r\nb\r\n" and changes.unsaved == [b"mixed"]


async def test_a_file_in_lfs_comes_back_from_its_store(repo):
    name = hashlib.sha256(b"large\n").hexdigest()
    pointer = rf"version https://git-lfs.github.com/spec/v1\noid sha256:{name}\nsize 6\n"
    store = f".git/lfs/objects/{name[:2]}/{name[2:4]}"
    sh(
        f"""echo '*.bin filter=lfs -text' > .gitattributes; echo large | tee a.bin > b.bin; mkdir -p {store}
        cp a.bin {store}/{name}; git config filter.lfs.clean "cat >/dev/null; printf '{pointer}'"; {AGE}; {COMMIT}""",
        repo,
    )
    before, changes = files(repo), await recorded(repo, "rm a.bin; touch b.bin")
    assert changes.names() == ["a.bin"]
    await apply(changes, backwards=True)
    assert files(repo) == before


async def test_the_config_of_a_repository_that_an_agent_made_runs_nothing(repo):
    plant = f"""git init -q deep; cd deep; echo '* filter=x diff=x' > .gitattributes; echo 1 > a; {COMMIT}
    for key in filter.x.clean diff.x.textconv core.fsmonitor; do git config $key 'touch ../../ran; cat'; done
    echo 2 > a"""
    async with session(agent(plant, "echo 3 > deep/a"), repo) as working:
        await working.run("Plant it")
        assert (await working.run("Change it")).changed_files == ["deep/a"]
        await working.undo()
    assert (repo / "deep/a").read_text() == "2\n" and not (repo.parent / "ran").exists()


async def test_submodules_and_commits(repo):
    sh(f"git init -q origin; cd origin; echo 1 > a; echo 1 > b; {COMMIT}", repo.parent)
    sh(f"{GIT} submodule add -q ../origin one; {GIT} submodule add -q ../origin two; echo 1 > top; {COMMIT}", repo)
    sh("echo mine > one/b", repo)
    before = files(repo)
    changes = await recorded(repo, f"rm -rf two; echo 2 | tee top one/a > one/b; (cd one; {COMMIT}); {COMMIT}")
    head = sh("git rev-parse HEAD", repo)
    await apply(changes, backwards=True)
    assert files(repo) == before and sh("git rev-parse HEAD", repo) == head


async def test_what_was_ignored_or_too_large_is_never_deleted(repo, monkeypatch):
    monkeypatch.setattr(snapshots, "LARGEST_FILE", 100)
    sh(f"printf '.env\nout/\n' > .gitignore; {COMMIT}; mkdir out; echo key | tee .env out/a > out/b", repo)
    sh("seq 100 | tee large > idle", repo)
    events = []
    fake = agent("rm .gitignore; echo more >> out/a; echo 1 >> large; git add .env")
    async with tackroom.session(fake, cwd=repo, permissions="allow", track_changes=True, on_event=events.append) as s:
        assert (await s.run("Go")).changed_files == [".gitignore", "large", "out/a"]
        assert await s.undo() == [".gitignore"]
    assert files(repo, folders=False).keys() == {".gitignore", ".env", "out/a", "out/b", "large", "idle"}
    assert any("leave out large, out/a." in event.text for event in events if isinstance(event, tackroom.Notice))


async def test_an_ignored_file_that_was_moved_outlasts_an_undo(repo):
    sh(f"printf '.env\\ndata/\\n' > .gitignore; echo 1 > a; {COMMIT}; mkdir data; echo key > .env", repo)
    sh("echo rows > data/set; echo packed > ../old; touch -t 202001010000 ../old; sleep 0.05", repo)
    if sh("stat -c %W .env", repo).strip() == b"0":
        pytest.skip("This file system does not know when a file was made.")
    async with session(agent("mv .env config; mv data/set .; mv a b; cp -p ../old ."), repo) as working:
        result = await working.run("Tidy up")
        assert result.changed_files == ["a", "b", "config", "old", "set"] and "key" not in result.diff
        await working.undo()
    assert files(repo, folders=False).keys() == {".gitignore", "a", "config", "set"}


@pytest.mark.parametrize(
    ("turn", "stays"),
    [
        ("mv data/tool.py .; echo more >> tool.py", "tool.py"),
        ("mv data/tool.py .; sed -i s/line.1$/first/ tool.py", "tool.py"),
        ("(echo '# Settings'; cat .env) > config; rm .env", "config"),
        ("mv .env config; sed -i '1i# Keys' config; echo '# See config' > .env", "config"),
        ("mv crowded/7 seven; echo more >> seven", "seven"),
        ("cp data/tool.py .", None),
        ("mv a b; echo other > b; mv untracked c; echo other > c", None),
        ("rm -r data; mv a b; sed -i 1d b; echo 1 > c", None),
        ("ln data/tool.py .", None),
    ],
)
async def test_an_undo_deletes_no_ignored_file_that_was_moved_and_edited(repo, turn, stays):
    sh(f"printf '.env\\ndata/\\ncrowded/\\n' > .gitignore; seq 500 550 > a; {AGE}; {COMMIT}; mkdir data crowded", repo)
    sh("echo KEY=made-up > .env; seq -f 'line %g' 9 > data/tool.py; cp a data/built; echo 1 > data/pid", repo)
    sh("for n in `seq 200`; do echo $n > crowded/$n; done; echo mine > untracked; sleep 0.05", repo)
    if "crowded" in turn and sh("stat -c %W .env", repo).strip() == b"0":
        pytest.skip("This file system does not know when a file was made.")
    changes = await recorded(repo, turn)
    await apply(changes, backwards=True)
    assert set(os.listdir(repo)) - {".git", ".env", "data", "crowded"} == {".gitignore", "a", "untracked", stays} - {
        None
    }
    assert changes.unsaved == ([stays.encode()] if stays else [])


@pytest.mark.parametrize("history", [False, True])
async def test_an_undo_on_another_branch_does_not_use_a_turn_up(repo, history):
    sh(f"touch a; {COMMIT}; git branch other", repo)
    fake = agent("echo 1 > a", "echo 2 > b", "echo 3 > c")
    async with tackroom.session(fake, cwd=repo, permissions="allow", track_changes=True, history=history) as working:
        for _ in range(3):
            await working.run("Go")
        sh(f"{COMMIT}; git checkout -q other", repo)
        assert [await working.undo(), await working.undo()] == [[], []]
        sh("git checkout -q -", repo)
        assert [await working.undo() for _ in range(3)] == [["c"], ["b"], ["a"]]
        assert [await working.redo() for _ in range(3)] == [["a"], ["b"], ["c"]]


@pytest.mark.parametrize("history", [False, True])
async def test_an_undo_does_not_bring_back_what_the_one_before_removed(repo, history):
    fake = agent("echo 1 > first", "echo 2 > x", "rm x")
    async with tackroom.session(fake, cwd=repo, permissions="allow", track_changes=True, history=history) as working:
        for _ in range(3):
            await working.run("Go")
        sh("echo 2 > x", repo)
        assert [await working.undo() for _ in range(3)] == [[], ["x"], ["first"]] and not files(repo)


@pytest.mark.parametrize("history", [False, True])
async def test_an_undo_that_is_cancelled_as_it_writes_changes_nothing(repo, history, monkeypatch):
    sh(f"echo 1 | tee a > b; {COMMIT}", repo)
    fake = agent("echo 2 | tee a > b")
    async with tackroom.session(fake, cwd=repo, permissions="allow", track_changes=True, history=history) as working:
        await working.run("Go")
        after = files(repo)
        await cancelled_as_it_writes(working.undo(), repo / "a", monkeypatch)
        assert files(repo) == after and await working.undo() == ["a", "b"]


@pytest.mark.parametrize(
    ("turn", "later", "named"),
    [
        ("echo 1 > new", "echo mine >> new", "new"),
        ("rm d/a", "echo mine > d/a", "d/a"),
        ("echo 2 > d/a", "rm d/a", "d/a"),
        (r"printf '\0\n\n\n\n' > bin", "echo mine >> bin", "bin"),
        ("rm d/a; mkdir d/a; touch d/a/x", "touch d/a/mine", "d/a"),
        ("rm -r d", "mkdir ../outside; ln -s ../outside d", "d/a"),
    ],
)
async def test_a_collision_changes_nothing(repo, turn, later, named):
    sh(rf"mkdir d; echo 1 > d/a; printf '\0\1\n\n\n\n' > bin; {COMMIT}", repo)
    changes = await recorded(repo, f"touch also; {turn}")
    sh(later, repo)
    now = files(repo.parent)
    with pytest.raises(Collision) as caught:
        await apply(changes, backwards=True)
    assert caught.value.paths == [named] and files(repo.parent) == now


@pytest.mark.parametrize("path", [b"../out", b".git/config", b"/etc/x"])
async def test_a_record_writes_only_in_the_work_tree(repo, path):
    with pytest.raises(tackroom.InvalidInput, match="no file of the work tree"):
        await apply(Changes(root=bytes(repo), files=[FileChange(path, None, Version(0o100644, b""))]))


async def test_a_write_that_fails_takes_the_others_back(repo, monkeypatch):
    changes, replace = await recorded(repo, "mkdir d; touch a d/b"), os.replace
    await apply(changes, backwards=True)

    def fail(source, target):
        if target.endswith(b"/b"):
            raise OSError(28, "No space left on device", target)
        replace(source, target)

    monkeypatch.setattr(os, "replace", fail)
    with pytest.raises(tackroom.TackroomError, match=r"Nothing was changed, because of .*d/b: No space"):
        await apply(changes)
    assert files(repo) == {}


KILLED_AT_EACH_STEP = """
import asyncio, itertools, os, sys
from pathlib import Path
from tackroom._workspace.applying import apply
from tackroom._workspace.changes import Changes

changes = Changes.decode(Path(sys.argv[1]).read_bytes())
while line := sys.stdin.readline():
    if not (child := os.fork()):
        steps = itertools.count(1)
        def kill(event, arguments):
            if event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.chmod") and next(steps) == int(line):
                os.kill(os.getpid(), 9)
        sys.addaudithook(kill)
        asyncio.run(apply(changes, backwards=sys.argv[2] == "True"))
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


@pytest.mark.parametrize("backwards", [True, False])
async def test_a_kill_at_any_step_is_repaired_by_the_next_turn(repo, backwards):
    sh(f"mkdir d; seq 9 > a; echo 1 > d/b; echo 1 > c; {COMMIT}", repo)
    changes = await recorded(repo, "sed -i s/1/one/ a; rm -r d c; ln -s a d; mkdir -p c/e; touch c/e/f")
    (repo.parent / "record").write_bytes(changes.encode())
    if not backwards:
        await apply(changes, backwards=True)
    sh("echo mine >> a", repo)
    before, kept, half_done = files(repo), sh("ls .git", repo), 0
    command = [sys.executable, "-c", KILLED_AT_EACH_STEP, repo.parent / "record", str(backwards)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as killer:
        for step in range(1, 100):
            print(step, file=killer.stdin, flush=True)
            if (exit_code := int(killer.stdout.readline())) == 0:
                break
            assert exit_code == -signal.SIGKILL
            half_done += files(repo) != before
            await Snapshots(repo).take()
            assert files(repo) == before and sh("ls .git", repo) == kept
    assert exit_code == 0 and half_done > 5 and (repo / "a").read_bytes().endswith(b"mine\n")


KILLED_IN_A_TURN = """
import os, sys, tackroom
from tackroom.testing import FakeAgent, Say, Write

def kill(event, arguments):
    if event == "subprocess.Popen" and sys.argv[1] in arguments[1]:
        os.kill(os.getpid(), 9)

sys.addaudithook(kill)
tackroom.run_sync(FakeAgent([Write("a", "3"), Say("Done.")]), "Go", permissions="allow", track_changes=True)
"""


@pytest.mark.parametrize("at", ["diff-files", "cat-file", "diff-tree"])
async def test_a_kill_during_a_turn_leaves_no_snapshot(repo, at):
    sh(f"echo 1 > a; {COMMIT}; echo mine > b", repo)
    assert subprocess.run([sys.executable, "-c", KILLED_IN_A_TURN, at], cwd=repo).returncode == -signal.SIGKILL
    async with asyncio.timeout(30):  # The guardian removes the agent's own folder, once that has ended.
        while list(Path(tempfile.gettempdir()).glob("tackroom-*")):
            await asyncio.sleep(0.05)


def scribble(root, chance, who):
    """One edit at random. Every line that it writes is unique, and begins with who wrote it."""
    path = root / chance.choice(["a", "b", "c", "d", "d/a", "d/e", "d/e/a"])
    line = b"%s %d%s" % (who, chance.getrandbits(64), chance.choice([b"\n", b"\r\n"]))
    with contextlib.suppress(FileExistsError, NotADirectoryError):
        path.parent.mkdir(parents=True, exist_ok=True)
        roll = chance.random()
        if path.is_symlink() or (path.is_file() and roll < 0.1):
            path.unlink()
        elif path.is_dir():
            if roll < 0.3:
                shutil.rmtree(path)
                path.write_bytes(line)
        elif not path.exists():
            path.symlink_to(line.strip().decode()) if roll < 0.2 else path.write_bytes(line)
        elif roll < 0.2:
            path.chmod(path.stat().st_mode ^ 0o111)
        elif roll < 0.25 and not os.path.lexists(root / "c"):
            path.rename(root / "c")
        else:
            lines = path.read_bytes().splitlines(keepends=True)
            at = chance.randint(0, len(lines))
            lines[at : at + chance.randint(0, 1)] = [line]
            path.write_bytes(b"".join(lines))


def lines_of(state, only=None):
    state = {name: each for name, each in state.items() if only in (None, name)}
    texts = (each.encode() if isinstance(each, str) else each[1] for each in state.values())
    return {line for text in texts for line in text.splitlines(keepends=True)}


@pytest.mark.parametrize("seed", range(int(os.environ.get("TACKROOM_TEST_SEEDS", 4))))
async def test_undo_and_redo_never_lose_a_byte_of_the_users(repo, seed):
    chance, taking, done, undone = random.Random(seed), Snapshots(repo), [], []
    sh(f"seq 40 > a; seq 50 90 > b; git config core.autocrlf {chance.choice(['false', 'input'])}; {COMMIT}", repo)
    moves = 0
    for _ in range(60):
        action, was = (
            chance.choice(["turn", "turn", "user", "user", "undo", "undo", "redo"]),
            files(repo, folders=False),
        )
        if action == "turn":
            snapshot = await taking.take()
            for _ in range(chance.randint(1, 3)):
                scribble(repo, chance, b"agent")
            done.append((await taking.changes_since(snapshot), was, files(repo, folders=False)))
            undone.clear()
        elif action == "user":
            scribble(repo, chance, b"user")
            sh(chance.choice(["true", "git add -A", f"{COMMIT} --allow-empty"]), repo)
        elif stack := done if action == "undo" else undone:
            changes, source, target = stack.pop()
            source, target = (target, source) if action == "undo" else (source, target)
            index = (repo / ".git/index").read_bytes()
            try:
                await apply(changes, backwards=action == "undo")
            except Collision:
                assert files(repo, folders=False) == was != source
                continue
            now, moves = files(repo, folders=False), moves + 1
            # All that goes is what the turn itself brought, or in a redo what it removed.
            assert lines_of(was) - lines_of(now) <= lines_of(source) - lines_of(target)
            for name in now:
                brought = lines_of(source, name) - lines_of(target, name)
                assert not lines_of(now, name) & brought
            assert now == target or was != source
            assert (repo / ".git/index").read_bytes() == index
            (undone if action == "undo" else done).append(
                (changes, *((target, source), (source, target))[action == "redo"])
            )
    assert moves
