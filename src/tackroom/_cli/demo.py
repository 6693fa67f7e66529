"""`tackroom demo`: the real Codex binary fixes a failing test, with a scripted model in place of an account."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import click
from rich.console import Console
from rich.text import Text

from .._permissions import Rules
from .._process.programs import which
from .._session.api import stream
from ..terminal import Terminal
from ..testing import Edit, ModelRequest, ModelServer, Pause, Read, Say, Shell, Step, Think
from ..testing._isolation import isolation
from . import _team_demo
from ._interrupts import run_async

_PROMPT = "Fix the failing test"
_WRONG, _RIGHT = "    return inches / 4", '    return "{}.{}".format(*divmod(inches, 4))'
_FILES = {
    "height.py": f'def hands(inches):\n    """Whole hands of 4 inches, a dot, and the inches left over."""\n{_WRONG}\n',
    "test_height.py": (
        "import unittest\n\nfrom height import hands\n\n\nclass Height(unittest.TestCase):\n"
        '    def test_inches_left_over(self):\n        self.assertEqual(str(hands(62)), "15.2")\n'
    ),
    # The agent's login shell need not have this Python on its PATH.
    "test.sh": f"exec {shlex.quote(sys.executable)} -B -m unittest\n",
}
_TEST = "sh test.sh"
_BEAT = Pause(0.4)


@click.group("demo", invoke_without_command=True)
@click.pass_context
def command(context: click.Context) -> None:
    """Watch the real Codex binary fix a failing test in a temporary repository.

    Its model is a script on this machine, so the demo needs no account and no network.
    """
    if context.invoked_subcommand is None:
        _demo()


command.add_command(_team_demo.command)


def _demo() -> None:
    from codex_cli_bin import bundled_codex_path  # type: ignore[import-untyped]

    console = Console(stderr=True, highlight=False)
    console.print(
        "[bold]The agent is the real Codex binary. The model is scripted.[/]\n"
        "The commands and the edit really happen, in a temporary repository.\n"
    )
    console.print(Text.assemble(("> ", "dim"), (_PROMPT, "bold")), end="\n\n")
    script: list[Step] = [
        *(_BEAT, Think("First, see how it fails."), Shell(_TEST), _BEAT, Read("height.py"), _BEAT),
        Say("62 inches comes out as `15.5`, but the digit after the dot counts inches, not tenths.", more=True),
        *(Edit("height.py", _WRONG, _RIGHT), _BEAT, Shell(_TEST), _BEAT),
    ]
    with isolation({}) as folders, ModelServer([*script, _conclude]) as model:
        repository = _repository(folders.home / "stable")
        permissions = Rules(allow=[f"shell:{_TEST}"], otherwise="edit")
        turn = stream(
            "codex",
            _PROMPT,
            cwd=repository,
            binary=bundled_codex_path(),
            endpoint=model.endpoint,
            permissions=permissions,
        )
        run_async(Terminal(repository).show(turn))
        check = subprocess.run([sys.executable, "-B", "-m", "unittest"], cwd=repository, capture_output=True)
    if check.returncode:
        raise click.ClickException("The test still fails. `tackroom verify codex` shows what Codex cannot do here.")

    program = "tackroom" if which("tackroom") else shlex.quote(os.path.abspath(sys.argv[0]))
    console.print("\n[green]Checked outside the agent: the test passes.[/] Now with your own agent:\n")
    console.print(Text(f'  {program} run "{_PROMPT}"', "bold"), soft_wrap=True)


def _conclude(request: ModelRequest) -> Step:
    if "OK" not in request.tool_results[-1]:
        return Say("The test did not pass when I ran it.")
    return Say("Fixed `hands()` in `height.py`: 62 inches is now **15.2** hands, and the test passes.")


def _repository(folder: Path) -> Path:
    folder.mkdir()
    for name, content in _FILES.items():
        (folder / name).write_text(content)
    if git := which("git"):
        subprocess.run([git, "init", "--quiet"], cwd=folder, check=True, capture_output=True)
    return folder
