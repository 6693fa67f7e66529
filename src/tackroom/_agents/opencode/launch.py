"""OpenCode's arguments and variables for one session, and the config that they carry."""

import os
import re
import secrets
import shlex
from collections.abc import Collection
from pathlib import Path

import msgspec

from ..._driver.driver import Driver, Json, Launch
from ..._events import ToolKind
from ..._options import LONGEST_TOOL_RESULT, McpServer, Options
from . import rules
from .configs import Configs, merged
from .http import OpenCodeHttp
from .masks import Masks
from .workspace import SHARED_SKILLS, Workspace

TOOLS: dict[str, ToolKind] = {
    **dict.fromkeys(("edit", "write", "apply_patch"), "edit"),
    **dict.fromkeys(("glob", "grep", "list"), "search"),
    **dict.fromkeys(("webfetch", "websearch"), "fetch"),
    "read": "read",
    "bash": "shell",
    "task": "subagent",
}
PROVIDER = "endpoint"
_DAY = 86_400
#: The subagents that it comes with, and the kinds of tool that each has.
_BUILT_IN: dict[str, list[ToolKind] | None] = {"general": None, "explore": ["read", "search", "shell", "fetch"]}
#: A name with this ending matches what it would without. Our rules for those subagents are merged into the user's by
#: name, and with it they stay apart from the user's, and after them.
OURS = " *"
# OpenCode asks about the programs that a command names, so one that names none, such as `> file`, runs unasked.
_GATE = """#!/bin/sh
for approved in "${0%/*}"/approved-*; do
    [ "$(command -p cat "$approved" 2>/dev/null; echo .)" = "$2." ] && exec SHELL "$@"
done
echo "Not run, since it was not approved. Write it so that it starts a program, as in 'true > file'." >&2
exit 126
"""


def qualified(model: str, options: Options) -> str:
    return f"{PROVIDER}/{model}" if options.endpoint else model


def tool_prefix(server: str) -> str:
    return re.sub(r"[^\w-]", "_", server, flags=re.ASCII) + "_"


async def stand_in_shell(driver: Driver, configs: Configs, masks: Masks) -> Path | None:
    """The shell that runs commands in the sandbox, or else where nothing is masked."""
    if driver.setup.sandbox or (masks.view and gated(driver.options)):
        return await driver.shell("bash")
    chosen = os.path.basename(str(configs.loaded.get("shell") or driver.setup.env.get("SHELL", "")))
    return await driver.shell(chosen if chosen in ("zsh", "sh") else "bash") if masks.view else None


def launch(
    driver: Driver,
    agent: str,
    configs: Configs,
    workspace: Workspace,
    http: OpenCodeHttp,
    masks: Masks,
    shell: Path | None,
) -> Launch:
    """`agent` names the OpenCode agent that holds our rules."""
    options = driver.options
    settings = _config(driver, agent, configs, workspace, shell)
    if note := masks.note():
        settings["instructions"].append(str(driver.write_file("masks.md", note)))
    env: dict[str, str | None] = {"OPENCODE_DISABLE_AUTOUPDATE": "1"}
    env |= {"OPENCODE_SERVER_PASSWORD": http.password, "OPENCODE_SERVER_USERNAME": None}
    env["OPENCODE_DISABLE_PROJECT_CONFIG"] = None if options.project_config else "1"
    env["OPENCODE_ENABLE_QUESTION_TOOL"] = "1" if options.on_question else None
    if options.endpoint:
        env |= {"OPENCODE_DISABLE_MODELS_FETCH": "1", "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1"}
        # No other provider is enabled, and reading the catalogue of their models is half of its start.
        env["OPENCODE_MODELS_PATH"] = str(driver.write_file("models.json", "{}"))
    if named := bool(workspace.stray_skills and not driver.setup.env.get("OPENCODE_DISABLE_EXTERNAL_SKILLS")):
        env["OPENCODE_DISABLE_EXTERNAL_SKILLS"] = "1"  # That is the user's too, so all the others are named.
    if folders := [*(configs.home / each for each in SHARED_SKILLS if named), *workspace.safe_skills(shared=named)]:
        settings["skills"] = {"paths": [*map(str, folders), *(configs.loaded.get("skills") or {}).get("paths", [])]}
    env["OPENCODE_CONFIG_CONTENT"] = _text(configs.inline, settings)
    args = ["acp", f"--port={http.port}", "--hostname=127.0.0.1", "--no-mdns"]
    return Launch(args, {**env, **configs.spare(driver)}, inherit=configs.variables(options.model), view=masks.view)


def _text(users: Json, ours: Json) -> str:
    """OpenCode expands {env:...} and {file:...} anywhere in the text of a config, and only the user's are meant so."""
    mark = secrets.token_hex(8)
    marked = msgspec.json.decode(re.sub(r"\{(?=env:|file:)", mark, msgspec.json.encode(ours).decode()))
    return msgspec.json.encode(merged(users, marked)).decode().replace(mark, r"\u007b")


def _config(driver: Driver, agent: str, configs: Configs, workspace: Workspace, shell: Path | None) -> Json:
    options = driver.options
    instructions, sandbox = workspace.instructions(), driver.setup.sandbox
    if sandbox:  # It reads them again for each model call, and by then a command may have put a link in their place.
        instructions = [driver.write_file(f"project/{n}/{f.name}", f.read_bytes()) for n, f in enumerate(instructions)]
    if options.instructions:
        instructions.append(driver.write_file("instructions.md", options.instructions))
    settings: Json = {
        "default_agent": agent,
        "agent": _agents(options, agent, configs),
        "instructions": [str(file) for file in instructions],
        "experimental": {"continue_loop_on_deny": True, "mcp_timeout": _DAY * 1000},
        # The servers themselves go with the session, which takes no time limit. It is looked up here by name.
        "mcp": {
            name: {"type": "local", "command": ["true"], "enabled": False, "timeout": round(server.timeout * 1000)}
            for name, server in options.mcp_servers.items()
            if server.timeout
        },
    }
    if sandbox:
        # Its snapshots run git, which would obey the config of a repository that a command has made in the workspace.
        settings["snapshot"] = False
    if shell:
        settings["shell"] = str(shell)
    if gated(options):
        behind = shlex.quote(str(shell)) if shell else '"$(command -v bash || echo sh)"'
        (gate := driver.write_file("shell/bash", _GATE.replace("SHELL", behind))).chmod(0o700)
        settings["shell"] = str(gate)
    if options.tools:
        settings["tool_output"] = {"max_lines": LONGEST_TOOL_RESULT, "max_bytes": 4 * LONGEST_TOOL_RESULT}
    if not options.project_config:
        settings |= {"formatter": False, "lsp": False}  # Both run the workspace's own programs after an edit.
    if endpoint := options.endpoint:
        names = [options.model or "default", *(each.model for each in options.subagents.values() if each.model)]
        model = {
            "reasoning": True,
            "modalities": {"input": ["text", "image"], "output": ["text"]},
            "variants": {level: {"reasoningEffort": level} for level in ("low", "medium", "high")},
        }
        access = {"baseURL": f"{endpoint.url}/v1", "apiKey": endpoint.api_key or "none"}
        provider = {"npm": "@ai-sdk/openai-compatible", "options": access, "models": dict.fromkeys(names, model)}
        settings |= {"provider": {PROVIDER: provider}, "enabled_providers": [PROVIDER]}
        settings |= dict.fromkeys(("model", "small_model"), qualified(names[0], options))
    elif model_name := not options.model and configs.agent_settings().get("model"):
        settings["model"] = model_name  # Over ACP, the session's model beats the agent's.
    return settings


def gated(options: Options) -> bool:
    """Whether the policy may refuse a command."""
    return options.permissions not in (("allow", "edit", "read-only") if options.sandbox else ("allow",))


def server_config(server: McpServer) -> Json:
    """Its one time limit is for the start and for each call."""
    timeout = {"timeout": round((server.timeout or _DAY) * 1000)}
    if server.url:
        return {"type": "remote", "url": server.url, "headers": server.headers, **timeout}
    return {"type": "local", "command": [server.command, *server.args], "environment": server.env, **timeout}


def approve(driver: Driver, command: str) -> None:
    """Let this command through the gate, where that is the shell."""
    driver.write_file(f"shell/approved-{secrets.token_hex(8)}", command)


def withdraw_approvals(driver: Driver) -> None:
    for approval in driver.scratch.glob("shell/approved-*"):
        approval.unlink()


def _agents(options: Options, main: str, configs: Configs) -> Json:
    helpers = configs.subagents(_BUILT_IN)
    for name, each in (configs.loaded.get("agent") or {}).items() if options.endpoint else ():
        if name in helpers and each.get("model"):  # No other provider is enabled.
            helpers[name]["model"] = qualified(options.model or "default", options)
    for name, each in options.subagents.items():
        helpers[name] = {"mode": "subagent", "description": each.description, "prompt": each.prompt}
        if each.model:
            helpers[name]["model"] = qualified(each.model, options)
    for name, helper in helpers.items():
        kinds = options.subagents[name].allowed_tools if name in options.subagents else _BUILT_IN.get(name)
        permission = _rules(options, kinds, configs.rulesets(name), {"task": "deny", "question": "deny"})
        # It takes the to-do list from a subagent that has no rule with exactly that name.
        helper["permission"] = {"todowrite": "deny"} | {key + OURS: action for key, action in permission.items()}
    # One that we do not know of, such as a plug-in's, would go by rules of its own.
    delegates = options.allowed_tools is None or "subagent" in options.allowed_tools
    task = {"*": "deny"} | dict.fromkeys(helpers if delegates else (), "ask")
    permission = _rules(options, None, configs.rulesets(configs.agent), {"task": task, "question": "allow"})
    own = configs.agent_settings()
    if options.endpoint or options.model:
        own = {key: value for key, value in own.items() if key not in ("model", "variant")}
    return {**helpers, main: own | {"mode": "primary", "permission": permission}, "title": {"disable": True}}


def _rules(options: Options, kinds: Collection[ToolKind] | None, theirs: list[rules.Ruleset], more: Json) -> Json:
    """The last rule that matches wins."""
    limits = [each for each in (kinds, options.allowed_tools) if each is not None]
    others = all("other" in each for each in limits)
    ours: Json = {"*": "ask" if others else "deny", "todowrite": "allow" if others else "deny"}
    ours |= {f"{tool_prefix(name)}*": "ask" for name in options.mcp_servers if kinds is None or "mcp" in kinds}
    ours |= {name: "ask" if all(kind in each for each in limits) else "deny" for name, kind in TOOLS.items()}
    ours |= {"doom_loop": "ask", **more}
    off = [name for name in rules.switched_off(theirs, list(ours)) if name not in ("*", "external_directory")]
    ours = {name: action for name, action in ours.items() if name not in off} | dict.fromkeys(off, "deny")
    return ours | {"external_directory": rules.outside_folders(theirs)}
