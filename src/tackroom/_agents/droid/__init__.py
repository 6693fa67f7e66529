"""Factory's Droid, over its own JSON-RPC. Its ACP mode wants a Factory account even for a model of one's own."""

from collections.abc import Sequence

from ..._capabilities import Capabilities, emulated, native, unsupported
from ..._driver.spec import AgentSpec, Layout, Transport
from ..._options import Options
from . import gate
from .config import SETTINGS, SKILL_FOLDERS, forbids_our_hooks
from .driver import DroidDriver
from .kit import KIT
from .launch import TOOL_TIMEOUT
from .workspace import CODE_FILES, cannot_hide

EFFORTS = ("none", "off", "minimal", "low", "medium", "high", "xhigh", "max", "dynamic")
_SKILLS = (*SKILL_FOLDERS, *(f"~/{folder}" for folder in SKILL_FOLDERS))


def _refuses(options: Options) -> dict[str, str]:
    refused = {}
    if options.effort and options.effort not in EFFORTS:
        refused["effort"] = f"it takes {', '.join(EFFORTS)}"
    if why := cannot_hide(options):
        refused["project_config"] = why
    if gate.is_needed(options) and forbids_our_hooks():
        refused["permissions"] = 'your organisation allows only its own hooks, so no policy but "allow" can hold'
    return refused


def _loads_skills(options: Options) -> Sequence[str]:
    return _SKILLS if options.allowed_tools is None or "other" in options.allowed_tools else ()


_GATE = emulated("a hook of ours stops every tool call")

CAPABILITIES = Capabilities(
    streaming=native(),
    thinking=native(),
    plan=native(),
    model=native(),
    models=native(),
    effort=native(),
    instructions=native(),
    images=native(),
    allowed_tools=native(),
    mcp_servers=native(),
    tools=native(),
    questions=native(),
    fork=native(),
    steer=native(),
    sandbox=native(),
    token_budget=native(),
    usage=native("a session's first turn includes the call that gives it a title"),
    set_model=native("with `endpoint`, it starts again and resumes"),
    endpoint=native("OpenAI chat completions"),
    deny=_GATE,
    read_only=_GATE,
    edit=_GATE,
    allow=_GATE,
    ask=_GATE,
    project_config=emulated("a workspace's hooks and MCP servers are hidden from it, which needs bubblewrap"),
    resume=native("in the same `cwd`"),
    cost_budget_usd=unsupported("it reports no cost"),
    differences={
        "tools.AskUser": "there is a caller to ask, as in its own terminal",
        "tools.TodoWrite": "there is a caller to show a `Plan`, as in its own terminal",
        "tools.ExitSpecMode": "it comes with every session that can ask for permission, and the policy judges it",
    },
    tool_timeout=TOOL_TIMEOUT,
)

AGENT = AgentSpec(
    id="droid",
    name="Droid",
    programs=["droid"],
    transports={"rpc": Transport(DroidDriver, CAPABILITIES, _refuses, _loads_skills)},
    install="npm install -g droid",
    login="droid",
    variables=["FACTORY_*"],
    project_files=[".factory", ".agent", ".agents"],
    layout=Layout(
        skills=_SKILLS,
        commands=[".factory/commands", "~/.factory/commands"],
        code=[f".factory/{name}" for name in (*CODE_FILES, *SETTINGS)],
    ),
    kit=KIT,
    tested="0.215.0",
)
