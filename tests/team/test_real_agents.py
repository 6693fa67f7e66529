"""Teams of real agents, on the scripted model."""

import json
import subprocess
import sys

import pytest

from tackroom._team import demo
from tackroom.testing import Call, Fail, Hold, ModelServer, Say, Shell, Write
from tests.team.project import TACKROOM, eventually, git

pytestmark = pytest.mark.real


def member(agent, model, role="build", **options):
    permissions = {"permissions": "edit"} if role == "build" else {}
    return {"role": role, "agent": agent, "endpoint": model.url, **permissions, **options}


def test_claude_builds_and_codex_reviews_through_a_failed_check_a_requested_change_and_a_conflict(
    project, model_server
):
    model_server.play(demo.script)
    members = {"planner": member("claude", model_server, "plan"), "builder": member("claude", model_server, count=2)}
    project.team(
        checks=[f"{sys.executable} -B -m doctest *.py"],
        members=members | {"reviewer": member("codex", model_server, "review")},
    )

    project.run("--goal", demo.GOAL)

    board = project.board
    assert [(task.column, task.after, task.approved_by, task.attempt) for task in board.tasks()] == [
        ("done", after, "reviewer", 1) for after in [(), (), (1, 2), (3,)]
    ]
    events = board.events()
    assert [event.task_id for event in events if event.data.get("passed") is False] == [2]
    assert [event.task_id for event in events if event.data.get("verdict") == "changes_requested"] == [3]
    assert [event.data["files"] for event in events if event.kind == "merge_conflicted"] == [["README.md"]]
    assert {request.api for request in model_server.requests if "a reviewer on" in request.prompt} == {"responses"}
    follow_up = next(request for request in model_server.requests if "asks for changes" in request.prompt)
    assert follow_up.api == "anthropic" and "Added the command." in follow_up.text  # the same conversation
    assert all(spend.tokens for spend in board.spend()) and len(board.spend()) == 4

    assert len(project.merges()) == 4
    git(project.repo, "switch", "tackroom/team")
    assert (project.repo / "README.md").read_text().endswith("- Celsius to Fahrenheit\n- Miles to kilometres\n")
    assert (project.repo / "MANUAL.md").exists()
    assert subprocess.check_output([sys.executable, "convert.py", "100", "C"], cwd=project.repo) == b"212.0\n"


def test_a_person_answers_from_the_command_line_and_a_message_arrives_mid_turn(project, model_server):
    question = {"question": "Which name?", "header": "Name", "multiSelect": False}
    question["options"] = [{"label": label, "description": label} for label in ("backend", "bo")]
    model_server.add(Shell("touch refused"), Shell("touch allowed"), Call("AskUserQuestion", {"questions": [question]}))
    model_server.add(Hold(), Call("comment_on_task", {"task_id": 1, "text": "Nearly there"}), Say("Done"))
    project.lead.add("Build it")
    project.team(members={"builder": member("claude", model_server, permissions="ask")})
    run = project.start()
    for number, (shown, answer) in enumerate(
        [("touch refused", ["--deny", "Not that one"]), ("touch allowed", ["--allow"]), ("Which name?", ["bo"])], 1
    ):
        eventually(project.board.requests)
        assert shown in project.command("requests")
        project.command("answer", str(number), *answer)
    eventually(lambda: len(model_server.requests[-1].tool_results) == 3)
    project.lead.send("builder", "Mind the BOM")
    eventually(lambda: not project.board.member("builder").inbox())
    model_server.release()
    project.finish(run)

    assert project.files() == ["README.md", "allowed"]
    last = model_server.requests[-1]
    assert "Not that one" in last.tool_results[0] and "bo" in last.tool_results[2]
    assert "Message from lead: Mind the BOM" in json.dumps(last.body)
    assert [entry.data["type"] for entry in project.board.transcript(1)].count("done") == 1
    assert [(comment.member, comment.text) for comment in project.board.comments(1)] == [("builder", "Nearly there")]


def test_a_turn_that_a_refusal_ended_goes_on(project, model_server):
    model_server.play(
        lambda request: [Write("it", "x"), Say("Done")] if "refused" in request.prompt else [Shell("touch x")]
    )
    project.lead.add("Build it")
    project.team(members={"builder": member("copilot", model_server)})
    project.run()
    (end,) = [entry.data["result"] for entry in project.board.transcript(1) if entry.data["type"] == "done"]
    assert end["stop_reason"] == "done" and len(end["denied"]) == 1
    assert project.files() == ["README.md", "it"]


def test_a_rate_limited_member_fails_over_or_rests_while_the_others_go_on(project, model_server):
    model_server.play(lambda request: [Write("b" if "#2" in request.prompt else "a", "x"), Say("Done")])
    project.lead.add("For anyone")
    project.lead.add("For the chain", owner="chain")
    with ModelServer(lambda request: [Fail(429, retry_after=7200)]) as limited:
        chain = [{"id": "claude", "endpoint": limited.url}, "codex"]
        project.team(members={"alone": member("claude", limited), "chain": member(chain, model_server)})
        assert "alone is rate-limited" in project.run()
    assert project.files() == ["README.md", "a", "b"]
    assert [(each.member, each.outcome) for each in project.board.attempts(1)] == [
        ("alone", "excused"),
        ("chain", "done"),
    ]
    assert "handoff" in [entry.data["type"] for entry in project.board.transcript(2)]
    assert [each.name for each in project.board.members() if each.resting_until] == ["alone"]


def test_the_budget_stops_a_turn_and_the_next_run_resumes_its_conversation(project, model_server):
    model_server.add(Write("first", "x"), Write("second", "x"), Hold())
    project.lead.add("Build it")
    project.lead.add("Not started")
    members = {"builder": member("claude", model_server)}
    project.team(token_budget=200, members=members)
    assert "its budget is 200" in project.run(code=4)
    assert [(task.column, task.attempt) for task in project.board.tasks()] == [("todo", 1), ("todo", 0)]

    model_server.play([Say("Done"), Call("give_up", {"reason": "It needs a key."}), Say("Sorry")])
    project.team(members=members)
    assert "builder gave up: It needs a key." in project.run(code=1)
    assert project.files() == ["README.md", "first", "second"]
    resumed = next(request for request in model_server.requests if "You were interrupted" in request.prompt)
    assert len(resumed.tool_results) == 2


def test_init_writes_a_team_that_runs(project):
    (project.repo / "pyproject.toml").touch()
    subprocess.run([*TACKROOM, "team", "init", project.folder / "team.toml"], cwd=project.repo, check=True)
    assert 'checks = ["pytest -q"]' in (project.folder / "team.toml").read_text()
    assert "nothing to do" in project.run()


def test_the_demo_shows_each_setback_and_finishes():
    done = subprocess.run([*TACKROOM, "demo", "team"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert all(setback in done.stderr for setback in ("failed the check", "requested changes", "resolve a conflict"))
    assert "4 of 4 tasks done" in done.stdout
