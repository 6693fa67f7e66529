"""Makes a Python that has the workspace installed in editable mode import a private copy of it instead.

It is first on `PYTHONPATH`, for the Pythons that could not be copied with the workspace: conda's, the system's, or one
that a command names by its full path. The file `moves` beside it has each folder, and then the one in its place.
"""

from __future__ import annotations

import os
import site
import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec

HERE = os.path.dirname(__file__)
with open(os.path.join(HERE, "moves"), "rb") as file:
    _folders = os.fsdecode(file.read()).split("\0")
MOVES = [(_folders[at], _folders[at + 1]) for at in range(0, len(_folders), 2)]
SITES = [*site.getsitepackages(), *([site.getusersitepackages()] if site.ENABLE_USER_SITE else [])]
#: These may lie in the workspace too, and are no part of the project.
OWN = tuple(os.path.realpath(each) + os.sep for each in (*SITES, os.path.dirname(os.path.dirname(os.__file__))))


def moved(path: str) -> str:
    real = os.path.realpath(path) + os.sep if os.path.isabs(path) else ""
    if real and not real.startswith(OWN):
        for old, new in MOVES:
            if real.startswith(old + os.sep):
                return new + real[len(old) : -1]
    return path


def move_within(holder: dict[str, object], depth: int) -> None:
    """Each build backend's finder keeps its paths in tables of its own."""
    for key, value in list(holder.items()):
        if isinstance(value, str):
            holder[key] = moved(value)
        elif isinstance(value, list) and all(isinstance(each, str) for each in value):
            value[:] = map(moved, value)
        elif isinstance(value, dict) and depth and key != "__builtins__":
            move_within(value, depth - 1)


class Linked:
    """Finds the packages that are links into the workspace."""

    def __init__(self) -> None:
        self.folders: dict[str, str] = {}

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self.folders:
            return None
        if spec := PathFinder.find_spec(name, [self.folders[name]]):
            return spec
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)


def main() -> None:
    sys.path[:] = map(moved, sys.path)
    linked = Linked()
    for entry in (entry for folder in SITES if os.path.isdir(folder) for entry in os.scandir(folder)):
        if entry.name.endswith(".pth") and entry.is_file():  # In a sandbox, `site` has passed over what it cannot see.
            with open(entry.path, "rb") as lines:
                named = [os.fsdecode(line).rstrip() for line in lines]
            sys.path += [moved(each) for each in named if moved(each) not in (each, *sys.path)]
        elif entry.is_symlink() and moved(entry.path) != entry.path:
            linked.folders[os.path.splitext(entry.name)[0]] = os.path.dirname(moved(entry.path))
    for finder in sys.meta_path:
        module = getattr(finder, "__module__", "")
        if not module.startswith("_frozen") and module in sys.modules:
            move_within(vars(sys.modules[module]), 1)
            own = getattr(finder, "__dict__", {})
            move_within(own if isinstance(own, dict) else dict(own), 1)  # That of a class is read-only.
    if linked.folders:
        sys.meta_path.insert(0, linked)

    later = [each for each in sys.path if each != HERE]
    spec = PathFinder.find_spec("sitecustomize", later)
    if spec and spec.loader and not os.path.exists(os.path.join(os.path.dirname(spec.origin or ""), "moves")):
        sys.modules["sitecustomize"] = theirs = module_from_spec(spec)
        spec.loader.exec_module(theirs)


main()
