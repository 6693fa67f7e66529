"""What a confined command may do, worked out from the caller's `Sandbox`, the policy and the workspace."""

import asyncio
import contextlib
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from .._errors import InvalidInput, Unsupported
from .._options import Sandbox
from .._permissions import Permissions, split_rule, unwrap
from .._policy import paths
from .._workspace.environment import Overlay
from .._workspace.git import GitError, git
from . import repository, toolchains


class Limits(Struct, frozen=True, kw_only=True):
    """Paths are absolute and resolved, but for `toolchains`, which also has the names that links give them."""

    cwd: Path
    home: Path
    read: list[Path]
    write: list[Path]
    toolchains: list[Path]
    #: Host patterns.
    network: list[str]
    #: Names, at any depth of `cwd`, that cannot be written.
    protected: list[str]
    #: Those that show as an empty file when they are absent. The others show as an empty folder.
    files: list[Path] = []
    #: From deny rules: expressions for the paths that cannot be read, and the paths that cannot be written.
    unreadable: list[str] = []
    unwritable: list[Path] = []
    #: Links to make, with what each leads to, and folders that show as empty.
    links: dict[Path, Path] = {}
    empty: list[Path] = []
    overlays: Sequence[Overlay] = ()


def unbindable(permissions: Permissions) -> str | None:
    """A deny rule that the kernel cannot hold: it guards what is there or has a fixed name, and not a pattern."""
    for rule, kind, pattern in _path_rules(permissions):
        if kind == "edit" and pattern and not paths.fixed_place(pattern):
            return f"the deny rule {rule!r} has a wildcard, so it would not bind commands; name a file or a folder"
        if kind != "edit" and not pattern:
            return f"the deny rule {rule!r} would not bind commands; deny `shell` too, or name a path"
    return None


async def limits_for(
    sandbox: Sandbox, cwd: Path, env: Mapping[str, str], permissions: Permissions, protected: Iterable[str]
) -> Limits:
    real, home = cwd.resolve(), Path(env.get("HOME") or Path.home()).resolve()
    rules = list(_path_rules(permissions))
    read_only = unwrap(permissions)[1] == "read-only" or any(kind == "edit" and not path for _, kind, path in rules)
    write = [*([] if read_only else [real]), *(paths.resolve(real, each) for each in sandbox.write)]
    for folder in write:
        if not folder.exists() and set(write).isdisjoint(folder.parents):
            raise InvalidInput(f"The sandbox is to write {folder}, which does not exist. Create it.")
        for name, inner in (("your home", home), ("the temporary", Path(tempfile.gettempdir()).resolve())):
            if inner.is_relative_to(folder):
                problem = f"A sandbox that can write {folder} would hold nothing, since {name} folder is in it."
                raise Unsupported(f"{problem} Work in the project's own folder.", options=["sandbox"])
    network = ["*"] if sandbox.network is True else [each.strip().lower() for each in sandbox.network or ()]
    unreadable = [pattern for _, kind, pattern in rules if kind != "edit" and pattern]
    around, vacant, files, tools = await asyncio.gather(
        repository.around(real, home),
        repository.vacant_submodules(real),
        repository.unseen_files(real),
        asyncio.to_thread(toolchains.readable, real, write, home, env, offline=not network),
    )
    if around.read:
        await _refuse_if_in_history(real, unreadable)
    denied = [paths.fixed_place(pattern) for _, kind, pattern in rules if kind == "edit" and pattern]
    return Limits(
        cwd=real,
        home=home,
        read=[real, *around.read, *(paths.resolve(real, each) for each in sandbox.read)],
        write=write,
        toolchains=tools,
        network=network,
        protected=list(dict.fromkeys(name.strip("/") for name in (*paths.PROTECTED, *protected))),
        files=files,
        unreadable=[paths.expression(real, pattern) for pattern in unreadable],
        unwritable=[
            *(paths.resolve(real, place) for place in denied if place),
            *paths.own_files(real, sandbox.write),
            *vacant,
        ],
        links=around.links | ({cwd: real} if cwd != real and not cwd.is_relative_to(real) else {}),
        empty=around.empty,
    )


def _path_rules(permissions: Permissions) -> Iterator[tuple[str, str, str | None]]:
    """The deny rules about paths. Where no command may run at all, none of them has anything to bind."""
    rules = [(rule, *split_rule(rule)) for layer in unwrap(permissions)[0] for rule in layer.deny]
    if not any(kind == "shell" and not pattern for _, kind, pattern in rules):
        yield from (each for each in rules if each[1] in ("read", "edit"))


async def _refuse_if_in_history(cwd: Path, patterns: list[str]) -> None:
    for pattern in patterns:
        with contextlib.suppress(GitError):  # The path lies outside the repository.
            specs = ("--", f":(glob,icase){os.path.expanduser(pattern)}")
            if await git(cwd, "ls-files", *specs) or await git(cwd, "rev-list", "-1", "--all", *specs):
                problem = f"Git has a file that the deny rule 'read:{pattern}' covers, and `git show` would print it."
                raise Unsupported(f"{problem} Deny `shell` too, or drop that rule.", options=["permissions"])
