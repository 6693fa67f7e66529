"""What an agent can do, as data that needs no process."""

from collections.abc import Iterator, Mapping
from typing import Literal, Self

from ._events import ToolKind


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


class _Default(Capability):
    meaning: str


def _feature(meaning: str, default: Capability | None = None) -> Capability:
    """The session emulates a feature with a `default` for any agent that declares nothing else."""
    made = _Default("emulated", default.note) if default else _Default("unsupported")
    made.meaning = meaning
    return made


class Capabilities(Mapping[str, Capability]):
    """Every feature's `Capability`, as an attribute or by key.

    `natively` lists, with spaces between, features that are native and need no note. `unasked` says, by kind of tool,
    what the agent does without a permission request. `differences` says why the model gets something else than from
    the agent run by hand, by patterns such as `tools.enter_plan_mode`. `tool_timeout` is how many seconds it waits for
    one of the caller's tools. `verified` is false where no test has run the real binary.
    """

    streaming: Capability = _feature("Text arrives in pieces")
    thinking: Capability = _feature("Reasoning arrives as `ThinkingDelta`")
    plan: Capability = _feature("The to-do list arrives as `Plan`")
    usage: Capability = _feature("Token counts for the whole turn")
    model: Capability = _feature("`model=`")
    set_model: Capability = _feature("`Session.set_model`")
    models: Capability = _feature("`Session.models`")
    effort: Capability = _feature("`effort=`")
    instructions: Capability = _feature("`instructions=`", emulated("put before the first prompt"))
    endpoint: Capability = _feature("`endpoint=`")
    images: Capability = _feature("An `Image` in the prompt")
    deny: Capability = _feature('`permissions="deny"`')
    read_only: Capability = _feature('`permissions="read-only"`')
    edit: Capability = _feature('`permissions="edit"`')
    allow: Capability = _feature('`permissions="allow"`')
    ask: Capability = _feature('`permissions="ask"`, a function, or `Rules`')
    sandbox: Capability = _feature("`sandbox=`")
    allowed_tools: Capability = _feature("`allowed_tools=`")
    project_config: Capability = _feature("`project_config=False`")
    mcp_servers: Capability = _feature("`mcp_servers=`")
    tools: Capability = _feature("`tools=`")
    output: Capability = _feature("`output=`", emulated("the schema goes in the prompt, and the answer is validated"))
    subagents: Capability = _feature(
        "`subagents=`", emulated("described before the first prompt, so without their own tools or model")
    )
    questions: Capability = _feature("`on_question=`")
    skills: Capability = _feature("`skills=`", emulated("listed in the instructions, for the model to read"))
    commands: Capability = _feature("A `Command` in the prompt", emulated("its text is put in the prompt"))
    compact: Capability = _feature("`Session.compact`", emulated("a new conversation starts from the model's summary"))
    max_tool_calls: Capability = _feature("`max_tool_calls=`", emulated("the turn is stopped at the call after those"))
    resume: Capability = _feature("`resume=`")
    fork: Capability = _feature("`fork=`")
    steer: Capability = _feature("`Turn.steer`")
    token_budget: Capability = _feature("`token_budget=`")
    cost_budget_usd: Capability = _feature("`cost_budget_usd=`")
    recipe: Capability = _feature("`recipe=`")

    def __init__(
        self,
        natively: str = "",
        *,
        unasked: Mapping[ToolKind, str] | None = None,
        differences: Mapping[str, str] | None = None,
        tool_timeout: float | None = None,
        verified: bool = True,
        **features: Capability,
    ) -> None:
        given = dict.fromkeys(natively.split(), native()) | features
        if unknown := given.keys() - FEATURES.keys():
            raise ValueError(f"There is no feature called {', '.join(sorted(unknown))}.")
        vars(self).update(given)
        self.unasked: Mapping[ToolKind, str] = dict(unasked or {})
        self.differences: Mapping[str, str] = dict(differences or {})
        self.tool_timeout, self.verified = tool_timeout, verified

    def __getitem__(self, feature: str) -> Capability:
        if feature not in FEATURES:
            raise KeyError(feature)
        capability: Capability = getattr(self, feature)
        return capability

    def __iter__(self) -> Iterator[str]:
        return iter(FEATURES)

    def __len__(self) -> int:
        return len(FEATURES)

    def __repr__(self) -> str:
        return f"Capabilities({dict(self)})"


#: What each feature means.
FEATURES: dict[str, str] = {name: each.meaning for name, each in vars(Capabilities).items() if type(each) is _Default}
