"""`plan` and `triage` write to the board."""

import subprocess

from click.testing import CliRunner

from tackroom._cli import main
from tackroom.board import Board
from tackroom.testing import Call, FakeAgent, Say, override


def test_plan_and_triage_write_to_the_board(tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    path = str(tmp_path / ".git/tackroom/board.db")

    def run(steps, *arguments, **env):
        with override({"claude": FakeAgent(steps)}):
            result = CliRunner().invoke(main, [*arguments, "-a", "claude", "-C", str(tmp_path)], env=env)
        assert result.exit_code == 0, result.output

    def verdict(name):
        return [Say(f'{{"assignee": "{name}", "priority": "high", "reasoning": "Theirs.", "labels": ["{name}"]}}')]

    plan = [Call("add_task", {"title": "Parse"}), Call("add_task", {"title": "Use", "after": [1]}), Say("Done.")]
    run(verdict("backend"), "triage", "It crashes\n\nOn a BOM.", "--member", "backend", "--save")
    run(plan, "plan", "Add config", "--no-save", TACKROOM_BOARD=path)
    run(plan, "plan", "Add config", TACKROOM_BOARD=path)
    run(verdict("bo"), "triage", "--task", "3", "--member", "bo")
    run(verdict("ui"), "triage", "--task", "1")
    with Board(path) as board:
        assert [tuple(task.labels) for task in board.tasks()] == [("backend", "ui"), (), ("bo",)]
        assert [(task.title, task.after, task.owner, task.priority) for task in board.tasks()] == [
            ("It crashes", (), "backend", "high"),
            ("Parse", (), None, "normal"),
            ("Use", (2,), "bo", "high"),
        ]
        assert [message.text for message in board.member("bo").inbox()] == ["Theirs."]
