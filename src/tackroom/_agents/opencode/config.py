"""OpenCode's config for one session, which is merged over the user's."""

import re
from collections.abc import Collection
from pathlib import Path

from ..._driver import homes
from ..._driver.driver import Driver, Json
from ..._events import ToolKind
from ..._options import Options

TOOLS: dict[str, ToolKind] = {
    **dict.fromkeys(("edit", "write", "apply_patch"), "edit"),
    **dict.fromkeys(("glob", "grep", "list"), "search"),
    **dict.fromkeys(("webfetch", "websearch"), "fetch"),
    "read": "read",
    "bash": "shell",
    "task": "subagent",
}
PROVIDER = "endpoint"
CONFIG_FILES = ("config.json", "opencode.json", "opencode.jsonc")


def qualified(model: str, options: Options) -> str:
    return f"{PROVIDER}/{model}" if options.endpoint else model


def tool_prefix(server: str) -> str:
    return re.sub(r"[^\w-]", "_", server, flags=re.ASCII) + "_"


def config(driver: Driver, agent: str) -> Json:
    """`agent` names the OpenCode agent that holds our rules."""
    options = driver.options
    instructions = _instruction_files(options.cwd)
    if options.instructions:
        instructions.append(driver.write_file("instructions.md", options.instructions))
    settings: Json = {
        "default_agent": agent,
        "agent": _agents(options, agent),
        "instructions": [str(file) for file in instructions],
        "experimental": {"continue_loop_on_deny": True, "mcp_timeout": 86_400_000},
    }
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
    return settings


def _agents(options: Options, main: str) -> Json:
    helpers: Json = {
        "general": {"permission": _rules(options, None)},
        "explore": {"permission": _rules(options, ["read", "search", "shell", "fetch"])},
    }
    for name, each in options.subagents.items():
        helpers[name] = {"mode": "subagent", "description": each.description, "prompt": each.prompt}
        helpers[name]["permission"] = _rules(options, each.allowed_tools)
        if each.model:
            helpers[name]["model"] = qualified(each.model, options)
    rules = _rules(options, None) | {"question": "allow"}
    if options.allowed_tools is None or "subagent" in options.allowed_tools:
        rules["task"] = {"*": "deny"} | dict.fromkeys(helpers, "ask")  # Any other would go by rules of its own.
    return {**helpers, main: {"mode": "primary", "permission": rules}, "title": {"disable": True}}


def _rules(options: Options, kinds: Collection[ToolKind] | None) -> Json:
    """The last rule that matches wins. A path outside `cwd` is judged with the tool's own request."""
    limits = [each for each in (kinds, options.allowed_tools) if each is not None]
    others = all("other" in each for each in limits)
    rules = {"*": "ask" if others else "deny", "todowrite": "allow" if others else "deny"}
    rules |= {f"{tool_prefix(name)}*": "ask" for name in options.mcp_servers if kinds is None or "mcp" in kinds}
    rules |= {name: "ask" if all(kind in each for each in limits) else "deny" for name, kind in TOOLS.items()}
    return rules | {"external_directory": "allow", "doom_loop": "ask", "task": "deny", "question": "deny"}


def _instruction_files(cwd: Path) -> list[Path]:
    """Without the project's config, OpenCode skips these too."""
    folders = [cwd, *cwd.parents]
    depth = next((index for index, folder in enumerate(folders) if (folder / ".git").exists()), 0)
    found = (
        [folder / name for folder in folders[: depth + 1] if (folder / name).is_file()]
        for name in ("AGENTS.md", "CLAUDE.md")
    )
    return next(filter(None, found), [])


def spare_users_config(driver: Driver) -> dict[str, str]:
    """OpenCode adds a `$schema` line to a config file that has none, so it gets a copy of any such file."""
    base = Path(driver.setup.env.get("XDG_CONFIG_HOME") or homes.user_home(driver.setup.env) / ".config")
    files = {name: file.read_bytes() for name in CONFIG_FILES if (file := base / "opencode" / name).is_file()}
    if all(b"$schema" in content for content in files.values()):
        return {}
    for name, content in files.items():
        driver.write_file(f"config/opencode/{name}", content)
    for folder in ("opencode", "."):
        homes.share(base / folder, driver.scratch / "config" / folder, files=homes.entries(base / folder))
    return {"XDG_CONFIG_HOME": str(driver.scratch / "config")}
