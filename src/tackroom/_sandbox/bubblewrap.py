"""Limits as the arguments of bubblewrap, on Linux."""

import functools
import os
import stat
import subprocess
from collections.abc import Iterator
from pathlib import Path

from .._errors import Unsupported
from .._process.programs import which
from .limits import Limits
from .toolchains import CACHES, SYSTEM

REMEDIES = {
    "Debian, Ubuntu": "sudo apt-get install bubblewrap",
    "Ubuntu 24.04 and GitHub's runners, also": (
        "sudo apt-get install apparmor-profiles && "
        "sudo apparmor_parser -r /usr/share/apparmor/extra-profiles/bwrap-userns-restrict"
    ),
    "Docker, also": (
        "docker run --security-opt seccomp=unconfined --security-opt apparmor=unconfined "
        "--security-opt systempaths=unconfined"
    ),
}
_ALSO_READ = ("/sys/devices/system/cpu", "/sys/fs/cgroup")


def unavailable(cause: str) -> Unsupported:
    remedies = "".join(f"\n  {where}: {command}" for where, command in REMEDIES.items())
    message = (
        f"No sandbox can be had here: {cause.rstrip('.')}. Get one, or pass sandbox=False to do without.{remedies}"
    )
    return Unsupported(message, options=["sandbox"])


def program() -> str:
    if not (found := which("bwrap") or which("bwrap", "/usr/bin:/usr/local/bin")):
        raise unavailable("bubblewrap is not installed")
    if not _new_enough(found):
        raise unavailable(f"{found} is older than 0.8, so a command could undo its mounts")
    return found


@functools.cache
def _new_enough(path: str) -> bool:
    return b"--disable-userns" in subprocess.run([path, "--help"], capture_output=True).stdout


def arguments(limits: Limits, folder: Path, shown: Path) -> tuple[list[str], list[str], list[str]]:
    """Those that come before the guards, those after, and the mount points that lie in folders which commands own.

    `folder` is the session's, with `tmp`, `home` and `nothing` in it. `shown` has the supervisor's program.
    """
    home = limits.home
    owned = {Path("/tmp"): folder / "tmp", Path("/var/tmp"): folder / "tmp", folder / "tmp": folder / "tmp"}
    owned |= {home / name: folder / "home" / name for name in CACHES}
    mounts: dict[Path, tuple[str, ...]] = {home: ("--ro-bind", str(folder / "home"))}
    mounts |= {place: ("--bind", str(source)) for place, source in owned.items()}
    for path in map(Path, (*SYSTEM, *_ALSO_READ)):
        if path.is_symlink():
            mounts[path] = ("--symlink", os.readlink(path))
        elif path.exists():
            mounts[path] = ("--ro-bind", str(path))
    for path in sorted([*limits.toolchains, *limits.read, shown]):
        covered = next((mounts[above] == ("--ro-bind", str(above)) for above in path.parents if above in mounts), False)
        if path.exists() and not covered:
            mounts[path] = ("--ro-bind", str(path))
    mounts |= {path: ("--bind", str(path)) for path in limits.write if path.exists()}
    for path in _private_in_etc():
        mounts[path] = ("--ro-bind", str(folder / "nothing" / ("folder" if path.is_dir() else "file")))

    # HOME is mounted writable at first, since bubblewrap has to make the mount points in it.
    stand_in_home = mounts[home] == ("--ro-bind", str(folder / "home"))
    mounts[home] = ("--bind", mounts[home][1]) if stand_in_home else mounts[home]
    words = [word for path in sorted(mounts) for word in (*mounts[path], str(path))]
    isolation = ["--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL", "--new-session"]
    before = [program(), *isolation, "--die-with-parent", "--as-pid-1", *words, "--proc", "/proc", "--dev", "/dev"]
    after = [*(["--remount-ro", str(home)] if stand_in_home else []), "--remount-ro", "/", "--chdir", "/"]
    points = {
        str(source / part.relative_to(place))
        for path in mounts
        for place, source in owned.items()
        for part in (path, *path.parents)
        if place in part.parents
    }
    return before, after, sorted(points)


def _private_in_etc() -> Iterator[Path]:
    """What only its owner may read. Root stays the owner inside, even with no capability left."""
    for parent, folders, files in os.walk("/etc") if os.geteuid() == 0 else ():
        for name in (*folders, *files):
            if not os.lstat(path := os.path.join(parent, name)).st_mode & stat.S_IROTH:
                yield Path(path)
                if name in folders:
                    folders.remove(name)
        folders[:] = [name for name in folders if name not in ("alternatives", "certs", "fonts")]
