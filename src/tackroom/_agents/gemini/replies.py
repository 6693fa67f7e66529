"""The model's last reply, from Gemini's own record. Neither transport says why a reply ended."""

import contextlib
import shlex
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from ..._driver.driver import Drift, Json
from ..._events import StopReason

_REFUSALS = ("SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "IMAGE_SAFETY")
_FAULTS = ("MALFORMED_FUNCTION_CALL", "UNEXPECTED_TOOL_CALL", "OTHER")
_START = b"start"


class _Part(Struct):
    text: str = ""
    thought: bool = False


class _Content(Struct):
    parts: list[_Part] = []


class _Candidate(Struct, rename="camel"):
    content: _Content | None = None
    finish_reason: str = ""


class _Chunk(Struct):
    candidates: list[_Candidate] = []


class _Recorded(Struct):
    method: Literal["generateContentStream"]
    response: list[_Chunk]


class _Ending(Struct, rename="camel"):
    finish_reason: str = ""


class _HookedChunk(Struct):
    text: str = ""
    candidates: list[_Ending] = []


class _Hooked(Struct):
    llm_response: _HookedChunk


class Reply(Struct, frozen=True):
    text: str
    finish_reason: str

    @property
    def stop_reason(self) -> StopReason:
        if self.finish_reason == "MAX_TOKENS":
            return "max_tokens"
        return "refusal" if self.finish_reason in _REFUSALS else "done"

    @property
    def fault(self) -> str | None:
        """What is wrong with it, where Gemini has given up asking for another."""
        if self.text and not self.finish_reason:
            return "the stream ended before the reply did"
        return f"the reply ended with {self.finish_reason}" if self.finish_reason in _FAULTS and not self.text else None


def hooks(file: Path) -> Json:
    """These record each piece of a reply on a line, without the request that comes with it, and mark its start."""
    commands = {
        "BeforeModel": f"cat >/dev/null; echo {_START.decode()}",
        "AfterModel": """LC_ALL=C sed 's/.*,"llm_response":/{"llm_response":/'; echo""",
    }
    return {
        event: [{"hooks": [{"type": "command", "command": f"({command}) >> {shlex.quote(str(file))}"}]}]
        for event, command in commands.items()
    }


def take_last(file: Path | None) -> Reply | None:
    """The record is emptied, so that it holds one turn at most."""
    if not file or not file.exists():
        return None
    lines = file.read_bytes().splitlines()
    file.unlink()
    if _START in lines:
        return _from_hooks(lines[len(lines) - lines[::-1].index(_START) :])
    for line in reversed(lines):
        with contextlib.suppress(Drift):
            chunks = msgspec.json.decode(line, type=_Recorded).response
            said = [chunk.candidates[0] for chunk in chunks if chunk.candidates]
            text = "".join(
                part.text for each in said if each.content for part in each.content.parts if not part.thought
            )
            return Reply(text, next((each.finish_reason for each in reversed(said) if each.finish_reason), ""))
    return None


def _from_hooks(lines: list[bytes]) -> Reply | None:
    try:
        chunks = [msgspec.json.decode(line, type=_Hooked).llm_response for line in lines if line]
    except Drift:
        return None
    reasons = (each.finish_reason for chunk in reversed(chunks) for each in chunk.candidates[:1])
    return Reply("".join(chunk.text for chunk in chunks), next(filter(None, reasons), ""))
