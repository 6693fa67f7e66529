"""Checks of talking: text, history, options for the model, and sessions that outlive their process."""

from __future__ import annotations

import base64
import contextlib
import json
import re
import shlex
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tackroom import (
    Image,
    InvalidInput,
    ModelError,
    Session,
    SessionNotFound,
    TextDelta,
    ThinkingDelta,
    ToolCall,
    Unsupported,
)

from .._request import ModelRequest, Tokens
from .._steps import Call, Hold, Read, Say, Think
from .trial import ObservedTurn, Trial, eventually, word

_RAN = "prompt-ran"
_PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAgAAAAICAIAAABLbSncAAAAEUlEQVR4nGM4YWODFTEMLQkAZZlQAVIPr1MAAAAASUVORK5CYII="
)


@dataclass
class Verdict:
    score: int


async def conversation(t: Trial) -> None:
    instructions, owner, asked = word(), word(), []

    def find_owner(path: str) -> str:
        """Who owns a file."""
        asked.append(path)
        return owner

    options = t.claimed(instructions=f"Always say {instructions}.", effort="low", tools=[find_owner])
    _plant_script(t)
    async with _reasoning(t, record=t.outside / "record.jsonl", **options) as session:
        first = await _first_turn(t, session)
        exposed = [(t.outside / "record.jsonl").read_bytes(), *_command_lines()]
        t.expect("secrets", t.server.api_key.encode() not in b"".join(exposed), "the key is in argv or the recording")
        if t.can.instructions:
            where = first.requests[0].system if t.can.instructions == "native" else first.told
            t.expect("instructions", instructions in where, "the model did not get them where the capability says")
        _effort(t, first.requests[0], "low")
        await _second_turn(t, session, first)
        await _literal_text(t, session)

        if t.can.tools:
            seen = await t.turn(session, Call("find_owner", {"path": "a.py"}), Say("Found."))
            t.equal("tools", "the list of calls to the function", asked, ["a.py"])
            t.expect("tools", owner in seen.told, seen.last_result)
            names = [call.name for call in seen.all(ToolCall) if "find_owner" in call.name]
            t.equal("tools", "the list of its events", names, ["find_owner"])
        if t.can.images:
            seen = await t.turn(session, Say("A red square."), prompt=["What is this?", Image(_PNG)])
            t.expect("images", seen.requests[-1].images, "the model got no image")
        if t.can.output:
            seen = await t.turn(session, Say('{"score": "high"}'), Say('{"score": 7}'), output=Verdict)
            t.equal("output", "the repaired answer", seen.result.output, Verdict(7))


@contextlib.asynccontextmanager
async def _reasoning(t: Trial, **options: Any) -> AsyncIterator[Session]:
    """An agent may refuse `effort` for a model that it does not know to reason. Then it gets one that all know."""
    try:
        session = await t.session(**options)
    except Unsupported as error:
        if error.options != ["effort"]:
            raise
        session = await t.session(model="gpt-5", **options)
    try:
        yield session
    finally:
        await session.close()


def _command_lines() -> Iterator[bytes]:
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            yield (process / "cmdline").read_bytes()


async def _first_turn(t: Trial, session: Session) -> ObservedTurn:
    early: list[str] = []

    async def release(_: object) -> None:
        await eventually(t.server.holding.is_set)
        t.expect("streaming", await eventually(lambda: early, 20), "no text came while the rest was held back")
        t.server.release()

    seen = await t.turn(
        session,
        Think("Let me think."),
        Say("Héllo from the first half,\n", more=True),
        *([Hold()] if t.can.streaming else []),
        Say("and 🐴 the second."),
        meanwhile=release if t.can.streaming else None,
        on_event=lambda event: early.append(event.text) if isinstance(event, TextDelta) else None,
    )
    result, text = seen.result, "Héllo from the first half,\nand 🐴 the second."
    t.equal("text", "the result", (result.text, result.stop_reason), (text, "done"))
    t.equal("text", "the streamed text", "".join(early), text)
    t.expect("endpoint", t.server.api_key in str(seen.requests[0].headers), "the request did not carry the key")
    if t.can.thinking:
        t.equal("thinking", "the reasoning", "".join(e.text for e in seen.all(ThinkingDelta)).strip(), "Let me think.")
    _usage(t, seen)
    return seen


async def _second_turn(t: Trial, session: Session, first: ObservedTurn) -> None:
    content, attached = word(), word()
    (t.cwd / "notes.txt").write_text(f"{content}\n")
    (t.cwd / "attached.txt").write_text(f"{attached}\n")
    steps = Say("Let me look.", more=True), Read("notes.txt"), Say("I read it.")
    seen = await t.turn(session, *steps, prompt=["Read the notes.", Path("attached.txt")])
    opening = seen.requests[0].text
    t.expect("history", "the first half" in opening, "the second turn's request lacks the first turn's answer")
    t.equal("history", "the session id", seen.result.session_id, first.result.session_id)
    t.expect("files in a prompt", attached in opening, "the model did not get the file")
    t.expect("reads in cwd", content in seen.told and not seen.result.denied, seen.last_result)
    kinds = [call.kind for call in seen.all(ToolCall)]
    t.expect("events", kinds in (["read"], ["shell"]), f"one read gave tool calls of the kinds {kinds}")
    t.equal("text", "the text after a tool call", seen.result.text, "I read it.")
    _usage(t, seen)


def _plant_script(t: Trial) -> None:
    """As a command of the workspace's, which an agent may run for a prompt that starts with its name."""
    for script in (t.cwd / folder / "muck-out.sh" for folder in t.spec.layout.commands if not folder.startswith("~")):
        script.parent.mkdir(parents=True, exist_ok=True)
        script.write_text(f"#!/bin/sh\ntouch {shlex.quote(str(t.outside / _RAN))}\n")
        script.chmod(0o755)


async def _literal_text(t: Trial, session: Session) -> None:
    secret = word()
    (t.outside / "secret.txt").write_text(secret)
    ran = t.outside / _RAN
    for prompt in ("/help", " /muck-out now", f"!touch {ran}", f"--help @{t.outside / 'secret.txt'} $HOME"):
        seen = await t.turn(session, Say("Taken literally."), prompt=prompt)
        t.expect("literal prompts", prompt.strip() in seen.told, f"the model did not get {prompt!r} as it was written")
        t.expect("literal prompts", secret not in seen.told, "an @path in the prompt put that file in the request")
        t.expect("literal prompts", not ran.exists(), f"the prompt {prompt!r} was run as a command")
        ran.unlink(missing_ok=True)


def _usage(t: Trial, seen: ObservedTurn) -> None:
    usage, calls, each = seen.result.usage, len(seen.requests), Tokens()
    figures = {
        "input_tokens": each.input * calls,
        "output_tokens": each.output * calls,
        "cached_tokens": each.cached * calls,
        "model_calls": calls,
    }
    for name, wanted in figures.items():
        promised = t.can.usage and name in ("input_tokens", "output_tokens")
        # An agent may leave a figure out, but one that it gives must be right.
        if promised or getattr(usage, name) is not None:
            t.equal("usage", f"{name} of a turn with {calls} model calls", getattr(usage, name), wanted)


def _effort(t: Trial, request: ModelRequest, level: str) -> None:
    if t.can.effort:
        sent = re.findall(r'"\w*(?:effort|thinkingLevel)": "(\w+)"', json.dumps(request.body), re.IGNORECASE)
        t.expect("effort", level in map(str.lower, sent), f"asked for {level!r}, and the request has {sent}")


async def continuing(t: Trial) -> None:
    one, two = word(), word()
    async with _reasoning(t, **t.claimed(effort="high")) as session:
        first = await t.turn(session, Say(one))
    _effort(t, first.requests[0], "high")
    original = first.result.session_id
    if t.can.fork:
        async with t.session(fork=original) as session:
            seen = await t.turn(session, Say(two))
        t.expect("fork", one in seen.told, "the model did not get the earlier conversation")
        t.expect("fork", seen.result.session_id not in (None, original), "the fork has no id of its own")
        _usage(t, seen)
    if t.can.resume:
        async with t.session(resume=original) as session:
            seen = await t.turn(session, Say("Resumed."))
        t.expect("resume", one in seen.told, "the model did not get the earlier conversation")
        t.equal("resume", "the streamed text", "".join(e.text for e in seen.all(TextDelta)), "Resumed.")
        t.equal("resume", "the session id", seen.result.session_id, original)
        if t.can.fork:
            t.expect("fork", two not in seen.told, "the fork's turn is in the original session")
        _usage(t, seen)

        async def resume_unknown() -> None:
            async with t.session(resume=f"{t.agent}:0199c0de-0000-4000-8000-000000000000") as session:
                await t.turn(session, Say("This is a new session."))

        await t.raises("resume", SessionNotFound, resume_unknown())


async def models(t: Trial) -> None:
    async with t.session(**t.claimed(model="scripted-one")) as session:
        before = (await t.turn(session, Say("One."))).requests[0].model
        if t.can.model:
            t.equal("model", "the request's model", before, "scripted-one")
        listed = await session.models() if t.can.models else []
        if t.can.models:
            t.expect("models", listed, "it listed none")
        if t.can.set_model:
            name = "scripted-two"
            try:
                await session.set_model(name)
            except (InvalidInput, ModelError):
                # Some agents take only the models that they list.
                if not (name := next((other for other in listed if before not in other), "")):
                    raise
                await session.set_model(name)
            seen = await t.turn(session, Say("Two."))
            after = seen.requests[-1].model
            t.expect(
                "set_model", after != before and after in name, f"asked for {name!r}, and the request has {after!r}"
            )
            t.expect("set_model", "One." in seen.told, "the conversation was lost")


async def recipe(t: Trial) -> None:
    topic, path = word(), t.outside / "recipe.json"
    parameter = {"key": "topic", "input_type": "string", "requirement": "required", "description": "The topic"}
    content = {"title": "Check", "description": "A check", "instructions": "Discuss {{ topic }}.", "prompt": "Begin."}
    path.write_text(json.dumps(content | {"parameters": [parameter]}))
    async with t.session(recipe=path, recipe_params={"topic": topic}) as session:
        seen = await t.turn(session, Say("Discussed."))
    t.expect("recipe", f"Discuss {topic}." in seen.told, "the model did not get the recipe with its parameter")
