"""The `tackroom` command. Each subcommand is the `command` of the module named for it, loaded only when it runs."""

import atexit
import gc
import io
import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

#: The one-line helps are here, so that `--help` loads no subcommand.
SECTIONS = {
    "Work with an agent": {
        "run": "Give an agent one prompt, and print its answer.",
        "chat": "Talk with an agent.",
        "race": "Give several agents one task, and keep the work that passes.",
        "undo": "Take back the last turn that changed files.",
        "sessions": "List, search, read or delete past conversations.",
        "review": "Review a change.",
        "triage": "Triage an issue.",
        "plan": "Break a goal into tasks.",
    },
    "Work with a team": {
        "board": "Show the task board, or change it.",
        "team": "Let several agents work through the board.",
    },
    "Serve": {
        "serve": "Start the HTTP API and the web page.",
        "acp": "Be an editor's agent, over the Agent Client Protocol.",
        "mcp": "Offer the agents as tools to another agent, over MCP.",
    },
    "Set up": {
        "doctor": "Show which agents are installed and logged in.",
        "demo": "Watch a real agent work, with no account.",
        "verify": "Check an agent's capabilities on your copy of it.",
        "trust": "Accept this project's tackroom.toml.",
        "completion": "Print the script that completes these commands in a shell.",
    },
}


class _Commands(click.Group):
    _loading = False

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """As the program. Modules are no garbage, so the collector is kept from them as they load and at exit."""
        self._loading = True
        gc.disable()
        atexit.register(gc.freeze)
        try:
            return super().__call__(*args, **kwargs)
        finally:
            self._loaded()

    def _loaded(self) -> None:
        if self._loading:
            self._loading = False
            gc.freeze()
            gc.enable()

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for section in SECTIONS.values() for name in section]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = import_module(f"{__name__}.{cmd_name}").command
        self._loaded()
        if ctx.resilient_parsing:
            from .completion import complete_values

            complete_values(command)
        return command

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list["CompletionItem"]:
        """click's own would load every subcommand, for its help."""
        from .completion import matching

        helps = {name: text for section in SECTIONS.values() for name, text in section.items()}
        return matching(helps, incomplete) + click.Command.shell_complete(self, ctx, incomplete)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if not ctx.resilient_parsing and args[0] not in self.list_commands(ctx) and not args[0].startswith("-"):
            from ._failures import no_such_command

            raise no_such_command(args[0], self.list_commands(ctx))
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(10), text) for name, text in section.items()])

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="replace")  # An answer is not lost for one character that the locale lacks.
        try:
            return super().invoke(ctx)
        except (Exception, KeyboardInterrupt) as error:
            from ._failures import report

            if (code := report(error, ctx.invoked_subcommand)) is None:
                raise
            ctx.exit(code)


@click.group("tackroom", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="tackroom", message="tackroom %(version)s")
def main() -> None:
    """One command for every coding agent on this machine.

    \b
      tackroom doctor
      tackroom run "Explain this repo"
      git diff | tackroom run -a codex "Review this"
    """
