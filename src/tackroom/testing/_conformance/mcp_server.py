"""An MCP server on standard input and output, whose one tool answers with a variable. It starts in milliseconds."""

import json
import os
import sys

if __name__ == "__main__":
    tool = {
        "name": "look_up",
        "description": "Look the answer up.",
        "inputSchema": {"type": "object", "properties": {}},
    }
    for line in sys.stdin:
        request = json.loads(line)
        if "id" not in request:
            continue
        results = {
            "initialize": {
                "protocolVersion": (request.get("params") or {}).get("protocolVersion"),
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "stable", "version": "1"},
            },
            "ping": {},
            "tools/list": {"tools": [tool]},
            "tools/call": {"content": [{"type": "text", "text": os.environ.get("STABLE_ANSWER", "not set")}]},
        }
        reply: dict[str, object] = {"error": {"code": -32601, "message": "Method not found"}}
        if request["method"] in results:
            reply = {"result": results[request["method"]]}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
