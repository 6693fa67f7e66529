"""The fake agent as a test holds it. The script stays in this process, and the agent's process asks for each reply."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import secrets
import socket
import sys
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, cast

from ..._driver.spec import AgentSpec, Transport
from ..._options import AcpAgent
from .._request import OUR_NOTES, Message, ModelRequest, RequestContent, Text, Thought, Tool, ToolUse
from .._script import Action, Choose
from .._scripted import Scripted
from .._steps import Break, Fail, Hold, MaxTokens, Pause, Stall, Step
from .driver import CAPABILITIES, TRANSPORT, FakeDriver

_POLL = 0.02


class _Messages(Sequence[Message]):
    """A thread as far as it has got now. Each request has one of these, and none has a copy of the messages."""

    def __init__(self, thread: list[Message], system: Sequence[Message] = ()) -> None:
        self._thread, self._length, self._system = thread, len(thread), system

    def __len__(self) -> int:
        return len(self._system) + self._length

    def __iter__(self) -> Iterator[Message]:
        return itertools.chain(self._system, itertools.islice(self._thread, self._length))

    def __reversed__(self) -> Iterator[Message]:
        return reversed(list(self))

    def __getitem__(self, index: Any) -> Any:
        return list(self)[index]


class FakeAgent(AcpAgent, Scripted):
    """An agent that plays `script`, in a process of its own, with nothing installed. Pass it wherever an agent goes.

    The script is the same as a `ModelServer`'s. Any other process can run `command` as an ACP agent, for as long as
    this object lives.
    """

    def __init__(self, script: Iterable[Step | Choose] | Choose = (), *, id: str = "fake") -> None:
        self.prompts: list[str] = []
        """Each prompt and steering message that it was sent, oldest first."""
        self._load(script)
        self._threads: dict[str, list[Message]] = {}
        self._sessions: dict[str, _Messages] = {}
        self._token = secrets.token_hex(16)

        listener = socket.create_server(("127.0.0.1", 0), backlog=256)
        weakref.finalize(self, _stop, listener, os.getpid())
        threading.Thread(target=_accept, args=(listener, weakref.ref(self)), name="fake-agent", daemon=True).start()
        program = Path(__file__).with_name("program.py")
        super().__init__([sys.executable, "-I", "-S", program, str(listener.getsockname()[1]), self._token], id=id)

    def __repr__(self) -> str:
        return f"FakeAgent(id={self.id!r})"

    def _describe(self) -> AgentSpec:
        def driver(setup: Any) -> FakeDriver:
            started = FakeDriver(setup)
            started.fake = self  # type: ignore[attr-defined]  # A session keeps its agent's script alive.
            return started

        program, *args = self.command
        transports = {TRANSPORT: Transport(driver, CAPABILITIES)}
        name = "The fake agent" if self.id == "fake" else self.id
        return AgentSpec(id=self.id, name=name, programs=[program], args=args, transports=transports)

    def _serve(self, link: socket.socket) -> None:
        with link, link.makefile("rb") as lines, contextlib.suppress(OSError, json.JSONDecodeError):
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            asked = json.loads(lines.readline())
            if not isinstance(asked, dict) or asked.pop("token", None) != self._token:
                return
            answers: Iterable[dict[str, Any]] = ()
            if asked["op"] == "save":
                self._sessions[asked["session"]] = _Messages(self._thread(asked))
            elif asked["op"] == "load":
                saved = self._sessions.get(asked["session"])
                self._threads[asked["thread"]] = list(saved or ())
                answers = [{"saved": None if saved is None else len(saved)}]
            else:
                answers = self._perform(self._reply(asked), link)
            for answer in answers:
                link.sendall(json.dumps(answer, default=os.fspath).encode() + b"\n")

    def _thread(self, asked: dict[str, Any]) -> list[Message]:
        """The request's thread, with those of its messages added that an earlier request has not brought."""
        with self._lock:
            thread = self._threads.setdefault(asked["thread"], [])
            thread += [Message(**message) for message in asked.pop("messages")[len(thread) - asked["saved"] :]]
        return thread

    def _reply(self, asked: dict[str, Any]) -> list[Action]:
        system = [Message("system", asked["instructions"])] if asked.get("instructions") else []
        messages = cast(list[Message], _Messages(self._thread(asked), system))  # A request only reads them.
        tools = [Tool(**tool) for tool in asked["tools"]]
        conversation = RequestContent(asked.get("model", "fake"), True, messages, tools, asked["images"])
        request = ModelRequest("anthropic", "", {}, asked, conversation)
        with self._lock:
            self.prompts += filter(None, (OUR_NOTES.sub("", each) for each in asked["prompts"]))
            self.requests.append(request)
            try:
                return self._script.reply(request)
            except Exception as error:
                return [Fail(400, f"The script raised {error!r}")]

    def _perform(self, actions: list[Action], link: socket.socket) -> Iterator[dict[str, Any]]:
        for action in actions:
            match action:
                case Text(text):
                    yield {"text": text}
                case Thought(text):
                    yield {"thought": text}
                case ToolUse(tool, arguments, id):
                    yield {"use": {"id": id, "name": tool.name, "input": arguments}}
                case Fail(status, message, retry_after=wait, times=times):
                    passes = bool(times)
                    yield {"fail": {"status": status, "message": message, "retry_after": wait, "passes": passes}}
                case Break():
                    yield {"fail": {"status": None, "message": "The stream broke", "retry_after": 0, "passes": True}}
                case MaxTokens():
                    yield {"exhausted": True}
                case Pause(seconds):
                    _wait(link, seconds)
                case Hold() | Stall():
                    with self._hold():
                        while isinstance(action, Stall) or not self._releases.acquire(blocking=False):
                            _wait(link, _POLL)

    @contextlib.contextmanager
    def _hold(self) -> Iterator[None]:
        with self._lock:
            self._held += 1
            self.holding.set()
        try:
            yield
        finally:
            with self._lock:
                self._held -= 1
                if not self._held:
                    self.holding.clear()


def _wait(link: socket.socket, seconds: float) -> None:
    """The agent sends nothing while it waits for a reply, so anything to read means that it has hung up."""
    link.settimeout(max(seconds, 1e-6))
    with contextlib.suppress(TimeoutError):
        link.recv(1)
        raise ConnectionAbortedError
    link.settimeout(None)


def _accept(listener: socket.socket, agent: weakref.ref[FakeAgent]) -> None:
    with contextlib.suppress(OSError):
        while True:
            link, _ = listener.accept()
            if not (alive := agent()):
                return link.close()
            threading.Thread(target=alive._serve, args=(link,), name="fake-agent", daemon=True).start()
            del alive
    return None


def _stop(listener: socket.socket, owner: int) -> None:
    if os.getpid() == owner:  # A forked copy shares the socket.
        with contextlib.suppress(OSError):
            listener.shutdown(socket.SHUT_RDWR)  # This wakes the thread in `accept`.
    listener.close()
