"""The file that `record=` writes.

It holds one JSON object a line. Each agent process starts with a header, `{"tackroom_record": 1, "agent": ...,
"transport": ..., "cwd": ...}`. After it come `{"to_agent": message}`, `{"from_agent": message}`, and `{"exit": code}`.
`{"outdated": n}` says that a change of the workspace had the process replaced after `n` prompts.
"""

import logging
import os
from pathlib import Path
from typing import Any

import msgspec

from .._errors import InvalidInput
from .._process.secrets import Secrets

FORMAT = 1


class Recording:
    def __init__(self, path: Path, secrets: Secrets) -> None:
        self._secrets = secrets
        try:
            self._file = open(path, "wb", buffering=0, opener=lambda name, flags: os.open(name, flags, 0o600))  # noqa: SIM115
        except OSError as error:
            raise InvalidInput(f"Cannot write the recording {path}: {error.strerror}. Choose another file.") from None

    def begin(self, agent: str, transport: str, cwd: Path) -> None:
        self.write({"tackroom_record": FORMAT, "agent": agent, "transport": transport, "cwd": str(cwd)})

    def write(self, entry: dict[str, Any]) -> None:
        if self._file.closed:
            return
        try:
            self._file.write(self._secrets.mask(msgspec.json.encode(entry).decode()).encode() + b"\n")
        except OSError as error:  # The agent's work is worth more than its transcript.
            logging.getLogger("tackroom").warning("the recording %s stops here: %s", self._file.name, error.strerror)
            self.close()

    def close(self) -> None:
        self._file.close()
