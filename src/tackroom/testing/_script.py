"""Which steps answer which request."""

from __future__ import annotations

import dataclasses
import re
import secrets
from collections import deque
from collections.abc import Callable, Iterable
from typing import TypeAlias

from .._session.run import GO_ON
from ._dialects import DIALECTS
from ._request import ModelRequest, Part, Text, Thought, ToolUse
from ._steps import (
    Break,
    Delegate,
    Fail,
    Hold,
    MaxTokens,
    Overflow,
    Overloaded,
    Parallel,
    Pause,
    Ramble,
    Say,
    Stall,
    Step,
    Think,
    ToolStep,
)
from ._tool_calls import ToolCalls, WaitForSubagent

Choose: TypeAlias = Callable[[ModelRequest], "Step | Iterable[Step]"]
Action: TypeAlias = Part | Fail | Break | MaxTokens | Pause | Hold | Stall

OUT_OF_STEPS = "The script has no more steps."
_CALL_ID = re.compile(r"tk[0-9a-f]{16}")
_CLOCK = re.compile(r"\d{4}-\d\d-\d\d[T ][\d:.]+")


def checked(steps: Step | Iterable[Step | Choose]) -> list[Step | Choose]:
    listed = list(steps) if isinstance(steps, Iterable) and not isinstance(steps, str) else [steps]
    for step in listed:
        if not isinstance(step, Step) and not callable(step):
            raise TypeError(f"A script is made of steps such as Say('hi'), but this one holds {step!r}.")
    return listed  # type: ignore[return-value]


def failure(actions: list[Action]) -> Fail | None:
    """The error that a reply amounts to, if it fails before it has said anything."""
    *before, last = actions
    return last if isinstance(last, Fail) and all(isinstance(action, Pause | Hold) for action in before) else None


@dataclasses.dataclass(frozen=True)
class StreamedFail(Fail):
    """An error that comes as an event of the stream."""


@dataclasses.dataclass
class _Track:
    """Steps that are played in order."""

    steps: deque[Step | Choose]
    prompt: str = ""


class Script:
    """One list of steps for all requests, or a function that gives the steps for each new prompt."""

    def __init__(self, source: Iterable[Step | Choose] | Choose) -> None:
        self._choose = source if callable(source) else None
        self._main = _Track(deque(() if callable(source) else checked(source)))
        self._subagents: dict[str, _Track] = {}
        self._waiting: dict[str, _Track] = {}
        self._failing: dict[tuple[str, int, str], tuple[Fail, int, _Track]] = {}

    @property
    def remaining(self) -> list[Step | Choose]:
        return list(self._main.steps)

    def add(self, steps: Iterable[Step | Choose]) -> None:
        self._main.steps.extend(checked(steps))

    def reply(self, request: ModelRequest) -> list[Action]:
        retry = (request.api, len(request.tool_results), _CLOCK.sub("", request.prompt))
        if retry in self._failing:
            fail, count, track = self._failing.pop(retry)
            if fail.times is None or count < fail.times:
                self._failing[retry] = fail, count + 1, track
                return [fail]
        else:
            track = self._track(request)
        actions = self._play(track, request)
        if (fail_now := failure(actions)) and fail_now.times != 0:
            self._failing[retry] = fail_now, 1, track
        return actions

    def _track(self, request: ModelRequest) -> _Track:
        messages = request._conversation.messages
        for prompt, track in self._subagents.items():
            if any(message.role == "user" and prompt in message.text for message in messages):
                return track
        if self._choose is None or self._main.steps:
            return self._main
        # A conversation is known by the id of the call that it answers, so that concurrent runs do not mix.
        answered = next((message.call_id for message in reversed(messages) if message.role == "tool"), "")
        call = _CALL_ID.search(answered)
        waiting = self._waiting.get(call[0]) if call else None
        if waiting and waiting.steps and (waiting.prompt == request.prompt or GO_ON in request.prompt):
            return waiting
        return _Track(deque(checked(self._choose(request))), request.prompt)

    def _play(self, track: _Track, request: ModelRequest) -> list[Action]:
        actions: list[Action] = []
        while track.steps:
            match step := track.steps.popleft():
                case Say(text, more=False) if "complete_task" in request.tools:
                    # Gemini's subagents answer through this tool, and are told off for plain text.
                    actions.append(dataclasses.replace(ToolCalls(request).complete_task(text), id=_new_id()))
                    break
                case Say(text):
                    actions += map(Text, _pieces(text))
                    if not step.more:
                        break
                case Ramble():
                    track.steps.appendleft(Say(step.text))
                case Overflow(times=times):
                    # It is not the prompt that is refused, but its size: so is the request for a summary of it.
                    if times != 1:
                        track.steps.appendleft(Overflow(times=times and times - 1))
                    status, message, body = DIALECTS[request.api].overflow()
                    actions.append(Fail(status, message, body=body, times=0))
                    break
                case Overloaded():
                    status, message, body = DIALECTS[request.api].overloaded()
                    kind = StreamedFail if step.in_stream else Fail
                    actions.append(kind(status, message, body=body, times=step.times))
                    break
                case Think(text):
                    actions.append(Thought(text))
                case Pause() | Hold():
                    actions.append(step)
                case Fail() | Break() | MaxTokens() | Stall():
                    actions.append(step)
                    break
                case Parallel(steps):
                    actions += self._calls(track, request, list(steps))
                    break
                case _ if callable(step):
                    track.steps.extendleft(reversed(checked(step(request))))
                case _:
                    actions += self._calls(track, request, [step])
                    break
        return actions or [Text(OUT_OF_STEPS)]

    def _calls(self, track: _Track, request: ModelRequest, steps: list[ToolStep]) -> list[ToolUse]:
        calls = ToolCalls(request)
        uses, later = [], []
        for step in steps:
            if isinstance(step, Delegate):
                self._subagents[step.prompt] = _Track(deque(checked(step.steps)))
            use, follow_up = calls.make(step.after(request) if isinstance(step, WaitForSubagent) else step)
            uses.append(dataclasses.replace(use, id=_new_id()))
            self._waiting[uses[-1].id] = track
            if follow_up:
                later.append(follow_up)
        if len(later) > 1:
            track.steps.appendleft(Parallel(later))  # type: ignore[arg-type]
        else:
            track.steps.extendleft(later)
        return uses


def _new_id() -> str:
    return f"tk{secrets.token_hex(8)}"


def _pieces(text: str) -> list[str]:
    """Short text streams word by word, as from a model; long text in larger pieces, to keep tests quick."""
    return re.findall(r"\s*\S+\s*|\s+" if len(text) < 2000 else r"(?s).{1,1000}", text) or [""]
