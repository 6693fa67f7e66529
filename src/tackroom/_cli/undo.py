"""`tackroom undo`."""

import contextlib
import os
from pathlib import Path

import click

from .._errors import InvalidInput
from .._options import check_options
from .._transcript import Undone
from .._workspace.applying import listed, repair
from .._workspace.changes import Changes
from .._workspace.git import Git, GitError
from ..history._recorder import Recorder, next_to_move
from ..history._store import Conversation, Store
from ..terminal import _lines
from ..terminal._text import one_line
from ._failures import warn
from ._history import SHORT_ID, errors_as_json, file_option, print_json
from ._interrupts import run_async


@click.command("undo")
@click.argument("id", required=False)
@click.option("--redo", is_flag=True, help="Put back what the last undo took, or apply the work of a race's entry.")
@click.option("-C", "--cwd", metavar="DIR", help="A folder of the work tree.")
@file_option
@click.option("--json", "as_json", is_flag=True, help="Print what was done as JSON.")
def command(id: str | None, redo: bool, cwd: str | None, file: Path | None, as_json: bool) -> None:
    """Take back the last turn that changed files, in this work tree or in the conversation ID.

    Repeat it for the turn before. Your own edits are kept. If one collides, nothing is changed. Files that git ignores,
    commits and effects outside the work tree are not taken back.
    """
    with errors_as_json(as_json), contextlib.closing(Store.existing(file)) as store:
        conversation, undone, changes = run_async(_move(store, id, cwd, redo))
    left = sorted(map(changes.name, changes.unsaved))
    if as_json:
        done = {"turn": undone.turn, "redo": redo, "files": undone.files, "left": left}
        print_json({"conversation": conversation.id, **done})
        return
    click.echo(_lines.undone(undone))
    back = f"tackroom undo{'' if redo else ' --redo'}{f' {conversation.id[:SHORT_ID]}' if id else ''}"
    click.secho(
        one_line(f'That was in {conversation.id[:SHORT_ID]}, "{conversation.title}". To reverse this: {back}'), dim=True
    )
    if left:
        warn(f"No copy was kept of {listed(left)}, so nothing was done there.")


async def _move(store: Store, id: str | None, cwd: str | None, redo: bool) -> tuple[Conversation, Undone, Changes]:
    where = "in that conversation"
    if id is None:
        folder = check_options({"cwd": cwd}).cwd
        try:
            root = Path(await Git(folder)("rev-parse", "--show-toplevel"))
        except GitError:
            raise InvalidInput(f"Changes are tracked only in a git work tree, and {folder} is in none.") from None
        await repair(root)
        found, where = await next_to_move(store, redo=redo, root=os.fsencode(root)), f"in {root}"
        id = found[0] if found else None
        if found and not redo and (killed := store.killed_since(*found, root)):
            raise InvalidInput(
                f"A turn of {killed[:SHORT_ID]} was killed, so what it changed is not known, and nothing was done. "
                f"To take back an earlier turn all the same: tackroom undo {found[0][:SHORT_ID]}"
            )
    if id is not None:
        conversation = store.require(id)
        recorder = Recorder(store, "library", conversation)
        if moved := await recorder.move(redo=redo):
            if recorder.problem:
                warn(f"The files were changed, but the history does not know. {recorder.problem}")
            return conversation, *moved
    if redo:
        raise InvalidInput(f"There is nothing to redo {where}.")
    raise InvalidInput(f"There is nothing to undo {where}: no stored turn has changes that are still in place.")
