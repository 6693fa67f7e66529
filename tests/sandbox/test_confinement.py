"""Commands in a real sandbox, started as an agent starts its shell."""

import asyncio
import contextlib
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pexpect
import pytest

from tackroom import InvalidInput, Rules, Unsupported
from tackroom._sandbox import bubblewrap, confinement
from tackroom._sandbox.probe import obstacle
from tests.sandbox.rig import GIT, confined, listing

pytestmark = pytest.mark.usefixtures("no_leftovers")


async def test_a_command_is_an_ordinary_child(repo):
    async with confined(repo) as run:
        assert await run("echo out; echo err >&2; exit 7") == (7, "out\nerr")
        assert await run("kill -TERM $$") == (-signal.SIGTERM, "")
        assert await run("yes | head -1; mkdir -p d/e && mv a.txt d/e && cat d/e/a.txt") == (0, "y\na")
        assert await run("git status --short; git log --format=%s; git diff --stat | wc -l; git submodule status") == (
            0,
            "D a.txt\n?? d/\nBegin\n2",
        )
        assert await run("echo x > /tmp/x; mkdir -p ~/.cache/y; kill -9 1; cat /tmp/x") == (0, "x")
        await run.box.rest()
        assert await run("cat $TMPDIR/x; ls ~/.cache | grep -x y") == (0, "x\ny")


async def test_nothing_outside_can_be_touched(repo, tmp_path, monkeypatch):
    (Path.home() / "key.txt").write_text("s3cret")
    (Path.home() / ".npmrc").write_text(
        "registry=https://me:s3cret@packages.test/\n//packages.test/:_authToken=s3cret\n"
    )
    monkeypatch.setenv("SOME_API_KEY", "s3cret-key")
    monkeypatch.setenv("DATABASE_URL", "postgres://me:s3cret@db/")
    monkeypatch.setenv("COLOUR", "bay")
    (repo / "out").symlink_to(tmp_path / "library")
    monkeypatch.chdir(repo)
    with socket.create_server(("127.0.0.1", 0)) as server, socket.socket(socket.AF_UNIX) as unix:
        unix.bind("dev.sock")
        unix.listen()
        connect = "python3 -c 'import socket; socket.socket({}).connect({})'"
        async with confined(repo) as run:
            for command in (
                *("cat ~/key.txt", "echo x > ~/.bashrc", "cat out/a.txt", "touch out/b", "touch /usr/b", "touch /b"),
                *(f"cat /proc/{os.getpid()}/environ", "cat /proc/1/environ", "unshare -Urm true", "cat /etc/shadow"),
                connect.format("", ("127.0.0.1", server.getsockname()[1])).replace("('127.0.0.1'", '("127.0.0.1"'),
                connect.format("socket.AF_UNIX", '"dev.sock"'),
            ):
                code, said = await run(command)
                assert code == 1 and "Syntax" not in said, (command, said)
            code, said = await run("env; cat ~/.npmrc")
    assert "s3cret" not in said and "COLOUR=bay" in said and "registry=https://packages.test/" in said


async def test_protected_files_hold_and_leave_no_placeholder(repo):
    (repo / "web/.vscode").mkdir(parents=True)
    (repo / ".mcp.json").write_text("{}")
    before = listing(repo)
    async with confined(repo) as run, confined(repo) as other:
        assert listing(repo) == before
        await other("true")
        await run("true")
        await other.box.rest()  # It made the placeholders, which the first still stands on.
        for command in (
            *("touch .git/hooks/x", "git add -A && git stash", "mv .git g", "echo x > .mcp.json", "rm .mcp.json"),
            *("echo x > tackroom.toml", "touch .claude/settings.json", "rmdir .claude", "touch .github/hooks/x"),
            *("mv .github g", "touch web/.vscode/tasks.json", "mv web w", "ln .mcp.json linked"),
        ):
            assert (await run(command))[0], command
        (repo / "saved").write_text("{ }")
        (repo / "saved").replace(repo / ".mcp.json")
        assert (await run("echo x > .mcp.json"))[0]
        assert await run("mkdir -p .github/workflows deep/.claude") == (0, "")
        await run.box.rest()
        assert listing(repo) == sorted([*before, ".github", ".github/workflows", "deep", "deep/.claude"])
    assert len(run.notices) == 1 and "deep/.claude" in run.notices[0]


async def test_read_only_and_deny_rules_bind_commands(repo):
    (repo / "keys").mkdir()
    (repo / "keys/id.pem").write_text("s3cret")
    async with confined(repo, "read-only") as run:
        assert (await run("cat a.txt && touch b"))[0] == 1
    async with confined(repo, Rules(deny=["read:**/*.pem", "edit:tests/**", "edit:a.txt"], otherwise="edit")) as run:
        for command in ("cat keys/id.pem", "mv keys k", "mkdir -p tests && touch tests/x", "echo x > a.txt"):
            assert (await run(command))[0], command
        assert await run("touch keys/b") == (0, "")
    with pytest.raises(Unsupported, match="git show"):
        async with confined(repo, Rules(deny=["read:a.txt"], otherwise="edit")):
            pass


async def test_a_server_answers_the_next_command_and_a_cancel_ends_it(repo):
    fetch = "python3 -c 'import urllib.request as u; print(u.urlopen(\"http://localhost:8123/a.txt\").read().decode())'"
    async with confined(repo) as run:
        await run("python3 -m http.server 8123 >/dev/null 2>&1 &")
        await run.box.rest()
        assert await run(f"for n in $(seq 100); do {fetch} 2>/dev/null && break; sleep 0.1; done") == (0, "a")
        run.box.end_commands(60)
        await run.box.rest()
        assert listing(repo) == [".git", "a.txt"]
        assert (await run(fetch))[0] == 1


async def test_killing_the_stand_in_kills_its_command(repo):
    async with confined(repo) as run:
        shell = subprocess.Popen([run.box.shell(), "-c", "sleep 100 & echo up; wait"], cwd=repo, stdout=subprocess.PIPE)
        with shell:
            assert await asyncio.to_thread(shell.stdout.readline) == b"up\n"
            shell.kill()
            assert await asyncio.to_thread(shell.stdout.read) == b""


async def test_an_interactive_shell_has_its_terminal(repo):
    def converse(shell):
        with contextlib.closing(pexpect.spawn(str(shell), ["--norc", "-i"], cwd=repo, encoding="utf-8")) as child:
            child.sendline("sh -c 'echo $((6 * 7)); exec sleep 100'")
            child.expect("42")
            child.sendintr()
            child.sendline("touch /usr/x || echo $((5 * 5))")
            child.expect("25")
            return child.before

    async with confined(repo) as run:
        assert "job control" not in await asyncio.to_thread(converse, run.box.shell())


async def test_git_reads_in_a_linked_worktree_with_a_submodule(repo, tmp_path):
    for words in (f"submodule -q add {tmp_path / 'library'} library", "commit -qm More", "worktree add -q ../linked"):
        subprocess.run([*GIT, *words.split()], cwd=repo, check=True)
    subprocess.run([*GIT, "submodule", "-q", "update", "--init"], cwd=tmp_path / "linked", check=True)
    async with confined(tmp_path / "linked") as run:
        said = await run(
            "echo b > library/a.txt; git status --short; git -C library diff --name-only; git log -1 --format=%s"
        )
    assert said == (0, "m library\na.txt\nMore")


def test_nothing_is_left_after_our_process_is_killed(repo):
    program = """
import asyncio, os, pathlib
from tests.sandbox.rig import confined
async def main():
    async with confined(pathlib.Path(os.environ["REPO"])) as run:
        await run("sleep 100 >/dev/null 2>&1 &")
        assert os.path.isdir(os.environ["REPO"] + "/.claude")
        os.kill(os.getpid(), 9)
asyncio.run(main())
"""
    root, env = Path(__file__).parents[2], os.environ | {"REPO": str(repo)}
    assert subprocess.run([sys.executable, "-c", program], cwd=root, env=env).returncode == -9
    for _ in range(200):
        if listing(repo) == [".git", "a.txt"]:
            return
        asyncio.run(asyncio.sleep(0.05))
    pytest.fail(f"It left {listing(repo)}")


async def test_no_link_can_be_left_in_the_folder_that_the_agent_shares(repo):
    async with confined(repo) as run:
        shared = run.box.shared
        await run(f"ln -s ~/key {shared}/a; mkdir d && ln -s ~/key d/b && mv d {shared}; echo hi > {shared}/c")
        assert [path for path in shared.rglob("*") if path.is_symlink()] == []
        assert (shared / "c").read_text() == "hi\n"
        assert await run("ln -s a.txt l && mkdir e && mv l e && ln -s x /tmp/l && ln -s x ~/.cache/l") == (0, "")


async def test_a_command_that_runs_loses_its_sandbox_when_a_guard_falls(repo):
    (repo / ".envrc").write_text("old")
    async with confined(repo) as run:
        await run("(until echo x > .envrc; do sleep 1; done) >/dev/null 2>&1 &")
        (repo / "saved").write_text("new")
        (repo / "saved").replace(repo / ".envrc")
        assert await run("sleep 1.2; cat .envrc") == (0, "new")


async def test_a_workspace_that_is_reached_by_a_link_keeps_that_name(repo):
    (link := Path.home() / "project").symlink_to(repo)
    async with confined(link) as run:
        assert await run("cat ~/project/a.txt && touch ~/project/b") == (0, "a")


async def test_the_caller_can_add_folders_and_a_command_cannot_move_them(repo, tmp_path):
    (repo / "out/build").mkdir(parents=True)
    (Path.home() / "build").mkdir()
    (Path.home() / "notes").write_text("notes")
    async with confined(repo, read=["~"], write=["../library", "out/build"]) as run:
        assert await run("cat ~/notes && touch ../library/b && mv out o && ln -s ~ out") == (0, "notes")
        await run.box.rest()
        assert (await run("touch out/build/x"))[0] and (await run("touch ~/x"))[0]
    with pytest.raises(InvalidInput, match="does not exist"):
        async with confined(repo, write=["../absent"]):
            pass


async def test_our_own_installation_in_the_workspace_is_read_only(repo, monkeypatch):
    (repo / ".venv/lib").mkdir(parents=True)
    monkeypatch.setattr(sys, "prefix", str(repo / ".venv"))
    async with confined(repo) as run, confined(repo, write=[".venv"]) as asked_for:
        assert (await run("touch .venv/lib/x.pth"))[0] and (await run("mv .venv v"))[0]
        assert await asked_for("touch .venv/lib/x.pth") == (0, "")


@pytest.mark.parametrize(
    ("program", "said"), [("echo 'No permissions' >&2; exit 1", "No permissions"), ('exec "${@: -7}"', "does not hold")]
)
async def test_a_sandbox_that_does_not_start_or_hold_is_unsupported(tmp_path, monkeypatch, program, said):
    (fake := tmp_path / "bwrap").write_text(f"#!/bin/bash\n{program}\n")
    fake.chmod(0o755)
    monkeypatch.setattr(bubblewrap, "program", lambda: str(fake))
    monkeypatch.setattr(confinement, "_held", False)
    error = await obstacle()
    assert said in str(error) and "apparmor_parser" in str(error) and error.options == ["sandbox"]


async def test_the_bubblewrap_of_the_codex_extra_serves_where_the_system_has_none(repo, monkeypatch):
    which = bubblewrap.which
    monkeypatch.setattr(
        bubblewrap, "which", lambda name, path=None: which(name, path) if "codex" in str(path) else None
    )
    assert "codex-resources" in bubblewrap.program()
    async with confined(repo) as run:
        assert await run("touch b && ! touch .git/b 2>/dev/null") == (0, "")


async def test_no_repository_can_be_made_where_a_submodule_is_not_checked_out(repo, tmp_path):
    for words in (f"submodule -q add {tmp_path / 'library'} library", "commit -qm More", "submodule -q deinit library"):
        subprocess.run([*GIT, *words.split()], cwd=repo, check=True)
    async with confined(repo) as run:
        assert (await run("git init -q library"))[0] and (await run("rmdir library"))[0]
        assert await run("git status --short") == (0, "")
