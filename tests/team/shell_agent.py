"""An ACP agent whose mind is a shell script. It gets the prompt in $PROMPT, and what it prints is the answer.

A line `tool: TITLE` is reported as a finished tool call. A script that fails makes the agent crash.
"""

import json
import os
import subprocess
import sys


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def update(**fields):
    send(method="session/update", params={"sessionId": session, "update": fields})


session = f"session-{os.getpid()}"
for line in sys.stdin:
    request = json.loads(line)
    match request.get("method"):
        case "initialize":
            result = {"protocolVersion": 1, "agentCapabilities": {"mcpCapabilities": {"http": True}}}
        case "session/new":
            result = {"sessionId": session}
        case "session/prompt":
            prompt = "\n".join(part["text"] for part in request["params"]["prompt"]).split("</session-note>\n\n")[-1]
            env = os.environ | {"PROMPT": prompt, "SESSION": session}
            script = subprocess.Popen(
                ["sh", "-e", sys.argv[1]], stdin=subprocess.DEVNULL, stdout=-1, text=True, env=env
            )
            for said in script.stdout:
                if said.startswith("tool: "):
                    update(sessionUpdate="tool_call", toolCallId=said, title=said[6:], kind="edit", status="pending")
                    update(sessionUpdate="tool_call_update", toolCallId=said, status="completed")
                else:
                    update(sessionUpdate="agent_message_chunk", content={"type": "text", "text": said})
            if script.wait():
                sys.exit("the script failed")
            result = {"stopReason": "end_turn"}
        case _:
            result = {}
    if "id" in request and "method" in request:
        send(id=request["id"], result=result)
