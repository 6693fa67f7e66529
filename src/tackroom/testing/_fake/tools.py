"""What the fake agent can really do: files, a shell, and MCP servers. Part of the fake's own process.

The tools have Claude Code's names. Whatever is slow to import waits until a script needs it.
"""

import json
import os
import sys
from collections.abc import Callable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from subprocess import Popen
    from typing import Any

    Json = dict[str, Any]
else:
    Json = dict

OWN = {
    "Read": ("read", ["file_path"]),
    "Write": ("edit", ["file_path", "content"]),
    "Edit": ("edit", ["file_path", "old_string", "new_string"]),
    "Bash": ("shell", ["command"]),
    "Agent": ("subagent", ["prompt", "subagent_type"]),
    "AskUserQuestion": ("other", ["questions"]),
}


class ToolFailed(Exception):
    """The tool did not work, and the model is told why."""


def attempt(action: "Callable[..., object]", *arguments: object) -> None:
    """For calls whose target may be gone already."""
    try:  # noqa: SIM105
        action(*arguments)
    except OSError:
        pass


class McpClient:
    def __init__(self, server: Json) -> None:
        self.server = server
        self.headers = {pair["name"]: pair["value"] for pair in server.get("headers", [])}
        self.process: Popen[bytes] | None = None
        self.requests = 0
        if "url" not in server:
            import subprocess

            env = os.environ | {pair["name"]: pair["value"] for pair in server["env"]}
            argv = [server["command"], *server["args"]]
            self.process = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env)
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "fake", "version": "1"}}
        self.headers["MCP-Protocol-Version"] = self.request("initialize", hello)["protocolVersion"]
        self.send({"method": "notifications/initialized"}, lambda: None)
        self.tools: list[Json] = self.request("tools/list", {})["tools"]

    def request(self, method: str, params: Json, check: Callable[[], None] = lambda: None) -> Json:
        self.requests += 1
        reply = self.send({"id": self.requests, "method": method, "params": params}, check)
        if "result" not in reply:
            raise ToolFailed(reply.get("error", {}).get("message", "The MCP server did not answer."))
        result: Json = reply["result"]
        return result

    def send(self, message: Json, check: Callable[[], None]) -> Json:
        """The exchange runs on a thread of its own, so that a cancel need not wait for a slow tool."""
        import threading

        outcome: list[Json] = []

        def exchange() -> None:
            try:
                outcome.append(self.exchange({"jsonrpc": "2.0", **message}))
            except Exception as error:
                outcome.append({"error": {"message": f"The MCP server failed: {error!r}"}})

        thread = threading.Thread(target=exchange, daemon=True)
        thread.start()
        while not outcome:
            thread.join(0.05)
            check()
        return outcome[0]

    def exchange(self, message: Json) -> Json:
        data = json.dumps(message).encode()
        lines: Any
        if self.process and self.process.stdin:
            self.process.stdin.write(data + b"\n")
            self.process.stdin.flush()
            lines = self.process.stdout
        else:
            import urllib.request

            headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
            request = urllib.request.Request(self.server["url"], data, headers | self.headers)
            lines = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
            if session := lines.headers["Mcp-Session-Id"]:
                self.headers["Mcp-Session-Id"] = session
        for line in lines if "id" in message else ():
            if (line := line.removeprefix(b"data:").strip()).startswith(b"{"):
                reply: Json = json.loads(line)
                if reply.get("id") == message["id"] and "method" not in reply:
                    return reply
        return {}


class Tools:
    """The fake's own tools, and those of its MCP servers."""

    def __init__(self, cwd: str, servers: list[Json], sh: str | None = None) -> None:
        self.cwd, self.sh = cwd, sh
        self.shell: Popen[bytes] | None = None
        clients = [McpClient(server) for server in servers]
        self.mcp = {f"mcp__{c.server['name']}__{tool['name']}": (c, tool) for c in clients for tool in c.tools}

    def declared(self) -> list[Json]:
        own = [{"name": name, "schema": {"properties": dict.fromkeys(OWN[name][1], True)}} for name in OWN]
        return own + [{"name": name, "schema": tool["inputSchema"]} for name, (_, tool) in self.mcp.items()]

    def describe(self, name: str, arguments: Json) -> Json:
        if name in self.mcp:
            client, tool = self.mcp[name]
            full_name = f"{client.server['name']}/{tool['name']}"
            return {"kind": "mcp", "name": full_name, "title": full_name, "paths": []}
        kind = OWN[name][0] if name in OWN else "other"
        paths = [self.path(arguments)] if kind in ("read", "edit") else []
        title = arguments["command"] if kind == "shell" else " ".join([name, *paths])
        return {"kind": kind, "name": name, "title": title, "paths": paths}

    def path(self, arguments: Json) -> str:
        return os.path.normpath(os.path.join(self.cwd, str(arguments["file_path"])))

    def change(self, name: str, arguments: Json) -> Json | None:
        """What an edit would do to its file. This also turns down a tool that does not exist."""
        if name not in OWN and name not in self.mcp:
            raise ToolFailed(f"There is no tool called {name}.")
        if name not in ("Write", "Edit"):
            return None
        path = self.path(arguments)
        old = _read(path) if name == "Edit" or os.path.isfile(path) else None
        if name == "Write":
            return {"path": path, "old": old, "new": arguments["content"]}
        if old is None or arguments["old_string"] not in old:
            raise ToolFailed(f"{path} does not hold the text to replace.")
        return {"path": path, "old": old, "new": old.replace(arguments["old_string"], arguments["new_string"], 1)}

    def run(self, name: str, arguments: Json, check: Callable[[], None]) -> str:
        if change := self.change(name, arguments):
            os.makedirs(os.path.dirname(change["path"]), exist_ok=True)
            with open(change["path"], "w", encoding="utf-8", newline="") as file:
                file.write(change["new"])
            return f"Wrote {change['path']}"
        if name == "Read":
            return _read(self.path(arguments))
        if name == "Bash":
            return self.bash(arguments["command"], check)
        client, tool = self.mcp[name]
        result = client.request("tools/call", {"name": tool["name"], "arguments": arguments}, check)
        text = "\n".join(part["text"] for part in result.get("content", []) if "text" in part)
        if result.get("isError"):
            raise ToolFailed(text)
        return text

    def bash(self, command: str, check: Callable[[], None]) -> str:
        import subprocess
        import tempfile

        # A file, since a command's background job would hold a pipe open.
        with tempfile.TemporaryFile() as printed:
            self.shell = shell = subprocess.Popen(
                command,
                shell=True,
                executable=self.sh,
                cwd=self.cwd,
                stdin=subprocess.DEVNULL,
                stdout=printed,
                stderr=printed,
                start_new_session=True,
            )
            try:
                check()
                code = shell.wait()
            finally:
                self.interrupt()
                self.shell = None
            printed.seek(0)
            output = printed.read().decode(errors="replace")
        if code:
            raise ToolFailed(f"{output}Exit code {code}")
        return output

    def interrupt(self) -> None:
        if (shell := self.shell) and shell.returncode is None:
            if sys.platform == "win32":
                shell.kill()
            else:
                attempt(os.killpg, shell.pid, 9)


def _read(path: str) -> str:
    with open(path, encoding="utf-8", errors="replace", newline="") as file:
        return file.read()
