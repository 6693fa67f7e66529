"""`tackroom mcp`."""

import contextlib
import sys

import click

from .._errors import InvalidInput
from .._options import Until
from ..history._store import Store
from ._agent_options import AgentSelection, agent_options
from ._interrupts import run_async
from ._until import until_options


@click.command("mcp")
@agent_options(
    every=True,
    without=("resume", "fork", "record"),
    agent_help="An agent to offer: an id such as codex, or ID:MODEL. Repeatable.  [default: all that are installed]",
)
@until_options
@click.option(
    "--max-depth",
    metavar="N",
    type=click.IntRange(1),
    default=1,
    help="How deep agents may call agents. At 1, those that are called can call no other.  [default: 1]",
)
def command(selection: AgentSelection, until: Until | None, max_depth: int) -> None:
    """Offer the agents as tools to another agent, over MCP: ask, review and race.

    The calling agent starts this command and talks to it on stdin and stdout. Each call gets these flags, and cannot
    widen them. Without --permissions, the agents that are called only read.

    \b
      claude mcp add agents -- tackroom mcp -a codex
      codex mcp add agents -- tackroom mcp --permissions edit --sandbox
    """
    from .._process.depth import take_level
    from .._server.mcp_stdio import serve
    from ._delegation import Delegation

    if sys.stdin.isatty():
        raise InvalidInput("An agent starts this command, as its MCP server. `tackroom mcp --help` shows how.")
    with contextlib.closing(Store.of(selection.keeps_history())) as store:
        delegation = Delegation(selection, until, store)
        withheld = delegation.withheld(is_too_deep=not take_level(max_depth))
        run_async(serve([tool for tool in delegation.tools() if tool.name not in withheld], withheld))
