"""A private copy of a lived-in work tree, on real git."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tackroom._workspace import replica as replicas
from tackroom._workspace.replica import replica
from tackroom._workspace.survey import Survey
from tests.workspace.installed import SHOW, SHOW_NODE, commit_project, contents, install_node, install_python, sh, write

pytestmark = pytest.mark.usefixtures("no_leftovers")
RENEW = "git grep -l old | xargs sed -i s/old/new/"


@pytest.fixture
def repo(tmp_path):
    settings = {"user.name": "User", "user.email": "user@example.com", "protocol.file.allow": "always"}
    sh("".join(f"git config --global {key} {value};" for key, value in settings.items()), tmp_path)
    commit_project(tmp_path / "repo")
    return tmp_path / "repo"


def files(top):
    found = (path for path in top.rglob("*") if ".git" not in path.parts and (path.is_symlink() or path.is_file()))
    return {
        str(path.relative_to(top)): os.readlink(path)
        if path.is_symlink()
        else (path.read_bytes(), os.access(path, os.X_OK))
        for path in found
    }


def run(copy, script):
    return sh(script, copy.top, env=os.environ | copy.environment.variables(os.environ))


@pytest.mark.parametrize("linked", [False, True])
async def test_a_copy_has_every_byte_and_git_works_there_without_touching_the_original(repo, linked):
    sh("git init -q module; cd module; echo 1 >m; echo 1 >n; git add .; git commit -qm Module", repo.parent)
    script = r"""
        git config filter.rot.clean 'tr a-z n-za-m'; git config filter.rot.smudge 'tr a-z n-za-m'
        printf '*.rot filter=rot\n*.crlf text=auto\n' >.gitattributes; echo plain >a.rot; printf '1\r\n' >a.crlf
        mkdir folder; for each in edited staged deleted hidden mode folder/file; do echo 1 >$each; done
        ln -s edited link; git submodule -q add ../module; git add .; git commit -qm More
        echo 2 >edited; echo 2 >staged; git add staged; echo 3 >staged
        rm -r deleted folder; echo 1 >folder; chmod +x mode
        git update-index --assume-unchanged hidden; echo 2 >hidden; echo 1 >intended; git add -N intended
        echo 2 >module/m; echo 1 >module/new; git init -q nested; echo 1 >nested/file; echo 1 >.env
        echo 1 >"$(printf 'caf\351 \n.txt')"; mkfifo pipe
    """
    if linked:
        sh("git worktree add -q ../linked", repo)
    sh(script, root := repo.with_name("linked") if linked else repo)
    look = "export GIT_OPTIONAL_LOCKS=0; git status -sb; git log --format=%s; git diff; git -C module status -s"
    before, seen = contents(repo.parent), sh(look, root)

    async with replica(await Survey.of(root)) as copy:
        assert files(copy.top) == files(root) and run(copy, look) == seen
        run(
            copy,
            "git -C module commit -qam Mine; git commit -qam Mine; git branch other; git gc -q; git rm -qf a.*",
        )

    assert contents(repo.parent) == before and not copy.top.parent.exists()


async def test_caches_and_large_ignored_files_stay_behind(repo, monkeypatch):
    monkeypatch.setattr(replicas, "IGNORED_BYTES", 50_000)
    for path, size in {
        "data/set": 60_000,
        "lib/a.txt": 1,
        "src/__pycache__/a.pyc": 1,
        "src/data/CACHEDIR.TAG": 1,
    }.items():
        write(repo / path, "x" * size)
    write(repo / "node_modules/large/index.js", "x" * 60_000)
    async with replica(await Survey.of(repo)) as copy:
        assert files(repo).keys() - files(copy.top).keys() == {
            "data/set",
            "src/__pycache__/a.pyc",
            "src/data/CACHEDIR.TAG",
        }
        assert copy.left_out == ["data"]


@pytest.mark.parametrize("place", ["inside", "linked", "active", "unknown"])
async def test_what_is_installed_leads_to_the_copy(repo, monkeypatch, place):
    (alias := repo.with_name("alias")).symlink_to(repo)
    environment = alias / ".venv" if place == "inside" else repo.with_name("environment")
    install_python(alias, environment)
    install_node(repo)
    (repo / "uv.lock").touch()
    if place == "linked":
        (repo / ".venv").symlink_to(environment)
    write(repo / "packages/lib/tool", "#!/bin/sh\necho old\n", 0o755)
    (repo.parent / "bin").mkdir()
    (repo.parent / "bin/tool").symlink_to(repo / "packages/lib/tool")
    write(repo.parent / "own/sitecustomize.py", "import builtins; builtins.OWN = 'kept'")
    monkeypatch.setenv("PYTHONPATH", str(repo.parent / "own"))
    monkeypatch.setenv(
        "PATH",
        os.pathsep.join([*[f"{environment}/bin"] * (place != "unknown"), f"{repo.parent}/bin", os.environ["PATH"]]),
    )
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path.home() / "with a space"))
    assert sh(f"git add packages; {environment}/bin/show", repo) == "old old old"
    before = contents(repo.parent)
    commands = [f"{environment}/bin/show", SHOW_NODE]
    if place != "unknown":
        commands += ["show", "PYTHONPATH=tests show", f"python -I -c '{SHOW}'"]

    async with replica(await Survey.of(repo)) as copy:
        run(copy, RENEW)
        assert [run(copy, command) for command in commands] == ["new new new"] * len(commands)
        assert run(copy, f"tool; {sys.executable} -c 'print(OWN)'").split() == ["new", "kept"]
        assert run(copy, "echo $UV_NO_SYNC") == "1" * (place in ("inside", "linked"))
        with pytest.raises(subprocess.CalledProcessError):
            run(copy, f"rm -r linked; {environment}/bin/show")
        if place != "unknown":
            run(copy, 'cd "$(dirname "$(command -v show)")/.."; echo spoilt >>pyvenv.cfg; rm -r lib')
        run(copy, "echo spoilt | tee node_modules/*/index.js")

    assert contents(repo.parent) == before
