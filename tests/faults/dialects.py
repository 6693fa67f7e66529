"""The least of each wire protocol that an agent must speak, so that a fault is written once for all of them.

Every method but `hear` gives a list of messages, or `None` where the protocol has no such thing.
"""

SESSION = "0192d1c0-0000-7000-8000-000000000001"
ASKED = "asked-1"


class Dialect:
    #: The agent whose driver speaks it, and its transport.
    agent = transport = None
    one_shot = False
    has_stop_reason = True

    def __init__(self):
        self.turn = None

    def hear(self, message):
        """What a message of the client's is (prompt, cancel, answer or other), its content, and the replies to it."""

    def begin(self):
        return []

    def odd_request(self):
        return None

    def subagent_end(self):
        return None

    def permission(self, command):
        return None

    def retry(self, status):
        return None


class JsonRpc(Dialect):
    prompt = cancel = None

    def hear(self, message):
        method, params = message.get("method"), message.get("params")
        if method is None:
            return "answer", message, []
        replies = [{"id": message["id"], "result": self.result(method)}] if "id" in message else []
        if method == self.prompt:
            self.turn = message["id"]
            return "prompt", self.prompt_text(params), replies
        return "cancel" if method == self.cancel else "other", None, replies

    def odd_request(self):
        return [{"id": ASKED, "method": "never/heard_of", "params": {}}]

    def refuses(self, answer):
        return answer["error"]["code"] == -32601


class Acp(JsonRpc):
    prompt, cancel = "session/prompt", "session/cancel"

    def hear(self, message):
        kind, content, replies = super().hear(message)
        return kind, content, [] if kind == "prompt" else replies

    def result(self, method):
        return {"protocolVersion": 1, "agentCapabilities": {"loadSession": True}, "sessionId": SESSION}

    def prompt_text(self, params):
        return params["prompt"][-1]["text"]

    def update(self, kind, session=SESSION, /, **fields):
        params = {"sessionId": session, "update": {"sessionUpdate": kind, **fields}}
        return [{"jsonrpc": "2.0", "method": "session/update", "params": params}]

    def text(self, text):
        return self.update("agent_message_chunk", content={"type": "text", "text": text})

    def end(self, reason="end_turn"):
        return [{"jsonrpc": "2.0", "id": self.turn, "result": {"stopReason": reason}}]

    def cancelled(self):
        return self.end("cancelled")

    def odd_update(self):
        return self.update("never_heard_of")

    def subagent_end(self):
        said = self.update("agent_message_chunk", "child", content={"type": "text", "text": "CHILD"})
        return [*said, {"id": "child", "result": {"stopReason": "end_turn"}}]

    def tool(self, command):
        return self.update("tool_call", toolCallId="t1", title=command, kind="execute", rawInput={"command": command})

    def tool_end(self):
        return self.update("tool_call_update", toolCallId="t1", status="completed")

    def permission(self, command):
        options = [{"optionId": kind, "name": kind, "kind": kind} for kind in ("allow_once", "reject_once")]
        params = {"sessionId": SESSION, "toolCall": {"toolCallId": "t1"}, "options": options}
        return [*self.tool(command), {"id": ASKED, "method": "session/request_permission", "params": params}]

    def allows(self, answer):
        return answer["result"]["outcome"].get("optionId") == "allow_once"

    def failed(self, status, text):
        return [{"id": self.turn, "error": {"code": -32603, "message": "Internal error", "data": {"details": text}}}]


class Claude(Dialect):
    agent = "claude"

    def hear(self, message):
        if message["type"] == "user":
            content = message["message"]["content"]
            return "prompt", content if isinstance(content, str) else content[-1]["text"], []
        if message["type"] == "control_response":
            return "answer", message["response"], []
        response = {"subtype": "success", "request_id": message["request_id"], "response": {}}
        kind = "cancel" if message["request"]["subtype"] == "interrupt" else "other"
        return kind, None, [{"type": "control_response", "response": response}]

    def begin(self):
        return [{"type": "system", "subtype": "init", "session_id": SESSION, "claude_code_version": "9.0.0"}]

    def text(self, text, parent=None):
        event = {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}}
        ids = {"session_id": SESSION, "parent_tool_use_id": parent, "uuid": SESSION}
        return [{"type": "stream_event", "event": event, **ids}]

    def end(self, reason="end_turn", **fields):
        figures = {"duration_ms": 1, "duration_api_ms": 1, "num_turns": 1, "session_id": SESSION}
        return [{"type": "result", "subtype": "success", "is_error": False, "stop_reason": reason, **figures, **fields}]

    def cancelled(self):
        return self.end(None, subtype="error_during_execution", is_error=True)

    def odd_update(self):
        return [{"type": "never_heard_of"}]

    def odd_request(self):
        return [{"type": "control_request", "request_id": ASKED, "request": {"subtype": "never_heard_of"}}]

    def refuses(self, answer):
        return answer["subtype"] == "error"

    def subagent_end(self):
        stop = {"type": "stream_event", "event": {"type": "message_stop"}, "parent_tool_use_id": "child"}
        report = {"type": "system", "subtype": "task_notification", "task_id": "child", "status": "completed"}
        return [*self.text("CHILD", "child"), stop, report]

    def tool(self, command):
        use = {"type": "tool_use", "id": "t1", "name": "Bash", "input": {"command": command}}
        return [{"type": "assistant", "message": {"id": "m1", "content": [use]}}]

    def tool_end(self):
        return [{"type": "user", "message": {"content": [{"type": "tool_result", "tool_use_id": "t1", "content": ""}]}}]

    def permission(self, command):
        request = {"subtype": "can_use_tool", "tool_name": "Bash", "input": {"command": command}, "tool_use_id": "t1"}
        return [*self.tool(command), {"type": "control_request", "request_id": ASKED, "request": request}]

    def allows(self, answer):
        return answer["response"]["behavior"] == "allow"

    def retry(self, status):
        return [{"type": "system", "subtype": "api_retry", "attempt": 1, "retry_delay_ms": 500, "error_status": status}]

    def failed(self, status, text):
        said = {"id": "m1", "model": "<synthetic>", "content": [{"type": "text", "text": text}]}
        ending = self.end("stop_sequence", is_error=True, result=text, api_error_status=status)
        return [{"type": "assistant", "message": said, "error": "unknown"}, *ending]


class Codex(JsonRpc):
    agent = "codex"
    prompt, cancel = "turn/start", "turn/interrupt"

    def result(self, method):
        return {"thread": {"id": SESSION}, "config": {}, "origins": {}, "layers": [], "data": []}

    def prompt_text(self, params):
        return params["input"][-1]["text"]

    def note(self, method, thread=SESSION, **params):
        return [{"method": method, "params": {"threadId": thread, "turnId": f"turn-{self.turn}", **params}}]

    def begin(self, thread=SESSION):
        return self.note("turn/started", thread, turn={"id": f"turn-{self.turn}"})

    def text(self, text, thread=SESSION):
        return self.note("item/agentMessage/delta", thread, itemId="m1", delta=text)

    def end(self, reason="completed", thread=SESSION, **fields):
        return self.note("turn/completed", thread, turn={"id": f"turn-{self.turn}", "status": reason, **fields})

    def cancelled(self):
        return self.end("interrupted")

    def odd_update(self):
        return self.note("never/heard_of")

    def subagent_end(self):
        return [*self.begin("child"), *self.text("CHILD", "child"), *self.end(thread="child")]

    def tool(self, command, method="item/started", status="inProgress"):
        item = {"type": "commandExecution", "id": "t1", "command": command, "cwd": "/", "status": status}
        return self.note(method, item={**item, "exitCode": 0, "aggregatedOutput": ""})

    def tool_end(self):
        return self.tool("true", "item/completed", "completed")

    def permission(self, command):
        [request] = self.note("item/commandExecution/requestApproval", itemId="t1", command=command)
        return [*self.tool(command), {"id": ASKED, **request}]

    def allows(self, answer):
        return answer["result"]["decision"] == "accept"

    def error(self, status, text):
        return {"message": text, "codexErrorInfo": {"httpConnectionFailed": {"httpStatusCode": status}}}

    def retry(self, status):
        return self.note("error", willRetry=True, error=self.error(status, "Reconnecting... 1/5"))

    def failed(self, status, text):
        return self.end("failed", error=self.error(status, text))


class Pi(Dialect):
    agent = "pi"

    def hear(self, message):
        if message["type"] == "extension_ui_response":
            return "answer", message, []
        reply = {"type": "response", "id": message.get("id", ""), "success": True, "data": {"sessionId": SESSION}}
        return {"prompt": "prompt", "abort": "cancel"}.get(message["type"], "other"), message.get("message"), [reply]

    def begin(self):
        return [{"type": "agent_start"}]

    def text(self, text):
        event = {"type": "text_delta", "contentIndex": 0, "delta": text}
        return [{"type": "message_update", "assistantMessageEvent": event}]

    def end(self, reason="stop", **fields):
        usage = {"input": 1, "output": 1, "cacheRead": 0, "cacheWrite": 0, "cost": {"total": 0}}
        reply = {"role": "assistant", "stopReason": reason, "usage": usage, **fields}
        return [{"type": "message_end", "message": reply}, {"type": "agent_settled"}]

    def cancelled(self):
        return self.end("aborted")

    def odd_update(self):
        return [{"type": "never_heard_of"}]

    def odd_request(self):
        return [{"type": "extension_ui_request", "id": ASKED, "method": "never_heard_of", "title": "?"}]

    def refuses(self, answer):
        return answer["cancelled"]

    def tool(self, command):
        return [{"type": "tool_execution_start", "toolCallId": "t1", "toolName": "bash", "args": {"command": command}}]

    def tool_end(self):
        return [{"type": "tool_execution_end", "toolCallId": "t1", "result": {"content": []}, "isError": False}]

    def permission(self, command):
        import json

        [call] = self.tool(command)
        dialog = {"method": "input", "title": "tackroom", "placeholder": json.dumps(call)}
        return [call, {"type": "extension_ui_request", "id": ASKED, **dialog}]

    def allows(self, answer):
        return '"allowed":true' in answer["value"]

    def retry(self, status):
        return [{"type": "auto_retry_start", "attempt": 1, "delayMs": 500, "errorMessage": f"{status} refused"}]

    def failed(self, status, text):
        return self.end("error", errorMessage=text)


class Droid(JsonRpc):
    agent = "droid"
    prompt, cancel = "droid.add_user_message", "droid.interrupt_session"

    def result(self, method):
        return {"sessionId": SESSION, "settings": {"modelId": "puppet"}}

    def prompt_text(self, params):
        return params["text"]

    def note(self, type, session=SESSION, **fields):
        params = {"sessionId": session, "notification": {"type": type, **fields}}
        return [{"jsonrpc": "2.0", "type": "notification", "method": "droid.session_notification", "params": params}]

    def begin(self):
        return self.note("create_message", message={"role": "user", "id": "u1"})

    def text(self, text, session=SESSION):
        return self.note("assistant_text_delta", session, messageId="m1", blockIndex=0, textDelta=text)

    def end(self, reason="completed", session=SESSION):
        return self.note("agent_turn_completed", session, reason=reason)

    def cancelled(self):
        return self.end("cancelled")

    def odd_update(self):
        return self.note("never_heard_of")

    def subagent_end(self):
        return [*self.text("CHILD", "child"), *self.end(session="child")]

    def use(self, command):
        return {"type": "tool_use", "id": "t1", "name": "Execute", "input": {"command": command}}

    def tool(self, command):
        announced = self.note("create_message", message={"role": "assistant", "content": [self.use(command)]})
        hooks = [{"type": "command", "timeout": 2_000_000}]
        return announced + self.note("hook_execution_started", hookEventName="PreToolUse", hookCommands=hooks)

    def tool_end(self):
        return self.note("tool_result", toolUseId="t1", content="")

    def permission(self, command):
        params = {"toolUses": [{"toolUse": self.use(command)}]}
        return [*self.tool(command), {"id": ASKED, "method": "droid.request_permission", "params": params}]

    def allows(self, answer):
        return answer["result"]["selectedOption"] == "proceed_once"

    def failed(self, status, text):
        return [*self.note("error", message=text), *self.end("error")]


class OneShot(Dialect):
    agent, transport = "gemini", "exec"
    one_shot = True
    has_stop_reason = False

    def begin(self):
        return [{"type": "init", "session_id": SESSION, "model": "puppet"}]

    def text(self, text):
        return [{"type": "message", "role": "assistant", "content": text, "delta": True}]

    def end(self):
        return [{"type": "result", "status": "success"}]

    def cancelled(self):
        return []

    def odd_update(self):
        return [{"type": "never_heard_of"}]

    def tool(self, command):
        return [{"type": "tool_use", "tool_id": "t1", "tool_name": "run_shell_command", "parameters": {}}]

    def tool_end(self):
        return [{"type": "tool_result", "tool_id": "t1", "status": "success"}]

    def failed(self, status, text):
        return [{"type": "result", "status": "error", "error": {"message": text}}]


DIALECTS = {"acp": Acp, "claude": Claude, "codex": Codex, "pi": Pi, "droid": Droid, "one-shot": OneShot}
