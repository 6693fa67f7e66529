"""What an agent can do, as data that needs no process."""

from collections.abc import Iterator, Mapping
from typing import Literal, Self

from ._events import ToolKind

FEATURES = {
    "streaming": "Text arrives in pieces",
    "thinking": "Reasoning arrives as `ThinkingDelta`",
    "plan": "The to-do list arrives as `Plan`",
    "usage": "Token counts for the whole turn",
    "model": "`model=`",
    "set_model": "`Session.set_model`",
    "models": "`Session.models`",
    "effort": "`effort=`",
    "instructions": "`instructions=`",
    "endpoint": "`endpoint=`",
    "images": "An `Image` in the prompt",
    "deny": '`permissions="deny"`',
    "read_only": '`permissions="read-only"`',
    "edit": '`permissions="edit"`',
    "allow": '`permissions="allow"`',
    "ask": '`permissions="ask"`, a function, or `Rules`',
    "allowed_tools": "`allowed_tools=`",
    "project_config": "`project_config=False`",
    "mcp_servers": "`mcp_servers=`",
    "tools": "`tools=`",
    "output": "`output=`",
    "subagents": "`subagents=`",
    "questions": "`on_question=`",
    "resume": "`resume=`",
    "fork": "`fork=`",
    "steer": "`Turn.steer`",
    "token_budget": "`token_budget=`",
    "cost_budget_usd": "`cost_budget_usd=`",
    "recipe": "`recipe=`",
}


class Capability(str):
    """`"native"`, `"emulated"` or `"unsupported"`, with a `note` on how or why. It is true unless unsupported."""

    note: str

    def __new__(cls, level: Literal["native", "emulated", "unsupported"], note: str = "") -> Self:
        self = super().__new__(cls, level)
        self.note = note
        return self

    def __bool__(self) -> bool:
        return self != "unsupported"


def native(note: str = "") -> Capability:
    """The agent does it itself."""
    return Capability("native", note)


def emulated(how: str) -> Capability:
    """Tackroom does it for the agent."""
    return Capability("emulated", how)


def unsupported(why: str = "") -> Capability:
    """Asking for it raises `Unsupported`."""
    return Capability("unsupported", why)


# The session provides these to any agent that declares nothing else for them.
_EMULATED = {
    "instructions": emulated("put before the first prompt"),
    "subagents": emulated("described before the first prompt, so without their own tools or model"),
    "output": emulated("the schema goes in the prompt, and the answer is validated"),
}


class Capabilities(Mapping[str, Capability]):
    """Every feature's `Capability`, by key or as an attribute.

    `unasked` says, by kind of tool, what the agent does without a permission request. `tool_timeout` is how many
    seconds it waits for one of the caller's tools. `verified` is false where no test has run the real binary.
    """

    def __init__(
        self,
        natively: str = "",
        *,
        unasked: Mapping[ToolKind, str] | None = None,
        tool_timeout: float | None = None,
        verified: bool = True,
        **entries: Capability,
    ) -> None:
        """`natively` lists, with spaces between, the features that are native and need no note."""
        given = dict.fromkeys(natively.split(), native()) | entries
        if unknown := given.keys() - FEATURES.keys():
            raise ValueError(f"There is no feature called {', '.join(sorted(unknown))}.")
        self._entries = dict.fromkeys(FEATURES, unsupported()) | _EMULATED | given
        self.unasked: Mapping[ToolKind, str] = dict(unasked or {})
        self.tool_timeout = tool_timeout
        self.verified = verified

    def __getitem__(self, feature: str) -> Capability:
        return self._entries[feature]

    def __getattr__(self, feature: str) -> Capability:
        if feature not in FEATURES:
            raise AttributeError(feature)
        return self._entries[feature]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        return f"Capabilities({self._entries})"
