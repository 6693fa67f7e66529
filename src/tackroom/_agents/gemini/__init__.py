"""Google's Gemini CLI."""

import re

from ..._acp.calls import Call
from ..._acp.driver import AcpDriver
from ..._capabilities import Capabilities, native, unsupported
from ..._driver import failures
from ..._driver.driver import Json, Launch
from ..._driver.spec import AgentSpec, Transport
from ..._events import Retry, ToolKind
from . import exec as gemini_exec
from .kit import KIT
from .setup import BOOKKEEPING, NEVER, TOOLS, TRUST, environment, rule

_GOOGLE = "https://generativelanguage.googleapis.com"
_NO_SUBJECT = "****\n"
_RETRY = re.compile(r"\[Retry (\d+)/\d+\] (.*)\. Retrying in (\d+)s\.\.\.", re.DOTALL)


def _policy(kinds: frozenset[ToolKind] | None) -> str:
    """Standing approvals rank up to 950."""
    kept = [name for name, kind in TOOLS.items() if kinds is None or kind in kinds]
    rules = [rule("*", "ask_user" if kinds is None else "deny", 990), rule("*", "ask_user", 991, 'mcpName = "*"')]
    if kept:
        rules.append(rule(kept, "ask_user", 992))
    if "run_shell_command" in kept:
        # Only a rule with a pattern stops it from running the commands that it thinks harmless.
        rules.append(rule("run_shell_command", "ask_user", 993, 'argsPattern = "command"'))
    if kinds is None or "other" in kinds:
        rules.append(rule(BOOKKEEPING, "allow", 992))
    return "".join([*rules, rule(NEVER, "deny", 999)])


class Gemini(AcpDriver):
    asides = ("[Retry ", "[MODE_UPDATE] ", "_[Stream interrupted. ", _NO_SUBJECT)

    def launch(self) -> Launch:
        self.preface = TRUST.skipped_instructions(self.options)
        policy = self.write_file("policy.toml", _policy(self.options.allowed_tools))
        args = ["--acp", "--approval-mode", "default", "--policy", str(policy)]
        env = environment(self)
        if self.options.resume and self.setup.env.get("GEMINI_API_KEY"):
            # 0.72 takes a key from the environment for a new session, but for an old one only along with a URL.
            env.setdefault("GOOGLE_GEMINI_BASE_URL", self.setup.env.get("GOOGLE_GEMINI_BASE_URL", _GOOGLE))
        return Launch([*args, *(["--model", self.options.model] if self.options.model else [])], env)

    async def spawn(self, launch: Launch) -> None:
        await super().spawn(launch)
        assert self.process
        self.process.on_note = self._noted

    def _noted(self, printed: bytes) -> None:
        """With a Google login that is missing or has expired, it waits for a code in place of our messages."""
        if b"following URL to authorize" in printed and not self.session_id:
            self.abandon(self.failure("its Google login is missing or has expired", 401))

    def describe(self, call: Call) -> bool:
        call.identify(call.id.rpartition("__")[0] or call.id.partition("-")[0], TOOLS)
        if mcp := call.meta.get("gemini-cli", {}).get("mcp"):
            call.from_server(mcp["server_name"], mcp["tool_name"])
        elif call.kind == "shell" and call.title:
            call.input = {"command": call.title}
        return call.kind == "mcp" or not call.name.startswith("mcp_")

    def aside(self, text: str, thought: bool) -> bool:
        if not thought:
            return bool(re.fullmatch(r"\[MODE_UPDATE\] \w+", text))
        if retry := _RETRY.fullmatch(text):
            # It retries for four minutes even where the server has said that the limit lasts for hours.
            delay = max(float(retry[3]), failures.wait_in(retry[2]) or 0)
            self.turn.emit(Retry(retry[2], int(retry[1]), delay, failures.status_in(retry[2])))
        elif text.startswith("_["):
            self.turn.new_message()  # The reply starts over.
        else:
            self.turn.thinking(text.removeprefix(_NO_SUBJECT))
        return True

    def count(self, usage: Json) -> None:
        super().count({"cachedReadTokens": 0, **usage})


_IF_TRUSTED = native("needs `project_config=True` where there is a `.gemini/settings.json` or `.env`")

CAPABILITIES = Capabilities(
    streaming=native(),
    thinking=native(),
    usage=native(),
    model=native(),
    set_model=native(),
    models=native(),
    endpoint=native(),
    images=native(),
    deny=native(),
    read_only=native(),
    edit=native(),
    ask=native(),
    allowed_tools=native(),
    project_config=native(),
    resume=native(),
    allow=native("its file tools stay in `cwd`"),
    mcp_servers=_IF_TRUSTED,
    tools=_IF_TRUSTED,
    plan=unsupported("it does not send its to-do list over ACP"),
    token_budget=native("it reports tokens only when a turn ends"),
    tool_timeout=600,
)

AGENT = AgentSpec(
    id="gemini",
    name="Gemini CLI",
    transports={
        "acp": Transport(Gemini, CAPABILITIES, TRUST.refuses),
        "exec": gemini_exec.TRANSPORT,
    },
    programs=["gemini"],
    node=(20,),
    install="npm install -g @google/gemini-cli",
    login="gemini",
    variables=["GEMINI_*", "GOOGLE_*"],
    project_files=[".gemini", ".env"],
    kit=KIT,
    tested="0.72.0",
)
