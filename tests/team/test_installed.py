"""What a builder and the checks get of the user's checkout, beyond the commit."""

import os
import signal
from pathlib import Path

import pytest

from tackroom._config.files import user_file
from tackroom._sandbox.overlays import can_mount
from tests.team.project import git, toml
from tests.workspace.installed import (
    SHOW_NODE,
    SOURCES,
    commit_project,
    contents,
    install_node,
    install_python,
    write,
)

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("place", "options"), [("repo/.venv", {"sandbox": False}), ("elsewhere", {})])
def test_a_check_tests_the_commit_though_the_users_checkout_is_installed(project, monkeypatch, place, options):
    environment = project.folder / place
    commit_project(project.repo)
    install_python(project.repo, environment)
    monkeypatch.setenv("PATH", f"{environment}/bin{os.pathsep}{os.environ['PATH']}")
    project.lead.add("Break each in turn")
    script = f"""
        git checkout -q main -- .; touch work
        for file in {" ".join(SOURCES[:3])}; do
            if once $(basename $file); then echo 'def (' >$file; exit; fi
        done
    """
    project.team(checks=["show"], members={"builder": project.member("build", script, **options)})

    project.run()

    assert ["SyntaxError" in prompt for prompt in project.prompts(1)] == [False, True, True, True]
    assert git(project.repo, "diff", "--name-only", "main", "tackroom/team") == "work"


def test_setup_and_copy_furnish_each_copy_and_nothing_of_theirs_is_merged_or_changed(project):
    repo = project.repo
    commit_project(repo)
    install_python(repo, repo / "venv")  # Nothing ignores this one.
    install_node(repo)
    for path in (".env", "data/a.csv", "data/private.txt", "packages/lib/local.ini"):
        write(repo / path, "mine\n")
    before = contents(repo / "venv") | contents(repo / "node_modules") | contents(repo / "data")
    project.lead.add("Renew")
    script = f"""
        set -e; cat .env data/a.csv generated; test ! -e data/private.txt
        sleep 1  # Python would keep the setup's bytecode for an edit of the same size in the same second.
        sed -i s/old/new/ {" ".join(SOURCES)}; git rm -q README.md; git add -A
        test "$(venv/bin/show) $({SHOW_NODE})" = "new new new new new new"
        rm -r node_modules/dependency venv/lib/*/site-packages/dependency; echo edited >data/a.csv; touch work
        echo 'LEAVE OUT: data/a.csv'
    """
    checks = [
        f'test "$({repo}/venv/bin/show) $({SHOW_NODE})" = "new new new new new new"',
        "test work -a -e generated -a ! -e README.md && grep mine data/a.csv packages/lib/local.ini",
        "rm -r node_modules/dependency; echo spoilt >venv/pyvenv.cfg",
        "test ! -e node_modules/dependency && stat -f -c %T node_modules",
    ]
    members = {"builder": project.member("build", script)}
    copy = [".env", "data/*.csv", "packages"]
    project.team(checks=checks, setup="venv/bin/show >generated", copy=[*copy, "absent"], members=members)
    assert "`copy` has 'absent'" in project.run(code=2)
    project.team(checks=checks, setup="venv/bin/show >generated", copy=copy, rounds=1, members=members)

    project.run()

    assert project.files() == sorted([".gitignore", *SOURCES, "work"])
    assert contents(repo / "venv") | contents(repo / "node_modules") | contents(repo / "data") == before
    data = Path.home() / ".local/share/tackroom"
    assert [path.name for path in contents(data / "kept")] == ["a.csv"] and not contents(data / "worktrees")
    assert ("overlay" in project.board.checks(1)[-1].output) >= can_mount(repo / "node_modules", project.folder)
    assert not any("node_modules" in comment.text for comment in project.board.comments(1))


def test_the_builder_hears_of_a_setup_that_fails_and_can_mend_it(project):
    project.lead.add("Write the installer")
    script = "told 'setup command `sh install.sh` failed' && echo true >install.sh"
    project.team(setup=["sh install.sh"], members={"builder": project.member("build", script)})
    project.run()
    assert "install.sh" in project.files()


def test_an_agent_with_variables_of_its_own_still_works_on_the_copy(project, monkeypatch):
    environment = project.repo / ".venv"
    commit_project(project.repo)
    install_python(project.repo, environment)
    monkeypatch.setenv("PATH", f"{environment}/bin{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("TACKROOM_MEMBER", "lead")
    project.lead.add("Renew")
    script = f'sed -i s/old/new/ {" ".join(SOURCES)}; echo "$(show) $OWN ${{TACKROOM_MEMBER:-hidden}}" >seen'
    write(user_file(), f"[agents.mine]\ncommand = {toml(project.member('build', script)['command'])}\n")
    project.team(members={"builder": {"role": "build", "agent": [{"id": "mine", "env": {"OWN": "own"}}]}})

    project.run()

    assert git(project.repo, "show", "tackroom/team:seen") == "new new new own hidden"


def test_nothing_that_is_copied_is_merged_when_runs_are_stopped(project):
    write(project.repo / "data/a.csv", "private\n")
    project.lead.add("Build it")
    setup = project.script("setup", "touch generated; gate setup")
    builder = project.member("build", "gate turn; touch work", sandbox=False)
    project.team(copy=["data/*.csv"], setup=[setup], members={"builder": builder})
    for gate in ("setup", "turn"):
        run = project.start()
        project.reached(gate)
        run.send_signal(signal.SIGINT)
        project.finish(run, 130)
        write(project.repo / f"data/{gate}.csv", "private\n")
    project.run()
    assert project.files() == ["README.md", "work"]


def test_what_setup_changes_is_no_work_of_the_builders(project):
    project.lead.add("Build it")
    project.team(setup=["echo new >README.md"], rounds=1, members={"builder": project.member("build", "echo I cannot")})
    assert "Nothing in the working folder has changed" in project.run(code=1)


@pytest.mark.parametrize("file", ["README.md", "lock"])
def test_a_task_can_be_to_commit_what_setup_makes(project, file):
    project.lead.add("Commit it")
    builder = project.member("build", f'if told "echo new >{file}"; then echo "MERGE: {file}"; fi')
    project.team(setup=[f"echo new >{file}"], rounds=1, members={"builder": builder})
    project.run()
    assert git(project.repo, "show", f"tackroom/team:{file}") == "new"
