"""The folder in which an agent builds, and turning whatever it has done there into a commit.

The agent may have committed, switched branch, made repositories of its own, or left a conflict as it was. So:

- A commit holds the folder's files as they are, but for those that the `Sieve` keeps out. Those stay in the folder.
- The agent's own commits stand, unless they hold something that must stay out. Then they are folded into ours.
- A merge that conflicts is committed at once, and its message lists the files. Each later commit replaces that one
  and lists those that are left, so the list reaches whoever takes over, and no marker stays in the history.
"""

import asyncio
import contextlib
import filecmp
import itertools
import json
import os
import re
import shutil
import tempfile
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from . import staging
from .checkouts import merge
from .git import Git, GitError
from .index import GITLINK, Index
from .leftovers import Leftover, Sieve, with_parents
from .repository import Repository, remove_folder
from .stamps import Stamp, is_unchanged, stamp
from .submodules import MissingSubmodule

_UNRESOLVED = "Unresolved: "
_MARKERS = "^(<{7,} HEAD|>{7,} [0-9a-f]{40})"


class Commit(Struct):
    id: str
    #: The files whose conflict nobody has resolved.
    conflicts: list[str]
    #: What became of the agent's own commits, if they are not in this one's history.
    notes: list[str]


class _Memory(Struct):
    """What is kept in the worktree's git folder, for the next commit or the next worker."""

    #: The last commit of ours. Whatever came after it is the agent's.
    commit: str | None = None
    #: What the agent has said to merge, or to leave out.
    decided: dict[str, bool] = {}
    #: The files outside that commit which the checks made too, byte for byte.
    remade: list[str] = []
    #: What was put in the folder for the agent.
    given: dict[str, Stamp] = {}
    #: No agent has been let in yet.
    is_new: bool = False


class Worktree:
    """A folder and a branch of the team's own."""

    def __init__(self, repository: Repository, name: str) -> None:
        self.repository = repository
        self.path = repository.worktrees / name
        self.branch = f"tackroom/{name}-{repository.board_id[:6]}"
        #: Where its leftovers go.
        self.kept = repository.kept / name
        self._ref = f"refs/heads/{self.branch}"
        self._git = Git.of_checkout(self.path)

    async def create(self, commit: str) -> None:
        await self.repository.add_worktree(self.path.name, commit)
        await self._git("update-ref", self._ref, commit)
        await self._git("symbolic-ref", "HEAD", self._ref)
        await self._remember(_Memory(commit, is_new=True))
        await self._fill_submodules()

    async def snapshot(self, message: str, author: str, decisions: Mapping[str, bool] | None = None) -> Commit:
        """A commit of the folder as it is. It moves no branch and takes no lock, so an agent may be at work."""
        git, decisions = self._git, decisions or {}
        folder, memory = await self._git_folder(), await self._recall()
        ours = memory.commit or await git("rev-parse", self._ref)
        head = await git.resolve("HEAD") or ours
        fork = ours if head == ours else await self._fork(head, ours)
        if fork is None:  # The agent has begun a history of its own.
            head = fork = ours
        merging = (folder / "MERGE_HEAD").read_text().split() if (folder / "MERGE_HEAD").exists() else []
        known = await self._entries([ours, *merging, *await self._from_the_team(head, ours)])
        given, decided = await self.given(), memory.decided | dict(decisions)
        sieve = Sieve(self.path, known, decided, given, memory.given.keys() - given, decided.keys() - decisions)
        await staging.follow_renamed_folders(git, ours, sieve, known, given)

        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            # The user's repository may be on a disk without modes. This folder's own `.git` shows whether ours is.
            modes = f"core.fileMode={os.name != 'nt' and not (self.path / '.git').stat().st_mode & 0o100}"
            index = Index(git.using(modes, GIT_INDEX_FILE=shutil.copy2(folder / "index", scratch)))
            conflicts = [path for path in await index.unmerged() if not decisions.get(path)]
            regretted, start = await self._its_own(staging.declined(sieve, known), head)
            for path in regretted | await staging.untracked(index, sieve, known):
                del known[path]
            await staging.stage(git, index, sieve, known)
            tree = await index.write_tree()

        parents, notes = [head], []
        for conflicted in dict.fromkeys([head, ours] if fork == ours else [head]):
            if earlier := await self._conflicts_of(conflicted):
                parents, fork = (await git("rev-parse", f"{conflicted}^@")).split(), conflicted
                conflicts += await self._still_unresolved(earlier, conflicted, tree, decisions)
                break
        else:
            if start:
                parents, fork = [start], start
                notes.append("Its earlier commits were folded into one, as they held what it has now left out.")
            elif head != fork and (
                barred := [path for path in await self._added(fork, head) if not sieve.admits(path)]
            ):
                parents = [fork]
                notes.append(f"Its own commits, up to {head[:12]}, were folded into one, as they held {barred[0]}.")
        if parents != [head] and head != fork:
            message += "\n" + await git("log", "--reverse", "--format=%w(0,4,4)%B", f"{fork}..{head}")

        parents, conflicts = list(dict.fromkeys([*parents, *merging])), sorted(set(conflicts))
        if parents == [head] and not conflicts and tree == await git("rev-parse", f"{head}^{{tree}}"):
            return Commit(head, [], notes)
        message = "\n".join([message, *(_UNRESOLVED + json.dumps(path) for path in conflicts)])
        links = [word for parent in parents for word in ("-p", parent)]
        return Commit(await git.by(author)("commit-tree", tree, *links, stdin=message), conflicts, notes)

    async def commit(self, message: str, author: str, decisions: Mapping[str, bool] | None = None) -> Commit:
        """Commit to our branch. `decisions` is what the agent has said to merge as it is, or to leave out."""
        git, memory = self._git, await self._recall()
        await self._leave_the_teams_branch()
        commit = await self.snapshot(message, author, decisions)
        left = await git.resolve(self._ref)
        if left and not await git.contains("HEAD", left) and not await git.contains(commit.id, left):
            aside = f"{self.branch}-{left[:7]}"
            await git("update-ref", f"refs/heads/{aside}", left)
            commit.notes.append(f"It switched away from its earlier commits, which are kept on the branch {aside}.")
        await git("update-ref", self._ref, commit.id)
        await git("symbolic-ref", "HEAD", self._ref)
        await git("reset", "--quiet")
        decided = memory.decided | dict(decisions or {})
        given = {path: was for path, was in memory.given.items() if not decided.get(path)}
        await self._remember(replace(memory, commit=commit.id, decided=decided, remade=[], given=given))
        return commit

    async def update(self, tip: str, author: str) -> list[str]:
        """Merge the team's work in. Lists the leftovers that were in its way, and have been moved to `kept`."""
        ours = await self.commit("Save the work before a merge\n", author)
        if ours.conflicts or await self._git.contains(ours.id, tip):
            return []
        incoming = await self.repository.changes(ours.id, tip)
        touched = {part for path in incoming for part in with_parents(path)}
        in_the_way = [
            each.path
            for each in await self.leftovers(given=True)
            if each.kind != "empty"
            and (each.path in touched or not incoming.keys().isdisjoint(with_parents(each.path)))
        ]
        await asyncio.to_thread(self._keep, in_the_way)
        for path in incoming.keys() & await Index(self._git).gitlinks():  # Or the next commit would move it back.
            await asyncio.to_thread(remove_folder, self.path / path)
            (self.path / path).mkdir()
        await merge(self._git, tip, author)
        await self._fill_submodules()
        await self.commit("Merge the team's work\n", author)
        return in_the_way

    async def apply(self, patch: str) -> bool:
        try:
            await self._git("apply", "--whitespace=nowarn", stdin=patch)
        except GitError:
            return False
        return True

    async def is_new(self) -> bool:
        return (await self._recall()).is_new

    async def note_given(self, folders: Iterable[Path], earlier: Collection[Leftover] = ()) -> None:
        """These folders are not the agent's work, nor is a file that has come since the `earlier` leftovers."""
        memory = await self._recall()
        memory.given |= {
            each.relative_to(self.path).as_posix(): [] for each in folders if each.is_relative_to(self.path)
        }
        await self._remember(memory)
        for each in set(await self.leftovers()).difference(earlier):
            if each.kind not in ("history", "empty"):
                is_any = each.kind == "litter" and (self.path / each.path).is_dir()
                memory.given[each.path] = [] if is_any else await asyncio.to_thread(stamp, self.path / each.path)
        await self._remember(replace(memory, is_new=False))

    async def given(self) -> set[str]:
        """What was put here for the agent, and is still as it was."""
        given = (await self._recall()).given.items()
        return await asyncio.to_thread(lambda: {path for path, was in given if is_unchanged(self.path / path, was)})

    async def leftovers(self, *, given: bool = False) -> list[Leftover]:
        """All that the folder has and its last commit lacks, in its submodules too, less what it was `given`."""
        memory = await self._recall()
        accounted, changed = await _compare(self._git, memory.commit or self._ref)
        known = {part for path in accounted for part in with_parents(path)}
        ours, remade = await self.given(), set(memory.remade)
        sieve = Sieve(self.path, known, memory.decided, ours)

        def find() -> list[Leftover]:
            paths = (path for path in sieve.walk() if path not in accounted or path in changed)
            return sorted({Leftover(path, "litter") if path in remade else sieve.sort(path) for path in paths})

        return [each for each in await asyncio.to_thread(find) if given or each.path not in ours]

    async def learn_what_is_remade(self, checkout: Path) -> None:
        """From now on, a leftover that the checks have made in `checkout` too is litter."""

        def is_remade(path: str) -> bool:
            ours, theirs = self.path / path, checkout / path
            return not ours.is_symlink() and theirs.is_file() and filecmp.cmp(ours, theirs, shallow=False)

        if paths := [each.path for each in await self.leftovers() if each.kind not in ("litter", "history", "empty")]:
            memory = await self._recall()
            memory.remade += await asyncio.to_thread(lambda: list(filter(is_remade, paths)))
            await self._remember(memory)

    async def keep_leftovers(self) -> list[str]:
        """Move to `kept` whatever would be lost with the folder, and list it."""
        paths = [each.path for each in await self.leftovers() if each.kind not in ("litter", "empty")]
        await asyncio.to_thread(self._keep, paths)
        return paths

    async def remove(self) -> None:
        await self.repository.remove_worktree(self.path.name)

    async def _fill_submodules(self) -> None:
        with contextlib.suppress(MissingSubmodule):  # The checks say so, and the agent can mend it.
            await self.repository.submodules.fill(self._git)

    async def _leave_the_teams_branch(self) -> None:
        """An agent that has switched to it and committed takes those commits along, since nothing has checked them."""
        theirs = f"refs/heads/{self.repository.branch}"
        with contextlib.suppress(GitError):
            if await self._git("symbolic-ref", "--quiet", "HEAD") == theirs:
                log, head = await self._git("reflog", "--format=%H %gs", "HEAD"), await self._git("rev-parse", "HEAD")
                await self._git("update-ref", "--no-deref", "HEAD", head)
                if switch := re.search(r"^(\w+) checkout: ", log, re.MULTILINE):
                    await self._git("update-ref", "-m", "tackroom team", theirs, switch[1], head)

    async def _its_own(self, paths: set[str], head: str) -> tuple[set[str], str | None]:
        """Those that the team never had, and if there are any, the team's commit from which the agent's start."""
        tip = await self.repository.tip() if paths else None
        start = await self._fork(head, tip) if tip else None
        its_own = paths - (await self._entries([start, tip])).keys() if tip and start else set()
        return its_own, start if its_own else None

    async def _entries(self, commits: Iterable[str]) -> dict[str, str]:
        """The mode of every file and folder that one of the commits has."""
        listed = [entry for commit in commits for entry in await self._git.names("ls-tree", "-r", "-t", commit)]
        return {entry.partition("\t")[2]: entry.partition(" ")[0] for entry in listed}

    async def _from_the_team(self, head: str, ours: str) -> list[str]:
        """The latest of the team's commits that the agent may have merged in by itself."""
        shared = head != ours and await self._fork(head, f"refs/heads/{self.repository.branch}")
        return [shared] if shared else []

    async def _fork(self, one: str, other: str) -> str | None:
        with contextlib.suppress(GitError):
            return await self._git("merge-base", one, other)
        return None

    async def _added(self, since: str, head: str) -> list[str]:
        commits = await self._git("rev-list", f"{since}..{head}")
        options = ("--stdin", "-r", "-c", "--no-commit-id", "--name-only", "--diff-filter=A")
        return await self._git.names("diff-tree", *options, stdin=f"{commits}\n")

    async def _conflicts_of(self, commit: str) -> list[str]:
        body = (await self._git("cat-file", "commit", commit)).split("\n\n", 2)[2:]
        lines = body[0].split("\n") if body else []
        return [json.loads(line.removeprefix(_UNRESOLVED)) for line in lines if line.startswith(f'{_UNRESOLVED}"')]

    async def _still_unresolved(
        self, paths: list[str], conflicted: str, tree: str, decisions: Mapping[str, bool]
    ) -> list[str]:
        """A binary file, a link or a file that one side deleted has no markers: it must change, or be accepted."""
        changed = set(await self._git.names("diff-tree", "-r", "--name-only", conflicted, tree))
        marked = await self._marked(tree, paths)
        for parent in (await self._git("rev-parse", f"{conflicted}^@")).split() if marked else []:
            marked -= await self._marked(parent, paths)  # Such as a manual of git.
        return [path for path in paths if path in marked or not (path in changed or decisions.get(path))]

    async def _marked(self, tree: str, paths: list[str]) -> set[str]:
        options = ("--text", "--files-with-matches", "--extended-regexp", "--no-color")
        found = await self._git.matches("grep", *options, _MARKERS, tree, "--", *paths)
        return {path.removeprefix(f"{tree}:") for path in found}

    def _keep(self, paths: Iterable[str]) -> None:
        for path in paths:
            self.repository.kept.mkdir(mode=0o700, parents=True, exist_ok=True)
            names = (self.kept / (f"{path}.{number}" if number else path) for number in itertools.count())
            target = next(name for name in names if not os.path.lexists(name))
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(self.path / path, target)

    async def _git_folder(self) -> Path:
        return Path(await self._git("rev-parse", "--absolute-git-dir"))

    async def _recall(self) -> _Memory:
        file = await self._git_folder() / "tackroom.json"
        return msgspec.convert(json.loads(file.read_text()), _Memory) if file.exists() else _Memory()

    async def _remember(self, memory: _Memory) -> None:
        draft = await self._git_folder() / "tackroom.new"
        draft.write_text(json.dumps(msgspec.structs.asdict(memory)))  # Unlike msgspec, this takes any file's name.
        draft.replace(draft.with_suffix(".json"))


async def _compare(git: Git, commit: str) -> tuple[set[str], set[str]]:
    """The paths that a commit and its submodules account for, and those of them that have changed in the folder."""
    accounted: set[str] = set()
    options = ("--name-only", "--no-renames", "--no-ext-diff", "--ignore-submodules")
    changed = set(await git.names("diff", *options, commit, "--"))
    for entry in await git.names("ls-tree", "-r", commit):
        about, _, path = entry.partition("\t")
        mode, _, pinned = about.split()
        accounted.add(path)
        inner = Git.of_checkout(git.folder / path) if mode == GITLINK else None
        if inner and (inner.folder / ".git").exists() and await inner.resolve(pinned):
            its, its_changed = await _compare(inner, pinned)
            if not await inner("rev-list", "-1", "--all", "--not", "--remotes", "--tags", pinned):
                its.add(".git")  # It has no commit of its own to lose.
            accounted |= {f"{path}/{each}" for each in its}
            changed |= {f"{path}/{each}" for each in its_changed}
    return accounted, changed
