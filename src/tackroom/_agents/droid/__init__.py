"""Factory's Droid, over its own JSON-RPC. Its ACP mode wants a Factory account even for a model of one's own."""

from ..._capabilities import Capabilities, emulated, native, unsupported
from ..._driver.spec import AgentSpec, Transport
from ..._options import Options
from .config import leading_out, project_code
from .driver import DroidDriver
from .kit import KIT
from .launch import TOOL_TIMEOUT

EFFORTS = ("none", "off", "minimal", "low", "medium", "high", "xhigh", "max", "dynamic")


def _refuses(options: Options) -> dict[str, str]:
    refused = {}
    if options.effort and options.effort not in EFFORTS:
        refused["effort"] = f"it takes {', '.join(EFFORTS)}"
    if not options.project_config and (file := next(project_code(options), None)):
        refused["project_config"] = f"it cannot be kept from obeying {file}: pass project_config=True"
    elif links := leading_out(options, "droids"):
        refused["project_config"] = (
            f"it cannot be kept from loading {links[0]}, which leads out of the repository: pass project_config=True"
        )
    return refused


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
    token_budget=native(),
    usage=native("a session's first turn includes the call that gives it a title"),
    set_model=native("with `endpoint`, it starts again and resumes"),
    endpoint=native("OpenAI chat completions"),
    deny=_GATE,
    read_only=_GATE,
    edit=_GATE,
    allow=_GATE,
    ask=_GATE,
    project_config=emulated("it has no switch, so a workspace with hooks or MCP servers is refused"),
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
    transports={"rpc": Transport(DroidDriver, CAPABILITIES, _refuses)},
    install="npm install -g droid",
    login="droid",
    variables=["FACTORY_*"],
    project_files=[".factory", ".agent", ".agents"],
    kit=KIT,
    tested="0.215.0",
)
