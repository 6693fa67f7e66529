"""Which of the new files in a folder belong in a commit, and what each of the others is."""

import os
import re
import stat
from collections.abc import Collection, Iterator, Mapping
from fnmatch import fnmatchcase, translate
from pathlib import Path
from typing import Literal

from msgspec import Struct

Kind = Literal[
    "litter",  # A tool makes it again. No other kind of file is ever deleted.
    "empty",  # A folder with nothing in it, which git cannot hold.
    "secret",
    "output",  # A log or a compiler's product, which git ignores.
    "history",  # The `.git` of a repository inside the folder.
    "declined",  # Its maker said to leave it out.
    "undecided",  # It may be part of the work, so its maker has to say.
]


def _names(patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(map(translate, patterns.split())))


LITTER = """
    __pycache__ *.pyc *.pyo *.egg-info .eggs .coverage .coverage.* htmlcov .hypothesis .pytest_cache .mypy_cache
    .ruff_cache .tox .nox .venv .ipynb_checkpoints node_modules .nyc_output .eslintcache *.tsbuildinfo .next .nuxt
    .svelte-kit .turbo .parcel-cache .gradle .terraform .dart_tool CMakeFiles .DS_Store Thumbs.db
"""
_LITTER = _names(LITTER)
#: Beside a `pyvenv.cfg`. The rest of such a folder may be someone's work.
_OF_AN_ENVIRONMENT = _names(
    "pyvenv.cfg bin lib lib64 include share etc Scripts Lib Include .gitignore .lock CACHEDIR.TAG"
)
_SECRETS = _names("""
    .env .env.local .env.*.local .netrc .pypirc .pgpass .git-credentials .ssh .aws id_rsa id_dsa id_ecdsa id_ed25519
    *.tfstate *.tfstate.backup
""")
#: As often a fixture or a project's shared settings as a secret.
_PERHAPS_SECRETS = _names(".env.* *.env *.pem *.key *.p12 *.pfx *.jks *.keystore credentials.json secrets.json")
_TEMPLATES = _names("*example* *sample* *template* *.dist")
_OUTPUT = _names("*.log *.o *.a *.so *.dylib *.class *.tmp *.swp *~")


class Leftover(Struct, frozen=True, order=True):
    """A file or folder that a commit lacks."""

    path: str
    kind: Kind


class Sieve:
    """Sorts the new files of `folder`.

    `known` is every file and folder that was committed before: no name is held against those. `decisions` says of a
    path or a pattern whether it is to be merged, and the longest that applies counts. `given` is what was put there
    for the builder, and can be again. What has been `altered` since may be as private as it was. A decision to merge
    that is `spent` was about the files of an earlier commit, and admits no new one.
    """

    def __init__(
        self,
        folder: Path,
        known: Collection[str],
        decisions: Mapping[str, bool],
        given: Collection[str] = (),
        altered: Collection[str] = (),
        spent: Collection[str] = (),
    ) -> None:
        self._folder, self._known, self._altered, self._spent = folder, known, altered, spent
        self._decisions = sorted(decisions.items(), key=lambda decision: -len(decision[0]))
        self._is_litter_at: dict[str, bool] = dict.fromkeys(given, True)

    def admits(self, path: str, *, ignored: bool = False) -> bool:
        if path in self._known:
            return True
        decided, wanted = self._decision(path)
        if wanted and decided in self._spent:
            decided, wanted = "", False
        if barred := self._barred(path):  # To merge a folder is not to merge the secrets in it.
            return wanted and is_within(decided, barred.path)
        name = path.rpartition("/")[2]
        is_doubtful = path in self._altered or (_PERHAPS_SECRETS.match(name) and not _TEMPLATES.match(name))
        return wanted if decided else not (ignored or is_doubtful)

    def declines(self, path: str) -> bool:
        decided, wanted = self._decision(path)
        return bool(decided) and not wanted

    def sort(self, path: str) -> Leftover:
        """What a file is that has stayed out."""
        name = path.rpartition("/")[2]
        if barred := self._barred(path):
            return barred
        if name == ".git":
            return Leftover(path, "history")
        if is_empty(self._folder / path):
            return Leftover(path, "empty")
        if self.declines(path):
            return Leftover(path, "declined")
        return Leftover(path, "output" if _OUTPUT.match(name) else "undecided")

    def walk(self, under: str = "") -> Iterator[str]:
        """Every file and link. Litter, an inner `.git`, and an empty or unreadable folder are each given whole."""
        try:
            entries = list(os.scandir(self._folder / under))
        except PermissionError:
            yield under
            return
        except FileNotFoundError:
            return
        if under and not entries and is_empty(self._folder / under):
            yield under
        for entry in entries:
            path = f"{under}/{entry.name}" if under else entry.name
            if entry.name == ".git":
                yield from [path] if under else []
            elif entry.is_dir(follow_symlinks=False):
                is_wanted = any(wanted and is_within(decided, path) for decided, wanted in self._decisions)
                yield from [path] if self._is_litter(path) and not is_wanted else self.walk(path)
            elif entry.is_symlink() or entry.is_file():
                yield path

    def _barred(self, path: str) -> Leftover | None:
        for part in with_parents(path):
            if self._is_litter(part):
                return Leftover(part, "litter")
            if part not in self._known and _SECRETS.match(part.rpartition("/")[2]):
                return Leftover(part, "secret")
        return None

    def _is_litter(self, path: str) -> bool:
        if path in self._known:
            return False
        if path not in self._is_litter_at:
            self._is_litter_at[path] = _is_litter(self._folder / path)
        return self._is_litter_at[path]

    def _decision(self, path: str) -> tuple[str, bool]:
        applying = (each for each in self._decisions if is_within(path, each[0]) or fnmatchcase(path, each[0]))
        return next(applying, ("", False))


def is_remade(name: str) -> bool:
    """Whether a file or folder of that name is a tool's, and nobody's work."""
    return bool(_LITTER.match(name) or _OUTPUT.match(name))


def is_empty(folder: Path) -> bool:
    """A sticky one is a sandbox's, to mount on."""
    try:
        mode = os.lstat(folder).st_mode
        return stat.S_ISDIR(mode) and not mode & stat.S_ISVTX and not os.listdir(folder)
    except OSError:
        return False


def _is_litter(path: Path) -> bool:
    if _LITTER.match(path.name) or (_OF_AN_ENVIRONMENT.match(path.name) and os.path.exists(path.parent / "pyvenv.cfg")):
        return True
    # Cargo's `target` and many caches have this tag.
    is_cache = not os.path.islink(path) and os.path.exists(path / "CACHEDIR.TAG")
    return is_cache and not os.path.exists(path / "pyvenv.cfg")


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(f"{folder}/")


def with_parents(path: str) -> list[str]:
    """`a`, `a/b` and `a/b/c`."""
    parts = path.split("/")
    return ["/".join(parts[:depth]) for depth in range(1, len(parts) + 1)]
