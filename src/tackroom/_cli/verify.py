"""`tackroom verify`: the conformance suite, on the agents that the user has installed."""

import os
from collections.abc import Iterator

import click
from rich.console import Console
from rich.table import Table
from rich.text import Text

from .._agents import discovery, registry
from .._capabilities import Capabilities
from .._driver.spec import AgentSpec
from .._errors import NotInstalled
from .._session.chain import capabilities
from ..terminal._text import one_line
from ..testing._conformance import CHECKS, Finding
from ..testing._isolation import isolation
from ._interrupts import run_async


@click.command("verify")
@click.argument("agent", required=False)
@click.option("--transport", metavar="NAME", help="Check this transport in place of the default one.")
def command(agent: str | None, transport: str | None) -> None:
    """Check what AGENT is claimed to do against what your copy of it does. Without AGENT, check all that you have.

    The agent's real program runs in a throwaway home folder, against a scripted model on this machine. It needs no
    login and costs nothing. Exits with 1 if any claim does not hold.
    """
    specs = [registry.lookup(agent)] if agent else list(_installed(transport))
    if not specs:
        raise NotInstalled("No agent is installed. `tackroom doctor` shows how to get each.")
    held = [run_async(_verify(spec, transport, named=agent is not None)) for spec in specs]
    if not all(held):
        raise SystemExit(1)


def _installed(transport: str | None) -> Iterator[AgentSpec]:
    for spec in map(registry.lookup, registry.ids()):
        try:
            discovery.find(spec, os.environ)
        except NotInstalled:
            continue
        if transport is None or transport in spec.transports:
            yield spec


async def _verify(spec: AgentSpec, transport: str | None, *, named: bool) -> bool:
    can = capabilities(spec.id, transport=transport)
    program = discovery.find(spec, os.environ)
    await discovery.command_for(spec, program, os.environ)
    out, progress = Console(highlight=False), Console(stderr=True)
    out.print(Text.assemble((spec.name, "bold"), f"  {one_line(str(program))}"), soft_wrap=True)
    if not can.endpoint:
        out.print("Not checked: it cannot be pointed at a scripted model.\n")
        return not named

    # Where agents are is worked out now, since most of those places are in the real home folder.
    places = {discovery.ONLY: os.pathsep.join(map(str, [program.parent, *discovery.places(os.environ)]))}
    checks = [check for check in CHECKS if check.applies(can)]
    findings = []
    with progress.status("") as status:
        for number, check in enumerate(checks, 1):
            status.update(f"Check {number} of {len(checks)}: {check.name.replace('_', ' ')}")
            with isolation(places) as folders:
                findings += await check.run(spec.id, transport, folders)
    out.print(_table(can, findings))
    failed = {finding.claim for finding in findings if finding.problem}
    out.print(
        f"[red]Did not hold: {', '.join(sorted(failed))}.\n" if failed else "[green]Every claim that was tried held.\n"
    )
    return not failed


def _table(can: Capabilities, findings: list[Finding]) -> Table:
    table = Table("Capability", "Claimed", "Observed", box=None, pad_edge=False)
    table.columns[2].overflow = "fold"
    tried = [finding.claim for finding in findings]
    for claim in dict.fromkeys([*can, *tried]):
        if problems := [one_line(f.problem) for f in findings if f.claim == claim and f.problem]:
            observed = Text("FAILED: " + "; ".join(problems), "red")
        elif reasons := [f.untried for f in findings if f.claim == claim and f.untried]:
            observed = Text(f"not tried: {reasons[0]}", "yellow")
        elif claim in tried and can.get(claim, True):
            observed = Text("holds", "green")
        else:
            refused = claim in tried and claim != "usage"
            observed = Text("refused" if refused else "nothing to try", "dim")
        table.add_row(claim, can.get(claim, "always"), observed)
    return table
