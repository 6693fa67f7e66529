#!/usr/bin/env python3
"""Mule, a made-up coding agent for the tutorial in docs/adding-an-agent.md. It knows nothing of Tackroom.

    mule PROMPT      answer once, and use any tool unasked
    mule --serve     speak JSON lines on standard input and output
    mule --whoami    exit with 0 if it has a key

It calls OpenAI chat completions. `~/.mule/config.json` has its `url`, `key`, `model`, `shell`, `instructions`, MCP
`servers` and the files to keep `private`. MULE_URL, MULE_KEY, MULE_MODEL and MULE_SHELL override the first four.
"""

import argparse
import http.client
import json
import os
import queue
import signal
import subprocess
import sys
import threading
import urllib.error
import urllib.request
from pathlib import Path

TOOLS = {"peek": ["file"], "put": ["file", "text"], "swap": ["file", "old", "new"], "run": ["line"]}


class Failure(Exception):
    """A model call failed. Its arguments are the reason, and the HTTP status if there is one."""


class Server:
    """An MCP server on standard input and output."""

    def __init__(self, command, args=(), env=None):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen([command, *args], env=os.environ | (env or {}), text=True, **pipes)
        client = {"name": "mule", "version": "1.0"}
        self.request("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
        self.send(method="notifications/initialized")

    def send(self, **message):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self.process.stdin, flush=True)

    def request(self, method, **params):
        self.send(id=(id := os.urandom(4).hex()), method=method, params=params)
        return next(reply for reply in map(json.loads, self.process.stdout) if reply.get("id") == id)["result"]


class Mule:
    def __init__(self, config, notes, tell, permits):
        self.config, self.tell, self.permits = config, tell, permits
        system = ["You are Mule, a coding agent.", config.get("instructions", ""), notes]
        self.messages = [{"role": "system", "content": "\n".join(system)}]
        self.servers = {name: Server(**each) for name, each in config.get("servers", {}).items()}
        self.schemas = {
            name: {"type": "object", "properties": {each: {"type": "string"} for each in names}, "required": names}
            for name, names in TOOLS.items()
        }
        for name, server in self.servers.items():
            self.schemas |= {f"{name}__{t['name']}": t["inputSchema"] for t in server.request("tools/list")["tools"]}

    def turn(self, prompt):
        self.messages.append({"role": "user", "content": prompt})
        while True:
            text, calls, finish = self.complete()
            results = [{"role": "tool", "tool_call_id": call["id"], "content": self.attempt(call)} for call in calls]
            self.messages += [{"role": "assistant", "content": text, "tool_calls": calls or None}, *results]
            if not calls:
                return "cut" if finish == "length" else "finished"

    def complete(self):
        text, calls, finish = "", {}, None
        for chunk in self.stream():
            if used := chunk.get("usage"):
                self.tell("spent", read=used["prompt_tokens"], written=used["completion_tokens"])
            for choice in chunk["choices"]:
                delta, finish = choice["delta"], choice.get("finish_reason") or finish
                if piece := delta.get("content"):
                    text += piece
                    self.tell("word", text=piece)
                for part in delta.get("tool_calls") or ():
                    empty = {"id": part.get("id"), "type": "function", "function": {"name": "", "arguments": ""}}
                    function = calls.setdefault(part["index"], empty)["function"]
                    for key in function:
                        function[key] += part["function"].get(key) or ""
        if not finish:
            raise Failure("The stream ended early", None)
        return text, list(calls.values()), finish

    def stream(self):
        tools = [{"type": "function", "function": {"name": n, "parameters": s}} for n, s in self.schemas.items()]
        body = {"model": self.config.get("model", "default"), "messages": self.messages, "tools": tools}
        body |= {"stream": True, "stream_options": {"include_usage": True}}
        headers = {"Authorization": f"Bearer {self.config.get('key')}", "Content-Type": "application/json"}
        if "url" not in self.config:
            raise Failure("Not logged in", None)
        request = urllib.request.Request(f"{self.config['url']}/chat/completions", json.dumps(body).encode(), headers)
        try:
            with urllib.request.urlopen(request) as response:
                for line in response:
                    if line.startswith(b"data: {"):
                        chunk = json.loads(line[5:])
                        if "error" in chunk:
                            raise Failure(chunk["error"]["message"], None)
                        yield chunk
        except urllib.error.HTTPError as error:
            raise Failure(error.read().decode(), error.code) from None
        except (OSError, http.client.HTTPException) as error:
            raise Failure(f"Connection error: {error}", None) from None

    def attempt(self, call):
        id, name = call["id"], call["function"]["name"]
        try:
            args = dict(json.loads(call["function"]["arguments"] or "{}"))
            if name not in self.schemas:
                raise LookupError(f"There is no tool called {name}.")
            self.permits(id, name, args)
            ok, output = True, self.use(name, args)
        except (OSError, LookupError, TypeError, ValueError) as error:
            ok, output = False, str(error)
        self.tell("used", id=id, ok=ok, output=output)
        return output

    def use(self, name, args):
        if name not in TOOLS:
            server, _, tool = name.partition("__")
            result = self.servers[server].request("tools/call", name=tool, arguments=args)
            return "".join(block.get("text", "") for block in result["content"])
        if name == "run":
            pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
            ran = subprocess.run([self.config.get("shell", "sh"), "-c", args["line"]], errors="replace", **pipes)
            return ran.stdout + (f"Exit code {ran.returncode}." if ran.returncode else "")
        file = Path(args["file"])
        if file.resolve().name in self.config.get("private", ()):
            raise PermissionError(f"{file} is private.")
        if name == "peek":
            return file.read_text()
        file.write_text(args["text"] if name == "put" else file.read_text().replace(args["old"], args["new"], 1))
        return "Done."


def serve(config, notes):
    prompts, verdicts = queue.Queue(), queue.Queue()

    def tell(event, **fields):
        os.write(1, json.dumps({"event": event, **fields}).encode() + b"\n")

    def permits(id, tool, args):
        tell("wants", id=id, tool=tool, args=args)
        while (verdict := verdicts.get())["id"] != id:
            pass
        if not verdict["yes"]:
            raise PermissionError(verdict["why"])

    def listen():
        latest = {}
        for order in map(json.loads, sys.stdin):
            if order["do"] == "go":
                prompts.put(latest := order)
            elif order["do"] == "verdict":
                verdicts.put(order)
            else:
                latest["stop"] = True
                signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        prompts.put(None)

    def stop_if_told(*_):
        if current and current.pop("stop", False):
            raise KeyboardInterrupt

    mule, current = Mule(config, notes, tell, permits), None
    signal.signal(signal.SIGUSR1, stop_if_told)
    threading.Thread(target=listen, daemon=True).start()
    for order in iter(prompts.get, None):
        try:
            try:
                current = order
                stop_if_told()
                how = mule.turn(order["text"])
            finally:
                current = None
            tell("over", how=how)
        except Failure as failure:
            tell("failed", why=failure.args[0], status=failure.args[1])
        except KeyboardInterrupt:
            tell("over", how="stopped")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("prompt", nargs="?", default="Hello.")
    parser.add_argument("--serve", action="store_true")
    parser.add_argument("--whoami", action="store_true")
    parser.add_argument("--no-notes", action="store_true", help="do not read MULE.md")
    parser.add_argument("--version", action="version", version="1.0")
    given = parser.parse_args()
    saved, notes_file = Path.home() / ".mule/config.json", Path("MULE.md")
    config = json.loads(saved.read_text()) if saved.exists() else {}
    for key in ("url", "key", "model", "shell"):
        config |= {key: value} if (value := os.environ.get(f"MULE_{key.upper()}")) else {}
    notes = notes_file.read_text() if notes_file.exists() and not given.no_notes else ""
    if given.whoami:
        sys.exit(0 if "key" in config else "Not logged in.")
    elif given.serve:
        serve(config, notes)
    else:
        Mule(config, notes, lambda _, text="", **__: print(end=text), lambda *_: None).turn(given.prompt)


if __name__ == "__main__":
    main()
