"""Pi, over its RPC. It has no approvals of its own, so an extension of ours stops every tool call to ask.

This folder uses only what a plug-in may, and so shows what a whole driver takes.
"""

from tackroom.plugin import AgentSpec, Capabilities, Layout, Options, Transport, emulated, native, unsupported

from .driver import Pi
from .kit import KIT
from .launch import TOOL_TIMEOUT

EFFORTS = ("off", "minimal", "low", "medium", "high", "xhigh", "max")


def _refuses(options: Options) -> dict[str, str]:
    refused = {}
    if options.effort and options.effort not in EFFORTS:
        refused["effort"] = f"it takes {', '.join(EFFORTS)}"
    if options.cost_budget_usd and options.endpoint:
        refused["cost_budget_usd"] = "it has no prices for an endpoint"
    if older := [name for name, server in options.mcp_servers.items() if server.sse]:
        refused["mcp_servers"] = f"it does not speak SSE, as {older[0]!r} does"
    return refused


def _loads_skills(options: Options) -> list[str]:
    """It looks for `.agents/skills` in the folders above `cwd` too, but not for `.pi/skills`."""
    projects = [".agents/skills", *[".pi/skills"] * (options.cwd / ".pi/skills").is_dir()]
    return [*(projects if options.project_config else []), "~/.pi/agent/skills", "~/.agents/skills"]


LAYOUT = Layout(
    skills=[".pi/skills", ".agents/skills", "~/.pi/agent/skills", "~/.agents/skills"],
    commands=[".pi/prompts", ".pi/commands", "~/.pi/agent/prompts"],
    moved_by={"PI_CODING_AGENT_DIR": "~/.pi/agent"},
    code=[".pi/extensions", ".pi/mcp.json", ".pi/settings.json"],
)

_GATE = emulated("our extension stops every tool call")

CAPABILITIES = Capabilities(
    streaming=native(),
    thinking=native(),
    usage=native(),
    model=native(),
    set_model=native(),
    models=native(),
    effort=native(),
    instructions=native(),
    images=native(),
    allowed_tools=native(),
    mcp_servers=native(),
    tools=native(),
    fork=native(),
    steer=native(),
    token_budget=native(),
    endpoint=native("OpenAI chat completions"),
    deny=_GATE,
    read_only=_GATE,
    edit=_GATE,
    allow=_GATE,
    ask=_GATE,
    sandbox=native("the tools of your own extensions are refused"),
    project_config=native(),
    resume=native("in the same `cwd`"),
    cost_budget_usd=native("for the models that it has prices for, so not with `endpoint`"),
    plan=unsupported("it keeps no to-do list"),
    questions=unsupported("it has no tool for asking"),
    tool_timeout=TOOL_TIMEOUT,
)

AGENT = AgentSpec(
    id="pi",
    name="Pi",
    programs=["pi"],
    transports={"rpc": Transport(Pi, CAPABILITIES, _refuses, _loads_skills)},
    node=(22, 19),
    install="npm install -g @earendil-works/pi-coding-agent",
    login="pi auth login PROVIDER",
    variables=[
        *("PI_*", "ANTHROPIC_*", "OPENAI_*", "AZURE_OPENAI_*", "GEMINI_API_KEY", "GOOGLE_CLOUD_*", "XAI_API_KEY"),
        *("OPENROUTER_API_KEY", "DEEPSEEK_API_KEY", "GROQ_API_KEY", "MISTRAL_API_KEY", "CEREBRAS_API_KEY"),
        *("FIREWORKS_API_KEY", "TOGETHER_API_KEY", "MOONSHOT_API_KEY", "KIMI_API_KEY", "MINIMAX_*", "ZAI_*"),
        *("NVIDIA_API_KEY", "OPENCODE_API_KEY", "AI_GATEWAY_API_KEY", "COPILOT_GITHUB_TOKEN", "HF_TOKEN"),
        *("ANT_LING_API_KEY", "BASETEN_API_KEY", "META_API_KEY", "QWEN_TOKEN_PLAN_*", "RADIUS_API_KEY", "XIAOMI_*"),
        *("TYPESAFE_API_KEY", "CLOUDFLARE_API_KEY", "CLOUDFLARE_ACCOUNT_ID", "CLOUDFLARE_GATEWAY_ID"),
    ],
    project_files=[".pi", ".agents/skills"],
    layout=LAYOUT,
    kit=KIT,
    tested="1.10.0",
)
