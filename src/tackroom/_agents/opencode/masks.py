"""What OpenCode must not read of a workspace, and is kept from in a mount namespace.

Even with the project's config switched off, a second loader of its reads that config, at the first prompt and after an
idle hour. It imports the plug-ins, fetches the repositories that are named as references, and fails if it finds a
folder in the place of a file, as it does while a sandbox is at work there.
"""

import contextlib
import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..._driver import homes, instruction_files
from ..._driver.driver import View
from ..._errors import Unsupported
from ..._globbing import paths_in
from ..._options import Options
from ..prepare import search_env
from .configs import NAMES

_FOLDERS = ("plugin", "plugins")
# It may read a file that we cannot, so they are searched and not parsed. An escape could spell any key.
_LOADS_MORE = re.compile(rb'"(plugin|reference)s?"(?!\s*[,\]}]|\s*:\s*[\[{]\s*[\]}])|\\u00[67]')


class Masks:
    """Those of one process."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self.view: View | None = None
        self._masked: set[tuple[int, int]] = set()

    @contextlib.contextmanager
    def put_on(self) -> Iterator[None]:
        """The process is to be started within this."""
        if why := cannot_hide(self._options):  # The workspace may have changed since the session began.
            raise Unsupported(f"OpenCode cannot start, since {why}.", options=["project_config"])
        with contextlib.ExitStack() as stack:
            hidden, closed = _plugins(self._options), folders_for_files(self._options)
            if closed:
                from ..._sandbox.view import kept_standing

                closed = stack.enter_context(kept_standing(closed))
            if hidden or closed:
                self.view = View(hidden=hidden, closed=closed, shells=())  # It passes over what it may not open.
            self._masked = _identities([*hidden, *closed])
            yield

    def suffice(self, *, loaded: bool) -> bool:
        """A mount falls away when its file is replaced, as by a checkout. Folders do no harm once it has `loaded`."""
        if self.view and self.view.closed and os.geteuid() == 0 and not folders_for_files(self._options):
            return False  # To close them took root's rights over files that are not its own.
        folders = [] if loaded else folders_for_files(self._options)
        return _identities([*_plugins(self._options), *folders]) <= self._masked

    def note(self) -> str:
        """For the model."""
        places = ", ".join(map(str, self.view.hidden if self.view else ()))
        return places and f"Your file tools see these as empty, though they are not: {places}. Commands can read them."


def cannot_hide(options: Options) -> str | None:
    """A mount follows links, so a stranger's link could have us hide a file of the user's own."""
    for folder, place in _found(options):
        from ..._sandbox.view import obstacle

        problem = f"it cannot be kept from obeying {place}: pass project_config=True"
        if instruction_files.leads_out(place, instruction_files.repository_folders(folder)[0]):
            return f"{problem}, or replace the link that leads to it"
        if why := obstacle():
            return f"{problem}. To hide it, note that {why}"
    return None


def folders_for_files(options: Options) -> list[Path]:
    """Only on Linux does a sandbox make them."""
    places = (folder / name for folder in _upwards(options) for name in NAMES)
    return [*filter(os.path.isdir, places)] if sys.platform == "linux" else []


def _upwards(options: Options) -> list[Path]:
    return instruction_files.searched_folders(options.cwd.resolve())


def _identities(places: Iterable[Path]) -> set[tuple[int, int]]:
    found = set()
    for place in places:
        with contextlib.suppress(OSError):
            found.add(((about := place.stat()).st_ino, about.st_ctime_ns))
    return found


def _plugins(options: Options) -> list[Path]:
    return [place for _, place in _found(options)]


def _found(options: Options) -> list[tuple[Path, Path]]:
    """Each with the folder that it belongs to."""
    found = [(folder, place) for folder in _upwards(options) if not options.project_config for place in _in(folder)]
    users = _users_own(options) if found else ()
    return [(folder, place) for folder, place in found if place not in users]


def _in(folder: Path) -> Iterator[Path]:
    for file in (base / name for base in (folder, folder / ".opencode") for name in NAMES):
        if os.path.isfile(file) and os.access(file, os.R_OK) and _LOADS_MORE.search(file.read_bytes()):
            yield file
    yield from (each for name in _FOLDERS if paths_in(each := folder / ".opencode" / name, "*.[jt]s"))


def _users_own(options: Options) -> set[Path]:
    """These can lie on the way up too, as for work in HOME or in a repository of dotfiles."""
    env = search_env(options)
    home = homes.user_home(env)
    folders = [home, home / ".opencode", Path(env.get("XDG_CONFIG_HOME") or home / ".config", "opencode")]
    folders += [options.cwd / named for named in [env.get("OPENCODE_CONFIG_DIR")] if named]
    spelled = [each for folder in folders for each in (folder.resolve(), folder.parent.resolve() / folder.name)]
    places = [folder / name for folder in spelled for name in (*NAMES, *_FOLDERS)]
    places += [options.cwd / named for named in [env.get("OPENCODE_CONFIG")] if named]
    return {*places, *(Path(os.path.realpath(place)) for place in places)}
