"""A run on one machine, with shell scripts for agents."""

import asyncio
import signal

import pytest

from tackroom import TackroomError
from tackroom._team.launch import launch
from tackroom.board import BoardError, LineComment
from tests.team.project import eventually, git

pytestmark = pytest.mark.slow

HOSTILE = "--upload-pack=x; $(touch pwned) `touch pwned` ../../[bold]"


def test_the_users_checkout_is_untouched_and_titles_stay_text(project):
    repo = project.repo
    (repo / "README.md").write_text("staged")
    git(repo, "add", ".")
    (repo / "README.md").write_text("not staged")
    (repo / "untracked").write_text("mine")
    git(project.folder, "init", "--bare", "origin.git")
    git(repo, "remote", "add", "origin", str(project.folder / "origin.git"))
    (repo / ".git/hooks/post-checkout").symlink_to(project.script("hook", "once hook"))

    def checkout():
        return git(repo, "status", "--porcelain=v2", "--branch"), (repo / "README.md").read_text()

    before = checkout()
    project.lead.add("Second", after=[project.lead.add(HOSTILE).id])
    project.lead.add("Some day", column="backlog")
    builder = project.member(
        "build", 'test -z "$TACKROOM_BOARD"; if told Second; then cp one two; else echo 1 >one; fi'
    )
    project.team(checks=["touch left-by-the-check"], members={"builder": builder})

    output = project.run()

    assert "2 of 2 tasks done" in output and HOSTILE in output
    assert project.files() == ["README.md", "one", "two"]
    assert project.merges() == ["Merge task #2: Second", f"Merge task #1: {HOSTILE}"]
    assert [(check.merged, check.exit_code) for check in project.board.checks(1)] == [(False, 0), (True, 0)]
    assert project.board.task(1).approved_by == "checks" and "+1" in project.board.diff(1)
    assert checkout() == before
    assert git(repo, "branch", "--format=%(refname:short)").split() == ["main", "tackroom/team"]
    assert len(git(repo, "worktree", "list").splitlines()) == 1
    assert git(repo, "ls-remote", "origin") == ""
    assert not list(project.folder.rglob("pwned")) and not (project.notes / "hook").exists()


def test_a_task_that_cannot_be_finished_says_why_and_the_rest_go_on(project):
    for title in ("Crashes", "Hangs its check", "Idles", "Works"):
        project.lead.add(title)
    project.lead.add("Waits", after=[1])
    script = """
        if told Crashes; then echo "$SESSION" >>crashed; exit 1; fi
        if told Hangs || told "out of time"; then echo x >>hang; fi
        if told Works; then touch works; else echo "I see no way."; fi
    """
    members = {"builder": project.member("build", script, count=4)}
    project.team(checks=["test ! -e hang || sleep 600"], check_timeout=3, rounds=2, attempts=2, members=members)

    output = project.run(code=1)

    problems = [task.problem for task in project.board.tasks()]
    assert "Attempt 2 of 2 failed" in problems[0]
    assert "after 2 rounds" in problems[1] and "ran out of time" in problems[1]
    assert "I see no way." in problems[2]
    assert "1 of 5 tasks done" in output and "It waits for #1." in output
    assert project.files() == ["README.md", "works"]
    kept = project.board.attempts(1)[-1].branch
    assert kept in output and len(git(project.repo, "show", f"{kept}:crashed").split()) == 2


def test_work_that_passes_alone_but_fails_merged_goes_back_to_the_same_conversation(project):
    project.lead.add("Make a")
    project.lead.add("Make b")
    script = """
        echo "$SESSION" >>"$NOTES/turns"
        if told "once your work was merged"; then test -e a -a -e b; touch both; exit; fi
        if told "Make a"; then touch a; else touch b; fi
        until [ "$(wc -l <"$NOTES/turns")" -ge 2 ]; do sleep 0.1; done
    """
    members = {"builder": project.member("build", script, count=2)}
    project.team(checks=["test ! -e a -o ! -e b -o -e both"], members=members)
    project.run()
    assert project.files() == ["README.md", "a", "b", "both"]
    turns = (project.notes / "turns").read_text().split()
    assert (len(turns), len(set(turns))) == (3, 2)


def test_a_person_can_message_overrule_and_cancel(project):
    project.lead.add("Build it")
    project.lead.add("Never mind", after=[1])
    builder = """
        if told "Never mind"; then once cancelled; sleep 600; fi
        if told "Use tabs"; then touch tabs; elif told "Add docs"; then touch docs; else touch it; gate turn; fi
    """
    reviewer = """
        if once review; then until [ -e "$NOTES/overruled" ]; do sleep 0.1; done; fi
        echo '{"approve": true, "comment": "Fine"}'
    """
    project.team(members={"builder": project.member("build", builder), "judge": project.member("review", reviewer)})
    run = project.start()
    project.reached("turn")
    project.command("send", "builder", "Use tabs")  # this agent cannot be steered, so it hears when its turn ends
    assert "is going on" in project.run(code=1)
    (project.notes / "open").touch()
    project.reached("review")
    project.lead.request_changes(1, "Add docs")
    (project.notes / "overruled").touch()
    project.reached("cancelled")
    project.lead.move(2, "cancelled")
    project.finish(run)
    assert project.files() == ["README.md", "docs", "it", "tabs"]
    assert [(review.member, review.verdict) for review in project.board.reviews(1)] == [
        ("lead", "changes_requested"),
        ("judge", "approved"),
    ]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill"])
def test_the_next_run_goes_on_from_a_stopped_one(project, isolated, stop):
    project.lead.add("Build it")
    script = 'if [ -e first ]; then told "taking over"; touch second; else touch first; gate turn; fi'
    project.team(members={"builder": project.member("build", script)})
    run = project.start()
    project.reached("turn")
    run.send_signal(stop)
    project.finish(run, 130 if stop == signal.SIGINT else -stop)
    assert isolated.leftovers(30) == []
    project.run()
    assert project.files() == ["README.md", "first", "second"]
    assert [run.status for run in project.board.runs()] == ["stopped", "done"]


async def test_a_program_can_launch_and_stop_a_run(project):
    planner = project.member("plan", """told "--A goal"; echo '{"tasks": [{"title": "It", "description": ""}]}'""")
    project.team(members={"builder": project.member("build", "gate turn"), "planner": planner})
    where = {"cwd": project.repo, "board": project.location}
    with pytest.raises(TackroomError, match="There is no file"):
        await launch(project.folder / "missing.toml", **where)
    run = await launch(project.folder / "team.toml", goal="--A goal", **where)
    await asyncio.to_thread(eventually, (project.notes / "turn").exists)
    await run.stop()
    assert await run.wait() != 0
    assert [(each.id, each.goal, each.status) for each in project.board.runs()] == [(run.id, "--A goal", "stopped")]


def test_the_builder_hears_of_an_edit_and_the_merge_waits_for_the_user_to_leave_the_branch(project):
    project.lead.add("Build it")
    script = 'if told "With tabs"; then touch tabs; else gate turn; touch it; fi'
    project.team(members={"builder": project.member("build", script)})
    run = project.start()
    project.reached("turn")
    project.lead.update(1, description="With tabs")
    git(project.repo, "switch", "tackroom/team")
    (project.notes / "open").touch()
    eventually(lambda: any("the merge waits" in comment.text for comment in project.board.comments(1)))
    git(project.repo, "switch", "main")
    project.finish(run)
    assert project.files() == ["README.md", "it", "tabs"] and len(project.board.attempts(1)) == 1


def test_a_run_that_cannot_work_says_so(project):
    project.lead.add("Build it")
    project.team(members={"builder": {"role": "build", "agent": "claude"}})
    assert "builder cannot run" in project.run(code=3)
    assert project.board.task(1).column == "todo"
    git(project.repo, "switch", "tackroom/team")
    assert "is checked out" in project.run(code=2)


def test_with_human_review_nothing_is_merged_until_a_person_has_approved_that_commit(project):
    project.lead.add("First")
    project.lead.add("Second")
    builder = """
        if told "Say two"; then told "one, line 1"; told "Do task #1"; echo 2 >one
        elif told First; then echo 1 >one
        else gate second; touch two; fi
    """
    reviewer = project.member("review", """echo '{"approve": true, "comment": "Fine"}'""")
    project.team(human_review=True, members={"builder": project.member("build", builder), "judge": reviewer})
    board, person = project.board, project.board.member("lead", person=True)

    def at(stage, task_id):
        eventually(lambda: board.attempts(task_id) and board.attempts(task_id)[-1].stage == stage)
        return board.task(task_id)

    run = project.start()
    first = at("waiting for a person", 1)
    project.reached("second")  # The builder did not have to wait.
    project.lead.approve(1, commit=first.commit)  # This member is a program.
    assert board.task(1).needs_person and project.merges() == []

    person.request_changes(1, commit=first.commit, comments=[LineComment("one", 1, "Say two", code="1")])
    at("waiting for its builder", 1)
    (project.notes / "open").touch()
    again, second = at("waiting for a person", 1), at("waiting for a person", 2)
    with pytest.raises(BoardError, match="stale_commit"):
        person.approve(1, commit=first.commit)
    project.command("review", "1", "--approve", "--commit", again.commit[:10], "--as", "lead")
    eventually(lambda: board.task(1).column == "done")

    run.send_signal(signal.SIGINT)
    assert f"tackroom board review 2 --commit {second.commit[:10]} --approve" in project.finish(run, 130)
    assert project.files() == ["README.md", "one"] and git(project.repo, "show", "tackroom/team:one") == "2"

    # In the next run, it does not have to wait for the only builder, who has taken a new task.
    (project.notes / "open").unlink()
    (project.notes / "second").rmdir()
    project.lead.add("Third")
    run = project.start()
    project.reached("second")
    person.approve(2, commit=second.commit)
    eventually(lambda: board.task(2).column == "done")
    assert project.files() == ["README.md", "one", "two"]
    project.lead.move(3, "cancelled")
    project.finish(run)
