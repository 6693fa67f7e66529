"""OpenCode's permission rules. Ours override the user's so that it asks, and their deny rules are judged here."""

import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import dropwhile
from pathlib import Path

from ..._driver.driver import Json
from .wire import Rule

#: Of those that match, the last one counts.
Ruleset = Sequence[Rule]


def matches(text: str, pattern: str) -> bool:
    """`*` is any text and `?` any character. A final ` *` may also be left out, so that `ls *` covers `ls`."""
    text, pattern = text.replace("\\", "/"), pattern.replace("\\", "/").replace("[", "[[]")
    return fnmatchcase(text, pattern) or (pattern.endswith(" *") and fnmatchcase(text, pattern[:-2]))


def of_config(config: Json, agent: str, home: Path) -> Ruleset:
    """The rules for one agent: the general ones, and then its own."""
    agents = config.get("agent")
    own = agents.get(agent) if isinstance(agents, dict) else None
    return [rule for section in (config, own) if isinstance(section, dict) for rule in _of_section(section, home)]


def _of_section(section: Json, home: Path) -> Iterator[Rule]:
    tools, given = section.get("tools"), section.get("permission")
    for name, enabled in tools.items() if isinstance(tools, dict) else ():  # The older form.
        yield Rule("edit" if name in ("write", "patch") else str(name), "*", "allow" if enabled else "deny")
    for permission, actions in _by_pattern(given):
        for pattern, action in _by_pattern(actions):
            if isinstance(action, str):
                yield Rule(permission, re.sub(r"^(~(?=/|$)|\$HOME)", lambda _: str(home), pattern), action)


def _by_pattern(value: object) -> list[tuple[str, object]]:
    return [(str(key), each) for key, each in value.items()] if isinstance(value, dict) else [("*", value)]


def denial(rulesets: Sequence[Ruleset], permission: str, patterns: Sequence[str]) -> Rule | None:
    """The rule that forbids a request. No ruleset can lift what another forbids."""
    for rules in rulesets:
        about = [rule for rule in reversed(rules) if matches(permission, rule.permission)]
        for text in patterns:
            if (rule := next((each for each in about if matches(text, each.pattern)), None)) and rule.action == "deny":
                return rule
    return None


def switched_off(rulesets: Sequence[Ruleset], tools: Sequence[str]) -> list[str]:
    """Those of `tools`, and of the names in the rules, that are denied outright. The model is not shown these."""
    names = []
    for rules in rulesets:
        for name in (*tools, *(rule.permission for rule in rules)):
            about = [each for each in rules if matches(name, each.permission) or matches(each.permission, name)]
            if about and matches(name, about[-1].permission) and (about[-1].pattern, about[-1].action) == ("*", "deny"):
                names.append(name)
    return names


def outside_folders(rulesets: Sequence[Ruleset]) -> dict[str, str]:
    """Our rule for `external_directory`: a path is judged with its tool's own request, unless its folder is denied."""
    actions = {"*": "allow"}
    for rules in rulesets:
        about = (rule for rule in rules if matches("external_directory", rule.permission))
        for rule in dropwhile(lambda rule: rule.action != "deny", about):
            actions.pop(rule.pattern, None)
            actions[rule.pattern] = "deny" if rule.action == "deny" else "allow"
    return actions
