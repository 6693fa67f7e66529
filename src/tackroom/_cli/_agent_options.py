"""The flags that choose an agent, shared by every command that runs one."""

import functools
from collections.abc import Callable
from typing import Any

import click

from .._permissions import PRESETS
from ._defaults import Chosen

__all__ = ["Chosen", "agent_options"]

_SECONDS = click.FloatRange(0, min_open=True)

_AGENT: dict[str, dict[str, Any]] = {
    "-a --agent": {
        "metavar": "AGENT",
        "multiple": True,
        "envvar": "TACKROOM_AGENT",
        "help": "An id such as claude or codex, or ID:MODEL. Repeat it for a failover chain.  [default: auto]",
    },
    "-C --cwd": {"metavar": "DIR", "help": "The folder to work in."},
    "-m --model": {"metavar": "MODEL", "envvar": "TACKROOM_MODEL", "help": "The model, as the agent names it."},
    "--effort": {"metavar": "LEVEL", "envvar": "TACKROOM_EFFORT", "help": "How hard to think, such as low or high."},
    "--endpoint": {
        "metavar": "URL",
        "envvar": "TACKROOM_ENDPOINT",
        "help": "Run on this model server, with the key in TACKROOM_API_KEY.",
    },
    "--timeout": {
        "metavar": "SECONDS",
        "type": _SECONDS,
        "envvar": "TACKROOM_TIMEOUT",
        "help": "The limit for a whole turn.",
    },
    "--idle-timeout": {
        "metavar": "SECONDS",
        "type": _SECONDS,
        "envvar": "TACKROOM_IDLE_TIMEOUT",
        "help": "The limit for silence.  [default: 300]",
    },
    "--binary": {"metavar": "PATH", "help": "The agent's program, in place of the one that is found."},
    "--transport": {"metavar": "NAME", "help": "Another of the agent's transports, such as exec."},
}
_PERMISSIONS: dict[str, dict[str, Any]] = {
    "--permissions": {
        "metavar": "POLICY",
        "type": click.Choice(PRESETS, case_sensitive=False),
        "envvar": "TACKROOM_PERMISSIONS",
        "help": "deny, read-only, edit, allow or ask.",
    },
    "--allow": {"metavar": "RULE", "multiple": True, "help": "Allow this too, such as 'shell:pytest *'. Repeatable."},
    "--deny": {"metavar": "RULE", "multiple": True, "help": "Never allow this, such as 'edit:tests/**'. Repeatable."},
}
_RESUME: dict[str, dict[str, Any]] = {
    "--resume": {"metavar": "ID", "help": "Continue this session."},
    "--fork": {"metavar": "ID", "help": "Branch from this session."},
}


def agent_options(
    *, permissions: bool = False, deny: bool = False, resume: bool = False
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Adds the flags, and passes the command one argument for them all: `chosen`. `deny` adds only `--deny`."""
    flags = _AGENT | (_PERMISSIONS if permissions else {}) | (_RESUME if resume else {})
    flags |= {"--deny": _PERMISSIONS["--deny"]} if deny else {}

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def command(*args: Any, **arguments: Any) -> Any:
            names = (flag.rpartition("--")[2].replace("-", "_") for flag in flags)
            chosen = Chosen({name: arguments.pop(name) for name in names}, permissions=permissions or deny)
            return function(*args, chosen=chosen, **arguments)

        for flag, settings in reversed(flags.items()):
            click.option(*flag.split(), **settings)(command)
        return command

    return decorate
