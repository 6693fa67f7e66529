"""What a command must be able to read, beside the workspace, for the user's toolchains to work with no settings."""

import contextlib
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from .._globbing import paths_in
from .._process.secrets import is_secret

SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt", "/nix/store", "/snap")
#: The parts of an installation. Its folder may hold anything else too, such as a login.
_PARTS = (
    *("bin", "lib", "lib64", "libexec", "include", "share", "pyvenv.cfg", "ssl", "conda-meta", "conf", "release"),
    *("shims", "versions", "version", "installs", "plugins", "pyenv.d", "rbenv.d", "tools", "Cellar", "opt"),
)
_GO_PARTS = ("src", "pkg", "VERSION", "go.env")
#: By the variable that moves it: a tool's folder in HOME, and the parts of it that are no login.
_MANAGED = {
    "RUSTUP_HOME": (".rustup", ("toolchains", "settings.toml", "update-hashes")),
    "UV_PYTHON_INSTALL_DIR": (".local/share/uv/python", (".",)),
    "PLAYWRIGHT_BROWSERS_PATH": (".cache/ms-playwright", (".",)),
}
#: Downloaded packages. Offline they are read where they are; with a network, the session gets its own to fill.
_STORES = {"CARGO_HOME": (".cargo", ("registry", "git")), "GOPATH": ("go", ("pkg/mod",)), "": (".m2", ("repository",))}
#: What is cached here lasts for the session.
CACHES = (".cache", ".npm", ".config", ".local/share", ".local/state", ".cargo", ".rustup", "go", ".m2", ".gradle")
#: Settings that say how to build, and where packages come from. A command gets them without their credentials.
_SETTINGS = (
    *(".gitconfig", ".config/git/config", ".config/git/ignore", ".gitignore", ".gitignore_global", ".npmrc"),
    *(".config/pip/pip.conf", ".pip/pip.conf", ".config/uv/uv.toml", ".cargo/config.toml", ".cargo/config"),
    *(".tool-versions", ".config/mise/config.toml"),
)
_SPELLINGS: tuple[Callable[[Path], str], ...] = (os.path.normpath, os.path.realpath)
PATH_VARIABLE = "TACKROOM_PATH"
_CERTIFICATES = re.compile(r"SSL_CERT_(FILE|DIR)|NODE_EXTRA_CA_CERTS|\w+_CA_BUNDLE|PIP_CERT|\w+_CAINFO")
_USER_IN_URL = re.compile(r"(?<=://)(?!git@)[^/\s@\"']+@")


def readable(cwd: Path, write: Sequence[Path], home: Path, env: Mapping[str, str], *, offline: bool) -> list[Path]:
    """As written and as resolved, since programs are started by both names."""
    found = {*_programs(cwd, write, home, env), *_installation(Path(sys.base_prefix), home)}
    for variable, (usual, parts) in (_MANAGED | (_STORES if offline else {})).items():
        found.update(Path(env.get(variable) or home / usual, part) for part in parts)
    found.update(Path(value) for name, value in env.items() if _CERTIFICATES.fullmatch(name))
    found.update(home.glob(".config/git/attributes"))
    # A command could turn what lies in the workspace into a link, for the next session to follow.
    present = [path for path in found if os.path.isabs(path) and os.path.exists(path)]
    spelled = {spell(path) for path in present if not _within(path, [cwd, *write]) for spell in _SPELLINGS}
    return [Path(path) for path in sorted(spelled) if not (_within(home, [path]) or _within(path, [cwd, *SYSTEM]))]


def settings(home: Path, env: Mapping[str, str]) -> dict[str, str]:
    """Files for the sandbox's HOME. The system's profile resets PATH, which the user's own would have put right."""
    copies = dict.fromkeys([".profile", ".zprofile"], f'export PATH="${PATH_VARIABLE}"\n')
    moved = {".config": env.get("XDG_CONFIG_HOME"), ".cargo": env.get("CARGO_HOME")}
    for name in _SETTINGS:
        folder, _, rest = name.partition("/")
        with contextlib.suppress(OSError):
            text = Path(moved.get(folder) or home / folder, rest).read_text("utf-8-sig", "replace")
            lines = text.splitlines(keepends=True)
            kept = (line for line in lines if "=" not in line or not is_private(line.partition("=")[0].strip(), ""))
            copies[name] = _USER_IN_URL.sub("", "".join(kept))
    return copies


def is_private(key: str, value: str) -> bool:
    """Whether a tool's setting holds a login, or names a proxy, which only our own can reach."""
    named = is_secret(key) or key.lower().endswith(("_auth", "extraheader", "helper", "pass", "proxy"))
    return named or bool(_USER_IN_URL.search(f"{key} {value}"))


def _within(path: str | Path, folders: Sequence[str | Path]) -> bool:
    """As `is_relative_to`, which on Python 3.11 would take most of a session's start."""
    return f"{path}/".startswith(tuple(f"{str(folder).rstrip('/')}/" for folder in folders))


def _programs(cwd: Path, write: Sequence[Path], home: Path, env: Mapping[str, str]) -> Iterator[Path]:
    # What a workspace's own link leads to is its author's choice, so it must really be a Python.
    for marker in (*paths_in(cwd, "*/pyvenv.cfg"), *paths_in(cwd, "*/*/pyvenv.cfg")):
        yield from _interpreter(marker.parent, home)
    for folder in map(Path, dict.fromkeys(env.get("PATH", "").split(os.pathsep))):
        if not folder.is_absolute() or str(folder) in ("/usr/bin", "/bin"):
            continue
        if _within(folder, [cwd, *write]) or _within(folder.resolve(), [cwd, *write]):
            yield from _interpreter(folder.parent, home)
            continue
        yield folder
        prefixes = {folder.parent} if folder.name in ("bin", "shims") else set()
        with contextlib.suppress(OSError):
            for link in (entry for entry in os.scandir(folder) if entry.is_symlink()):
                yield (program := Path(os.path.realpath(link.path)))
                if "node_modules" in program.parts:
                    yield Path(*program.parts[: program.parts.index("node_modules") + 1])
                elif program.parent.name == "bin":
                    prefixes.add(program.parent.parent)
        for prefix in prefixes:
            yield from _installation(prefix, home)
            yield from _interpreter(prefix, home)


def _interpreter(environment: Path, home: Path) -> Iterator[Path]:
    """The Python behind a virtual environment, by each name on the way to it."""
    link = environment / "bin/python"
    real = Path(os.path.realpath(link))
    if not (link.is_symlink() and any(real.parent.parent.glob("lib*/python3*/os.py"))):
        return
    prefixes = [real.parent.parent]
    for _ in range(10):
        if not link.is_symlink():
            break
        link = Path(os.path.normpath(link.parent / os.readlink(link)))
        if link.parent.resolve() == real.parent:
            prefixes.append(link.parent.parent)
        elif link.resolve() == real:
            yield link
    parts = (part for prefix in set(prefixes) for part in _installation(prefix, home))
    yield from (part for part in parts if os.path.exists(part) and _within(os.path.realpath(part), prefixes[:1]))


def _installation(prefix: Path, home: Path) -> Iterator[Path]:
    if _within(prefix, SYSTEM) or _within(home, [prefix]):
        return
    parts = ("bin", "lib") if prefix == home / ".local" else _PARTS
    yield from (prefix / part for part in (*parts, *(_GO_PARTS if (prefix / "go.env").exists() else ())))
