"""Why the model's last reply ended. Qwen says that only in its log of model calls, a file for each."""

import contextlib
import shutil
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from ..._driver.driver import Drift

#: In ACP's words.
_STOP_REASONS = {"length": "max_tokens", "content_filter": "refusal"}
#: Each file holds the whole conversation, so only so many are kept. Some are of calls that Qwen makes for itself.
KEPT = 4


class _Message(Struct):
    tool_calls: Any = None


class _Choice(Struct):
    message: _Message
    finish_reason: str | None = None


class _Response(Struct):
    choices: list[_Choice] = []


class _Context(Struct, rename="camel"):
    prompt_id: str = ""


class _Logged(Struct):
    response: _Response | None = None
    context: _Context | None = None


class Replies:
    """`users` is where the user has Qwen keep this log, if anywhere. The files go there when we are done with them."""

    def __init__(self, folder: Path, users: Path | None) -> None:
        self.folder, self._users = folder, users

    def clear(self, keep: int = 0) -> None:
        for file in self._latest()[keep:]:
            if self._users:
                with contextlib.suppress(OSError):
                    self._users.mkdir(parents=True, exist_ok=True)
                    shutil.move(file, self._users)
            file.unlink(missing_ok=True)

    def stop_reason(self, session_id: str) -> str | None:
        """If the last reply was not whole."""
        for file in self._latest():
            with contextlib.suppress(OSError, Drift):
                logged = msgspec.json.decode(file.read_bytes(), type=_Logged)
                if logged.context and logged.context.prompt_id.startswith(f"{session_id}########"):
                    last = logged.response.choices[0] if logged.response and logged.response.choices else None
                    return _STOP_REASONS.get(last.finish_reason or "") if last and not last.message.tool_calls else None
        return None

    def _latest(self) -> list[Path]:
        return sorted(self.folder.glob("openai-*.json"), reverse=True)
