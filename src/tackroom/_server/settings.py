"""What was given at start. A request can choose less than this, and never more."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Protocol

from msgspec import Struct

from .._options import AgentConfig
from .._permissions import Preset
from .problems import Problem

MAX_BODY = 32 * 2**20

#: The presets that a request may choose under each one. Whoever answers "ask" can allow anything, so "edit" lacks it.
WITHIN: dict[Preset, tuple[Preset, ...]] = {
    "deny": ("deny", "read-only"),
    "read-only": ("read-only",),
    "edit": ("edit", "deny", "read-only"),
    "ask": ("ask", "deny", "read-only"),
    "allow": ("allow", "ask", "edit", "deny", "read-only"),
}


class Configure(Protocol):
    """Gives agents the options that the server's flags and files have for them."""

    def __call__(
        self, names: Sequence[str], *, instead: Preset | None, allow_rules: bool, on_question: Literal["ask"] | None
    ) -> list[AgentConfig]: ...


class Settings(Struct, frozen=True, kw_only=True):
    token: str
    #: Real paths. The first is the default working folder.
    roots: Sequence[Path]
    #: As the option `history`.
    conversations: Path | bool
    board: str
    member: str
    #: The default agent. Commas separate the links of a failover chain.
    agent: str
    configure: Configure
    ids: Sequence[str]
    permissions: Preset = "ask"
    engines: Sequence[str] = ()
    team: Path | None = None
    pool: int = 1
    max_sessions: int = 128
    max_idle: float = 900

    def folder(self, requested: str | None) -> Path:
        try:
            folder = Path(os.path.realpath(self.roots[0] / (requested or ".")))
        except ValueError:
            raise Problem(400, "invalid_input", "`cwd` is not a path.") from None
        if not any(folder.is_relative_to(root) for root in self.roots):
            raise Problem(403, "forbidden", "`cwd` is outside this server's roots. Start it with another --root.")
        return folder

    def preset(self, requested: str | None) -> Preset:
        for preset in WITHIN[self.permissions]:
            if preset == (requested or self.permissions):
                return preset
        allowed = ", ".join(WITHIN[self.permissions])
        raise Problem(403, "forbidden", f"This server allows only these permissions: {allowed}.")
