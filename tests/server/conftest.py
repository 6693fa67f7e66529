import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import httpx2
import psutil
import pytest

from tackroom.testing import FakeAgent
from tests.server.browser import chromium, page, tab  # noqa: F401

TOKEN = "a-made-up-token"


class Server:
    """A real `tackroom serve`, whose default agent is a fake that plays `server.fake`'s script."""

    def __init__(self, folder, *flags, agent="fake", env=()):
        self.folder, self.repo, self.board = folder, folder / "shop", folder / "board.db"
        self.repo.mkdir(exist_ok=True)
        self.fake = FakeAgent([])
        config = folder / "config/tackroom/tackroom.toml"
        config.parent.mkdir(parents=True, exist_ok=True)
        config.write_text(f"[agents.fake]\ncommand = {json.dumps(self.fake.command)}\n")
        self.env = os.environ | {"TACKROOM_TOKEN": TOKEN, "XDG_CONFIG_HOME": str(folder / "config")} | dict(env)
        self.argv = [sys.executable, "-m", "tackroom", "serve", "--port", "0", "-a", agent, "--as", "lead"]
        self.argv += ["--board", str(self.board), "--conversations", str(folder / "chats.db")]
        self.start(*flags)

    def start(self, *flags):
        with open(self.folder / "stderr", "ab") as stderr:
            self.process = subprocess.Popen(
                [*self.argv, *flags], cwd=self.repo, env=self.env, stdout=subprocess.PIPE, stderr=stderr, text=True
            )
        with self.process.stdout as stdout:
            self.link = stdout.readline().strip()
        assert self.link, self.stderr
        self.url, _, self.token = self.link.partition("/?token=")
        self.http = httpx2.Client(base_url=self.url, headers={"Authorization": f"Bearer {self.token}"}, timeout=120)

    @property
    def stderr(self):
        return (self.folder / "stderr").read_text()

    def stop(self):
        self.http.close()
        self.process.terminate()
        return self.process.wait(60)

    def restart(self, *flags):
        """On the same port, once it has been stopped or killed."""
        self.process.wait(60)
        self.http.close()
        self.start(*flags, "--port", self.url.rpartition(":")[2])

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def post(self, path, status=None, **body):
        response = self.http.post(path, json=body)
        assert response.status_code == status if status else response.is_success, response.text
        return response.json() if response.content else None

    def session(self, **options):
        return "/api/sessions/" + self.post("/api/sessions", **options)["id"]

    def events(self, path, headers=None, **params):
        """Each server-sent event, with its id under "n"."""
        with self.http.stream("GET", f"{path}/events", params=params, headers=headers) as response:
            assert response.headers["content-type"].startswith("text/event-stream")
            for event in httpx2.EventSource(response):
                yield json.loads(event.data) | {"n": int(event.id)}

    def until(self, path, kind, **params):
        with contextlib.closing(self.events(path, **params)) as events:
            return next(event for event in events if kind in (event.get("type"), event.get("kind")))

    def turn(self, path, text, **more):
        return list(self.events(path, after=self.post(f"{path}/turns", text=text, **more)["after"]))

    @staticmethod
    def eventually(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.05)


@contextlib.contextmanager
def serving(folder, *flags, **options):
    server = Server(Path(folder), *flags, **options)
    try:
        yield server
    finally:
        server.stop()
    assert "Traceback" not in server.stderr, server.stderr


@pytest.fixture
def serve(tmp_path):
    with contextlib.ExitStack() as stack:
        yield lambda *flags, **options: stack.enter_context(serving(tmp_path, *flags, **options))


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory, isolated_session):
    with serving(tmp_path_factory.mktemp("server"), "--pool", "0") as server:
        yield server


@pytest.fixture
def server(shared_server):
    """One server for a whole module, since starting it takes seconds."""
    shared_server.fake.play([])
    return shared_server
