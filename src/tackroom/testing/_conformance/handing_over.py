"""A task that is handed over with its check, and then taken back."""

from __future__ import annotations

import os
from pathlib import Path

from ..._workspace.git import Git
from .._steps import Edit, Read, Say, Shell, Write
from .trial import Trial, word

CLAIMS = ["until", "undo"]


def _files(folder: Path) -> dict[str, object]:
    return {
        str(path.relative_to(folder)): os.readlink(path)
        if path.is_symlink()
        else (path.stat().st_mode, path.read_bytes())
        for path in folder.rglob("*")
        if ".git" not in path.relative_to(folder).parts and not path.is_dir()
    }


async def until_and_undo(t: Trial) -> None:
    git, complaint = Git(t.cwd).by("user"), word()
    for name, data in {"answer.txt": b"none\n", "gone.bin": b"\0\1", "dos.txt": b"a\r\nb\n", "tool": b""}.items():
        (t.cwd / name).write_bytes(data)
    (t.cwd / ".gitattributes").write_text("dos.txt text\n")
    await git("init", "--quiet")
    await git("add", "--all")
    await git("commit", "--message=Start")
    (t.cwd / "notes.txt").write_text("The user's own.\n")
    (t.outside / "complaint").write_text(complaint)
    before = _files(t.cwd)

    answer, check = t.cwd / "answer.txt", f"grep -q right answer.txt || ! cat '{t.outside}/complaint'"
    by_command = "rm gone.bin; mv notes.txt moved.txt; chmod +x tool; ln -s tool link; echo c >> dos.txt"
    t.server.play(
        [
            *(Write(t.cwd / "new.txt", "new\n"), Shell(by_command), Say("Finished.")),
            *(Read(answer), Edit(answer, "none", "right"), Say("Fixed.")),
        ]
    )
    async with t.session(permissions="allow", track_changes=True) as session:
        result = await session.run(f"Do {word()}.", until=check)
        t.equal("until", "the list of exit codes", [each.exit_code for each in result.checks], [1, 0])
        t.expect("until", complaint in t.server.requests[-1].text, "the model was not told why the check failed")
        changed = ["answer.txt", "dos.txt", "gone.bin", "link", "moved.txt", "new.txt", "notes.txt", "tool"]
        t.equal("undo", "the list of changed files", result.changed_files, changed)
        t.expect("undo", "-none\n+right\n" in (result.diff or ""), "the diff lacks the edit")
        await session.undo()
        t.equal("undo", "the folder after an undo", _files(t.cwd), before)
        t.expect("undo", "took back" in (await t.turn(session, Say("Noted."))).told, "the model was not told")
