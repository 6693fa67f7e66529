"""The project's words to a reviewer: those that it is sent, and those that an agent would load from its folder."""

import posixpath
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath

from msgspec import Struct

from .._agents import registry
from .._errors import InvalidInput
from .._workspace.copies import TrackedFiles
from ._base import Base, brought_in, text_of
from ._bot import Notify
from ._diff import File

#: In each folder, the first name of each row that is there.
NAMES = (("REVIEW.md",), ("AGENTS.md", "CLAUDE.md"))
#: The most characters of all the guidelines of one review.
LONGEST = 200_000
#: Agents load these as well as the files that they declare.
_ALSO_LOADED = (".github/instructions", ".cursorrules")
_PROSE = (".md", ".mdc", ".txt", ".rst")


class Guideline(Struct, frozen=True):
    """It holds for the files below `folder`, which is empty or ends in a slash."""

    path: str
    text: str
    folder: str


async def read(named: Sequence[str] | None, base: Base, change: Sequence[File], notify: Notify) -> list[Guideline]:
    """The `named` files, or else the usual ones at the top and above each changed file, with the prose they import."""
    found: dict[str, Guideline] = {}
    room = LONGEST
    for first, folder in _usual(base, change) if named is None else _named(named, base, change, notify):
        paths = await brought_in(base.files, first)
        itself = paths[:2] if first in base.files and await base.files.link_at(first) else [first]
        for path in (path for path in paths if path in itself or path.endswith(_PROSE)):
            if path in base.unknown:
                notify(f"The diff changes {path}, so that is not used as a guideline. Name the diff's base.")
            if path not in base.files:
                continue
            if path in found:
                if not folder.startswith(found[path].folder):
                    found[path] = Guideline(path, found[path].text, "")
            elif len(text := (await text_of(base.files, path)).strip()) > room:
                notify(f"{path} is not used, as the guidelines would be over the limit of {LONGEST:,} characters.")
            elif text:
                found[path], room = Guideline(path, text, folder), room - len(text)
    return list(found.values())


def _usual(base: Base, change: Sequence[File]) -> Iterable[tuple[str, str]]:
    above = {parent for file in change for parent in PurePosixPath(file.path).parents}
    for folder in sorted(f"{each}/" if each.name else "" for each in above):
        for row in NAMES:
            there = (path for name in row if (path := folder + name) in base.files or path in base.unknown)
            if path := next(there, ""):
                yield path, folder


def _named(named: Sequence[str], base: Base, change: Sequence[File], notify: Notify) -> Iterable[tuple[str, str]]:
    for path in map(posixpath.normpath, named):
        if path in base.files or path in base.unknown:
            yield path, ""
        elif any(file.path == path for file in change):
            notify(f"{path} comes with this change, so it is a guideline only for later ones.")
        else:
            raise InvalidInput(
                f"The base has no file {path} to use as a guideline. Name one that is committed there, by its path "
                "from the top of the repository."
            )


async def as_before(files: TrackedFiles, base: Base, change: Sequence[File]) -> tuple[TrackedFiles, list[str]]:
    """The files for an agent's folder, in which the change has no say in what the agent is told; and which differ.

    Instructions and settings are as in the base. One that would bring in another changed file is absent.
    """
    specs = registry.drivable()
    declared = [name for spec in specs for name in (*spec.project_files, *spec.kit.instruction_files)]
    marks = {f"/{name.strip('/').casefold()}/" for name in (*declared, *_ALSO_LOADED)}
    last_names = {name for mark in marks for name in mark.split("/")}

    def is_loaded(path: str) -> bool:
        marked = f"/{path.casefold()}/"
        if last_names.isdisjoint(marked.split("/")[1:-1]):
            return False
        # A link in the place of `.github` would stand for all that is loaded from there.
        return any(mark in marked or mark.startswith(marked) for mark in marks)

    changed = {path for file in change for path in (file.path, file.old_path)}
    # With no earlier version to be had, settings stay as they are, since they may hold deny rules.
    loaded = {path for path in filter(is_loaded, changed) if path not in base.unknown or _is_words(path)}
    files, others = files.taking(loaded, base.files), changed - loaded
    reached = others | {str(parent) for path in others for parent in PurePosixPath(path).parents[:-1]}
    importers = []
    for path in filter(is_loaded, files):
        changes = reached if await files.link_at(path) else others if _is_words(path) else set()
        if changes and changes.intersection((await brought_in(files, path))[1:]):
            importers.append(path)
    return files.taking(importers), sorted({*loaded, *importers})


def _is_words(path: str) -> bool:
    return path.casefold().endswith((*_PROSE, "hints", "rules"))
