"""`tackroom serve`."""

import os
import secrets
import socket
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import click

from .._agents import registry
from .._errors import InvalidInput
from .._options import AgentConfig
from ._agent_options import AgentSelection, agent_options
from ._board_options import board_option, member_option, person
from ._interrupts import run_async

PORT = 8225
SHORTEST_TOKEN = 8
_FOLDER = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)


@click.command("serve")
@agent_options(permissions=True)
@click.option("--port", type=click.IntRange(0, 65535), help=f"On 127.0.0.1; 0 picks one.  [default: {PORT}, if free]")
@click.option(
    "--root", "roots", type=_FOLDER, multiple=True, help="Another folder that sessions may work in. Repeatable."
)
@click.option("--engine", "engines", metavar="API:MODEL", multiple=True, help="Offer this direct API too. Repeatable.")
@click.option(
    "--team", type=click.Path(exists=True, dir_okay=False, path_type=Path), help="The team that requests may run."
)
@board_option
@member_option
@click.option(
    "--conversations",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The file that keeps them.  [default: the history that `run` and `chat` use]",
)
@click.option(
    "--pool", type=click.IntRange(0), default=1, show_default=True, help="Agents to keep started ahead of need."
)
@click.option("--max-sessions", type=click.IntRange(1), default=128, show_default=True, help="Agents at work at once.")
@click.option(
    "--max-idle",
    metavar="SECONDS",
    type=click.FloatRange(0, min_open=True),
    default=900,
    show_default=True,
    help="When an idle session's agent is let go. Its next turn resumes it.",
)
def command(
    selection: AgentSelection,
    port: int | None,
    roots: Sequence[Path],
    location: str | None,
    name: str | None,
    conversations: Path | None,
    **settings: Any,
) -> None:
    """Start the HTTP API and the web page, and print the link.

    Every request needs the token: TACKROOM_TOKEN, or else a new one. Permissions default to ask, and no request can
    choose wider ones.
    """
    from .._server.app import serve
    from .._server.settings import Settings
    from ..board._location import default_location

    others = selection.without("model", "effort", "binary", "transport")

    def configure(names: Sequence[str], **how: Any) -> list[AgentConfig]:
        """A flag such as --model was meant for the default agent alone."""
        ours = dict(map(registry.parse, names)).keys() <= dict(map(registry.parse, selection.names)).keys()
        return (selection if ours else others).agent(names, **how)

    token, home = _take_token(), selection.cwd.resolve()
    given = Settings(
        token=token,
        roots=[home, *roots],
        conversations=conversations or selection.keeps_history(),
        board=location or default_location(home),
        member=person(name),
        agent=",".join(selection.names),
        configure=configure,
        ids=selection.ids(),
        permissions=selection.preset() or "ask",
        **settings,
    )
    with _listen(port) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"

        def announce() -> None:
            click.echo(f"Serving {home}, with permissions up to {given.permissions!r}. Ctrl-C stops.", err=True)
            click.echo(f"Programs use {address}/api and {address}/v1, with the link's token. Open:\n", err=True)
            click.echo(f"{address}/?token={quote(token, safe='')}")

        run_async(serve(given, listener, announce))


def _take_token() -> str:
    """The variable is wiped where the system keeps it too, since an agent could read it from /proc."""
    token = os.environ.get("TACKROOM_TOKEN")
    if not token:
        return secrets.token_urlsafe(24)
    if len(token) < SHORTEST_TOKEN or not all("!" <= character <= "~" for character in token):
        raise InvalidInput(f"TACKROOM_TOKEN needs at least {SHORTEST_TOKEN} characters, in ASCII with no spaces.")
    if sys.platform != "win32":
        import ctypes

        getenv = ctypes.CDLL(None).getenv
        getenv.restype = ctypes.c_void_p
        ctypes.memset(getenv(b"TACKROOM_TOKEN"), ord("*"), len(token))
    del os.environ["TACKROOM_TOKEN"]
    return token


def _listen(port: int | None) -> socket.socket:
    try:
        listener = socket.create_server(("127.0.0.1", PORT if port is None else port), backlog=1024)
    except OSError as error:
        if port is None:
            return _listen(0)
        raise InvalidInput(f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}. Choose another.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Connections inherit it.
    return listener
