"""Real toolchains in a sandbox with no settings, laid out in HOME as their installers leave them."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import NODE
from tests.sandbox.rig import GIT, confined

pytestmark = pytest.mark.usefixtures("no_leftovers")


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def needed(path):
    if not path:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("This toolchain is not installed.")
    return Path(path)


def first_on_path(monkeypatch, folder):
    monkeypatch.setenv("PATH", f"{folder}:/usr/bin:/bin")


async def test_a_virtual_environment_whose_python_is_in_home(repo, monkeypatch):
    versions = Path.home() / ".pythons"
    name = f"python3.{sys.version_info.minor}"
    write(versions, {"3.x.1/login.txt": "s3cret", "3.x.1/bin/.keep": ""})
    shutil.copy(os.path.realpath(sys.executable), versions / "3.x.1/bin" / name)
    unneeded = shutil.ignore_patterns("site-packages", "test", "__pycache__", "config-*", "idlelib")
    shutil.copytree(Path(os.__file__).parent, versions / "3.x.1/lib" / name, ignore=unneeded)
    (versions / "3.x").symlink_to("3.x.1")
    subprocess.run([versions / "3.x/bin" / name, "-m", "venv", "--without-pip", repo / ".venv"], check=True)
    first_on_path(monkeypatch, "/nowhere")
    async with confined(repo) as run:
        code, said = await run(". .venv/bin/activate && python -c 'import json; print(json.__file__)'")
        assert code == 0 and said.startswith(str(versions)), said
        assert (await run("cat ~/.pythons/3.x.1/login.txt"))[0]


async def test_links_that_a_command_made_bring_nothing_into_the_next_session(repo, tmp_path, monkeypatch):
    write(Path.home(), {"private/key": "s3cret"})
    write(tmp_path / "library", {"fake/bin/python": "", "fake/lib/python3.0/os.py": "", "bin/.keep": ""})
    write(repo, {"env/pyvenv.cfg": "", "env/bin/.keep": ""})
    (repo / "env/bin/python").symlink_to(tmp_path / "library/fake/bin/python")
    (tmp_path / "library/fake/share").symlink_to(Path.home() / "private")
    (tmp_path / "library/bin/key").symlink_to(Path.home() / "private/key")
    first_on_path(monkeypatch, tmp_path / "library/bin")
    async with confined(repo, write=["../library"]) as run:
        assert (await run("cat ~/private/key"))[0] == 1


async def test_npm_test_on_a_node_from_nvm_even_in_a_login_shell(repo, monkeypatch):
    prefix, npm = Path.home() / ".nvm/versions/node/v22.0.0", needed(shutil.which("npm")).resolve()
    write(prefix, {"bin/.keep": "", "lib/node_modules/.keep": "", "etc/npmrc": "_authToken=s3cret"})
    shutil.copy(node := needed(NODE).resolve(), prefix / "bin/node")
    for library in node.parent.parent.glob("lib/*.so*") if not node.is_relative_to("/usr") else ():
        (prefix / "lib" / library.name).symlink_to(library)  # A Node from conda is not one file.
        monkeypatch.setenv("PATH", f"{node.parent}:/usr/bin:/bin")
    shutil.copytree(npm.parent.parent, prefix / "lib/node_modules/npm")
    (prefix / "bin/npm").symlink_to("../lib/node_modules/npm/bin/npm-cli.js")
    monkeypatch.setenv("PATH", f"{prefix / 'bin'}:{os.environ['PATH']}")
    write(repo, {"package.json": json.dumps({"scripts": {"test": "node -p process.execPath"}})})
    async with confined(repo) as run:
        assert await run("bash -lc 'npm test --silent'") == (0, str(prefix / "bin/node"))
        assert (await run(f"cat {prefix}/etc/npmrc"))[0]


async def test_cargo_test(repo, monkeypatch):
    if not (cargo := shutil.which("cargo")):
        pytest.skip("Rust is not installed.")
    for rustup in Path(cargo).parents[2].glob("*rustup"):  # It lies beside cargo's own folder.
        monkeypatch.setenv("RUSTUP_HOME", str(rustup))
    manifest = '[package]\nname = "stable"\nversion = "0.1.0"\nedition = "2021"\n[lib]\ndoctest = false\n'
    write(repo, {"Cargo.toml": manifest, "src/lib.rs": "#[test]\nfn adds() { assert_eq!(1 + 1, 2); }\n"})
    write(Path.home(), {".cargo/credentials.toml": 'token = "s3cret"'})
    async with confined(repo) as run:
        code, said = await run("cargo test && ! cat ~/.cargo/credentials.toml")
    assert code == 0 and "1 passed" in said, said


async def test_make_and_a_compiler(repo):
    needed(shutil.which("make") and shutil.which("cc"))
    write(repo, {"Makefile": "test: main\n\t@./main\n", "main.c": 'int puts(const char *); int main() { puts("ok"); }'})
    async with confined(repo) as run:
        assert await run("make -s -j2 test") == (0, "ok")


async def test_a_makefile_may_include_an_absent_env_file(repo):
    write(repo, {"Makefile": "-include .env .envrc\nall:\n\t@echo built\n", ".gitignore": ".env*\n"})
    needed(shutil.which("make"))
    async with confined(repo) as run:
        assert await run("make; git status --short | grep env") == (1, "built")
        assert (await run("echo X=1 > .env || rm .env"))[0]
        (repo / ".envrc").write_text("The user's own")
    assert not (repo / ".env").exists() and (repo / ".envrc").read_text() == "The user's own"


async def test_git_below_the_top_tells_the_truth_and_shows_nothing_untracked(repo, tmp_path):
    tracked = {"web/app.js": "1\n", "api/src/main.py": "1\n", ".gitignore": ".env\nnode_modules\n*.log\n"}
    write(repo, tracked | {".env": "s3cret", "api/.env": "s3cret", "node_modules/left/index.js": "shared"})
    (repo / "api/link").symlink_to("../.env")
    for words in (f"submodule -q add {tmp_path / 'library'} library", "add -A", "commit -qm More"):
        subprocess.run([*GIT, *words.split()], cwd=repo, check=True)
    async with confined(repo / "web") as run:
        said = await run("echo 2 > app.js; touch x.log; git status --short; git diff --name-only; git log --format=%s")
        assert said == (0, "M app.js\nweb/app.js\nMore\nBegin")
        assert await run("cat ../node_modules/left/index.js") == (0, "shared")
        for command in ("cat ../.env", "cat ../api/.env", "cat ../api/link", "echo x > ../a.txt", "git add -A"):
            assert (await run(command))[0], command


async def test_git_keeps_the_settings_of_variables_but_for_logins(repo, monkeypatch):
    settings = [("http.extraheader", "AUTHORIZATION: s3cret"), ("user.name", "Bay")]
    monkeypatch.setenv("GIT_CONFIG_COUNT", "2")
    for number, (key, value) in enumerate(settings):
        monkeypatch.setenv(f"GIT_CONFIG_KEY_{number}", key)
        monkeypatch.setenv(f"GIT_CONFIG_VALUE_{number}", value)
    async with confined(repo) as run:
        assert await run("git config user.name; ! env | grep s3cret") == (0, "Bay")
