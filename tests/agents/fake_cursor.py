"""Stands in for `cursor-agent acp`, as its documents and its users' recordings show it.

Its answers report what it was sent. A prompt that is a JSON list is played instead: text, tool calls and requests.
"""

import json
import os
import sys

TODO = {"id": "1", "content": "Saddle up", "status": "pending"}
HORSES = [{"id": "b", "label": "Bay"}, {"id": "g", "label": "Grey"}]
BLOCKING = {
    "cursor/ask_question": {"questions": [{"id": "horse", "prompt": "Which horse?", "options": HORSES}]},
    "cursor/create_plan": {"plan": "# Ride", "todos": [TODO]},
    "cursor/update_todos": {"todos": [{"id": "2", "content": "Ride", "status": "in_progress"}], "merge": True},
    "cursor/task": {"description": "Scout"},
    "cursor/not_yet_invented": {},
}
MODELS = [{"value": value, "name": value} for value in ("auto[]", "large[effort=high]")]
seen = {"args": sys.argv[1:], "browser": os.environ.get("NO_OPEN_BROWSER"), "model": "auto[]"}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def update(**fields):
    send(method="session/update", params={"sessionId": "chat", "update": fields})


def say(text):
    update(sessionUpdate="agent_message_chunk", content={"type": "text", "text": text})


def play(step):
    if isinstance(step, str):
        say(step)
    elif "sessionUpdate" in step:
        update(**step)
    else:
        options = [{"optionId": kind.replace("_", "-"), "kind": kind} for kind in ("allow_once", "reject_once")]
        params = {"sessionId": "chat", "toolCall": step, "options": options}
        send(id=0, method="session/request_permission", params=params)
        input()


def answer(method, params):
    if method == "initialize":
        return {"result": {"protocolVersion": 1, "agentCapabilities": {"loadSession": True}}}
    if method == "session/prompt":
        if (text := params["prompt"][0]["text"].split("</session-note>\n\n")[-1]).startswith("["):
            for step in json.loads(text):
                play(step)
        else:
            for number, (name, given) in enumerate(BLOCKING.items()):
                send(id=number, method=name, params={"toolCallId": "call\n1", **given})
                reply = json.loads(input())
                seen[name] = reply["result"] if "result" in reply else reply["error"]["code"]
            say(json.dumps(seen))
        return {"result": {"stopReason": "end_turn"}}
    if (key := os.environ.get("CURSOR_API_KEY")) is None:
        return {"error": {"code": -32000, "message": "Authentication required", "data": []}}
    if key == "wrong":
        data = {"message": "Failed to initialize session services"}
        return {"error": {"code": -32603, "message": "Internal error", "data": data}}
    if method == "session/set_mode":
        seen["mode"] = params["modeId"]
        return {"result": {}}
    seen["model"] = params.get("value", seen["model"])
    model = {"id": "model", "category": "model", "type": "select", "currentValue": seen["model"], "options": MODELS}
    return {"result": {"sessionId": "chat", "configOptions": [model]}}


if __name__ == "__main__":
    for line in sys.stdin:
        request = json.loads(line)
        send(id=request["id"], **answer(request["method"], request["params"]))
