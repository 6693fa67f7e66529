"""`tackroom demo`: the real Codex binary is held to a check, with a scripted model in place of an account."""

import asyncio
import contextlib
import os
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.text import Text

from .._options import AgentConfig, Until
from .._process.programs import which
from .._sandbox.probe import obstacle
from .._session.api import session
from .._session.chain import capabilities
from .._workspace import git
from ..terminal import Terminal, _lines
from ..testing import Edit, ModelRequest, ModelServer, Pause, Read, Say, Step, Think
from ..testing._isolation import isolation
from . import _team_demo
from ._interrupts import run_async

_PROMPT = "Fix the failing test"
_CHECK = "sh test.sh"
_BROKEN = "    return inches / 4"
_NEARLY = "    return inches // 4 + inches % 4 / 10"
_RIGHT = '    return "{}.{}".format(*divmod(inches, 4))'
_FILES = {
    "height.py": f'def hands(inches):\n    """Hands of 4 inches, a dot, and the inches left over."""\n{_BROKEN}\n',
    "test_height.py": (
        "import unittest\n\nfrom height import hands\n\n\nclass Height(unittest.TestCase):\n"
        '    def test_inches_left_over(self):\n        self.assertEqual(hands(62), "15.2")\n'
    ),
    # PATH need not have a Python, and a sandbox can always read the one behind ours.
    "test.sh": f"exec {shlex.quote(os.path.realpath(sys.executable))} -B -m unittest\n",
}
_BEAT = Pause(0.4)
_HASTY: list[Step] = [
    *(_BEAT, Read("height.py"), _BEAT, Think("The digit after the dot counts inches, not tenths.")),
    *(Edit("height.py", _BROKEN, _NEARLY), _BEAT, Say("Fixed: 62 inches is now 15.2 hands.")),
]
_SECOND_THOUGHTS: list[Step] = [
    *(_BEAT, Say("That is the number 15.2, and the test wants text.", more=True)),
    *(Edit("height.py", _NEARLY, _RIGHT), _BEAT, Say('`hands()` now gives the text **"15.2"** for 62 inches.')),
]


@click.group("demo", invoke_without_command=True)
@click.pass_context
def command(context: click.Context) -> None:
    """Watch the real Codex binary fail its check, be sent back, and pass, in a temporary repository.

    Its model is a script on this machine, so the demo needs no account and no network.
    """
    if context.invoked_subcommand is not None:
        return
    console = Console(stderr=True, highlight=False)
    with isolation({}) as folders, ModelServer([*_HASTY, *_SECOND_THOUGHTS]) as model:
        options = _begin(console, "The agent is the real Codex binary.", folders.home)
        run_async(_hand_over(console, options | {"endpoint": model.endpoint}))
    _now_yours(console, f'run --sandbox --permissions edit --until "pytest -q" "{_PROMPT}"', "undo")


@command.command("race")
def race() -> None:
    """Watch three agents race to pass a check, each in a private copy of a temporary repository.

    Each is the real Codex binary, and its model is a script on this machine.
    """
    from ._race_view import RaceView
    from .race import watch

    def stubborn(request: ModelRequest) -> list[Step]:
        return _HASTY if _CHECK not in request.prompt else [_BEAT, Say("I see nothing wrong with it.")]

    scripts: dict[str, Any] = {
        "stubborn": stubborn,
        "careful": [Pause(1), *_HASTY, Pause(2), *_SECOND_THOUGHTS],
        "slow": [_BEAT, Read("test_height.py"), Think("This calls for a library of units."), Pause(600)],
    }
    console = Console(stderr=True, highlight=False)
    with isolation({}) as folders, contextlib.ExitStack() as servers:
        options = _begin(console, "The agents are real Codex processes.", folders.home)
        models = [servers.enter_context(ModelServer(script)) for script in scripts.values()]
        agents = [AgentConfig("codex", endpoint=model.endpoint) for model in models]
        won = watch(agents, _PROMPT, RaceView([*scripts]), until=Until(_CHECK, rounds=2), **options)
        _show_and_confirm(console, won.winner.diff, options["cwd"])
    _now_yours(console, f'race -a claude -a codex --until "pytest -q" "{_PROMPT}"')


command.add_command(_team_demo.command)


def _begin(console: Console, who: str, home: Path) -> dict[str, Any]:
    """Makes the repository, and gives the options for working in it."""
    from codex_cli_bin import bundled_codex_path  # type: ignore[import-untyped]

    (repository := home / "stable").mkdir()
    for name, content in _FILES.items():
        (repository / name).write_text(content)
    subprocess.run(git.command("init", "--quiet"), cwd=repository, check=True, capture_output=True)
    confined = bool(capabilities("codex").sandbox) and not asyncio.run(obstacle())
    console.print(
        f"[bold]{who} The model is scripted.[/]\nThe edits and checks really happen, in a temporary repository."
    )
    console.print(
        "Commands run in a sandbox." if confined else "No sandbox can be had here: `tackroom doctor` says why."
    )
    console.print(Text.assemble(("\n> ", "dim"), (_PROMPT, "bold"), (f"  until `{_CHECK}` passes\n", "dim")))
    return {"cwd": repository, "binary": bundled_codex_path(), "permissions": "edit", "sandbox": confined}


async def _hand_over(console: Console, options: dict[str, Any]) -> None:
    async with session("codex", track_changes=True, **options) as codex:
        result = await Terminal(options["cwd"]).show(codex.stream(_PROMPT, until=_CHECK))
        console.print()
        _show_and_confirm(console, result.diff, options["cwd"])
        console.print(f"Undo takes the turn back: {', '.join(await codex.undo())} is as it was.")


def _show_and_confirm(console: Console, diff: str | None, repository: Path) -> None:
    console.print("[bold]The diff[/] of height.py", *_lines.diff(diff or "", repository), sep="\n", end="\n\n")
    if subprocess.run([sys.executable, "-B", "-m", "unittest"], cwd=repository, capture_output=True).returncode:
        raise click.ClickException("The test still fails. `tackroom verify codex` shows what Codex cannot do here.")
    click.secho("Checked once more, outside Tackroom: the test passes.", fg="green")


def _now_yours(console: Console, *commands: str) -> None:
    program = "tackroom" if which("tackroom") else shlex.quote(os.path.abspath(sys.argv[0]))
    console.print("\nNow in your own repository:\n")
    for each in commands:
        console.print(Text(f"  {program} {each}", "bold"), soft_wrap=True)
