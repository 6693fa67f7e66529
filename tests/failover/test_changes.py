import subprocess

import pytest

import tackroom
from tackroom._workspace.disk import Disk
from tackroom.testing import FakeAgent, Say, Shell


def sh(command, cwd):
    return subprocess.run(command, shell=True, cwd=cwd, check=True, capture_output=True).stdout


async def changed(command, cwd):
    fake = FakeAgent([Shell(command), Say("Done.")])
    return (await tackroom.run(fake, "Go", cwd=cwd, permissions="allow", track_changes=True)).changed_files


COMMIT = "git add -A && git -c user.name=t -c user.email=t@example.com commit -qm Work"


async def test_only_the_turns_own_changes_are_listed_and_the_repository_is_untouched(tmp_path, no_leftovers):
    sh(
        f"git init -q; for f in kept dirty again gone; do echo 1 > $f; done; echo '*.log' > .gitignore; {COMMIT}",
        tmp_path,
    )
    sh("echo 2 > dirty; echo 2 > again; touch loose", tmp_path)
    state = sh("find .git -type f | sort | xargs cksum", tmp_path)
    command = "echo 3 > again; rm gone; mkdir d; touch 'd/é \"x' out.log kept"
    assert await changed(command, tmp_path) == ["again", 'd/é "x', "gone"]
    assert sh("find .git -type f | sort | xargs cksum", tmp_path) == state


async def test_a_new_repository_a_subfolder_and_a_commit(tmp_path):
    sh("git init -q; mkdir sub", tmp_path)
    assert await changed(f"touch in ../out; {COMMIT}", tmp_path / "sub") == ["in"]


async def test_it_needs_a_repository_and_is_none_unless_asked_for(tmp_path, no_leftovers):
    with pytest.raises(tackroom.InvalidInput, match="git work tree"):
        await changed("true", tmp_path)
    assert (await tackroom.run(FakeAgent([Say("Hi.")]), "Go", cwd=tmp_path)).changed_files is None


SUBMODULE = "git -c protocol.file.allow=always submodule add -q"


async def test_files_inside_submodules_and_other_repositories_are_listed(tmp_path, no_leftovers):
    sh(f"git init -q origin; cd origin; mkdir lib; echo 1 > lib/a; echo 1 > b; echo 1 > c; {COMMIT}", tmp_path)
    sh(f"git init -q repo; cd repo; {SUBMODULE} ../origin deps/sub; echo lib/ > .gitignore; {COMMIT}", tmp_path)
    repo = tmp_path / "repo"
    sh("echo 2 > deps/sub/c; git init -q old; touch old/same", repo)
    state = sh("find .git old/.git -type f | sort | xargs cksum", repo)
    command = "cd deps/sub; echo 2 > lib/a; touch lib/new; rm b; cd ../..; git init -q web; touch web/x old/y"
    assert await changed(command, repo) == ["deps/sub/b", "deps/sub/lib/a", "deps/sub/lib/new", "old/y", "web/x"]
    assert sh("find .git old/.git -type f | sort | xargs cksum", repo) == state
    assert await changed(f"cd sub; echo 3 > c; {COMMIT}", repo / "deps") == ["sub/c"]


async def test_files_that_git_was_told_not_to_look_at_are_listed(tmp_path):
    sh(f"git init -q; touch assumed skipped absent; echo '*.gen' > .gitignore; {COMMIT}", tmp_path)
    sh("git update-index --assume-unchanged assumed; git update-index --skip-worktree skipped absent", tmp_path)
    sh("rm absent; git config core.splitIndex true; git update-index --split-index", tmp_path)
    command = "echo 1 > assumed; echo 1 > skipped; touch forced.gen other.gen; git add -f forced.gen"
    assert await changed(command, tmp_path) == ["assumed", "forced.gen", "skipped"]


async def test_a_deleted_folder_is_listed_and_then_refused(tmp_path, no_leftovers):
    sh(f"git init -q; mkdir sub; touch sub/a; {COMMIT}; touch sub/b", tmp_path)
    fake = FakeAgent([Shell("rm -r ../sub"), Say("Done.")])
    async with tackroom.session(fake, cwd=tmp_path / "sub", permissions="allow", track_changes=True) as session:
        assert (await session.run("Go")).changed_files == ["a", "b"]
        with pytest.raises(tackroom.InvalidInput, match="no longer exists"):
            await session.run("Again")


async def test_what_becomes_ignored_counts_to_the_end_of_its_turn(tmp_path, no_leftovers):
    sh("git init -q", tmp_path)
    turns = ["touch a.out", "echo '*.out' > .gitignore", "echo 2 > a.out"]
    fake = FakeAgent([step for command in turns for step in (Shell(command), Say("Done."))])
    async with tackroom.session(fake, cwd=tmp_path, permissions="allow", track_changes=True) as session:
        assert [(await session.run("Go")).changed_files for _ in turns] == [["a.out"], [".gitignore"], []]


async def test_a_session_reads_an_untracked_file_once(tmp_path, monkeypatch):
    sh("git init -q; echo 1 > large; sleep 0.1", tmp_path)
    reads, read = [], Disk.read
    monkeypatch.setattr(Disk, "read", lambda disk, path: reads.append(path) or read(disk, path))
    async with tackroom.session(FakeAgent([Say("Hi.")] * 2), cwd=tmp_path, track_changes=True) as session:
        assert [(await session.run("Go")).diff for _ in range(2)] == ["", ""]
    assert reads == [b"large"]
