"""`tackroom run`."""

import json
import sys
from pathlib import Path
from typing import Any

import click

from .._errors import InvalidInput, TackroomError
from .._events import Result
from .._options import Until
from .._session.api import stream
from .._session.turn import Turn
from .._transcript import Failed
from ..terminal import Terminal
from ..terminal._stops import CUT_SHORT
from ..terminal._text import one_line
from ._agent_options import AgentSelection, agent_options
from ._failures import INTERRUPTED
from ._history import continue_option, errors_as_json, id_to_resume, print_json, recorder_for, session_options
from ._interrupts import run_async
from ._stdin import came_late, piped_text
from ._turns import agents_for, cancellable, report_refusals
from ._until import until_options

LARGEST_SCHEMA = 2**20


@click.command("run")
@click.argument("words", metavar="[PROMPT]", nargs=-1)
@agent_options(every=True)
@continue_option
@until_options
@click.option(
    "--schema",
    metavar="FILE",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A JSON Schema for the answer, which is then printed as JSON.",
)
@click.option("--json", "as_json", is_flag=True, help="Print each event as a line of JSON.")
def command(
    words: tuple[str, ...],
    selection: AgentSelection,
    latest: bool,
    until: Until | None,
    schema: Path | None,
    as_json: bool,
) -> None:
    """Give an agent one prompt, and print its answer.

    The answer goes to stdout and progress to stderr. Piped input joins the prompt. On a terminal you are asked before
    the agent changes anything; elsewhere it is refused, unless --permissions or --allow says otherwise.

    \b
      tackroom run "Explain this repo"
      git diff | tackroom run "Review this"
      tackroom run --permissions edit --until 'pytest -q' "Fix the test"
    """
    with errors_as_json(as_json):
        selection, recorder = recorder_for(selection, "run", latest=latest)
    terminal = Terminal(selection.cwd)
    try:
        agents = agents_for(selection, terminal)
        output = _read_schema(schema) if schema else None
        options = session_options(selection, recorder)
        turn = stream(agents, read_prompt(words), output=output, until=until, **options)
        result = run_async(_take(turn, terminal, as_json=as_json, print_answer=schema is None))
    except TackroomError as error:
        report_refusals(error.partial, selection, terminal)
        if as_json:
            print_json(Failed.of(error))
        raise
    if schema and not as_json and result.stop_reason != "cancelled":
        print_json(result.output)
    if (id := id_to_resume(recorder, result.session_id)) and sys.stderr.isatty() and not as_json:
        click.secho(f"Continue with --resume {one_line(id)}", dim=True, err=True)
    report_refusals(result, selection, terminal)
    if result.stop_reason == "cancelled":
        raise click.exceptions.Exit(INTERRUPTED)
    if result.stop_reason in CUT_SHORT:
        raise click.ClickException(CUT_SHORT[result.stop_reason])
    if not (schema or result.text.strip() or result.changed_files or result.checks):
        raise click.ClickException("The agent ended without an answer. Try again, or with another model.")
    if came_late():
        raise click.ClickException("Standard input came too late for the agent. End the prompt with - to wait for it.")


async def _take(turn: Turn[Any], terminal: Terminal, *, as_json: bool, print_answer: bool) -> Result[Any]:
    with cancellable(turn, terminal):
        if not as_json:
            return await terminal.show(turn, print_answer=print_answer)
        async with turn:
            async for event in turn:
                print_json(event)
        return turn.result


def read_prompt(words: tuple[str, ...]) -> str:
    typed = " ".join(words[:-1] if words[-1:] == ("-",) else words)
    piped = piped_text(expected=not words or words[-1] == "-")
    if not typed.strip() and not piped.strip():
        raise InvalidInput('The prompt is empty. Say what the agent should do: tackroom run "Explain this repo"')
    return "\n\n".join(part for part in (typed, piped) if part.strip())


def _read_schema(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        data = file.read(LARGEST_SCHEMA + 1)
    if len(data) > LARGEST_SCHEMA:
        raise InvalidInput(f"{path} is over the limit of 1 MiB for a schema.")
    try:
        schema = json.loads(data)
    except json.JSONDecodeError as error:
        raise InvalidInput(f"{path}, line {error.lineno}: not valid JSON ({error.msg}).") from None
    except (UnicodeError, RecursionError):
        raise InvalidInput(f"{path} is not JSON that can be read. Save it as UTF-8.") from None
    if not isinstance(schema, dict):
        raise InvalidInput(f'{path} must hold a JSON Schema, which is an object such as {{"type": "object"}}.')
    return schema
