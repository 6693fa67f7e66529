"""Two workers on PostgreSQL, each with a clone of its own as if on two machines. One of them dies or freezes."""

import signal
from pathlib import Path

import psycopg
import pytest

from tackroom.testing import Hold, Say, Write
from tests.team.project import eventually, git

pytestmark = pytest.mark.real

CHECK = "if git rev-parse -q --verify HEAD^2; then gate merge; else gate checks; fi"
GATES = ("turn", "checks", "merge", "pushed")


def stop_at(project, model, gate):
    """Start a run that comes to a halt at that gate, and a second worker that stands by."""

    def halt(request):
        (project.notes / "turn").mkdir()
        return Hold()

    def script(request):
        if "taking over" in request.prompt:
            return [Write("second", "By the one who took over"), Say("Done")]
        return [Write("first", "Half"), *([halt] if gate == "turn" else []), Write("second", "Half"), Say("Done")]

    model.play(script)
    for other in set(GATES) - {gate}:
        (project.notes / other).mkdir()
    remote, clone = project.folder / "remote.git", project.folder / "clone"
    git(project.folder, "clone", "--bare", "repo", remote)
    git(project.folder, "clone", remote, clone)
    hook = 'if grep -v "^00000" | grep -q "refs/heads/tackroom/team$"; then gate pushed; fi'
    (remote / "hooks/post-receive").symlink_to(project.script("hook", hook))
    project.lead.add("Build it")
    settings = {"remote": str(remote), "checks": [project.script("check", CHECK)]}
    settings["members"] = {
        "builder": {"role": "build", "agent": "claude", "permissions": "edit", "endpoint": model.url}
    }
    settings["members"]["builder"]["sandbox"] = False  # The check waits at a gate outside its checkout.
    project.team(lease=8, **settings)
    project.team("worker.toml", lease=120, **settings)

    first = project.start("run")
    project.reached(gate)
    second = project.start("worker", cwd=clone, file="worker.toml")
    branch = project.board.attempts(1)[-1].branch
    eventually(lambda: len(project.board.workers()) == 2 and git(remote, "branch", "--list", branch))
    return first, second, remote


def assert_finished_once(project, remote):
    assert project.files(remote) == ["README.md", "first", "second"]
    assert project.merges(remote) == ["Merge task #1: Build it"]
    calls = [entry.data for entry in project.board.transcript(1) if entry.data["type"] == "tool_call"]
    assert [Path(call["paths"][0]).name for call in calls] == ["first", "second"]  # nothing was done twice
    assert [attempt.outcome for attempt in project.board.attempts(1)][-2:] == ["taken_over", "done"]
    assert [(run.status, project.board.workers()) for run in project.board.runs()] == [("done", [])]


@pytest.mark.parametrize("gate", GATES)
def test_a_killed_workers_task_is_taken_over(shared_project, model_server, gate):
    first, second, remote = stop_at(shared_project, model_server, gate)
    if gate == "turn":  # What the turn has used so far is on the board, where a killed worker cannot lose it.
        eventually(lambda: any(spend.tokens for spend in shared_project.board.spend()), 30)
    first.kill()
    first.communicate()
    shared_project.finish(second)
    assert_finished_once(shared_project, remote)
    if gate == "turn":
        handoff = model_server.requests[-1].prompt
        assert "Build it" in handoff and "Files changed for the current task: first" in handoff


@pytest.mark.parametrize("gate", ["turn", "merge"])
def test_a_frozen_worker_that_goes_on_does_no_harm(shared_project, model_server, gate):
    project = shared_project
    first, second, remote = stop_at(project, model_server, gate)
    first.send_signal(signal.SIGSTOP)
    project.finish(second)
    tip, cursor = git(remote, "rev-parse", "tackroom/team"), project.board.cursor()
    (project.notes / "open").touch()
    model_server.release()
    first.send_signal(signal.SIGCONT)
    assert "1 of 1 task done" in project.finish(first)
    assert_finished_once(project, remote)
    assert git(remote, "rev-parse", "tackroom/team") == tip
    assert {event.kind for event in project.board.events(cursor) if event.task_id} <= {"spend_added", "comment_added"}
    for comment in project.board.comments(1):  # Its agent may write before it is ended, and that is not deleted.
        assert comment.text.startswith("Attempt 1 left work that is not merged")


def test_a_worker_in_another_clone_needs_a_remote(shared_project):
    project = shared_project
    git(project.folder, "clone", "repo", "clone")
    project.lead.add("Build it")
    project.team(members={"builder": project.member("build", "gate turn; touch it")})
    run = project.start()
    project.reached("turn")
    assert "`remote`" in project.finish(project.start("worker", cwd=project.folder / "clone"), code=2)
    (project.notes / "open").touch()
    project.finish(run)


def test_a_worker_outlasts_an_outage_of_its_database(shared_project):
    project = shared_project
    project.lead.add("Build it")
    project.team(
        lease=10, members={"builder": project.member("build", "if [ ! -e first ]; then touch first; gate turn; fi")}
    )
    run = project.start()
    project.reached("turn")
    server, _, name = project.location.rpartition("/")
    with psycopg.connect(f"{server}/postgres", autocommit=True) as admin:
        admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        admin.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", [name])
        assert any("Trying again" in line for line in run.stdout)
        admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
    project.finish(run)
    assert project.files() == ["README.md", "first"]
