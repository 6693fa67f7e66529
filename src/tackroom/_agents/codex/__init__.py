"""OpenAI's Codex."""

from ..._capabilities import Capabilities, emulated, native, unsupported
from ..._driver import variables
from ..._driver.spec import AgentSpec, Transport
from ..._options import Options
from . import config
from .driver import AppServer
from .exec import EXEC
from .kit import KIT
from .sandbox import hidden_paths
from .workspace import LAYOUT, loads_skills


def _refuses(options: Options) -> dict[str, str]:
    if any(subagent.allowed_tools is not None for subagent in options.subagents.values()):
        return {"subagents": "a subagent cannot have `allowed_tools` of its own"}
    return config.refuses(options)


def _bundled() -> str | None:
    try:
        from codex_cli_bin import bundled_codex_path  # type: ignore[import-untyped]

        return str(bundled_codex_path())
    except (ImportError, FileNotFoundError):
        return None


CAPABILITIES = Capabilities(
    streaming=native(),
    thinking=native(),
    plan=native(),
    usage=native(),
    model=native(),
    set_model=native(),
    models=native(),
    effort=native(),
    instructions=native(),
    endpoint=native(),
    images=native(),
    deny=native(),
    read_only=native(),
    edit=native(),
    allow=native(),
    ask=native(),
    project_config=native(),
    mcp_servers=native(),
    tools=native(),
    questions=native(),
    resume=native(),
    fork=native(),
    steer=native(),
    compact=native(),
    sandbox=native("on Linux"),
    token_budget=native(),
    allowed_tools=emulated("one tool reads and runs commands, so a call of a kind that is not listed is refused"),
    output=native("where the schema fits OpenAI's strict mode; any other goes in the prompt"),
    subagents=native("without `allowed_tools` of their own"),
    cost_budget_usd=unsupported("it reports no cost"),
    unasked={"subagent": "starts subagents, whose own tool calls are asked about"},
    differences=config.DIFFERENCES,
    tool_timeout=config.TOOL_TIMEOUT,
)

AGENT = AgentSpec(
    id="codex",
    name="Codex",
    transports={
        "app-server": Transport(AppServer, CAPABILITIES, _refuses, loads_skills),
        "exec": EXEC,
    },
    programs=["codex"],
    bundled=_bundled,
    install="npm install -g @openai/codex",
    login="codex login",
    variables=["CODEX_*", "OPENAI_*", *variables.AWS, *variables.AZURE, *variables.GOOGLE_CLOUD],
    project_files=[".codex", ".agents"],
    layout=LAYOUT,
    hidden_paths=hidden_paths,
    kit=KIT,
    tested="0.177.3",
)
