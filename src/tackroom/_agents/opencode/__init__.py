"""OpenCode."""

from collections.abc import Sequence

from ..._capabilities import Capabilities, emulated, native
from ..._driver import variables
from ..._driver.spec import AgentSpec, Layout, Transport
from ..._options import Options
from .driver import OpenCodeDriver
from .kit import KIT
from .masks import cannot_hide
from .workspace import OWN_SKILLS, SHARED_SKILLS

LAYOUT = Layout(
    skills=[
        *OWN_SKILLS,
        *SHARED_SKILLS,
        *(f"~/{each}" for each in (".config/opencode/skills", ".config/opencode/skill", *OWN_SKILLS, *SHARED_SKILLS)),
    ],
    commands=[f"{folder}/{name}" for folder in (".opencode", "~/.config/opencode") for name in ("commands", "command")],
    code=["opencode.json", "opencode.jsonc", ".opencode/opencode.json*", ".opencode/plugin*", ".opencode/tool*"],
)


def _refuses(options: Options) -> dict[str, str]:
    reasons = {}
    if options.cost_budget_usd and options.endpoint:
        reasons["cost_budget_usd"] = "it knows no prices for an endpoint"
    if options.sandbox and options.project_config:
        reasons["project_config"] = "in a sandbox, it would follow a link that a command put in the place of AGENTS.md"
    if why := cannot_hide(options):
        reasons["project_config"] = why
    return reasons


def _loads_skills(options: Options) -> Sequence[str]:
    return LAYOUT.skills if options.allowed_tools is None or "other" in options.allowed_tools else ()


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
    project_config=emulated("a workspace's plug-ins are hidden from it, which needs bubblewrap"),
    mcp_servers=native(),
    tools=native(),
    subagents=native(),
    questions=native(),
    resume=native(),
    fork=native(),
    compact=native(),
    sandbox=native("not with `project_config`"),
    token_budget=native(),
    set_model=native("on an endpoint, the session is resumed in a new process"),
    cost_budget_usd=native("not on an endpoint"),
    tool_timeout=86_400,
)

AGENT = AgentSpec(
    id="opencode",
    name="OpenCode",
    transports={"acp": Transport(OpenCodeDriver, CAPABILITIES, _refuses, _loads_skills)},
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
    layout=LAYOUT,
    kit=KIT,
    tested="1.19.5",
)
