"""GitHub Copilot CLI."""

from ..._capabilities import Capabilities, native, unsupported
from ..._driver import variables
from ..._driver.spec import AgentSpec, Layout, Transport
from .driver import CopilotDriver
from .kit import KIT
from .workspace import SKILL_FOLDERS, loads_skills, refuses

CAPABILITIES = Capabilities(
    streaming=native(),
    thinking=native(),
    usage=native(),
    model=native(),
    set_model=native(),
    effort=native(),
    instructions=native(),
    endpoint=native(),
    images=native(),
    read_only=native(),
    edit=native(),
    allow=native(),
    ask=native(),
    allowed_tools=native(),
    mcp_servers=native(),
    tools=native(),
    subagents=native(),
    resume=native(),
    compact=native(),
    sandbox=native(),
    token_budget=native(),
    deny=native(),
    project_config=native("without it, hiding `.github/hooks` and some agents' servers takes a mount namespace"),
    plan=unsupported("the to-do list that it sends is empty"),
    models=unsupported("it lists none on an endpoint, which is all that we can test"),
    unasked={"read": "reads files in cwd", "search": "searches cwd", "subagent": "starts subagents, which do ask"},
    differences=dict.fromkeys(
        ("tools.fetch_copilot_cli_documentation", "tools.session_store_sql"),
        "it lacks this tool over ACP, which is its only way to ask before it acts",
    ),
    tool_timeout=86_400,
)

AGENT = AgentSpec(
    id="copilot",
    name="Copilot CLI",
    transports={"acp": Transport(CopilotDriver, CAPABILITIES, refuses, loads_skills)},
    programs=["copilot"],
    install="npm install -g @github/copilot",
    login="copilot login",
    variables=["COPILOT_*", "GH_TOKEN", "GITHUB_TOKEN", "GH_HOST", "GH_CONFIG_DIR", *variables.AZURE],
    project_files=[
        ".copilot",
        *(f".github/{name}" for name in ("copilot", "hooks", "agents", "skills", "extensions", "mcp.json", "lsp.json")),
    ],
    layout=Layout(
        skills=SKILL_FOLDERS,
        commands=[".github/prompts", ".claude/commands"],
        code=[
            *(f".github/{name}" for name in ("hooks", "copilot/settings*.json", "extensions", "mcp.json", "lsp.json")),
            ".mcp.json",
        ],
    ),
    kit=KIT,
    tested="1.0.102",
)
