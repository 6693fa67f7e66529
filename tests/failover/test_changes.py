import subprocess

import pytest

import tackroom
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
