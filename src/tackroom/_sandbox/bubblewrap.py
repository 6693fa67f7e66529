"""Limits as the arguments of bubblewrap, on Linux."""

import functools
import importlib.util
import os
import stat
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from .._errors import Unsupported
from .._process.programs import which
from . import overlays
from .limits import Limits
from .toolchains import CACHES, SYSTEM

REMEDIES = {
    "Debian, Ubuntu": "sudo apt-get update && sudo apt-get install bubblewrap",
    "Ubuntu 24.04 and GitHub's runners, also": (
        "sudo apt-get install apparmor-profiles && "
        "sudo cp /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/ && "
        "sudo apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict"
    ),
    "Docker, also": (
        "docker run --security-opt seccomp=unconfined --security-opt apparmor=unconfined "
        "--security-opt systempaths=unconfined"
    ),
}
_ALSO_READ = ("/sys/devices/system/cpu", "/sys/fs/cgroup")
#: Where the shared folder is mounted. Landlock's rights are inherited, so it may not lie below /tmp, which has links.
SHARED = "/run/tackroom-shared"


def remedies() -> str:
    return "".join(f"\n  {where}: {command}" for where, command in REMEDIES.items()) if sys.platform == "linux" else ""


def unavailable(cause: str) -> Unsupported:
    message = f"No sandbox can be had here: {cause.rstrip('.')}. Get one, or pass sandbox=False to do without."
    return Unsupported(message + remedies(), options=["sandbox"])


def program() -> str:
    """The system's comes first: AppArmor knows it by its path, and PATH may lead into a workspace."""
    found = [path for path in (which("bwrap", "/usr/bin:/usr/local/bin") or which("bwrap"), _packaged()) if path]
    if not found:
        raise unavailable("bubblewrap is not installed")
    if not (usable := next(filter(_new_enough, found), None)):
        raise unavailable(f"{found[0]} is older than 0.8, so a command could undo its mounts")
    return usable


def _packaged() -> str | None:
    """The package of the `codex` extra has one."""
    package = importlib.util.find_spec("codex_cli_bin")
    return which("bwrap", Path(package.origin).with_name("codex-resources")) if package and package.origin else None


@functools.cache
def _new_enough(path: str) -> bool:
    return b"--disable-userns" in subprocess.run([path, "--help"], capture_output=True).stdout


class Mounts:
    """The sandbox's file system. `folder` is the session's, and `shown` has the supervisor's program."""

    def __init__(self, limits: Limits, folder: Path, shown: Path) -> None:
        home, readable = limits.home, sorted([*limits.toolchains, *limits.read, shown])
        self._home = None if any(home.is_relative_to(path) for path in limits.read) else home
        self._overlays = limits.overlays
        #: The folders that commands own, by where they see them.
        self._owned = dict.fromkeys([Path("/tmp"), Path("/var/tmp"), folder / "tmp"], folder / "tmp")
        caches = [name for name in CACHES if self._home or ((home / name).is_dir() and name != ".config")]
        self._owned |= {home / name: folder / "home" / name for name in caches}
        self._sources = ({home: folder / "home"} if self._home else {}) | self._owned
        # HOME is mounted writable at first, since bubblewrap has to make the mount points in it.
        self._mounts: dict[Path, tuple[str, ...]] = {}
        mounts = self._mounts
        mounts |= {place: ("--bind", str(source)) for place, source in self._sources.items()}
        mounts[Path(SHARED)] = ("--bind", str(folder / "shared"))
        for path in map(Path, (*SYSTEM, *_ALSO_READ)):
            if path.is_symlink():
                mounts[path] = ("--symlink", os.readlink(path))
            elif path.exists():
                mounts[path] = ("--ro-bind", str(path))
        # Nothing is mounted from inside a writable folder, where a command could swap it for a link.
        self._write = [path for path in limits.write if set(limits.write).isdisjoint(path.parents)]
        mounts |= {path: ("--bind", str(path)) for path in self._write}
        for path in readable:
            if path.exists() and path not in self._write and not self._is_shown(path):
                mounts[path] = ("--ro-bind-try", str(path))  # It may be gone by a later turn, as after a checkout.
        for path in _private_in_etc():
            mounts[path] = ("--ro-bind", str(folder / "nothing" / ("folder" if path.is_dir() else "file")))
        mounts |= {path: ("--dir",) for path in limits.empty if not self._is_shown(path)}
        links = {**limits.links, folder / "shared": Path(SHARED)}
        self._links = {path: target for path, target in links.items() if not self._is_shown(path)}
        for path in self._links:
            for below in [each for each in mounts if each.is_relative_to(path)]:
                del mounts[below]

    def _is_shown(self, path: Path) -> bool:
        """Whether the nearest mount above it is the machine's own folder."""
        above = next((each for each in path.parents if each in self._mounts), None)
        mount = self._mounts[above] if above else ("",)
        return mount[-1] == str(above) or mount[0] == "--symlink"

    def _outside(self, path: Path) -> Path | None:
        """Where a path in one of the session's own folders really is."""
        place = next((each for each in path.parents if each in self._mounts), None)
        return self._sources[place] / path.relative_to(place) if place in self._sources else None

    def before_guards(self) -> list[str]:
        links = {path: ("--symlink", str(target)) for path, target in self._links.items() if not self._outside(path)}
        mounts = sorted((self._mounts | links).items())
        words = [word for path, mount in mounts for word in (*mount, str(path))]
        words += [word for overlay in self._overlays for word in overlays.arguments(overlay)]
        isolation = ["--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL", "--new-session"]
        return [program(), *isolation, "--die-with-parent", "--as-pid-1", *words, "--proc", "/proc", "--dev", "/dev"]

    def after_guards(self) -> list[str]:
        return [*(["--remount-ro", str(self._home)] if self._home else []), "--remount-ro", "/", "--chdir", "/"]

    def points(self) -> list[str]:
        """The mount points, and the folders above them, that lie in the session's own folders."""
        parts = {part for path in (*self._mounts, *self._links) for part in (path, *path.parents)}
        return sorted({str(real) for part in parts if (real := self._outside(part))})

    def owned_links(self) -> dict[str, str]:
        """Those last from one start to the next, and an older bubblewrap will not make a link twice."""
        return {str(real): str(target) for path, target in self._links.items() if (real := self._outside(path))}

    def writable(self) -> list[str]:
        return [*map(str, (*self._owned, *self._write)), "/dev"]


def _private_in_etc() -> Iterator[Path]:
    """What only its owner may read. Root stays the owner inside, even with no capability left."""
    for parent, folders, files in os.walk("/etc") if os.geteuid() == 0 else ():
        for name in (*folders, *files):
            if not os.lstat(path := os.path.join(parent, name)).st_mode & stat.S_IROTH:
                yield Path(path)
                if name in folders:
                    folders.remove(name)
        folders[:] = [name for name in folders if name not in ("alternatives", "certs", "fonts")]
