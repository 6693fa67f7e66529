"""Filling in a checkout's submodules. `git submodule update` would write to the user's config, and always download."""

import asyncio
import hashlib
import logging
import os
import re
from collections.abc import Collection
from pathlib import Path

from .git import Git, GitError
from .index import Index

log = logging.getLogger("tackroom")


class MissingSubmodule(GitError):
    """A submodule's commit can be had neither from the user's checkout nor from its address."""


class Submodules:
    """Takes each commit from the user's checkout at `root` if that has it, and else from its address, into `cache`."""

    def __init__(self, root: Path, cache: Path) -> None:
        self._root, self._cache = root, cache
        self._unreachable: set[tuple[str, str]] = set()
        self._lock = asyncio.Lock()

    async def fill(self, git: Git, required: Collection[str] = ()) -> None:
        """Fill the empty ones. One that cannot be had stays empty, as it is for the user, unless it is `required`."""
        if required or (git.folder / ".gitmodules").exists():
            await self._fill(git, self._root, required)

    async def _fill(self, git: Git, users: Path, required: Collection[str]) -> None:
        addresses = await declared(git)
        for path, commit in (await Index(git).gitlinks()).items():
            folder, address = git.folder / path, addresses.get(path)
            if folder.is_dir() and any(folder.iterdir()):
                continue
            try:
                if not address:
                    raise GitError("It has no address in .gitmodules.")
                if address.startswith(("./", "../")):
                    address = _beside(await self._origin(git, users), address)
                source = await self._source(users / path, address, commit, insist=path in required)
            except GitError as error:
                if path in required:
                    raise MissingSubmodule(f"No clone could get {commit} of the submodule {path}. {error}") from None
                if address and (address, commit) not in self._unreachable:
                    self._unreachable.add((address, commit))
                    log.warning("the submodule %s stays empty: %s", path, error)
                continue
            await git("clone", "--shared", "--no-checkout", "--origin=origin", "--", str(source), str(folder))
            inner = Git.of_checkout(folder)
            await inner("config", "remote.origin.url", address)
            await inner("checkout", "--quiet", "--force", "--detach", commit)
            if (folder / ".gitmodules").exists():
                await self._fill(inner, users / path, ())

    async def _source(self, users: Path, address: str, commit: str, *, insist: bool) -> Path:
        if (users / ".git").exists() and await Git.of_checkout(users).resolve(commit):
            return users
        mirror = self._cache / hashlib.sha256(os.fsencode(address)).hexdigest()[:12]
        # As for `git submodule`, an address that a repository gives may not name a local folder or a program.
        git = Git(self._root, {"GIT_DIR": str(mirror), "GIT_PROTOCOL_FROM_USER": "0"})
        async with self._lock:
            if await git.resolve(commit):
                return mirror
            if (address, commit) in self._unreachable and not insist:
                raise GitError("It could not be fetched before.")
            if mirror.exists():
                await git.network("fetch", "--quiet", "--", address, "+refs/heads/*:refs/heads/*")
            else:
                cloning = Git(self._root, {"GIT_PROTOCOL_FROM_USER": "0"})
                await cloning.network("clone", "--quiet", "--bare", "--", address, str(mirror))
            if not await git.resolve(commit):  # It may be on no branch.
                await git.network("fetch", "--quiet", "--", address, f"{commit}:refs/fetched/{commit}")
            return mirror

    async def _origin(self, git: Git, users: Path) -> str:
        return await git("config", "--default", str(users), "--get", "remote.origin.url")


async def declared(git: Git) -> dict[str, str | None]:
    """The address of each submodule in a checkout's `.gitmodules`, by its path. None if a clone leaves it empty."""
    if not (git.folder / ".gitmodules").is_file():
        return {}
    try:
        entries = await git.names("config", "--file", ".gitmodules", "--no-includes", "--list")
    except GitError as error:
        raise MissingSubmodule(f"No clone could read .gitmodules. {error}") from None
    values = {key: value for key, _, value in (entry.partition("\n") for entry in entries)}
    names = {key.removesuffix(".path"): path for key, path in values.items() if key.endswith(".path")}
    return {
        path: None if values.get(f"{name}.update") == "none" else values.get(f"{name}.url")
        for name, path in names.items()
    }


def _beside(origin: str, relative: str) -> str:
    """Each `../` takes one part off the address of the repository around it, which may be `host:path`."""
    origin = origin.rstrip("/") + "/"
    while relative.startswith(("./", "../")):
        step, _, relative = relative.partition("/")
        if step == "..":
            origin = re.sub(r"[^/:]+/$", "", origin)
    return origin + relative
