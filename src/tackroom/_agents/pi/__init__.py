"""Pi, over its RPC. It has no approvals of its own, so an extension of ours stops every tool call to ask."""

import re
from pathlib import Path

from ..._capabilities import Capabilities, emulated, native, unsupported
from ..._driver.driver import Json, Launch
from ..._driver.spec import AgentSpec, Transport
from ..._errors import ModelError, SessionNotFound, TackroomError
from ..._options import Endpoint, McpServer, Options
from ..._process.process import Process
from . import driver as pi
from . import tools as pi_tools
from .kit import KIT

EFFORTS = ("off", "minimal", "low", "medium", "high", "xhigh", "max")
TOOL_TIMEOUT = 86400


class Pi(pi.PiDriver):
    def launch(self) -> Launch:
        options = self.options
        args = ["--mode", "rpc", "--extension", str(Path(pi.__file__).with_name("extension.mjs"))]
        args += ["--approve" if options.project_config else "--no-approve", "--tools", _tools(options)]
        if options.endpoint:
            args += ["--provider", pi.OURS]
        if model := options.model or (options.endpoint and "default"):
            args += ["--model", model]
        if options.effort:
            args += ["--thinking", options.effort]
        if options.instructions:
            args += ["--append-system-prompt", str(self.write_file("instructions.md", options.instructions))]
        if earlier := options.resume or options.fork:
            # Pi also takes the start of an id, and makes a new session of anything that looks like a path.
            if not re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", earlier):
                raise self._not_found()
            args += ["--session" if options.resume else "--fork", earlier]
        setup = {
            "servers": {name: _server(server) for name, server in options.mcp_servers.items()},
            "provider": options.endpoint and _provider(options.endpoint, model or "", bool(options.effort)),
        }
        env = {"TACKROOM_PI_SETUP": str(self.write_file("setup.json", setup)), "PI_SKIP_VERSION_CHECK": "1"}
        return Launch(args, env)

    def explain_exit(self, process: Process) -> TackroomError:
        if re.search("No session found|Session found in different project", process.stderr):
            return self._not_found()
        if re.search(r"Model .* not found", process.stderr):
            return ModelError(f"Pi has no model called {self.options.model!r}. `pi --list-models` shows its models.")
        return super().explain_exit(process)

    def _not_found(self) -> SessionNotFound:
        id = self.options.resume or self.options.fork
        return SessionNotFound(f"Pi has no session {id} for {self.options.cwd}. Check the id and `cwd`.")


def _tools(options: Options) -> str:
    if options.allowed_tools is None:
        return "+grep,+find,+ls"  # By default it searches through the shell, which most policies refuse.
    own = [name for name, kind in pi_tools.KINDS.items() if kind in options.allowed_tools and name != "powershell"]
    return ",".join([*own, "mcp__*"])


def _verbatim(value: str) -> str:
    """In a key, a header or a variable, Pi expands `$NAME` and runs `!command`."""
    return re.sub(r"\$|^!", r"$\g<0>", value)


def _server(server: McpServer) -> Json:
    shared = {"exposure": "direct", "timeout": TOOL_TIMEOUT}
    values = {name: _verbatim(value) for name, value in (server.headers if server.url else server.env).items()}
    if server.url:
        return {"url": server.url, "headers": values, **shared}
    return {"command": server.command, "args": server.args, "env": values, **shared}


def _provider(endpoint: Endpoint, model: str, reasoning: bool) -> Json:
    described = {
        "id": model,
        "name": model,
        "reasoning": reasoning,
        "thinkingLevelMap": {"xhigh": "xhigh", "max": "max"},
        "input": ["text", "image"],
        "cost": {"input": 0, "output": 0, "cacheRead": 0, "cacheWrite": 0},
        "contextWindow": 128_000,
        "maxTokens": 16_384,
        "compat": {"supportsDeveloperRole": False},
    }
    key = _verbatim(endpoint.api_key or "none")  # Without a key, it counts the provider as logged out.
    return {"baseUrl": f"{endpoint.url}/v1", "apiKey": key, "api": "openai-completions", "models": [described]}


def _refuses(options: Options) -> dict[str, str]:
    refused = {}
    if options.effort and options.effort not in EFFORTS:
        refused["effort"] = f"it takes {', '.join(EFFORTS)}"
    if options.cost_budget_usd and options.endpoint:
        refused["cost_budget_usd"] = "it has no prices for an endpoint"
    if not all(re.fullmatch(r"[\w-]+", name, re.ASCII) for name in options.mcp_servers):
        refused["mcp_servers"] = "a server's name may hold only letters, digits, _ and -"
    return refused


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
    project_config=native("it still reads `sessionDir` from the workspace's settings"),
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
    transports={"rpc": Transport(Pi, CAPABILITIES, _refuses)},
    node=(22, 19),
    install="npm install -g @earendil-works/pi-coding-agent",
    login="pi auth login PROVIDER",
    variables=[
        *("PI_*", "ANTHROPIC_*", "OPENAI_*", "AZURE_OPENAI_*", "GEMINI_API_KEY", "GOOGLE_CLOUD_*", "XAI_API_KEY"),
        *("OPENROUTER_API_KEY", "DEEPSEEK_API_KEY", "GROQ_API_KEY", "MISTRAL_API_KEY", "CEREBRAS_API_KEY"),
        *("FIREWORKS_API_KEY", "TOGETHER_API_KEY", "MOONSHOT_API_KEY", "KIMI_API_KEY", "MINIMAX_*", "ZAI_*"),
        *("NVIDIA_API_KEY", "OPENCODE_API_KEY", "AI_GATEWAY_API_KEY", "COPILOT_GITHUB_TOKEN"),
    ],
    project_files=[".pi", ".agents/skills"],
    kit=KIT,
    tested="1.10.0",
)
