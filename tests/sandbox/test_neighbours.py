"""A sandbox in a workspace that others change meanwhile: a build, the user, another session."""

import os
import shutil
import subprocess
import sys

import pytest

import tackroom
from tackroom._globbing import paths_in
from tackroom._sandbox import bubblewrap
from tackroom.testing import FakeAgent, Say, Shell
from tests.sandbox.rig import GIT, confined, listing

pytestmark = pytest.mark.usefixtures("no_leftovers")

BUILD = """
import os, shutil
print(flush=True)
while True:
    for name in "abcdefgh":
        os.makedirs(f"{name}/x/y")
    for name in "abcdefgh":
        shutil.rmtree(name)
"""


@pytest.fixture
def building(repo):
    with subprocess.Popen([sys.executable, "-c", BUILD], cwd=repo, stdout=subprocess.PIPE) as build:
        build.stdout.readline()
        yield
        build.kill()


@pytest.fixture
def web(repo):
    (repo / "web").mkdir()
    (repo / "web/b.txt").write_text("b\n")
    for words in ("add .", "commit -qm Web"):
        subprocess.run([*GIT, *words.split()], cwd=repo, check=True)
    return repo / "web"


async def test_a_session_starts_while_a_build_makes_and_removes_folders(repo, building):
    for _ in range(2000):
        assert paths_in(repo, "*/*/pyvenv.cfg") == paths_in(repo, "**/pyvenv.cfg") == []
    fake = FakeAgent([Shell("echo $((6 * 7))"), Say("Done.")])
    await tackroom.run(fake, "Go", cwd=repo, permissions="edit", sandbox=True)
    assert "42" in fake.requests[-1].text


@pytest.mark.parametrize("pattern", ["*", "*/*", "**/*", "**/*.md", "a/**/*.md", "*/**/b/*", "a/**", "a/**/", "[.l]*"])
def test_files_are_found_as_pathlib_finds_them(tmp_path, pattern):
    for name in ("top/a/b/c.md", "top/a/c.md", "top/.d/b/.e.md", "top/f.txt", "elsewhere/g.md"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "top/a/b/link").symlink_to(tmp_path / "elsewhere")
    expected = sorted(set((tmp_path / "top").glob(pattern)))
    if pattern.rstrip("/").endswith("**"):  # From 3.13 on, pathlib gives the files too.
        expected = [path for path in expected if path.is_dir() and not path.is_symlink()]
    assert paths_in(tmp_path / "top", pattern) == expected != []


async def test_a_session_below_neither_ends_its_commands_nor_is_taken_for_them(repo, web):
    before = listing(repo)
    async with confined(repo) as run, confined(web) as below, confined(repo) as beside:
        await below("true")
        assert await run("sleep 100 >/dev/null 2>&1 & echo $! > /tmp/pid") == (0, "")
        await below.box.rest()
        assert await run("kill -0 $(cat /tmp/pid)") == (0, "")
        await below("true")
        await beside("true")
        await run.box.clear()
        await beside.box.rest()
        assert run.notices == beside.notices == []
        await run("touch web/.claude/settings.json")
        await run.box.rest()
        assert len(run.notices) == 1 and "web/.claude" in run.notices[0]
    assert listing(repo) == sorted([*before, "web/.claude", "web/.claude/settings.json"])


async def test_a_file_that_it_shows_may_go_between_turns(repo, web):
    async with confined(web) as run:
        assert await run("cat ../a.txt") == (0, "a")
        await run.box.rest()
        (repo / "a.txt").unlink()
        assert await run("git status --short") == (0, "D ../a.txt")


async def test_a_file_that_it_guards_may_go_as_it_starts(repo, tmp_path, monkeypatch):
    (late := tmp_path / "bwrap").write_text(f'#!/bin/sh\nrm -rf {repo}/trial\nexec {bubblewrap.program()} "$@"\n')
    late.chmod(0o755)
    monkeypatch.setattr(bubblewrap, "program", lambda: str(late))
    async with confined(repo) as run:
        await run.box.rest()
        shutil.copytree(repo / ".git", repo / "trial/.git")
        assert await run("ls -d trial 2>/dev/null || echo gone") == (0, "gone")
        await run.box.rest()
        (repo / "trial").mkdir()
        os.mkfifo(repo / "trial/pipe")  # It is hidden, as a socket is, and no file may be left in its place.
        assert await run("ls -d trial 2>/dev/null || echo gone") == (0, "gone")
        assert (await run("touch .git/x"))[0] == 1
