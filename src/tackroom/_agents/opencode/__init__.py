"""OpenCode."""

from ..._capabilities import Capabilities, native
from ..._driver import variables
from ..._driver.spec import AgentSpec, Transport
from ..._options import Options
from .driver import OpenCodeDriver
from .kit import KIT


def _refuses(options: Options) -> dict[str, str]:
    return (
        {"cost_budget_usd": "it knows no prices for an endpoint"}
        if options.cost_budget_usd and options.endpoint
        else {}
    )


CAPABILITIES = Capabilities(
    streaming=native(),
    thinking=native(),
    plan=native(),
    usage=native(),
    model=native(),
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
    allowed_tools=native(),
    project_config=native(),
    mcp_servers=native(),
    tools=native(),
    subagents=native(),
    questions=native(),
    resume=native(),
    fork=native(),
    token_budget=native(),
    set_model=native("on an endpoint, the session is resumed in a new process"),
    cost_budget_usd=native("not on an endpoint"),
    tool_timeout=86_400,
)

AGENT = AgentSpec(
    id="opencode",
    name="OpenCode",
    transports={"acp": Transport(OpenCodeDriver, CAPABILITIES, _refuses)},
    programs=["opencode"],
    install="npm install -g opencode-ai",
    login="opencode auth login",
    variables=[
        *("OPENCODE_*", "ANTHROPIC_*", "OPENAI_*", "OPENROUTER_API_KEY", "GOOGLE_GENERATIVE_AI_*", "GEMINI_API_KEY"),
        *variables.AWS,
        *variables.GOOGLE_CLOUD,
        *variables.AZURE,
    ],
    project_files=[".opencode", "opencode.json", "opencode.jsonc"],
    kit=KIT,
    tested="1.19.5",
)
