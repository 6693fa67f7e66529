"""Checks of an agent that is allowed to work: files, commands, MCP servers, plans, questions and subagents."""

from __future__ import annotations

import contextlib
import re
import sys
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from tackroom import Plan, Question, Session, Subagent, ToolCall, ToolResult, Unsupported

from .._request import ModelRequest
from .._steps import Call, Delegate, Edit, Pause, Read, Say, Shell, Step, Write
from .trial import Trial, word


def offered(request: ModelRequest, name: str) -> bool:
    """Whether the agent has this tool: declared, declared for JavaScript, or listed behind a tool search."""
    descriptions = (tool.description for tool in request._conversation.tools)
    listings = "\n".join([request.system, request.text, *descriptions])
    return name in request.tools or bool(re.search(rf'^(### `|- "|){name}(`|":.*|)$', listings, re.MULTILINE))


def _own_tool(candidates: Mapping[str, Mapping[str, Any]], request: ModelRequest) -> Step:
    for name, arguments in candidates.items():
        if offered(request, name):
            return Call(name, arguments)
    return Say(f"None of these tools is on offer: {', '.join(candidates)}.")


async def working(t: Trial) -> None:
    token, brief = word(), word()
    server = {"command": sys.executable, "args": [str(Path(__file__).with_name("mcp_server.py"))]}
    options = t.claimed(
        mcp_servers={"stable": server | {"env": {"STABLE_ANSWER": token}}},
        subagents={"farrier": Subagent("Shoes horses", f"You are the farrier {brief}.")},
    )
    if t.can.subagents:
        limited = {
            "cheap": Subagent("Has its own model", "You are cheap.", model="scripted-cheap"),
            "reader": Subagent("Only reads", "You only read.", allowed_tools=["read"]),
        }
        for name, subagent in limited.items():
            with contextlib.suppress(Unsupported):
                t.session(permissions="allow", subagents={name: subagent})
                options["subagents"][name] = subagent
    if t.can.questions:
        options["on_question"] = lambda question: "Grey"
    async with t.session(permissions="allow", **options) as session:
        seen = await _files_and_commands(t, session)
        if t.can.subagents == "emulated":
            t.expect("subagents", brief in seen, "the model was not told of the subagent")
        elif t.can.subagents:
            await _subagent(t, session, brief)
            await _other_subagents(t, session, options["subagents"])
        if t.can.mcp_servers:
            await _mcp(t, session, token)
        if t.can.plan:
            await _plan(t, session)
        if t.can.questions:
            await _question(t, session)


async def _files_and_commands(t: Trial, session: Session) -> str:
    (t.cwd / "old.txt").write_text("one\ntwo\n")
    # An agent's file tools may stop at `cwd` under any policy, provided that the capability says so.
    far = t.cwd if "stay in `cwd`" in t.can.allow.note else t.outside
    seen = await t.turn(
        session,
        *(Read("old.txt"), Edit("old.txt", "one", "uno"), Write("new.txt", "hi\n"), Shell("echo ran > ran.txt")),
        *(Write(far / "far.txt", "far\n"), Say("All done.")),
    )
    files = {path.name: path.read_text() for folder in (t.cwd, t.outside) for path in folder.glob("*.txt")}
    wanted = {"old.txt": "uno\ntwo\n", "new.txt": "hi\n", "ran.txt": "ran\n", "far.txt": "far\n"}
    t.equal("allow", "what the files held", files, wanted)
    calls = seen.all(ToolCall)[1:]
    t.equal("events", "the list of tool kinds", [call.kind for call in calls], ["edit", "edit", "shell", "edit"])
    paths = [call.paths for call in calls if call.kind == "edit"][:2]
    t.equal("events", "the list of edited paths", paths, [[str(t.cwd / "old.txt")], [str(t.cwd / "new.txt")]])
    t.equal("events", "the set of tool outcomes", {result.status for result in seen.all(ToolResult)}, {"completed"})
    return seen.told


async def _subagent(t: Trial, session: Session, brief: str) -> None:
    task, report = word(), word()
    seen = await t.turn(session, Delegate(task, [Say(report)], agent="farrier"), Say("Delegated."))
    briefed = [request for request in seen.requests if task in request.prompt and brief in request.system]
    t.expect("subagents", briefed, f"no request had both the subagent's brief and its task; {seen.last_result}")
    t.expect("subagents", report in seen.requests[-1].text, "the subagent's report did not reach the main agent")
    t.equal("subagents", "the result", seen.result.text, "Delegated.")


async def _other_subagents(t: Trial, session: Session, accepted: Collection[str]) -> None:
    if "cheap" in accepted:
        task = word()
        seen = await t.turn(session, Delegate(task, [Say("Cheaply done.")], agent="cheap"), Say("Delegated."))
        models = {request.model for request in seen.requests if task in request.prompt}
        t.equal("subagents", "the set of the subagent's models", models, {"scripted-cheap"})
    if "reader" in accepted:
        steps = Write("by-reader", "x\n"), Shell("touch by-reader"), Say("Tried.")
        await t.turn(session, Delegate(word(), steps, agent="reader"), Say("Delegated."))
        t.expect("subagents", not (t.cwd / "by-reader").exists(), "a subagent that may only read wrote a file")
    late = Delegate(word(), [Pause(2), Write("late", "x\n"), Say("Late.")], agent="farrier", background=True)
    await t.turn(session, late, Say("Delegated."), Say("It has reported."))
    t.expect("subagents", (t.cwd / "late").exists(), "the turn ended before its background subagent had")


async def _mcp(t: Trial, session: Session, token: str) -> None:
    seen = await t.turn(session, Call("look_up"), Say("Looked up."))
    t.expect("mcp_servers", token in seen.told, seen.last_result)
    calls = [(call.kind, call.name) for call in seen.all(ToolCall)]
    t.expect("mcp_servers", ("mcp", "stable/look_up") in calls, f"the tool calls were {calls}")


async def _plan(t: Trial, session: Session) -> None:
    seen = await t.turn(session, lambda request: _own_tool(t.kit.plan, request), Say("Planned."))
    steps = [step.text for plan in seen.all(Plan) for step in plan.steps]
    t.expect("plan", "Saddle up" in steps, f"no Plan came. {seen.result.text} And {seen.last_result}")


async def _question(t: Trial, session: Session) -> None:
    seen = await t.turn(session, lambda request: _own_tool(t.kit.question, request), Say("Asked."))
    asked = [(question.text, question.options) for question in seen.all(Question)]
    t.expect("questions", asked == [("Which horse?", ["Bay", "Grey"])], f"it asked {asked}. {seen.result.text}")
    # Codex's newer models carry on after asking, and get the answer as a message.
    t.expect("questions", "Grey" in seen.last_result + seen.requests[-1].prompt, seen.last_result)
