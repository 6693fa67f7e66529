"""`tackroom trust`."""

import json
from pathlib import Path

import click
import msgspec

from .._config import files, trust
from .._errors import InvalidInput
from ..terminal._text import one_line, spelled_out
from ._selection import checked


@click.command("trust")
@click.option(
    "-C",
    "--cwd",
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    default=".",
    help="The project's folder.",
)
@click.option("--revoke", is_flag=True, help="Take the trust back.")
def command(cwd: Path, revoke: bool) -> None:
    """Accept this project's tackroom.toml, as it is now.

    Read the file first: it can run programs and grant permissions. Until it is trusted, and again after any change to
    it, it sets only the agent, the model, the effort, the timeouts and deny rules.
    """
    path = files.project_file(cwd)
    if path and revoke:
        trust.revoke(path)
        click.echo(f"{one_line(str(path))} is no longer trusted.")
        return
    if path is None or (config := files.read(path)) is None:
        raise InvalidInput(f"There is no {files.NAME} in {cwd}. Run this in the project, or name its folder with -C.")
    trust.accept(checked(config))
    granted = trust.needing_trust(config)
    click.echo(f"Trusted {one_line(str(path))}." + (" It now also sets:" if granted else ""))
    for key, value in granted.items():
        if isinstance(value, dict) and key.endswith("env"):  # The values may be keys.
            value = dict.fromkeys(value, "...")
        click.echo(spelled_out(f"  {key} = {json.dumps(msgspec.to_builtins(value), ensure_ascii=False)}"))
