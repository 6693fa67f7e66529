import re
import socket
import sys

import httpx2
import psutil
import pytest

from tackroom.testing import Say, Shell, Write

pytestmark = pytest.mark.slow

HELLO = [{"role": "user", "content": "Hi"}]


def test_it_listens_on_loopback_alone(server):
    listening = [each for each in psutil.Process(server.process.pid).net_connections() if each.status == "LISTEN"]
    assert [each.laddr.ip for each in listening] == ["127.0.0.1"]


def test_every_route_needs_the_token(server):
    documented = server.http.get("/openapi.json").json()["paths"]
    routes = [(method, re.sub(r"{\w+}", "1", path)) for path, methods in documented.items() for method in methods]
    pages = ("/", "/chat", "/chat/1", "/board", "/board/1", "/inbox", "/agents", "/static/live.js", "/openapi.json")
    pages += ("/changes",)
    with httpx2.Client(base_url=server.url) as stranger:
        for method, path in [*routes, *(("get", page) for page in pages), ("get", "/?token=wrong")]:
            for headers in ({}, {"Authorization": "Bearer wrong"}):
                assert stranger.request(method, path, headers=headers).status_code == 401, path
        assert stranger.get(f"/api/sessions?token={server.token}").status_code == 401


def test_the_link_trades_the_token_for_a_cookie(server):
    with httpx2.Client(base_url=server.url) as browser:
        welcome = browser.get(server.link)
        cookie = welcome.headers["set-cookie"]
        assert (welcome.status_code, welcome.headers["location"]) == (303, "/")
        assert "HttpOnly" in cookie and "SameSite=strict" in cookie and server.token not in cookie
        policy = browser.get("/board").headers["content-security-policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy and "http" not in policy

        def add(**headers):
            return browser.post("/api/board/tasks", json={"title": "A task"}, headers=headers).status_code

        assert add(Origin=server.url) == 201
        assert add() == add(Origin="http://127.0.0.1:1") == add(Origin="null") == 403


@pytest.mark.parametrize(
    "headers", [{"Host": "example.test"}, {"Host": "localhost.example.test"}, {"Origin": "https://example.test"}]
)
def test_a_foreign_host_or_origin_is_refused_even_with_the_token(server, headers):
    assert server.http.get("/api/sessions", headers=headers).status_code == 403


@pytest.mark.parametrize("field", ["binary", "env", "endpoint", "command", "mcp_servers", "record"])
def test_a_request_cannot_choose_what_runs(server, field):
    assert field in server.post("/api/sessions", 422, **{field: "x"})["error"]["message"]
    assert field in server.post("/api/bots/plan", 422, goal="Go", **{field: "x"})["error"]["message"]
    refusal = server.post("/v1/chat/completions", 403, model="fake", messages=HELLO, **{field: "x"})
    assert field in refusal["error"]["message"]


def test_a_request_cannot_name_a_program_or_an_unlisted_api(server):
    server.post("/api/sessions", 404, agent=sys.executable)
    server.post("/api/sessions", 400, agent="claude:--dangerously-skip-permissions")
    server.post("/v1/chat/completions", 404, model="openai:gpt-5", messages=HELLO)
    server.post("/api/bots/plan", 404, goal="Go", engine="openai:gpt-5")


def test_a_request_cannot_leave_the_roots(server):
    (server.repo / "inner").mkdir()
    (server.repo / "link").symlink_to(server.folder)
    for cwd in ("..", "/", "link", "inner/../..", f"{server.repo}-2"):
        server.post("/api/sessions", 403, cwd=cwd)
    assert server.post("/api/sessions", cwd="inner")["cwd"] == str(server.repo / "inner")


def test_a_request_cannot_widen_the_permissions(server):
    for wider in ("allow", "edit"):
        server.post("/api/sessions", 403, permissions=wider)
    server.fake.play([Write("unattended.txt", "hi"), Say("Refused")])
    server.post("/v1/chat/completions", model="fake", messages=HELLO)
    assert not (server.repo / "unattended.txt").exists()


def test_rules_hold_and_agents_never_see_the_token(serve):
    server = serve("--permissions", "allow", "--deny", "edit:kept.txt")
    look = f"env; tr '\\0' '\\n' < /proc/{server.process.pid}/environ; cat /proc/{server.process.pid}/cmdline"
    server.fake.play([Shell(look), Write("kept.txt", "hi"), Say("Done")])
    results = [event for event in server.turn(server.session(), "Look") if event["type"] == "tool_result"]
    assert "XDG_CONFIG_HOME" in results[0]["output"] and server.token not in results[0]["output"]
    assert results[1]["status"] == "denied"


def test_a_token_is_made_where_none_is_given(serve):
    server = serve("--pool", "0", env={"TACKROOM_TOKEN": ""})
    assert len(server.token) >= 32
    assert server.http.get("/api/sessions").json() == []


def test_a_large_body_is_refused_before_it_is_sent(server):
    with socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2])), 60) as connection:
        head = f"Host: localhost\r\nAuthorization: Bearer {server.token}\r\nContent-Length: {33 * 2**20}"
        connection.sendall(f"POST /api/sessions HTTP/1.1\r\n{head}\r\n\r\n".encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 413")
    unannounced = (b" " * 2**20 for _ in range(33))
    headers = {"Content-Type": "application/json"}
    assert server.http.post("/api/sessions", content=unannounced, headers=headers).status_code == 413
    for path in ("/api/sessions", "/api/ai-sdk"):
        assert server.http.post(path, content=b"[" * 100_000, headers=headers).status_code in (400, 422)


def test_no_address_in_a_message_is_fetched(server, model_server):
    image = [{"type": "image_url", "image_url": {"url": f"{model_server.url}/a.png"}}]
    server.post("/v1/chat/completions", 400, model="fake", messages=[{"role": "user", "content": image}])
    server.fake.play([Say("Nothing there")])
    parts = [
        {"type": "text", "text": "Look"},
        {"type": "file", "mediaType": "image/png", "url": f"{model_server.url}/a.png"},
    ]
    body = {"id": "1", "trigger": "submit-message", "messages": [{"id": "1", "role": "user", "parts": parts}]}
    assert "there" in server.http.post("/api/ai-sdk", json=body).text
    assert server.fake.requests[-1].images == model_server.side_requests == []
