"""The flags that choose a bot's engine, shared by `review`, `triage` and `plan`."""

import functools
import json
import os
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import click

from .._agents import registry
from .._agents.registry import AUTO
from .._errors import InvalidInput, suggestion
from .._events import to_json
from .._options import AgentConfig, Endpoint
from .._permissions import Rules
from ._agent_options import AgentSelection, agent_options
from ._failures import warn

if TYPE_CHECKING:
    from ..llm._engines import Engine

_ENGINE = (
    "An agent, such as claude:opus, or an API, such as anthropic:MODEL, openai:MODEL, google:MODEL or ollama:MODEL."
)


def bot_options(*, several: bool = False) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Passes the command `engine`, or `engines` if it takes `several`, and `options` for the bot."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @click.option(
            "-e",
            "--engine",
            "named",
            metavar="ENGINE",
            multiple=True,
            help=_ENGINE + (" Repeat it to use several at once." if several else ""),
        )
        @agent_options(deny=True)
        @click.option("--mcp-config", metavar="FILE", help="MCP servers for the bot, in the shape of .mcp.json.")
        @functools.wraps(function)
        def command(selection: AgentSelection, named: Sequence[str], mcp_config: str | None, **arguments: Any) -> Any:
            if len(named) > 1 and not several:
                raise click.UsageError("Name one --engine. For a failover chain of agents, repeat -a.")
            engines = [_engine(selection, names) for names in [[name] for name in named] or [selection.names]]
            options = {**selection.options, "mcp_servers": mcp_config, "on_notice": warn}
            picked: dict[str, Any] = {"engines": engines} if several else {"engine": engines[0]}
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: warn(message)  # Such as of a retired model.
                return function(**picked, options=options, **arguments)

        return command

    return decorate


def _engine(selection: AgentSelection, names: Sequence[str]) -> "Engine":
    import pydantic_ai

    from ..llm._engines import is_api

    pydantic_ai.BANNER_ENABLED = False  # Its banner would also check for a new version online.
    head, known = registry.parse(names[0])[0], selection.ids()
    if len(names) > 1 or head in known or head.lower() in (AUTO, *known):
        return selection.agent(names, instead="deny", allow_rules=False)
    if not is_api(names[0]):
        hint = (
            f"{suggestion(head, selection.ids())} A model follows its agent or API, as in claude:opus or openai:MODEL."
        )
        raise InvalidInput(f"There is no agent or API called {head!r}. {hint}")
    flags = dict(selection._flags)  # But for their deny rules, what the config files set is meant for agents.
    flags.pop("deny", None)
    flags["permissions"] = Rules(deny=selection.deny_rules())
    if "endpoint" in flags:
        flags["endpoint"] = Endpoint(flags["endpoint"], os.environ.get("TACKROOM_API_KEY") or None)
    return AgentConfig(names[0], **flags)


def _explained(_: object, __: object, given: Sequence[str]) -> dict[str, str]:
    return {name.strip(): about.strip() for name, _, about in (each.partition("=") for each in given)}


members_option = click.option(
    "--member",
    "members",
    metavar="NAME[=ROLE]",
    multiple=True,
    callback=_explained,
    help="Someone who can take the work, such as 'backend=the parser'. Repeatable.",
)
labels_option = click.option(
    "--label",
    "labels",
    metavar="NAME[=MEANING]",
    multiple=True,
    callback=_explained,
    help="A label to choose from, such as 'bug=it does not work'. Repeatable.  [default: the model makes some up]",
)


def print_json(value: object) -> None:
    """JSON may hold some control characters unescaped, and a terminal would obey them."""
    click.echo(json.dumps(json.loads(to_json(value)), indent=2))
