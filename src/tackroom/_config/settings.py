"""The keys of a config file: those that follow from the table of options, and the few that are the file's own."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeAlias

from msgspec import Meta

from .._options import OPTIONS
from .._options.forms import PROGRAM, Form, Word
from .._permissions import split_rule

#: Takes the value and the file's folder, which is where its relative paths start.
Check: TypeAlias = Callable[[Any, Path], Any]


def listed(value: str | list[str], _: Path) -> list[str]:
    return [value] if isinstance(value, str) else value


def _rules(value: str | list[str], folder: Path) -> list[str]:
    for rule in listed(value, folder):
        split_rule(rule)
    return listed(value, folder)


def _options(place: str) -> dict[str, Check]:
    return {name: option.form for name, option in OPTIONS.items() if option.form and option.key == place}


_RULES = Form(str | list[str], 'a list of rules, such as ["shell:pytest *"]', then=_rules)
_CHAIN = Form(
    Word | Annotated[list[Word], Meta(min_length=1)], 'an id such as "claude", or a list of them', then=listed
)
_COMMAND = Form(
    Annotated[list[str], Meta(min_length=1)],
    'a list, such as ["my-agent", "--acp"]',
    then=lambda words, folder: [PROGRAM(words[0], folder), *words[1:]],
)
_ANYWHERE: dict[str, Check] = {**_options("anywhere"), "allow": _RULES, "deny": _RULES}

FOR_ALL: dict[str, Check] = {"agent": _CHAIN, **_ANYWHERE}
FOR_AN_AGENT: dict[str, Check] = {"command": _COMMAND, **_options("for one agent"), **_ANYWHERE}
