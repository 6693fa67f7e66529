"""Reads a workspace's instruction files, for agents that drop them together with the rest of its configuration."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

#: Bytes taken from one file.
LONGEST = 256 * 1024


def repository_folders(cwd: Path) -> list[Path]:
    """From the root of the repository down to `cwd`; only `cwd` if it is in none."""
    chain = [*reversed(cwd.parents), cwd]
    roots = [index for index, folder in enumerate(chain) if (folder / ".git").exists()]
    return chain[roots[-1] :] if roots else [cwd]


def read(cwd: Path, names: Sequence[str]) -> str:
    """The files with these names in each folder, and those that they name as `@path`."""
    folders = repository_folders(cwd)
    root, seen = folders[0].resolve(), set[Path]()
    return "\n\n".join(text for folder in folders for name in names for text in _texts(folder / name, root, seen))


def _texts(first: Path, root: Path, seen: set[Path]) -> Iterator[str]:
    waiting = [first]
    while waiting:
        try:
            path = waiting.pop(0).resolve()
            # A stranger's link or import must not bring one of the user's own files into the prompt.
            if path in seen or not path.is_relative_to(root) or not path.is_file():
                continue
            seen.add(path)
            with path.open("rb") as file:
                text = file.read(LONGEST).decode("utf-8-sig", "replace")
        except (OSError, RuntimeError, ValueError):
            continue
        yield f"The project's instructions, from {path}:\n\n{text}"
        waiting += [path.parent / name for name in re.findall(r"(?:^|\s)@(\S+\.md)\b", text)]
