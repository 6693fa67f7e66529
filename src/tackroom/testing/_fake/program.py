"""The fake agent's process. It is run as a script, with `python -I -S`, and needs only the standard library.

It speaks ACP. To our own driver it sends events in their JSON form instead, since ACP has no room for some of them.
Its model is the `FakeAgent` in the test's process, which it reaches on loopback.
"""

import json
import os
import socket
import sys
import threading
from collections.abc import Iterator

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from . import acp, tools

    Json = dict[str, Any]
else:
    sys.path.append(os.path.dirname(__file__))
    import acp
    import tools

    Json = dict

USAGE = {"input_tokens": 100, "cached_tokens": 40, "cache_write_tokens": 0, "output_tokens": 20, "model_calls": 1}
COST_USD = 0.001


class Cancelled(Exception):
    """The client has cancelled the turn."""


class Exhausted(Exception):
    """The reply reached its limit."""


class Refusal(Exception):
    """Its argument is a JSON-RPC error."""


class MessageLog:
    """A conversation's messages. The `FakeAgent` keeps them under `id`, and is sent only the unsaved ones."""

    def __init__(self) -> None:
        self.id = os.urandom(8).hex()
        self.saved = 0
        self.unsaved: list[Json] = []

    def add(self, role: str, text: str, call_id: str = "") -> None:
        self.unsaved.append({"role": role, "text": text, "call_id": call_id})

    def news(self) -> Json:
        return {"thread": self.id, "saved": self.saved, "messages": self.unsaved}


class Agent:
    """The fake's own process, which asks its `FakeAgent` for each reply and runs the tools itself."""

    def __init__(self, port: int, token: str) -> None:
        self.address, self.token = ("127.0.0.1", port), token
        self.native = False
        self.settings: Json = {}
        self.session = ""
        self.history = MessageLog()
        self.tools = tools.Tools(os.getcwd(), [])
        self.steering: list[str] = []
        self.calls = 0
        self.cancelled = threading.Event()
        self.link: socket.socket | None = None
        self.replies: dict[str, list[Any]] = {}
        self.writing = threading.Lock()

    def send(self, message: Json) -> None:
        with self.writing:
            sys.stdout.buffer.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
            sys.stdout.buffer.flush()

    def emit(self, type: str, **fields: object) -> None:
        event = {"type": type, **fields}
        if self.native:
            self.send({"method": "event", "params": event})
        elif type == "restart":
            self.send(acp.restart(self.session))
        elif update := acp.update(event):
            self.send({"method": "session/update", "params": {"sessionId": self.session, "update": update}})

    def request(self, method: str, params: Json) -> Json:
        id, arrived = os.urandom(4).hex(), threading.Event()
        self.replies[id] = [arrived]
        self.send({"id": id, "method": method, "params": params})
        arrived.wait()
        result: Json = self.replies.pop(id)[1]
        self.check()
        return result

    def check(self) -> None:
        if self.cancelled.is_set():
            raise Cancelled

    def host(self, op: str, **fields: object) -> Iterator[Json]:
        with socket.socket() as link:
            link.connect(self.address)
            if op == "reply":
                self.link = link
                self.check()
            link.sendall(json.dumps({"token": self.token, "op": op, **fields}).encode() + b"\n")
            with link.makefile("rb") as lines:
                yield from (json.loads(line) for line in lines if line.endswith(b"\n"))

    def serve(self) -> None:
        for line in sys.stdin.buffer:
            message = json.loads(line)
            if "method" not in message:
                waiting = self.replies[message["id"]]
                waiting.append(message.get("result") or {})
                waiting[0].set()
            elif message["method"] == "session/prompt":
                self.cancelled.clear()
                threading.Thread(target=self.answer, args=(message,), daemon=True).start()
            else:
                self.answer(message)

    def answer(self, message: Json) -> None:
        try:
            reply = {"result": self.dispatch(message["method"], message.get("params") or {})}
        except Refusal as refusal:
            reply = {"error": refusal.args[0]}
        except Exception as error:
            reply = {"error": {"code": -32603, "message": f"The fake agent failed: {error!r}"}}
        if "id" in message:
            self.send({"id": message["id"], **reply})

    def dispatch(self, method: str, params: Json) -> Json:
        match method:
            case "initialize":
                self.native = params.get("native", False)
                return acp.HELLO
            case "session/new" | "session/load" | "session/fork":
                return self.open(params, keep_id=method == "session/load")
            case "session/prompt":
                return self.turn(params["prompt"])
            case "session/cancel":
                self.cancelled.set()
                self.tools.interrupt()
                if self.link:
                    tools.attempt(self.link.shutdown, socket.SHUT_RDWR)
            case "session/steer":
                self.steering.append(params["text"])
            case "session/set_model":
                self.settings["model"] = params["modelId"]
            case _:
                raise Refusal({"code": -32601, "message": "Method not found"})
        return {}

    def open(self, params: Json, keep_id: bool) -> Json:
        if earlier := params.get("sessionId"):
            self.history = MessageLog()
            [found] = self.host("load", session=earlier, thread=self.history.id)
            if found["saved"] is None:
                raise Refusal({"code": -32002, "message": f"Session not found: {earlier}"})
            self.history.saved = found["saved"]
        self.session = params["sessionId"] if keep_id else os.urandom(8).hex()
        self.settings = params.get("settings", {})
        self.tools = tools.Tools(params["cwd"], params.get("mcpServers", []), params.get("shell"))
        return {"sessionId": self.session}

    def turn(self, blocks: list[Json]) -> Json:
        self.calls, self.steering = 0, []
        prompt = "\n\n".join(block["text"] for block in blocks if "text" in block)
        self.settings["images"] = [block["data"] for block in blocks if block["type"] == "image"]
        try:
            self.converse(self.history, prompt, None)
            reason = "end_turn"
        except Cancelled:
            reason = "cancelled"
        except Exhausted:
            reason = "max_tokens"
        except Exception:
            if not self.cancelled.is_set():
                raise
            reason = "cancelled"
        finally:
            list(self.host("save", session=self.session, **self.history.news()))
            self.history.saved += len(self.history.unsaved)
            self.history.unsaved = []
        return {"stopReason": reason, "usage": acp.usage(self.usage())}

    def usage(self) -> Json:
        return {name: count * self.calls for name, count in USAGE.items()} | {"cost_usd": COST_USD * self.calls}

    def converse(self, thread: MessageLog, prompt: str, parent: str | None) -> str:
        prompts = [prompt]
        while True:
            for text in prompts:
                thread.add("user", text)
            said, uses = self.reply(thread, [] if parent else prompts, parent)
            thread.add("assistant", said)
            for use in uses:
                thread.add("tool", self.use(use, parent), use["id"])
            prompts = [] if parent else [self.steering.pop(0) for _ in range(len(self.steering))]
            if not uses and not prompts:
                return said
            if prompts:
                self.emit("new_message")

    def reply(self, thread: MessageLog, prompts: list[str], parent: str | None) -> tuple[str, list[Json]]:
        said, uses, attempt = [], [], 0
        while True:
            failure, exhausted = None, False
            declared = self.tools.declared()
            for part in self.host("reply", prompts=prompts, tools=declared, **thread.news(), **self.settings):
                self.check()
                if "fail" in part:
                    failure = part["fail"]
                elif "exhausted" in part:
                    exhausted = True
                elif "use" in part:
                    uses.append(part["use"])
                elif "thought" in part:
                    self.emit("thinking_delta", text=part["thought"], parent_id=parent)
                else:
                    said.append(part["text"])
                    self.emit("text_delta", text=part["text"], parent_id=parent)
            self.check()
            if failure is None:
                break
            if not failure["passes"]:
                raise Refusal(acp.failure(failure))
            said, uses, prompts, attempt = [], [], [], attempt + 1
            if not parent:
                self.emit("restart")
            delay = failure["retry_after"] or 0
            self.emit("retry", reason=failure["message"], attempt=attempt, delay=delay, status=failure["status"])
            self.cancelled.wait(delay)
        self.calls += 1
        self.emit("usage_update", usage=self.usage(), context_used=120, context_size=200_000)
        if exhausted and not parent:
            thread.add("assistant", "".join(said))
            raise Exhausted
        return "".join(said), uses

    def use(self, use: Json, parent: str | None) -> str:
        id, name, arguments = use["id"], use["name"], use["input"]
        if name == "AskUserQuestion":
            return "\n".join(self.question(id, asked) for asked in arguments["questions"])
        call = {"id": id, "input": arguments, "parent_id": parent, **self.tools.describe(name, arguments)}
        # The caller's own tools are reported by the server that runs them, and need no approval.
        callers = call["name"].startswith("tackroom/")
        if self.native or not callers:
            self.emit("tool_call", **call)
        change = None
        try:
            if name == "Agent":
                output = self.converse(MessageLog(), arguments["prompt"], id)
            else:
                change = self.tools.change(name, arguments)
                if not callers:
                    self.seek_permission(call, change)
                output = self.tools.run(name, arguments, self.check)
            status = "completed"
        except (tools.ToolFailed, OSError, ValueError) as error:
            status, output, change = "failed", str(error), None
        self.check()
        if self.native or not callers:
            self.emit("tool_result", id=id, status=status, output=output, change=change)
        return output

    def seek_permission(self, call: Json, change: Json | None) -> None:
        if self.native:
            answer = self.request("permission", {**call, "tool_call_id": call["id"], "change": change})
        else:
            answer = acp.decision(self.request(*acp.permission(self.session, call, change)))
        if answer.get("cancelled"):
            raise Cancelled
        if not answer["allowed"]:
            raise tools.ToolFailed(f"Permission denied. {answer.get('reason', '')}".strip())

    def question(self, id: str, asked: Json) -> str:
        options = [option["label"] for option in asked.get("options", [])]
        question = {"id": id, "text": asked["question"], "options": options, "multiple": bool(asked.get("multiSelect"))}
        question["descriptions"] = {
            option["label"]: option["description"] for option in asked.get("options", []) if option.get("description")
        }
        answer = self.request("question", question)["answer"] if self.native else None
        return "The user did not answer." if answer is None else f"The user answered: {', '.join(answer)}"


if __name__ == "__main__":
    if "--version" in sys.argv:
        print("fake")
    else:
        Agent(int(sys.argv[1]), sys.argv[2]).serve()
    sys.stdout.flush()
    os._exit(0)
