"""`tackroom acp`."""

import contextlib
import os
import stat
import sys
from pathlib import Path
from typing import Any

import click

from .._agents.registry import AUTO
from .._errors import InvalidInput
from .._session.api import session
from .._session.chain import capabilities
from .._session.session import Session
from .._workspace.tracked import tracks_by_default
from ..history._recorder import Recorder
from ..history._store import Store
from ._agent_options import AgentSelection, agent_options
from ._interrupts import run_async


@click.command("acp")
@agent_options(permissions=True)
def command(selection: AgentSelection) -> None:
    """Be an editor's agent, over the Agent Client Protocol.

    An editor starts this command and talks to it on stdin and stdout. The editor is asked before the agent changes
    anything, unless --permissions says otherwise.
    """
    from .._server.acp import serve

    def open(cwd: Path, mcp_servers: dict[str, Any], recorder: Recorder) -> Session:
        here = selection.elsewhere(cwd)
        options: dict[str, Any] = here.options | {"history": recorder, "track_changes": tracks_by_default(cwd)}
        return session(here.agent(default="ask", on_question="ask", mcp_servers=mcp_servers), **options)

    chain = session(selection.agent(default="ask"), **selection.options).chain  # A mistake in the flags stops us here.
    images = all(link.id == AUTO or capabilities(link).images for link in chain)
    modes = [os.fstat(fd).st_mode for fd in (0, 1)]
    if sys.platform != "win32" and not all(stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) for mode in modes):
        raise InvalidInput("An editor starts this command, with pipes for stdin and stdout. For you: `tackroom chat`.")
    with contextlib.closing(Store.of(selection.keeps_history())) as store:
        store.check()
        run_async(serve(", ".join(selection.names), open, store, images=images))
