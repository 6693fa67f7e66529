import base64
import subprocess

import pytest

from tackroom.board import Board
from tackroom.board._ledger import Ledger, WorkLog
from tackroom.testing import Call, Say, Write

pytestmark = pytest.mark.slow

DIFF = "--- a/a.py\n+++ b/a.py\n@@ -1 +1 @@\n-x = 1\n+x = 2\n"


def test_the_boards_rules_hold_over_http(server):
    first = server.post("/api/board/tasks", title="Parse", labels=["core"])["id"]
    second = server.post("/api/board/tasks", title="Use", after=[first])["id"]
    assert server.post(f"/api/board/tasks/{second}/move", 409, column="in_progress")["error"]["code"] == "blocked"
    cycle = server.http.patch(f"/api/board/tasks/{first}", json={"after": [second], "owner": "builder"})
    assert cycle.json()["error"]["code"] == "cycle"
    assert server.http.get("/api/board/tasks", params={"label": "core"}).json()[0]["owner"] is None
    server.post("/api/board/tasks", 413, title="x" * 201)

    with Board(server.board) as board:
        builder = board.member("builder")
        builder.move(first, "in_progress")
        builder.submit(first, commit="abc", diff=DIFF)
        stale = server.post(f"/api/board/tasks/{first}/reviews", 409, approve=True, commit="old")
        assert stale["error"]["code"] == "stale_commit"
        server.post(f"/api/board/tasks/{first}/reviews", approve=False, text="Add a test")
        assert [message.text for message in builder.inbox()] == ["Add a test"]
    assert server.http.get(f"/api/board/tasks/{first}").json()["reviews"][0]["member"] == "lead"


def test_board_events_follow_writes_from_another_process(server):
    with Board(server.board) as board:
        cursor = board.cursor()
        task = board.member("builder").add("From elsewhere")
        event = server.until("/api/board", "task_added", headers={"Last-Event-ID": str(cursor)}, follow=True)
    assert (event["n"], event["task_id"]) == (cursor + 1, task.id)


def test_an_attachment_is_always_a_download(server):
    task = f"/api/board/tasks/{server.post('/api/board/tasks', title='Files')['id']}"
    content = b"<script>alert(1)</script>"
    id = server.post(f"{task}/attachments", name='é"; x.html', content=base64.b64encode(content).decode())["id"]
    response = server.http.get(f"{task}/attachments/{id}")
    assert (response.content, response.headers["content-type"]) == (content, "application/octet-stream")
    assert response.headers["content-disposition"] == "attachment; filename*=UTF-8''%C3%A9%22%3B%20x.html"


def test_a_waiting_request_is_answered(server):
    with Board(server.board) as board:
        ledger = Ledger(board, "worker")
        ledger.join("host", 1, 60, [])
        id = WorkLog(ledger, "planner").ask("question", "Which colour?", {"options": []})
    assert [request["id"] for request in server.http.get("/api/board/requests").json()] == [id]
    assert server.post(f"/api/board/requests/{id}/answer", allow=True, text="Blue")["answer"] == "Blue"


def test_the_bots(server):
    server.fake.play([Say('{"findings": [{"file": "a.py", "line": 1, "severity": "low", "reason": "Magic number"}]}')])
    reviewed = server.post("/api/bots/review", diff=DIFF)
    assert reviewed["result"]["findings"][0]["reason"] == "Magic number"
    assert "empty folder" in reviewed["notices"][0]
    server.fake.play([Say('{"findings": []}'), Say('{"reasoning": "", "priority": "low", "labels": ["bug"]}')])
    more = {"diff": DIFF + DIFF.replace("a.py", "b.py"), "exclude": ["b.*"], "description": "Tidies", "sarif": True}
    reviewed = server.post("/api/bots/review", **more)
    assert reviewed["result"]["left_out"] == {"b.py": "excluded"} and reviewed["sarif"]["version"] == "2.1.0"
    assert server.post("/api/bots/triage", issue="It crashes", labels=["bug"])["result"]["labels"] == ["bug"]
    server.fake.play([Say('{"reasoning": "Hers", "assignee": "parser", "priority": "high"}')])
    assert server.post("/api/bots/triage", issue="It crashes", members=["parser"])["result"]["assignee"] == "parser"
    server.fake.play([Call("add_task", {"title": "Parse", "description": "The config"}), Say("One task")])
    assert server.post("/api/bots/plan", goal="Configure it")["result"]["tasks"][0]["title"] == "Parse"


def test_a_team_run(serve, server, tmp_path):
    assert server.post("/api/team/runs", 409)["error"]["code"] == "no_team"
    team = tmp_path / "team.toml"
    team.write_text(
        'checks = ["git status"]\n[members.builder]\nrole = "build"\nagent = "fake"\npermissions = "edit"\n'
    )
    server = serve("--team", str(team), "--pool", "0")
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.test"]
    subprocess.run(["git", "init", "-q"], cwd=server.repo, check=True)
    subprocess.run(["git", *identity, "commit", "-q", "--allow-empty", "-m", "Start"], cwd=server.repo, check=True)
    server.fake.play([Write("a.txt", "hi\n"), Say("Written")])
    task = server.post("/api/board/tasks", title="Write a.txt")["id"]
    server.post("/api/team/runs", 201)
    server.eventually(lambda: server.http.get("/api/team/runs").json()[-1]["ended_at"])
    assert server.http.get("/api/team/runs").json()[-1]["status"] == "done"
    assert subprocess.check_output(["git", "show", "tackroom/team:a.txt"], cwd=server.repo) == b"hi\n"
    assert "Written" in server.http.get(f"/board/{task}").text
