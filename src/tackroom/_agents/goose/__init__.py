"""Goose."""

from ..._capabilities import Capabilities, native
from ..._driver import variables
from ..._driver.spec import AgentSpec, Transport
from .driver import Goose
from .exec import EXEC
from .kit import KIT
from .workspace import LAYOUT, PROJECT_CONFIG, loads_skills, refuses

CAPABILITIES = Capabilities(
    streaming=native(),
    thinking=native(),
    plan=native(),
    usage=native(),
    model=native(),
    set_model=native(),
    models=native(),
    instructions=native(),
    endpoint=native(),
    images=native(),
    deny=native(),
    read_only=native(),
    edit=native(),
    allow=native(),
    ask=native(),
    allowed_tools=native(),
    mcp_servers=native(),
    tools=native(),
    resume=native(),
    fork=native(),
    steer=native(),
    compact=native(),
    sandbox=native("without its subagents"),
    token_budget=native(),
    effort=native("only for a model that it knows to reason"),
    project_config=PROJECT_CONFIG,
    tool_timeout=86_400,
)

AGENT = AgentSpec(
    id="goose",
    name="Goose",
    transports={
        "acp": Transport(Goose, CAPABILITIES, refuses, loads_skills),
        "exec": EXEC,
    },
    programs=["goose"],
    install="npm install -g @aaif/goose-acp",
    login="goose configure",
    variables=[
        *("GOOSE_*", "CONTEXT_FILE_NAMES", "OPENAI_*", "ANTHROPIC_*", "GOOGLE_API_KEY", "GCP_*", "OPENROUTER_*"),
        *("OLLAMA_HOST", "DATABRICKS_*", *variables.AWS, *variables.AZURE, *variables.GOOGLE_CLOUD),
    ],
    project_files=[".goose", ".agents"],
    layout=LAYOUT,
    kit=KIT,
    tested="1.50.0",
)
