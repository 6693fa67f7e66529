"""A workspace's instruction files: which of them lead out of it, and the text of the rest, for us to pass on."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

#: Bytes taken from one file.
LONGEST = 256 * 1024


def repository_folders(cwd: Path) -> list[Path]:
    """From the root of the repository down to `cwd`; only `cwd` if it is in none."""
    chain = [*reversed(cwd.parents), cwd]
    roots = [index for index, folder in enumerate(chain) if _is_root(folder)]
    return chain[roots[-1] :] if roots else [cwd]


def searched_folders(cwd: Path) -> list[Path]:
    """From `cwd` up to the root of the repository, or of the file system if it is in none."""
    folders = repository_folders(cwd)
    return folders[::-1] if _is_root(folders[0]) else [cwd, *cwd.parents]


def _is_root(folder: Path) -> bool:
    return (folder / ".git").is_file() or (folder / ".git/HEAD").exists()


def leads_out(path: Path, root: Path) -> bool:
    """Whether a stranger's link or import would bring in a file of the user's own. `root` is resolved."""
    real = Path(os.path.realpath(path))
    if not real.is_relative_to(root):
        return True
    return any(part == ".git" or part.split(".")[:2] == ["", "env"] for part in real.relative_to(root).parts)


def leading_out(
    cwd: Path, patterns: Sequence[str], *, imports: bool = False, inside_only: bool = False, below: Path | None = None
) -> list[Path]:
    """The files that match in each folder from the repository's root down to `cwd`, or to `below`, and lead out.

    With `imports`, so does a file that names such a one as `@path`, directly or through others. With `inside_only`,
    only the repository's own private files count, for an agent that follows nothing out of it.
    """
    folders = repository_folders(cwd)
    root = folders[0].resolve()
    if below and below.is_relative_to(cwd):
        folders += [folder for folder in reversed((below, *below.parents)) if cwd in folder.parents]
    bounds = dict.fromkeys(folders, root)
    # The agents also take a `.git` that is no repository for their root. They load from there, but it moves no bound.
    marked = next((folder for folder in (cwd, *cwd.parents) if (folder / ".git").exists()), cwd)
    bounds |= {above: above.resolve() for above in folders[0].parents if above.is_relative_to(marked)}

    def escapes(path: Path, bound: Path) -> bool:
        reached = (each for each, _ in _reached(path, bound, set(), imports))
        return any(leads_out(each, bound) and (not inside_only or each.is_relative_to(bound)) for each in reached)

    found = ((Path(path), bounds[at]) for at in bounds for each in patterns for path in _matching(at, each))
    return [path for path, bound in found if escapes(path, bound)]


def _matching(folder: Path, pattern: str) -> list[str]:
    """Unlike `Path.glob`, this follows links to folders on every Python, as the agents do."""
    import glob

    return glob.glob(os.path.join(glob.escape(str(folder)), pattern), recursive=True, include_hidden=True)


def read(cwd: Path, names: Sequence[str], *, imports: bool = True) -> str:
    """The files with these names in each folder, and with `imports` those that they name as `@path`."""
    folders = repository_folders(cwd)
    root, seen = folders[0].resolve(), set[Path]()
    reached = (each for folder in folders for name in names for each in _reached(folder / name, root, seen, imports))
    return "\n\n".join(f"The project's instructions, from {path}:\n\n{text}" for path, text in reached if text)


def brought_in(cwd: Path, names: Sequence[str]) -> Iterator[tuple[Path, Path]]:
    """Each instruction file with these names, with every file that it is, links to or imports."""
    folders = repository_folders(cwd)
    for first in (folder / name for folder in folders for name in names):
        yield from ((first, path) for path, text in _reached(first, folders[0].resolve(), set(), True) if text)


def _reached(first: Path, root: Path, seen: set[Path], imports: bool) -> Iterator[tuple[Path, str]]:
    """Each file that `first` brings in, with its text unless it leads out."""
    waiting = [first]
    while waiting:
        try:
            path = waiting.pop(0).resolve()
            if path in seen or not path.is_file():
                continue
            seen.add(path)
            text = ""
            if not leads_out(path, root):
                with path.open("rb") as file:
                    text = file.read(LONGEST).decode("utf-8-sig", "replace")
        except (OSError, RuntimeError, ValueError):
            continue
        yield path, text
        named = re.findall(r"(?:^|\s)@([\w./~][^\s,;:)`\0]*(?<!\.))", text) if imports else []
        waiting += [path.parent / os.path.expanduser(name) for name in named]
