"""`tackroom demo team`."""

import asyncio
import json
import subprocess
import sys

import click

_MEMBERS = {
    "planner": 'role = "plan"',
    "builder": 'role = "build"\npermissions = "edit"\ncount = 2',
    "reviewer": 'role = "review"',
}


@click.command("team")
def command() -> None:
    """Watch a team plan, build, review and merge four tasks in a temporary repository.

    Each member is the real Codex binary, and its model is a script on this machine.
    """
    from codex_cli_bin import bundled_codex_path  # type: ignore[import-untyped]

    from .._sandbox.probe import obstacle
    from .._team import demo
    from .._workspace import git
    from ..testing import ModelServer, Pause
    from ..testing._isolation import isolation
    from .team import take_part

    click.secho("The agents are real Codex processes. The model is scripted.", bold=True, err=True)
    click.echo(f"The edits, checks and merges really happen, in a temporary repository.\n\n> {demo.GOAL}\n", err=True)
    with isolation({}) as folders, ModelServer(lambda request: [Pause(1), *demo.script(request)]) as model:
        repository, file = folders.home / "units", folders.home / "team.toml"
        demo.make_project(repository)
        agent = f'agent = "codex"\nbinary = {_quoted(bundled_codex_path())}\nendpoint = "{model.url}"'
        if asyncio.run(obstacle()):  # The checks run only what our own script wrote.
            agent += "\nsandbox = false"
        tables = (f"[members.{name}]\n{settings}\n{agent}" for name, settings in _MEMBERS.items())
        file.write_text("\n".join([f"checks = [{_quoted(demo.CHECK)}]", *tables]), encoding="utf-8")
        code = take_part(file, repository, str(folders.home / "board.db"), as_json=False, lead=True, goal=demo.GOAL)
        if code:
            sys.exit(code)
        log = git.command("log", "--graph", "--format=%s", "tackroom/team")
        click.echo("\n" + subprocess.run(log, cwd=repository, capture_output=True, text=True, check=True).stdout)
    click.echo(
        'Now in your own repository: tackroom team init, then tackroom team run --goal "What you want"', err=True
    )


def _quoted(value: object) -> str:
    return json.dumps(str(value), ensure_ascii=False)
