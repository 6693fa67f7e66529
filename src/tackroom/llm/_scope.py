"""Which files of a change are reviewed. The caller and the change's base decide that, and never the change itself."""

import functools
import os
import posixpath
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from pathspec import GitIgnoreSpec

from .._errors import InvalidInput
from .._workspace.copies import TrackedFiles, private_copy
from .._workspace.git import Git
from ._base import Base
from ._bot import Notify
from ._diff import File
from ._findings import Omission

#: Whole names, since a change could hide a program under a new name that fits a pattern such as `*.min.js`.
LOCK_FILES = frozenset(
    [
        *("package-lock.json", "npm-shrinkwrap.json", "yarn.lock", "pnpm-lock.yaml", "bun.lock", "bun.lockb"),
        *("deno.lock", "uv.lock", "poetry.lock", "pdm.lock", "pipfile.lock", "pylock.toml", "pixi.lock"),
        *("conda-lock.yml", "cargo.lock", "go.sum", "go.work.sum", "gemfile.lock", "composer.lock", "mix.lock"),
        *("pubspec.lock", "podfile.lock", "package.resolved", "cartfile.resolved", "gradle.lockfile", "renv.lock"),
        *("packages.lock.json", "paket.lock", "flake.lock", "conan.lock", "stack.yaml.lock", "chart.lock"),
        *(".terraform.lock.hcl", "module.bazel.lock", "mise.lock", "devbox.lock"),
    ]
)
_MARKS = ("linguist-generated", "gitlab-generated")
_ATTRIBUTES = ".gitattributes"


class Scope:
    """`paths` count from `cwd`, as git's do. `exclude` are lines of a .gitignore, there or at the top.

    One that starts with `./` counts only from there.
    """

    def __init__(self, paths: Sequence[str], exclude: Sequence[str], cwd: Path, root: Path) -> None:
        self._root, self._here = root, _from_top(".", cwd, root)
        self._paths = {_from_top(path, cwd, root): path for path in paths}
        here = "/" if self._here == "." else re.sub(r"[][*?\\]", r"\\\g<0>", f"/{self._here}/")
        try:
            self._exclude = {"": _ignoring(exclude, here), f"{self._here}/": _ignoring(exclude, "/")}
        except (ValueError, re.error) as error:
            raise InvalidInput(f"`exclude` takes patterns as in .gitignore. {error}.") from None

    async def left_out(self, files: Sequence[File], base: Base, notify: Notify) -> dict[str, Omission]:
        changed = list(dict.fromkeys(path for file in files for path in (file.path, file.old_path)))
        for path, written in self._paths.items():
            if not any(_covers(path, each) for each in changed):
                if base.exists and not set("*?[") & set(path) and not os.path.lexists(self._root / path):
                    raise InvalidInput(f"There is no file or folder {written}, in the change or outside it.")
                notify(f"Nothing changed in {written}.")
        # If the attributes before the change are unknown, so is whether they asked for a file to be reviewed.
        known = not any(posixpath.basename(path) == _ATTRIBUTES for path in base.unknown)
        if not known:
            notify(f"The diff changes a {_ATTRIBUTES}, so lock and generated files are reviewed too. Name its base.")
        marks = await _marks(base.files, changed) if known else dict.fromkeys(changed, False)
        why = {path: self._why(path, marks.get(path)) for path in changed}
        # A file is not hidden by its move to such a place, or from one.
        kept = {file.path for file in files if not (why[file.path] and why[file.old_path])}
        return {file.path: omission for file in files if file.path not in kept and (omission := why[file.path])}

    def _why(self, path: str, generated: bool | None) -> Omission | None:
        if self._paths and not any(_covers(each, path) for each in self._paths):
            return "outside the paths"
        if any(path.startswith(top) and spec.match_file(path.removeprefix(top)) for top, spec in self._exclude.items()):
            return "excluded"
        if path in self._paths or generated is False:
            return None
        if posixpath.basename(path).casefold() in LOCK_FILES:
            return "lock file"
        return "generated" if generated else None


def _from_top(path: str, cwd: Path, root: Path) -> str:
    place = cwd.resolve() / path
    return Path(os.path.relpath(place.parent.resolve() / place.name, root.resolve())).as_posix()


def _ignoring(patterns: Sequence[str], here: str) -> GitIgnoreSpec:
    return GitIgnoreSpec.from_lines(re.sub(r"^(!?)\./", lambda start: start[1] + here, each) for each in patterns)


def _covers(pattern: str, path: str) -> bool:
    if pattern in (".", path) or path.startswith(f"{pattern}/") or fnmatchcase(path, pattern):
        return True
    return "**/" in pattern and _as_glob(pattern).match_file(path)


@functools.lru_cache
def _as_glob(pattern: str) -> GitIgnoreSpec:
    """In which `**/` also stands for no folder."""
    try:
        return GitIgnoreSpec.from_lines([f"/{pattern}"])
    except (ValueError, re.error) as error:
        raise InvalidInput(f"The path {pattern} is not a valid pattern. {error}.") from None


async def _marks(base: TrackedFiles, paths: Sequence[str]) -> dict[str, bool]:
    """Whether each file is generated, for those of which the attributes say so either way.

    Git is asked in a repository that holds nothing else, since before 2.40 it cannot read them from a commit.
    """
    inside = [path for path in paths if not {"/", ".."} & set(PurePosixPath(path).parts)]
    if not inside or not any(posixpath.basename(path) == _ATTRIBUTES for path in base):
        return {}
    async with private_copy(base, lambda path: posixpath.basename(path) != _ATTRIBUTES) as folder:
        git = Git(folder, {"GIT_ATTR_NOSYSTEM": "1"}, [f"core.attributesFile={os.devnull}"])
        fields = await git.names("check-attr", "--stdin", *_MARKS, stdin="".join(f"{path}\0" for path in inside))
    values = zip(fields[::3], fields[2::3], strict=True)
    return {path: value not in ("unset", "false") for path, value in values if value != "unspecified"}
