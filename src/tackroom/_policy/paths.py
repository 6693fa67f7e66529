"""Where a path really leads, and whether a rule's pattern covers it."""

import os
import re
import sys
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

#: Editing these would run code or widen rights later. Each agent adds its own `project_files`.
PROTECTED = (
    ".git",
    ".gitmodules",
    ".githooks",
    ".husky",
    ".envrc",
    ".vscode",
    ".mcp.json",
    "tackroom.toml",
    "team.toml",
)

_GLOB = {"/**/": "/(?:.*/)?", "/**": "(?:/.*)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


class Workspace:
    def __init__(self, cwd: Path, project_files: Iterable[str]) -> None:
        self.root = Path(os.path.realpath(cwd))
        self._project_files = project_files

    @cached_property
    def _protected(self) -> list[str]:
        """Only an edit needs these, and listing them loads every agent."""
        return [name.strip("/").casefold() for name in (*PROTECTED, *self._project_files)]

    def _written(self, path: str) -> Path:
        return Path(os.path.normpath(self.root / os.path.expanduser(path)))

    def _real(self, path: str) -> Path:
        return Path(os.path.realpath(self.root / os.path.expanduser(path)))

    def _readings(self, path: str) -> set[Path]:
        """`link/..` is one place to the kernel, and another to an agent that tidies the path first."""
        return {self._real(path), self._real(str(self._written(path)))}

    def contains(self, path: str) -> bool:
        return all(place.is_relative_to(self.root) for place in self._readings(path))

    def lies_in(self, folder: str | os.PathLike[str], path: str) -> bool:
        return all(place.is_relative_to(self._real(os.fspath(folder))) for place in self._readings(path))

    def protected(self, path: str) -> list[str]:
        """The protected names that the path passes through, as written or as resolved."""
        places = (self._written(path), *self._readings(path))
        inside = [place.relative_to(self.root) if place.is_relative_to(self.root) else place for place in places]
        texts = [f"/{place.as_posix().casefold()}/" for place in inside]
        return [name for name in self._protected if any(f"/{name}/" in text for text in texts)]

    def surely_matches(self, pattern: str, path: str) -> bool:
        base, rest = _split(pattern)
        # A link in the workspace must not carry a relative rule out of it.
        root = self._real(base) if os.path.isabs(os.path.expanduser(base)) else self._written(base)
        return all(_covers(root, rest, place) for place in self._readings(path))

    def may_match(self, pattern: str, path: str, *, or_below: bool) -> bool:
        """`or_below` also counts a folder that could hold a match, since searching it would read that."""
        base, rest = _split(pattern)
        for root in (self._written(base), self._real(base)):
            for place in (self._written(path), *self._readings(path)):
                if _covers(root, rest, place, re.IGNORECASE):
                    return True
                if or_below and place.is_dir() and (root.is_relative_to(place) or place.is_relative_to(root)):
                    return True
        return False


def resolve(cwd: Path, path: str | os.PathLike[str]) -> Path:
    return Path(os.path.realpath(cwd / os.path.expanduser(path)))


def own_files(cwd: Path, named: Iterable[str | os.PathLike[str]]) -> list[Path]:
    """What of this program lies in the workspace, and so runs outside the sandbox. The caller may have `named` it."""
    real, given = resolve(cwd, "."), [resolve(cwd, each) for each in named]
    parts = [Path(prefix, part) for prefix in {sys.prefix, sys.base_prefix} for part in ("bin", "lib", "pyvenv.cfg")]
    places = sorted({path.resolve() for path in (*parts, Path(__file__).parents[1]) if path.exists()})
    inside = [path for path in places if path.is_relative_to(real)]
    return [path for path in inside if not any(path.is_relative_to(each) and each != real for each in given)]


def fixed_place(pattern: str) -> str | None:
    """The one file or folder that a pattern covers, if it has no wildcard but a last `/**`."""
    base, rest = _split(pattern)
    return (base or ".") if rest == "/**" else None


def base_of(pattern: str) -> str:
    """The part of a pattern before its first wildcard."""
    return _split(pattern)[0]


def expression(cwd: Path, pattern: str) -> str:
    """A regular expression for the resolved paths that a pattern covers."""
    base, rest = _split(pattern)
    return _expression(resolve(cwd, base), rest)


def _split(pattern: str) -> tuple[str, str]:
    """The folders before the first wildcard, and the rest. A bare path also covers what is below it."""
    if not (wildcard := re.search(r"[^/]*[*?]", pattern)):
        return pattern, "/**"
    return pattern[: wildcard.start()], "/" + pattern[wildcard.start() :]


def _expression(root: Path, glob: str) -> str:
    tokens = re.findall(r"/\*\*/|/\*\*$|\*\*|.", glob, re.DOTALL)
    return re.escape(root.as_posix().rstrip("/")) + "".join(_GLOB.get(t) or re.escape(t) for t in tokens)


def _covers(root: Path, glob: str, place: Path, flags: int = 0) -> bool:
    return re.fullmatch(_expression(root, glob), place.as_posix(), flags | re.DOTALL) is not None
