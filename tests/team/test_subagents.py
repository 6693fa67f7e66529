import contextlib
import json
import sqlite3

import pytest

pytestmark = pytest.mark.slow


def test_a_subagents_words_are_kept_apart_from_the_builders(project):
    """The rows are those that a subagent leaves when it works in the background."""
    project.lead.add("Build it")
    builder = project.board.member("builder")
    builder.move(builder.claim().id, "todo")
    pieces = [("I will ", None), ("The helper ", "call"), ("build it.", None), ("found nothing.", "call")]
    rows = [(json.dumps({"type": "text_delta", "text": text, "parent_id": parent}),) for text, parent in pieces]
    with contextlib.closing(sqlite3.connect(project.location)) as database, database:
        [(table,)] = database.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND name LIKE '%transcript'")
        columns = "task_id, attempt, member, at, data"
        database.executemany(
            f"INSERT INTO {table} ({columns}) VALUES (1, 1, 'builder', '2026-01-01 00:00:00', ?)", rows
        )

    lines = project.command("show", "1", "--transcript").splitlines()
    assert [line.strip() for line in lines] == ["I will build it.", "Subagent: The helper found nothing."]
    project.team(members={"builder": project.member("build", 'echo "$PROMPT" > "$NOTES/prompt"; touch it')})
    project.run()
    briefing = (project.notes / "prompt").read_text()
    assert "Agent: I will build it.\n" in briefing and "helper" not in briefing
