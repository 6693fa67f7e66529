"""The flags that choose an agent, shared by every command that runs one. Most follow from the table of options."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import click

from .._options import OPTIONS, forms
from .._permissions import PRESETS
from ._selection import AgentSelection

__all__ = ["AgentSelection", "agent_options"]


def _pairs(context: click.Context, flag: click.Parameter, given: tuple[str, ...]) -> dict[str, str] | None:
    for each in given:
        if "=" not in each:
            raise click.BadParameter("It takes NAME=VALUE.")
    return dict(each.split("=", 1) for each in given) or None


def _words(context: click.Context, flag: click.Parameter, given: tuple[str, ...]) -> list[str] | None:
    return [word for each in given for word in each.split(",") if word.strip()] if given else None


_ABOVE_ZERO = click.FloatRange(0, min_open=True)
_BY_FORM: list[tuple[forms.Form, dict[str, Any]]] = [
    (forms.SECONDS, {"type": _ABOVE_ZERO}),
    (forms.AMOUNT, {"type": _ABOVE_ZERO}),
    (forms.COUNT, {"type": click.IntRange(1)}),
    (forms.POLICY, {"type": click.Choice(PRESETS, case_sensitive=False)}),
    (forms.FOLDERS, {"multiple": True}),
    (forms.KINDS, {"multiple": True, "callback": _words}),
    (forms.VARIABLES, {"multiple": True, "callback": _pairs}),
]


def _flags() -> dict[str, dict[str, Any]]:
    """By the name of its value, the arguments of `click.option`. A form with no word after its flag is a switch."""
    flags = {}
    for name, option in OPTIONS.items():
        if (flag := option.flag) and (form := option.form):
            long = name.replace("_", "-")
            flags[name] = {
                "names": flag.names or (f"--{long}" if form.metavar else f"--{long}/--no-{long}"),
                "metavar": flag.metavar or form.metavar or None,
                "envvar": flag.variable,
                "help": flag.help,
                **({} if form.metavar else {"default": None}),
                **next((settings for each, settings in _BY_FORM if each is form), {}),
            }
    return flags


_RULE = {"metavar": "RULE", "multiple": True}
_FLAGS: dict[str, dict[str, Any]] = {
    "agent": {
        "names": "-a --agent",
        "metavar": "AGENT",
        "multiple": True,
        "envvar": "TACKROOM_AGENT",
        "help": "An id such as claude or codex, or ID:MODEL. Repeat it for a failover chain.  [default: auto]",
    },
    "allow": {"names": "--allow", **_RULE, "help": "Allow this too, such as 'shell:pytest *'. Repeatable."},
    "deny": {"names": "--deny", **_RULE, "help": "Never allow this, such as 'edit:tests/**'. Repeatable."},
    "network": {
        "names": "--network",
        "metavar": "HOST",
        "multiple": True,
        "help": "Use a sandbox, and let its commands reach this host, such as '*.example.com'. Repeatable.",
    },
    **_flags(),
}
_POLICY = ["permissions", "allow", "deny", "sandbox", "network"]
_COMMON = ["agent", *(name for name, option in OPTIONS.items() if option.flag and option.flag.common)]


def agent_options(
    *,
    permissions: bool = False,
    deny: bool = False,
    every: bool = False,
    without: Sequence[str] = (),
    agent_help: str = "",
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Adds the common flags, and passes the command one argument for them all: `selection`.

    `permissions` adds those of the policy, `deny` only `--deny`, and `every` all that there are but those `without`.
    """
    policy = _POLICY if permissions or every else ["deny"] if deny else []
    names = [name for name in dict.fromkeys([*_COMMON, *policy, *(_FLAGS if every else ())]) if name not in without]

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def command(*args: Any, **arguments: Any) -> Any:
            selection = AgentSelection({name: arguments.pop(name) for name in names}, permissions=bool(policy))
            return function(*args, selection=selection, **arguments)

        for name in reversed(names):
            settings: dict[str, Any] = _FLAGS[name] | ({"help": agent_help} if name == "agent" and agent_help else {})
            click.option(*settings.pop("names").split(), name, **settings)(command)
        return command

    return decorate
