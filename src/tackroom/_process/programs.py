"""Finds a program by its name, and never in the current folder, where a repository could supply it."""

import os
import sys


def which(name: str, path: str | os.PathLike[str] | None = None) -> str | None:
    """The full path of the program `name` in the folders of `path`, which is PATH unless given.

    `shutil.which` is no substitute, and nor is a bare name given to `subprocess`. On Windows both try the current
    folder first, and everywhere they follow a relative or empty entry of PATH.
    """
    if os.path.dirname(name):
        places = [name if os.path.isabs(name) else os.path.join(os.getcwd(), name)]
    else:
        folders = os.environ.get("PATH", os.defpath) if path is None else os.fspath(path)
        places = [os.path.join(folder, name) for folder in folders.split(os.pathsep) if os.path.isabs(folder)]
    files = (place + suffix for place in places for suffix in _suffixes(name))
    return next((file for file in files if os.path.isfile(file) and os.access(file, os.X_OK)), None)


def _suffixes(name: str) -> list[str]:
    if sys.platform == "win32":
        known = [each for each in (os.environ.get("PATHEXT") or ".COM;.EXE;.BAT;.CMD").lower().split(";") if each]
        if not name.lower().endswith(tuple(known)):
            return known
    return [""]
