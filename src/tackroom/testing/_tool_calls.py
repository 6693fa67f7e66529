"""Turn a step into the tool call that this request's agent understands."""

from __future__ import annotations

import json
import os
import re
import secrets
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ._kits import Shape, best_fit, declared
from ._request import ModelRequest, Tool, ToolUse
from ._steps import Call, Delegate, Edit, Read, Shell, ToolStep, Write


@dataclass(frozen=True)
class Found(Call):
    """A call whose tool has been searched for already."""


@dataclass(frozen=True)
class FoundDelegate(Delegate):
    """Likewise, for the tool that starts a subagent."""


def example(schema: Mapping[str, Any]) -> Any:
    """The least value that a JSON Schema accepts."""
    if "enum" in schema:
        return schema["enum"][0]
    kind = str(schema.get("type")).lower()
    if kind == "object":
        return {name: example(schema.get("properties", {}).get(name, {})) for name in schema.get("required", ())}
    return {"integer": 1, "number": 1, "boolean": False, "array": []}.get(kind, "Scripted step")


class ToolCalls:
    """The calls that can be made in reply to one request."""

    def __init__(self, request: ModelRequest) -> None:
        self._request = request
        self._tools = request._conversation.tools
        self._kit = best_fit(request.api, self._tools)
        self._shapes = self._kit.tools
        # Codex's newer models reach most tools only from JavaScript.
        self._javascript = next((t for t in self._tools if t.name == "exec" and t.form == "custom"), None)

    def make(self, step: ToolStep) -> tuple[ToolUse, ToolStep | None]:
        """The call, and the step that has to follow it, if any."""
        match step:
            case Call():
                return self._call(step)
            case Delegate():
                return self._delegate(step)
            case Shell(command):
                return self._shell(command), None
            case Read(path) if "read" in self._shapes:
                return self._use(self._shapes["read"], self._absolute(path)), None
            case Read(path):
                return self._shell(f"cat {shlex.quote(os.fspath(path))}"), None
            case Write(path, content) if self._has_own("write"):
                return self._use(self._shapes["write"], self._absolute(path), content), None
            case Write(path, content):
                return self._patch(f"*** Add File: {os.fspath(path)}\n{_marked('+', content)}"), None
            case Edit(path, old, new) if self._has_own("edit"):
                shape = self._shapes["edit"]
                change = [[{"oldText": old, "newText": new}]] if shape[-1] == "edits" else [old, new]
                return self._use(shape, self._absolute(path), *change), None
            case Edit(path, old, new):
                change_lines = _marked("-", old) + _marked("+", new)
                return self._patch(f"*** Update File: {os.fspath(path)}\n@@\n{change_lines}"), None

    def complete_task(self, answer: str) -> ToolUse:
        tool = self._named("complete_task")
        assert tool
        arguments = example(tool.schema)
        for name, value in arguments.items():
            arguments[name] = dict.fromkeys(value, answer) if isinstance(value, dict) else answer
        return ToolUse(tool, arguments)

    def _named(self, *names: str) -> Tool | None:
        return next((tool for tool in self._tools if tool.name in names), None)

    def _has_own(self, kind: str) -> bool:
        """Whether files are changed with a tool of that kind, as opposed to a patch."""
        shape = self._shapes.get(kind)
        return shape is not None and (bool(declared(shape, self._tools)) or not self._named("apply_patch"))

    def _absolute(self, path: str | os.PathLike[str]) -> str:
        return os.path.join(self._request.cwd or "", path)

    def _use(self, shape: Shape, *values: object) -> ToolUse:
        tool = declared(shape, self._tools) or Tool(shape[0], {})
        required = example({"type": "object", **tool.schema})
        return ToolUse(tool, required | dict(zip(shape[1:], values, strict=False)))

    def _shell(self, command: str) -> ToolUse:
        use = self._use(self._shapes["shell"], command)
        if self._javascript and not self._named(use.tool.name):
            return self._from_javascript(f"tools.{use.tool.name}", use.input)
        return use

    def _patch(self, change: str) -> ToolUse:
        patch = f"*** Begin Patch\n{change}*** End Patch\n"
        if tool := self._named("apply_patch"):
            return ToolUse(tool, patch if tool.form == "custom" else dict.fromkeys(tool.schema["required"], patch))
        if self._javascript:
            return self._from_javascript("tools.apply_patch", patch)
        # Codex 0.177 declares no patch tool to a model it does not know, but takes this command for one.
        return self._shell(f"apply_patch <<'END_OF_PATCH'\n{patch}END_OF_PATCH")

    def _from_javascript(self, function: str, argument: object) -> ToolUse:
        assert self._javascript
        # Without the first line, a call that waits over 30 s is left running and the model is asked again.
        source = f'// @exec: {{"yield_time_ms": 3600000}}\ntext(await {function}({json.dumps(argument)}));'
        return ToolUse(self._javascript, source)

    def _call(self, step: Call) -> tuple[ToolUse, Call | None]:
        name, arguments = step.name, dict(step.arguments)
        bare = re.escape(name)
        if tool := self._named(name) or self._matching(rf".+(__|-){bare}|mcp_.+_{bare}"):
            return ToolUse(tool, arguments), None
        if self._javascript:
            find = f"ALL_TOOLS.find(t => t.name.endsWith({json.dumps('__' + name.replace('-', '_'))}))"
            return self._from_javascript(f"tools[{find}?.name ?? {json.dumps(name)}]", arguments), None
        # Tools behind a search are listed by name somewhere in the conversation.
        said = f"{self._request.system}\n{self._request.text}"
        listed = re.search(rf"[\w-]+__{bare}(?![\w-])|^{bare}$", said, re.MULTILINE)
        if not listed and (tool := self._matching(rf".+_{bare}")):
            return ToolUse(tool, arguments), None
        search = self._named("ToolSearch", "tool_search")
        if search and not isinstance(step, Found):
            query = f"select:{listed[0]}" if listed and search.form == "function" else name
            return ToolUse(search, {"query": query}), Found(name, arguments)
        full_name = listed[0] if listed else name
        if relay := declared(("tool_call", "name", "arguments"), self._tools):
            return ToolUse(relay, {"name": full_name, "arguments": arguments}), None
        return ToolUse(Tool(full_name, {}), arguments), None

    def _matching(self, pattern: str) -> Tool | None:
        return next((tool for tool in self._tools if re.fullmatch(pattern, tool.name)), None)

    def _delegate(self, step: Delegate) -> tuple[ToolUse, ToolStep | None]:
        shape = self._shapes.get("delegate", ("task", "prompt"))
        search = self._named("tool_search")
        if search and search.form == "tool_search" and not self._named(shape[0]) and type(step) is Delegate:
            return ToolUse(search, {"query": f"{shape[0]} wait_agent"}), FoundDelegate(**vars(step))
        use = self._use(shape, step.prompt, step.agent or self._kit.general_subagent)
        optional = {
            "run_in_background": step.background,
            "async": step.background,
            "await": not step.background,
            "mode": "background" if step.background else "sync",
            "task_name": f"task_{secrets.token_hex(3)}",
        }
        if use.tool.name == "spawn_agent":
            optional["fork_turns"] = "none"
        if step.agent:
            optional |= {"agent_type": step.agent, "source": step.agent}
        known = use.tool.schema.get("properties", {})
        assert not isinstance(use.input, str)
        use = ToolUse(use.tool, {**use.input, **{key: value for key, value in optional.items() if key in known}})
        waits = self._named("wait_agent") and not step.background
        return use, WaitForSubagent("wait_agent") if waits else None


@dataclass(frozen=True)
class WaitForSubagent(Call):
    """Codex's subagents always run in the background, so waiting is a call of its own."""

    def after(self, request: ModelRequest) -> Call:
        started = re.search(r'"agent_id":\s*"([^"]+)"', request.tool_results[-1])
        return Call(self.name, {"timeout_ms": 120_000} | ({"targets": [started[1]]} if started else {}))


def _marked(mark: str, text: str) -> str:
    return "".join(f"{mark}{line}\n" for line in text.removesuffix("\n").split("\n")) if text else ""
