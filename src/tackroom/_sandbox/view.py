"""Starts an agent in a mount namespace, where some files are not what they are for everyone else. Linux only."""

import contextlib
import functools
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from .._errors import Unsupported
from .._policy.paths import own_files
from .._process.process import Process
from . import bubblewrap, stand_ins
from .stand_ins import StandIns


@functools.cache
def _entry() -> tuple[str, ...] | str:
    """The start of the command line, or else why there is none."""
    if sys.platform != "linux":
        return "only Linux has mount namespaces"
    try:
        program = bubblewrap.program()
    except Unsupported:
        return "bubblewrap 0.8 or later is not installed"
    # Root keeps its rights without a user namespace, but in a container it may have too few to do without one.
    for more in ((), ("--unshare-user",)):
        entry = (program, *more, "--dev-bind", "/", "/")
        done = subprocess.run([*entry, "/bin/sh", "-c", ":"], stdin=subprocess.DEVNULL, capture_output=True, cwd="/")
        if not done.returncode:
            return entry
    return done.stderr.decode(errors="replace").strip().rstrip(".")


def obstacle() -> str | None:
    """Why an agent cannot be given a view here, and the remedy."""
    entry = _entry()
    return f"{entry}.{bubblewrap.remedies()}" if isinstance(entry, str) else None


def would_blank_out(place: Path, repository: Path) -> bool:
    """What gets hidden is what a link leads to. A stranger's must not take away the user's rules, or a hook of ours."""
    real = Path(os.path.realpath(place))
    if not real.exists() or (real.is_file() and real.suffix.lower() in (".md", ".txt")):
        return False
    ours = any(real.is_relative_to(each) or each.is_relative_to(real) for each in own_files(repository, ()))
    return ours or not real.is_relative_to(repository.resolve())


@contextlib.contextmanager
def kept_standing(places: Iterable[Path]) -> Iterator[list[Path]]:
    """Those that are a sandbox's placeholders. If one went as it was mounted on, bubblewrap would make it for good."""
    from .programs.guards import Guards

    guards = Guards("", [], "", [], [], [])
    try:
        yield [place for place in places if guards.share(str(place))]
    finally:
        guards.lower()


def command(
    scratch: Path,
    shells: StandIns | None,
    *,
    hidden: Iterable[Path],
    replaced: Mapping[Path, Path],
    closed: Sequence[Path],
    names: Sequence[str],
    path: str,
    writable: Iterable[str | Path],
) -> list[str]:
    """What goes before the agent's own command. The shells called `names` become stand-ins, like those of `shells`.

    They leave a script to the real shell, unless it lies in a `writable` folder.
    """
    folder = Path(tempfile.mkdtemp(prefix="view-", dir=scratch))
    (folder / "folder").mkdir()
    (folder / "file").touch()
    mounts = {place: folder / ("folder" if place.is_dir() else "file") for place in hidden} | dict(replaced)
    # What is absent stays so, since its mount point would have to be made in the real folder.
    mounts = {place.resolve(): source for place, source in mounts.items() if place.exists()}
    mounts = {place: source for place, source in mounts.items() if mounts.keys().isdisjoint(place.parents)}
    if shells:
        searched = [Path(each) for each in (*path.split(os.pathsep), "/bin", "/usr/bin") if os.path.isabs(each)]
        found = {(each / name).resolve() for each in searched for name in names if (each / name).is_file()}
        scripts = [os.path.realpath(each) for each in writable]
        for number, real in enumerate(sorted(each for each in found if not each.is_relative_to(shells.folder))):
            (kept := folder / f"real-{number}").touch()
            shells.write(folder / f"shell-{number}", "run_in_view", str(kept), list(names), scripts)
            mounts |= {kept: real, real: folder / f"shell-{number}"}
    entry = _entry()
    assert not isinstance(entry, str), "`obstacle` is asked first"
    roots_rights = ("CAP_DAC_OVERRIDE", "CAP_DAC_READ_SEARCH") if closed else ()  # These would open any folder.
    return [
        *entry,
        *(word for right in roots_rights for word in ("--cap-drop", right)),
        *(word for place in closed if place.is_dir() for word in ("--perms", "0", "--tmpfs", str(place))),
        *(word for place, source in mounts.items() for word in ("--ro-bind", str(source), str(place))),
        "--",
    ]


class Passage:
    """Runs the commands of an agent that has a view but no sandbox. Outside the view, git sees every file as it is."""

    def __init__(self, scratch: Path) -> None:
        self.shells = StandIns(Path(tempfile.mkdtemp(prefix="passage-", dir=scratch)))
        self.process = Process(lambda output: None)

    async def open(self, path: str | None) -> None:
        self.shells.make(path)
        self.shells.set_variables({})
        await self.process.start(stand_ins.command("passage.py"), cwd=self.shells.folder, env=stand_ins.libraries())
