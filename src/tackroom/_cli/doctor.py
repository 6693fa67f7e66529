"""`tackroom doctor`."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal

import click
import msgspec

from .._agents.quota import in_words
from .._agents.status import Status, known_ids, survey
from .._config import files, trust
from .._errors import InvalidInput
from ..terminal._text import one_line
from ._failures import complain
from ._interrupts import run_async
from ._selection import checked

_STATES = {
    "ready": ("✓", "ready", "green"),
    "unknown": ("?", "login unknown", "cyan"),
    "missing": ("!", "not logged in", "yellow"),
}


class _File(msgspec.Struct):
    path: str
    state: Literal["ok", "untrusted", "broken"]
    problem: str | None = None
    agents: dict[str, dict[str, Any]] = {}


@click.command("doctor")
@click.option("--json", "as_json", is_flag=True, help="Print the agents as a JSON list.")
def command(as_json: bool) -> None:
    """Show which agents are installed and logged in, whether a sandbox can be had, and how to fix what is not so.

    It calls no model and opens no browser.
    """
    configs = _config_files()
    tables = _tables(configs)
    if as_json:
        with _waiting():
            agents = run_async(survey(lambda agent: None, tables))
        click.echo(msgspec.json.format(msgspec.json.encode(agents)))
        for config in configs:
            if config.state == "broken":
                complain(config.problem)
        return
    width = max(map(len, tables))
    with _waiting() as aside:

        def show(agent: Status) -> None:
            if agent.installed:
                with aside():
                    _show_agent(agent, width)

        agents = run_async(survey(show, tables))
    for agent in agents:
        if not agent.installed:
            _show_agent(agent, width)
    _show_sandbox()
    _show_files(configs)
    click.echo()
    if usable := [a for login in ("ready", "unknown") for a in agents if a.installed and a.login == login]:
        usable.sort(key=lambda agent: bool(agent.spent_until))
        click.echo("Try: " + click.style(f'tackroom run -a {usable[0].id} "Explain this repo"', bold=True))
    else:
        click.echo("No agent is ready. Run one of the commands above, or see one at work with `tackroom demo`.")


def _tables(configs: list[_File]) -> dict[str, dict[str, Any]]:
    """Each agent as the config files set it up."""
    tables: dict[str, dict[str, Any]] = {id: {} for id in known_ids()}
    for id, table in (each for config in configs for each in config.agents.items() if each[0] != "auto"):
        tables[id] = tables.get(id, {}) | table
    return tables


@contextlib.contextmanager
def _waiting() -> Iterator[Callable[[], contextlib.AbstractContextManager[None]]]:
    """Shows a spinner on a terminal, and gives a way to take it away while something is printed."""
    if not sys.stderr.isatty():
        yield contextlib.nullcontext
        return
    from rich.console import Console

    @contextlib.contextmanager
    def aside() -> Iterator[None]:
        spinner.stop()
        yield
        spinner.start()

    with Console(stderr=True).status("Asking each agent", spinner_style="cyan") as spinner:
        yield aside


def _config_files() -> list[_File]:
    found = []
    for path in filter(None, (files.user_file(), files.project_file(Path.cwd()))):
        try:
            if (config := files.read(path)) is None:
                continue
            if path != files.user_file() and (ignored := trust.needing_trust(config)) and not trust.is_trusted(config):
                found.append(
                    _File(str(path), "untrusted", f"Until `tackroom trust`, it cannot set {', '.join(ignored)}.")
                )
            else:
                found.append(_File(str(path), "ok", agents=checked(config).agents))
        except InvalidInput as error:
            found.append(_File(str(path), "broken", str(error)))
    return found


def _short(text: str) -> str:
    home = os.path.join(os.path.expanduser("~"), "")
    return one_line("~" + os.sep + text.removeprefix(home) if text.startswith(home) else text)


def _show_agent(agent: Status, ids: int) -> None:
    absent = ("!", "cannot start", "red") if agent.path else ("·", "not installed", None)
    mark, state, colour = _STATES[agent.login] if agent.installed else absent
    cells = [
        click.style(mark, fg=colour, dim=not colour) + " " + click.style(agent.id.ljust(ids), bold=agent.installed),
        click.style(state.ljust(13), fg=colour, dim=not colour),
    ]
    if agent.path:
        cells += [(agent.version or "").ljust(8), click.style(_short(agent.path), dim=True)]
    else:
        cells.append(agent.fix or "")
    click.echo("  ".join(filter(None, cells)))
    if agent.path and agent.fix:
        click.echo(f"{'':{ids + 4}}Log in with: {click.style(agent.fix, bold=True)}")
    if agent.spent_until:
        click.secho(f"{'':{ids + 4}}Spent until {in_words(agent.spent_until)}", fg="yellow")
    for quota in agent.quotas:
        reset = f", resets {in_words(quota.reset_at)}" if quota.reset_at else ""
        click.secho(f"{'':{ids + 4}}{one_line(quota.window)} quota: {quota.used:.0%} used{reset}", dim=True)
    if agent.note:
        click.secho(f"{'':{ids + 4}}{one_line(agent.note)}", dim=True)


def _show_sandbox() -> None:
    from .._sandbox.probe import obstacle

    click.echo()
    if (problem := run_async(obstacle())) is None:
        untested = " On macOS it is untested." if sys.platform == "darwin" else ""
        click.echo(f"{click.style('✓', fg='green')} A sandbox starts here, and holds.{untested}")
    else:
        click.echo(f"{click.style('!', fg='yellow')} " + "\n".join(map(_indented, str(problem).splitlines())))


def _indented(line: str) -> str:
    return "    " * line.startswith("  ") + one_line(line.strip())


def _show_files(configs: list[_File]) -> None:
    if configs:
        click.echo()
    for config in configs:
        mark, colour = {"ok": ("✓", "green"), "untrusted": ("!", "yellow"), "broken": ("✗", "red")}[config.state]
        line = config.problem if config.state == "broken" else f"{config.path}  {config.problem or ''}"
        click.echo(f"{click.style(mark, fg=colour)} {_short(line or '')}")
