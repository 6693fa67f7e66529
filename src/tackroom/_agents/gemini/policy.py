"""The policy of a session: every call is put to the caller, and what the user or the project denies is denied."""

import re
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import msgspec

from ..._driver.driver import Json
from ..._driver.settings_files import strings
from ..._errors import InvalidInput
from ..._events import ToolKind
from ..._globbing import paths_in
from ..._options import TOOL_SERVER, Options

SHELL = "run_shell_command"
TOOLS: dict[str, ToolKind] = {
    **dict.fromkeys(("read_file", "read_many_files"), "read"),
    **dict.fromkeys(("glob", "grep_search", "list_directory"), "search"),
    **dict.fromkeys(("write_file", "replace"), "edit"),
    **dict.fromkeys(("web_fetch", "google_web_search"), "fetch"),
    SHELL: "shell",
}
#: These change nothing but the conversation.
BOOKKEEPING = ("write_todos", "update_topic")
#: These give only words that the session has already: a skill's, and the output of the model's own commands.
SKILL, JOBS = "activate_skill", ("list_background_processes", "read_background_output")
#: A subagent cannot ask over ACP, plan mode approves its own way out, and questions have no reply channel.
NEVER = ("invoke_agent", "enter_plan_mode", "exit_plan_mode", "ask_user")
EVERY_MCP_TOOL = "mcp_*"

#: Priorities. Gemini ranks what its settings allow or exclude at 400 or less, so all of ours are above that.
_REST, _KEPT, _USERS, _PROJECTS, _LAST_WORD = 401, 402, 410, 990, 995
_PATTERNS = frozenset({"argsPattern", "commandPrefix", "commandRegex"})


class OwnRules:
    """The user's rules and the project's. `--policy` takes the place of them all, so ours must restate them."""

    def __init__(self, folder: Path, settings: Json, cwd: Path, project: Json) -> None:
        """`folder` is `~/.gemini`. `settings` are the user's, and `project` the workspace's."""
        users = _read(
            [cwd / Path(each).expanduser() for each in strings(settings, "policyPaths")] or [folder / "policies"]
        )
        projects = _read(cwd / Path(each).expanduser() for each in strings(project, "policyPaths"))
        extensions = _read(folder.glob("extensions/*/policies"))
        self.checkers: list[Json] = users["safety_checker"]
        self.users = [
            *users["rule"],
            *_from_settings(settings),
            *(each | {"priority": -1} for each in extensions["rule"] if _denies(each)),
        ]
        self.projects = [each for each in (*projects["rule"], *_excluded(project)) if _denies(each)]


def asking(options: Options, own: OwnRules) -> list[str]:
    """For a transport that can put a call to the caller."""
    kinds = options.allowed_tools
    kept = None if kinds is None else [*(name for name, kind in TOOLS.items() if kind in kinds), EVERY_MCP_TOOL]
    rules = [_rule(BOOKKEEPING, "allow", _KEPT)] if kinds is None or "other" in kinds else []
    rules += [_rule(JOBS, "allow", _KEPT + 1)] if kinds is None or "shell" in kinds else []
    return _written(
        [*rules, *_rules(own, kept, "ask_user"), _rule("*", "ask_user", _LAST_WORD, mcpName=TOOL_SERVER)], own
    )


def unasked(options: Options, own: OwnRules) -> list[str]:
    """For one that cannot. The tools that are left run freely."""
    kinds, everything = options.allowed_tools, options.permissions == "allow"
    permitted = TOOLS.values() if everything else ("read", "search")
    kept = [name for name, kind in TOOLS.items() if kind in permitted and (kinds is None or kind in kinds)]
    return _written(_rules(own, None if everything and kinds is None else [*kept, *BOOKKEEPING], "allow"), own)


def _rules(own: OwnRules, kept: Sequence[str] | None, decision: str) -> Iterator[Json]:
    """`decision` is for the tools that are `kept`, which `None` makes all of them."""
    yield _rule("*", "deny", _REST)
    yield from _granted(_rule("*", decision, _KEPT), kept)
    if kept is None or "read_file" in kept:
        yield _rule(SKILL, "allow", _KEPT + 1)
    # The user's order is kept, since a rule that allows may be their exception to one that denies.
    ranked = sorted(own.users, key=_rank)
    ranks = sorted(set(map(_rank, ranked)))
    for rule in ranked:
        priority = min(_USERS + 2 * ranks.index(_rank(rule)), _PROJECTS - (0 if _denies(rule) else 2))
        if _denies(rule):
            yield rule | {"priority": priority}
        elif any(_denies(each) and _rank(each) < _rank(rule) for each in ranked):
            yield from _granted(rule | {"decision": decision, "priority": priority}, kept)
    yield from (each | {"priority": _PROJECTS} for each in own.projects)
    yield _rule(NEVER, "deny", 999)


def _granted(rule: Json, kept: Sequence[str] | None) -> Iterator[Json]:
    """The rule, cut down to the tools that are kept."""
    names = strings(rule, "toolName")
    if kept is not None and "mcpName" in rule:
        names = names if EVERY_MCP_TOOL in kept else []
    elif kept is not None:
        names = (
            list(kept) if "*" in names else [name for name in names if any(fnmatchcase(name, each) for each in kept)]
        )
    if names:
        yield rule | {"toolName": names, "allowRedirection": True}
    if rule["decision"] == "ask_user" and {"*", SHELL} & set(names) and not {*_PATTERNS, "mcpName"} & rule.keys():
        # Only a rule with a pattern stops it from running the commands that it thinks harmless.
        yield rule | {"toolName": SHELL, "argsPattern": "command", "priority": rule["priority"] + 1}


def _rule(tools: str | Sequence[str], decision: str, priority: int, **more: str) -> Json:
    return {
        "toolName": tools if isinstance(tools, str) else list(tools),
        "decision": decision,
        "priority": priority,
        **more,
    }


def _denies(rule: Json) -> bool:
    return rule.get("decision") == "deny"


def _rank(rule: Json) -> tuple[int, bool]:
    priority = rule.get("priority")
    return priority if isinstance(priority, int) else 0, _denies(rule)


def _listed(settings: Json, path: str, decision: str, priority: int) -> list[Json]:
    """The rules for a list of tools, in which `run_shell_command(git)` stands for the commands that start so."""
    return [
        _rule(SHELL, decision, priority, commandPrefix=found[1])
        if (found := re.fullmatch(rf"(?:{SHELL}|ShellTool)\((.+)\)", name))
        else _rule(SHELL if name == "ShellTool" else name, decision, priority)
        for name in strings(settings, path)
    ]


def _excluded(settings: Json) -> list[Json]:
    servers = [_rule("*", "deny", 900, mcpName=name) for name in strings(settings, "mcp.excluded")]
    return [*servers, *_listed(settings, "tools.exclude", "deny", 400)]


def _from_settings(settings: Json) -> Iterator[Json]:
    """With the priorities that Gemini 0.72 gives them. To list some commands is to deny the others."""
    yield from _excluded(settings)
    for path, priority in (("tools.allowed", 300), ("tools.core", 250)):
        yield from (listed := _listed(settings, path, "allow", priority))
        if any("commandPrefix" in each for each in listed):
            yield _rule(SHELL, "deny", priority - 10)


def _read(places: Iterable[Path]) -> dict[str, list[Json]]:
    """The tables in these files, and in the files of these folders."""
    tables: dict[str, list[Json]] = {"rule": [], "safety_checker": []}
    for place in places:
        for file in paths_in(place, "*.toml") if place.is_dir() else [place] if place.is_file() else []:
            try:
                document = tomllib.loads(file.read_text("utf-8-sig"))
                for name, found in tables.items():
                    found += msgspec.convert(document.get(name, []), list[Json])
            except (OSError, ValueError) as error:
                raise InvalidInput(f"Cannot read the rules in {file}: {error}. Correct it.") from None
    return tables


def _written(rules: Iterable[Json], own: OwnRules) -> list[str]:
    """One file for each table. Gemini drops the whole of a file in which one rule is faulty."""
    tables = [*(("rule", each) for each in rules), *(("safety_checker", each) for each in own.checkers)]
    return ["\n".join([f"[[{name}]]", *_pairs(table), ""]) for name, table in tables]


def _pairs(table: Json) -> list[str]:
    return [f"{_toml(key)} = {_toml(value)}" for key, value in table.items()]


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{{', '.join(_pairs(value))}}}"
    return msgspec.json.encode(value).decode()
