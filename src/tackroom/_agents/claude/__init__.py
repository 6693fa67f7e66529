"""Claude Code."""

import msgspec

from ..._capabilities import Capabilities, native
from ..._driver import instruction_files
from ..._driver.driver import Json, Launch
from ..._driver.spec import AgentSpec, Transport
from ..._options import TOOL_SERVER, McpServer, Options, Subagent
from . import tools as claude_tools
from .driver import ClaudeDriver
from .kit import KIT

TOOL_TIMEOUT = 86400
EFFORTS = ("low", "medium", "high", "xhigh", "max")
_STREAM_JSON = (
    *("--print", "--input-format=stream-json", "--output-format=stream-json", "--verbose"),
    *("--include-partial-messages", "--forward-subagent-text", "--thinking-display=summarized"),
    *("--permission-prompt-tool=stdio", "--permission-mode=default"),
)
_INSTRUCTION_FILES = ("CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md", "AGENTS.md")
#: Each of these would send the calls elsewhere, or the user's own login to the endpoint.
_OTHER_ROUTES = (
    *("ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"),
    *("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY"),
)


class Claude(ClaudeDriver):
    def launch(self) -> Launch:
        options = self.options
        env = {
            "DISABLE_AUTOUPDATER": "1",
            "CLAUDE_CODE_EMIT_SESSION_STATE_EVENTS": "1",
            "CLAUDE_CODE_ENABLE_TODO_TOOLS": "1",
            "CLAUDE_CODE_ENABLE_TASKS": "0",  # TodoWrite then gives the whole list each time.
            **self._endpoint(),
        }
        # The user's settings may set variables too, and only another settings file outranks them.
        # The `ask` rules outrank the user's `allow` rules where hooks are off, as under CLAUDE_CODE_SIMPLE.
        asked = [name for name in claude_tools.names(claude_tools.TOOLS) if name not in claude_tools.HARMLESS]
        settings = {"env": env, "permissions": {"ask": [*asked, "mcp__*"]}, "disableSkillShellExecution": True}
        kinds = claude_tools.TOOLS if options.allowed_tools is None else sorted(options.allowed_tools)
        tools = claude_tools.names(kinds)
        if options.on_question or options.allowed_tools is None:
            tools.append(claude_tools.QUESTION)
        args = [*_STREAM_JSON, f"--settings={self.write_file('settings.json', settings)}", f"--tools={','.join(tools)}"]
        if not options.project_config:
            args.append("--setting-sources=user")
        if options.allowed_tools is not None and "mcp" not in options.allowed_tools:
            args.append("--strict-mcp-config")
        if options.mcp_servers:
            servers = {name: _server(name, server) for name, server in options.mcp_servers.items()}
            args.append(f"--mcp-config={self.write_file('mcp.json', {'mcpServers': servers})}")
        if earlier := options.resume or options.fork:
            args += [f"--resume={earlier}", "--system-prompt-snapshot=off"]  # Else new instructions are ignored.
        if options.fork:
            args.append("--fork-session")
        if not options.resume:
            args.append(f"--session-id={self.session_id}")
        valued = {"model": options.model, "effort": options.effort, "max-budget-usd": options.cost_budget_usd}
        args += [f"--{flag}={value}" for flag, value in valued.items() if value]
        return Launch(args, {**env, "CLAUDECODE": None})

    def greeting(self) -> Json:
        agents = {name: _subagent(subagent) for name, subagent in self.options.subagents.items()}
        # Claude Code reads no instruction file once the project's settings are off.
        notes = None if self.options.project_config else instruction_files.read(self.options.cwd, _INSTRUCTION_FILES)
        given = {"agents": agents, "appendSystemPrompt": "\n\n".join(filter(None, [notes, self.options.instructions]))}
        return {key: value for key, value in given.items() if value}

    async def logged_in(self) -> bool | None:
        if self.options.endpoint:
            return True
        printed = await self.capture(Launch(["--setting-sources=user", "auth", "status"]))
        return bool(msgspec.json.decode(printed.stdout)["loggedIn"])

    def _endpoint(self) -> dict[str, str]:
        if not (endpoint := self.options.endpoint):
            return {}
        return dict.fromkeys(_OTHER_ROUTES, "") | {
            "ANTHROPIC_BASE_URL": endpoint.url,
            "ANTHROPIC_API_KEY": endpoint.api_key or "none",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }


def _server(name: str, server: McpServer) -> Json:
    if not server.url:
        return {"command": server.command, "args": server.args, "env": server.env, "alwaysLoad": True}
    patience = {"timeout": TOOL_TIMEOUT * 1000} if name == TOOL_SERVER else {}
    return {"type": "http", "url": server.url, "headers": server.headers, "alwaysLoad": True, **patience}


def _subagent(subagent: Subagent) -> Json:
    described: Json = {"description": subagent.description, "prompt": subagent.prompt}
    if subagent.allowed_tools is not None:
        described["tools"] = claude_tools.names(subagent.allowed_tools)
    if subagent.model:
        described["model"] = subagent.model
    return described


def _refuses(options: Options) -> dict[str, str]:
    return {"effort": f"it takes {', '.join(EFFORTS)}"} if options.effort not in (None, *EFFORTS) else {}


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
    token_budget=native(),
    cost_budget_usd=native("it stops after the model call that passes it, and reports the cost only then"),
    unasked={"subagent": "starts subagents, whose own tool calls are asked about"},
    tool_timeout=TOOL_TIMEOUT,
)

AGENT = AgentSpec(
    id="claude",
    name="Claude Code",
    transports={"stream-json": Transport(Claude, CAPABILITIES, _refuses)},
    programs=["claude"],
    install="npm install -g @anthropic-ai/claude-code",
    login="claude auth login",
    variables=["ANTHROPIC_*", "CLAUDE_CONFIG_DIR", "CLAUDE_CODE_OAUTH_TOKEN", "CLAUDE_CODE_USE_*"],
    project_files=[".claude", ".mcp.json"],
    kit=KIT,
    tested="2.1.358",
)
