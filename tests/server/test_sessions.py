import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tackroom import history
from tackroom.testing import Call, Fail, Hold, Say, Shell, Stall, Write
from tackroom.testing._request import OUR_NOTES

pytestmark = pytest.mark.slow


def text_of(events):
    return "".join(event["text"] for event in events if event["type"] == "text_delta")


def test_a_turn_streams_numbered_events(server):
    server.fake.play([Say("Hello ", more=True), Say("there")])
    session = server.session()
    events = server.turn(session, "Greet me")
    assert [event["n"] for event in events] == list(range(1, len(events) + 1))
    assert (events[0]["type"], events[0]["text"]) == ("prompt", "Greet me")
    assert text_of(events) == events[-1]["result"]["text"] == "Hello there"
    assert server.http.get(session).json()["title"] == "Greet me"
    assert session.endswith(server.http.get("/api/sessions").json()[0]["id"])


def test_a_client_that_reconnects_misses_nothing_and_repeats_nothing(server):
    server.fake.play([Say("one ", more=True), Hold(), Say("two")])
    session = server.session()
    server.post(f"{session}/turns", text="Count")
    seen = server.until(session, "text_delta")
    server.post(f"{session}/turns", 409, text="Too early")
    server.fake.release()
    rest = list(server.events(session, headers={"Last-Event-ID": str(seen["n"])}, after=0))
    assert rest[0]["n"] == seen["n"] + 1
    assert text_of([seen, *rest]) == "one two"


@pytest.mark.parametrize("allow", [True, False])
def test_a_permission_request_waits_for_its_answer(server, allow):
    server.fake.play([Write(f"{allow}.txt", "hi\n"), Say("Done")])
    session = server.session()
    server.post(f"{session}/turns", text="Write it")
    request = server.until(session, "permission_request")
    assert "+hi" in request["diff"]
    server.post(f"{session}/answers", 409, id="another", allow=True)
    server.post(f"{session}/answers", id=request["id"], allow=allow)
    server.post(f"{session}/answers", 409, id=request["id"], allow=not allow)
    assert bool(server.until(session, "done")["result"]["denied"]) is not allow
    assert (server.repo / f"{allow}.txt").exists() is allow


def test_cancel_ends_the_turn_and_the_session_goes_on(server):
    server.fake.play([Say("Wait", more=True), Stall()])
    session = server.session()
    server.post(f"{session}/turns", text="Go")
    server.until(session, "text_delta")
    server.post(f"{session}/cancel")
    assert server.until(session, "done")["result"]["stop_reason"] == "cancelled"
    server.fake.play([Say('{"n": 1}')])
    assert server.turn(session, "Again", output={"type": "object"})[-1]["result"]["output"] == {"n": 1}


def test_a_failed_turn_ends_with_an_error_event(server):
    server.fake.play([Fail(429, "Slow down")])
    last = server.turn(server.session(), "Go")[-1]
    assert (last["type"], last["code"]) == ("error", "rate_limited")


def test_bad_requests_name_their_cause(server):
    assert "Did you mean 'claude'" in server.post("/api/sessions", 404, agent="cluade")["error"]["message"]
    assert server.post("/api/sessions", 503, agent="claude")["error"]["code"] == "not_installed"
    assert "empty" in server.post(f"{server.session()}/turns", 400, text=" ")["error"]["message"]
    assert server.http.get("/api/sessions/none/events").status_code == 404


def test_a_deleted_session_is_gone_with_its_process(server):
    before = len(server.descendants())
    session = server.session()
    assert len(server.descendants()) > before
    assert server.http.delete(session).status_code == 204
    assert len(server.descendants()) == before
    assert server.http.get(session).status_code == 404


def test_agents_and_their_capabilities(server):
    statuses = {status["id"]: status for status in server.http.get("/api/agents").json()}
    assert statuses["fake"]["installed"]
    assert not statuses["codex"]["installed"] and "install" in statuses["codex"]["fix"]
    assert server.http.get("/api/agents/codex/capabilities").json()["features"]["resume"]["level"] == "native"


def test_sigterm_leaves_no_process_and_a_restart_resumes(serve):
    server = serve("--permissions", "allow")
    server.fake.play([Say("Noted"), Shell("setsid sleep 300 & touch started; sleep 300")])
    session = server.session()
    server.turn(session, "Remember the walnut")
    server.post(f"{session}/turns", text="Now wait")
    server.eventually((server.repo / "started").exists)
    running = server.descendants()
    assert server.stop() == 143
    assert psutil.wait_procs(running, 5)[1] == []

    server.start("--permissions", "allow")
    assert list(server.events(session))[-1]["result"]["stop_reason"] == "cancelled"
    server.fake.play([Stall()])
    server.post(f"{session}/turns", text="What was it?")
    server.eventually(server.fake.holding.is_set)
    assert "walnut" in server.fake.requests[-1].text
    server.process.kill()
    server.stop()

    server.start("--permissions", "deny")
    assert list(server.events(session))[-1]["code"] == "interrupted"
    server.post(f"{session}/turns", 403, text="This session's permissions are wider than the server's now")


def test_limits_on_live_sessions_and_idle_time(serve):
    server = serve("--max-sessions", "1", "--max-idle", "1", "--pool", "0")
    server.fake.play([Hold(), Say("First"), Say("Second")])
    session = server.session()
    server.post(f"{session}/turns", text="Hold on")
    refused = server.http.post("/api/sessions", json={})
    assert (refused.status_code, "retry-after" in refused.headers) == (429, True)
    server.post("/v1/chat/completions", 429, model="fake", messages=[{"role": "user", "content": "Hi"}])
    server.eventually(server.fake.holding.is_set)
    server.fake.release()
    server.eventually(lambda: not server.descendants())
    assert text_of(server.turn(session, "Still there?")) == "Second"


def test_an_idle_agent_makes_room_and_its_chat_goes_on(serve):
    server = serve("--max-sessions", "2", "--pool", "0")
    server.fake.play(lambda request: Say("Noted"))
    sessions = []
    for word in ("plum", "pear", "fig"):
        sessions.append(server.session())
        server.turn(sessions[-1], word)
    assert len(server.descendants()) == 2 * 2  # Each agent has a guardian.
    server.post("/v1/chat/completions", model="fake", messages=[{"role": "user", "content": "Hi"}])
    server.turn(sessions[0], "Which?")
    assert OUR_NOTES.sub("", server.fake.requests[-1].text) == "plum\nNoted\nWhich?"


def forget_sessions(server, *flags):
    """Restart with each stored conversation naming a session that its agent does not have."""
    server.stop()
    with sqlite3.connect(server.folder / "chats.db") as database:
        database.execute("UPDATE conversations SET session_id = agent || ':5f0c1a52-0000-4000-8000-000000000000'")
    database.close()
    server.start(*flags)


@pytest.mark.parametrize("agent", ["fake", pytest.param("claude", marks=pytest.mark.real)])
def test_a_chat_goes_on_when_its_agent_has_no_such_session(real_agent, serve, model_server, agent):
    flags = ("--pool", "0", *(("--endpoint", model_server.url) if agent != "fake" else ()))
    default = agent if agent == "fake" else real_agent(agent)
    server = serve(*flags, agent=default, env={"TACKROOM_API_KEY": "sk-made-up"})
    model = server.fake if agent == "fake" else model_server
    model.play([Say("Noted"), Say("Hello"), Say("A walnut"), Say("Still")])
    unused, used = server.session(), server.session()
    server.turn(used, "Remember the walnut")
    forget_sessions(server, *flags)

    assert text_of(server.turn(unused, "Hi")) == "Hello"
    assert model.requests[-1].prompt == "Hi"
    server.post(f"{used}/turns", 400, text=" ")
    events = server.turn(used, "What was it?")
    assert (text_of(events), events[1]["type"]) == ("A walnut", "notice")
    assert "User: Remember the walnut\n\nAgent: Noted" in model.requests[-1].text
    server.turn(used, "And now?")
    assert model.requests[-1].prompt == "And now?"


def test_a_full_disk_fails_the_turn_and_loses_nothing_once_there_is_room(serve):
    server = serve("--pool", "0")
    server.fake.play([Say("Before ", more=True), Hold(), Say("and after"), Say("Again")])
    session, process = server.session(), psutil.Process(server.process.pid)
    server.post(f"{session}/turns", text="Go")
    server.until(session, "text_delta")
    usual = process.rlimit(psutil.RLIMIT_FSIZE)
    process.rlimit(psutil.RLIMIT_FSIZE, (4096, usual[1]))  # No file can grow, as on a full disk.
    server.fake.release()
    events = list(server.events(session))
    assert (text_of(events), events[-1]["type"], events[-1]["code"]) == ("Before and after", "error", "not_saved")
    assert "chats.db" in server.post(f"{session}/turns", 507, text="More")["error"]["message"]
    server.post("/api/sessions", 507)
    assert server.fake.prompts == ["Go"]

    process.rlimit(psutil.RLIMIT_FSIZE, usual)
    events += server.turn(session, "More")
    server.stop()
    server.start("--pool", "0")
    assert list(server.events(session)) == events and events[-1]["result"]["text"] == "Again"
    assert len(server.http.get("/api/sessions").json()) == 1


def test_a_stored_file_of_format_1_opens_and_a_newer_one_is_left_alone(serve, tmp_path):
    with sqlite3.connect(tmp_path / "chats.db") as database:
        database.executescript((Path(__file__).parents[1] / "stored/conversations-1.sql").read_text())
    database.close()
    server = serve("--pool", "0", "--root", "/")
    assert [each["title"] for each in server.http.get("/api/sessions").json()] == ["Greet me"]
    assert text_of(server.events("/api/sessions/5f0c")) == "Hello"
    assert "Hello" in server.http.get("/chat/5f0c").text

    def refusal():
        ended = subprocess.run(
            server.argv, cwd=server.repo, env=server.env, capture_output=True, text=True, timeout=120
        )
        assert ended.returncode == 2
        return ended.stderr

    server.stop()
    database = sqlite3.connect(tmp_path / "chats.db")
    database.execute("PRAGMA user_version = 3")
    database.close()
    shutil.copy(tmp_path / "chats.db", tmp_path / "before.db")
    assert "newer Tackroom" in refusal()
    assert (tmp_path / "chats.db").read_bytes() == (tmp_path / "before.db").read_bytes()


@pytest.mark.real
def test_real_claude_asks_a_question_and_is_steered(serve, model_server, real_agent):
    choices = [{"label": "Red", "description": "Warm"}, {"label": "Blue", "description": "Cool"}]
    question = {"question": "Which colour?", "header": "Colour", "multiSelect": False, "options": choices}
    model_server.play([Call("AskUserQuestion", {"questions": [question]}), Say("Fine"), Say("Fine")])
    server = serve("--endpoint", model_server.url, agent=real_agent("claude"), env={"TACKROOM_API_KEY": "sk-made-up"})
    session = server.session()
    server.post(f"{session}/turns", text="Paint it")
    asked = server.until(session, "question")
    assert (asked["options"], asked["descriptions"]) == (["Red", "Blue"], {"Red": "Warm", "Blue": "Cool"})
    server.post(f"{session}/steer", text="Use a small brush")
    server.post(f"{session}/answers", id=asked["id"], allow=True, text="Blue")
    server.until(session, "done")
    assert "Blue" in model_server.requests[1].tool_results[-1]
    assert "small brush" in str(model_server.requests[-1].body)


@pytest.mark.real
def test_text_that_is_too_late_to_steer_can_be_the_next_turn(serve, model_server, real_agent, tmp_path):
    model_server.play([Write("a", "1\n"), Say("Written"), Say("Again")])
    flags = ("--endpoint", model_server.url, "--permissions", "edit")
    server = serve(*flags, agent=real_agent("claude"), env={"TACKROOM_API_KEY": "sk-made-up"})
    # The turn's diff goes through this filter, after the agent has stopped.
    slow = "git init -q; echo 'a filter=slow' > .git/info/attributes; git config filter.slow.clean \"$0\""
    subprocess.run(["sh", "-c", slow, "touch ../filtering; sleep 1; cat"], cwd=server.repo, check=True)
    session = server.session(permissions="edit")
    server.post(f"{session}/turns", text="Write it")
    server.eventually((tmp_path / "filtering").exists)
    assert server.post(f"{session}/steer", 409, text="Once more")["error"]["code"] == "not_running"
    assert server.turn(session, "Once more")[-1]["result"]["text"] == "Again"


def test_the_page_goes_on_with_a_conversation_from_the_terminal_and_sees_only_its_roots(serve, tmp_path):
    server = serve("--pool", "0")
    server.stop()
    del server.argv[-2:]  # So that it uses the user's history.
    server.start("--pool", "0")
    server.fake.play(lambda request: Hold() if request.prompt == "Hold" else Say(request.text))

    def run(*arguments, cwd=server.repo):
        command = [sys.executable, "-m", "tackroom", "run", "-a", "fake", "--permissions", "allow", *arguments]
        return subprocess.run(command, cwd=cwd, env=server.env, input="", capture_output=True, text=True)

    run("walnut")
    (outside := tmp_path / "shop-next-door").mkdir()
    run("private", cwd=outside)
    [listed] = server.http.get("/api/sessions").json()
    [hidden] = history.sessions(cwd=outside)
    assert (listed["title"], listed["source"], listed["expires"]) == ("walnut", "run", True)
    for path in (f"/api/sessions/{hidden.id}", f"/api/sessions/{hidden.id}/events", f"/chat/{hidden.id}"):
        assert server.http.get(path).status_code == 404
    assert server.http.delete(f"/api/sessions/{hidden.id}").status_code == 404

    session = f"/api/sessions/{listed['id']}"
    assert "walnut" in text_of(server.turn(session, "page"))
    now = server.http.patch(session, json={"title": "Nuts"}).json()
    assert (now["title"], now["permissions"], now["expires"], now["turns"]) == ("Nuts", "ask", False, 2)
    assert "page" in run("--continue", "terminal").stdout
    assert "terminal" in text_of(server.turn(session, "again"))  # Its running agent knew nothing of that turn.
    found = [
        len(server.http.get("/api/sessions", params={"search": words}).json()) for words in ("nuts AGAIN", "private")
    ]
    assert found == [1, 0]

    server.post(f"{session}/turns", text="Hold")
    refused = run("--continue", "Me too")
    assert (refused.returncode, "A turn is running" in refused.stderr) == (2, True)
