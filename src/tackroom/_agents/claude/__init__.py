"""Claude Code."""

from ..._capabilities import Capabilities, native
from ..._driver.spec import AgentSpec, Layout, Transport
from ..._options import LONGEST_TOOL_RESULT, Options
from .config import EFFORTS
from .driver import ClaudeDriver
from .kit import KIT
from .launch import TOOL_TIMEOUT
from .sandbox import hidden_paths


def _refuses(options: Options) -> dict[str, str]:
    return {"effort": f"it takes {', '.join(EFFORTS)}"} if options.effort not in (None, *EFFORTS) else {}


def _loads_skills(options: Options) -> list[str]:
    if options.allowed_tools is not None and "other" not in options.allowed_tools:
        return []
    return ["~/.claude/skills", *[".claude/skills"] * bool(options.project_config)]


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
    allowed_tools=native(),
    project_config=native(),
    mcp_servers=native(),
    tools=native(),
    subagents=native(),
    questions=native(),
    resume=native(),
    fork=native(),
    steer=native(),
    compact=native(),
    sandbox=native(),
    token_budget=native(),
    cost_budget_usd=native("it stops after the model call that passes it"),
    unasked={"subagent": "starts subagents, whose own tool calls are asked about"},
    differences={
        "settings.thinking.display": "its reasoning is asked for, to arrive as `ThinkingDelta`",
        "tools.AskUserQuestion": "there is a caller to ask",
        "tools.Glob": "the policy can judge this search by its path",
        "tools.Grep": "the policy can judge this search by its path",
        "tools.ListAgents": "it reaches the user's other sessions, which the policy does not cover",
        "tools.ReportFindings": "it shows findings in Claude Code's own screen, and so keeps them out of the answer",
        "tools.ScheduleWakeup": "it would work between turns, when no policy answers",
        "tools.Workflow": "it would work between turns, when no policy answers",
    },
    tool_timeout=TOOL_TIMEOUT,
)

AGENT = AgentSpec(
    id="claude",
    name="Claude Code",
    transports={"stream-json": Transport(ClaudeDriver, CAPABILITIES, _refuses, _loads_skills)},
    programs=["claude"],
    install="npm install -g @anthropic-ai/claude-code",
    login="claude auth login",
    variables=[
        *("ANTHROPIC_*", "CLAUDE_CONFIG_DIR", "CLAUDE_CODE_OAUTH_*", "CLAUDE_CODE_USE_*", "CLAUDE_CODE_SKIP_*_AUTH"),
        *("CLAUDE_CODE_CLIENT_*", "CLAUDE_CODE_CERT_STORE", "CLAUDE_CODE_PROXY_*", "CLAUDE_CODE_API_KEY_HELPER_*"),
    ],
    project_files=[".claude", ".mcp.json"],
    tool_metadata={"anthropic/maxResultSizeChars": LONGEST_TOOL_RESULT},
    layout=Layout(
        skills=[".claude/skills", "~/.claude/skills"],
        commands=[".claude/commands", "~/.claude/commands"],
        moved_by={"CLAUDE_CONFIG_DIR": "~/.claude"},
        first_argument=0,
        code=[".claude/settings.json", ".claude/settings.local.json", ".mcp.json"],
    ),
    hidden_paths=hidden_paths,
    kit=KIT,
    tested="2.1.358",
)
