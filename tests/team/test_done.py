"""What it takes for a task to be done."""

from pathlib import Path

import pytest

from tests.team.project import eventually, git

pytestmark = pytest.mark.slow

# The builders' scripts choose by this.
TASK = 'TASK=$(basename "$PWD" | cut -d- -f2)\n'


def comments(project, task_id):
    return "\n".join(comment.text for comment in project.board.comments(task_id))


def test_what_git_leaves_out_is_merged_or_kept_and_the_task_says_so(project):
    (project.repo / ".gitignore").write_text("lib/\nout/\n")
    git(project.repo, "add", ".")
    git(project.repo, "commit", "-m", "Ignore")
    for title in ("Ignored", "Repositories", "Litter", "Deaf", "Only a secret", "Built"):
        project.lead.add(title)
    script = """
        case $TASK in
        1) mkdir -p app/lib; echo 1 >app/lib/util.py; touch app/main.py app/lib/scratch
           if told "Not in the commit: app/lib"; then echo '- MERGE: `app/lib/util.py`'; fi
           if told "would not be merged: app/lib/scratch"; then echo "LEAVE OUT: $PWD/app/lib/"; fi;;
        2) git init -q web; touch web/index; git init -q api; cd api; touch main; git add .
           git -c user.name=b -c user.email=b@example.com commit -qm Mine;;
        3) mkdir __pycache__; touch work .coverage __pycache__/a.pyc; echo hunter2 >.env;;
        4) mkdir -p lib; touch deaf lib/unused.py;;
        5) echo hunter2 >.env; git -c user.name=b -c user.email=b@example.com commit -q --allow-empty -m Mine;;
        6) mkdir out; touch source; echo built >out/program;;
        esac
    """
    checks = ["test ! -e app/main.py || test -e app/lib/util.py", "mkdir out && echo built >out/program"]
    project.team(checks=checks, rounds=3, members={"builder": project.member("build", TASK + script, count=2)})

    output = project.run(code=1)

    assert {task.id for task in project.board.tasks(column="done")} == {1, 2, 3, 6}
    assert project.files() == [
        *(".gitignore", "README.md", "api/main", "app/lib/util.py", "app/main.py", "source", "web/index", "work")
    ]
    assert "Not in the commit: .env (secret); .coverage, __pycache__ (made by tools)." in comments(project, 3)
    kept = {path.name: path for path in Path.home().glob(".local/share/tackroom/kept/*/*")}
    assert sorted(kept) == ["task-1-1", "task-2-1", "task-3-1"] and all(str(path) in output for path in kept.values())
    assert (kept["task-1-1"] / "app/lib/scratch").exists() and git(kept["task-2-1"] / "api", "log", "--format=%s")
    assert [path.name for path in kept["task-3-1"].iterdir()] == [".env"] and str(kept["task-3-1"]) in comments(
        project, 3
    )
    assert "lib/unused.py" in project.board.task(4).problem and "Nothing" in project.board.task(5).problem
    assert Path(project.board.attempts(4)[-1].worktree, "lib/unused.py").exists()
    assert len(project.prompts(6)) == 1


def test_a_check_that_rewrites_files_passes_only_what_it_leaves_alone(project):
    project.lead.add("Untidy")
    project.lead.add("Never settles")
    script = "if once $TASK; then echo untidy >file-$TASK; fi"
    checks = ["echo tidy >.new; test ! -e file-1 || mv .new file-1", "test ! -e file-2 || echo again >>file-2"]
    checks += ["! grep -s untidy file-1"]
    project.team(checks=checks, rounds=2, members={"builder": project.member("build", TASK + script, count=2)})
    project.run(code=1)
    assert project.files() == ["README.md", "file-1"] and git(project.repo, "show", "tackroom/team:file-1") == "tidy"
    assert "changed file-1" in comments(project, 1) and "changed file-2" in project.board.task(2).problem


def test_a_conflict_that_the_builder_ignores_is_not_merged(project):
    (project.repo / ".gitattributes").write_text("README.md -diff\n")
    git(project.repo, "add", ".")
    git(project.repo, "commit", "-m", "No diff")
    project.lead.add("One")
    project.lead.add("Other")
    script = """
        if once $TASK; then echo $TASK >README.md; fi
        until [ -e "$NOTES/1" -a -e "$NOTES/2" ]; do sleep 0.1; done
    """
    project.team(rounds=3, members={"builder": project.member("build", TASK + script, count=2)})
    assert "conflicts with the team's in: README.md" in project.run(code=1)
    assert git(project.repo, "show", "tackroom/team:README.md") in ("1", "2")


APPROVAL, REFUSAL = '{"approve": true, "comment": "ok"}', '{"approve": false, "comment": "no"}'
NO_VERDICTS = [
    f"I cannot approve this. Later I will answer {APPROVAL}.",
    f"```json\n{REFUSAL}\n```\n```json\n{APPROVAL}\n```",
    f"```json\n{APPROVAL}\n```\nThat is what I would say if it worked.",
    '{"approve": false, "comment": "no", "approve": true}',
    '{"approve": "true", "comment": "ok"}',
]


def test_only_a_whole_answer_is_a_verdict(project):
    answers = [*NO_VERDICTS, f"\n```JSON\r\n{APPROVAL}\r\n```\n"]
    for number, answer in enumerate(answers, 1):
        project.lead.add(f"Task {number}")
        (project.notes / f"answer-{number}").write_text(answer)
    project.lead.add("Mended when it is sent back")
    reviewer = f"""
        if [ $TASK != 7 ]; then cat "$NOTES/answer-$TASK"
        elif told "was not valid"; then echo '{APPROVAL}'; else echo Fine; fi
    """
    members = {"builder": project.member("build", TASK + "touch $TASK", count=2)}
    project.team(attempts=1, members=members | {"judge": project.member("review", TASK + reviewer, count=2)})
    assert "did not fit the output type after 2 repairs" in project.run(code=1)
    assert project.files() == ["6", "7", "README.md"]


def test_a_persons_verdict_ends_the_agents_review_and_stands(project):
    project.lead.add("Approved")
    project.lead.add("Refused", after=[1])
    reviewer = f"""if once review-$TASK; then sleep 600; fi; echo '{APPROVAL}'"""
    members = {
        "builder": project.member("build", TASK + "touch $TASK"),
        "judge": project.member("review", TASK + reviewer),
    }
    project.team(rounds=2, members=members)
    run = project.start()
    project.reached("review-1")
    project.lead.approve(1)
    eventually((project.notes / "review-2").exists, 60)
    project.lead.request_changes(2, "Not like this")  # The builder then hands in the same commit.
    assert "Not like this" in project.finish(run, code=1)
    assert project.files() == ["1", "README.md"]
    assert [review.member for task in (1, 2) for review in project.board.reviews(task)] == ["lead", "lead"]
