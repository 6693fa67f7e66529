"""Google's Gemini CLI."""

import re
from collections.abc import Iterable
from pathlib import Path

import msgspec

from .._capabilities import Capabilities, native
from .._events import Retry, ToolKind
from .._options import Options
from .._protocols import failures
from .._protocols.acp import AcpDriver
from .._protocols.acp_calls import Call
from .._protocols.driver import Driver, Json, Launch
from . import gemini_exec, homes
from .folder_trust import FolderTrust
from .spec import AgentSpec, Transport

TOOLS: dict[str, ToolKind] = {
    **dict.fromkeys(("read_file", "read_many_files"), "read"),
    **dict.fromkeys(("glob", "grep_search", "list_directory"), "search"),
    **dict.fromkeys(("write_file", "replace"), "edit"),
    **dict.fromkeys(("web_fetch", "google_web_search"), "fetch"),
    "run_shell_command": "shell",
}
#: These change nothing but the conversation.
BOOKKEEPING = ("write_todos", "update_topic")
#: A subagent cannot ask over ACP, plan mode approves its own way out, and questions have no reply channel.
NEVER = ("invoke_agent", "enter_plan_mode", "exit_plan_mode", "ask_user")
TRUST = FolderTrust([".gemini/settings.json"], [".gemini/.env", ".env"], ["GEMINI.md"])

_NO_SUBJECT = "****\n"
_RETRY = re.compile(r"\[Retry (\d+)/\d+\] (.*)\. Retrying in (\d+)s\.\.\.", re.DOTALL)


def trusts(options: Options) -> bool:
    return not TRUST.objection(options)


def environment(driver: Driver) -> dict[str, str | None]:
    env: dict[str, str | None] = {
        "GEMINI_CLI_NO_RELAUNCH": "true",
        "GEMINI_CLI_TRUST_WORKSPACE": str(trusts(driver.options)).lower(),
        "NO_BROWSER": "true",
    }
    if endpoint := driver.options.endpoint:
        # The login named in the user's settings would beat the endpoint, and no flag or variable overrides that.
        settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": False},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        }
        stand_in = driver.write_file("home/.gemini/settings.json", settings).parent
        real = Path(driver.setup.env.get("GEMINI_CLI_HOME") or homes.user_home(driver.setup.env), ".gemini")
        homes.share(real, stand_in, folders=["tmp"], files=["GEMINI.md"])
        env["GEMINI_CLI_HOME"] = str(stand_in.parent)
        env |= {"GOOGLE_GEMINI_BASE_URL": endpoint.url, "GEMINI_API_KEY": endpoint.api_key or "none"}
    return env


def rule(tools: str | Iterable[str], decision: str, priority: int, more: str = "") -> str:
    names = msgspec.json.encode(tools if isinstance(tools, str) else list(tools)).decode()
    return f'[[rule]]\ntoolName = {names}\ndecision = "{decision}"\npriority = {priority}\n{more}\n'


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
        return Launch([*args, *(["--model", self.options.model] if self.options.model else [])], environment(self))

    def describe(self, call: Call) -> bool:
        call.identify(call.id.rpartition("__")[0] or call.id.partition("-")[0], TOOLS)
        if mcp := call.raw.get("_meta", {}).get("gemini-cli", {}).get("mcp"):
            call.from_server(mcp["server_name"], mcp["tool_name"])
        elif call.kind == "shell" and call.title:
            call.input = {"command": call.title}
        return call.kind == "mcp" or not call.name.startswith("mcp_")

    def aside(self, text: str, thought: bool) -> bool:
        if not thought:
            return bool(re.fullmatch(r"\[MODE_UPDATE\] \w+", text))
        if retry := _RETRY.fullmatch(text):
            self.turn.emit(Retry(retry[2], int(retry[1]), float(retry[3]), failures.status_in(retry[2])))
        elif text.startswith("_["):
            self.turn.new_message()  # The reply starts over.
        else:
            self.turn.thinking(text.removeprefix(_NO_SUBJECT))
        return True

    def count(self, usage: Json) -> None:
        super().count({"cachedReadTokens": 0, **usage})


CAPABILITIES = Capabilities(
    "streaming thinking usage model set_model models endpoint images deny read_only edit allow ask allowed_tools "
    "project_config mcp_servers tools resume",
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
    tested="0.72.0",
)
