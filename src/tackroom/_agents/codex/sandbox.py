"""Codex's own sandbox: where its config denies some paths, its administrator requires one, or it cannot ask us."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from ..._driver.driver import Json
from ..._options import Options
from .own import Layer, OwnConfig, Settings

#: The access to each path, which is a key of the profile and what is below that.
_Rights = dict[tuple[str, str], str]

_ROOT, _WORKSPACE, _TEMPORARY = (":root", "."), (":workspace_roots", "."), (":tmpdir", ".")
_SYSTEM = (":minimal", ".")
_DENIED = ("deny", "none")
_WRITING, _READING = "tackroom-writing", "tackroom-reading"
#: The sandbox makes an empty `.git` in each folder that it may write, and can leave it. So /tmp is not among them.
_POLICIES: list[Json] = [
    {"type": "dangerFullAccess"},
    {"type": "workspaceWrite", "excludeSlashTmp": True, "networkAccess": True},
    {"type": "workspaceWrite", "excludeSlashTmp": True},
    {"type": "readOnly"},
]
_MODES: list[Json] = [
    {"sandbox_mode": "danger-full-access"},
    {"sandbox_mode": "workspace-write", "sandbox_workspace_write": {"exclude_slash_tmp": True, "network_access": True}},
]


class Sandbox:
    """Choices come widest first. An administrator may forbid some, and Codex says so only when it is asked for one."""

    def __init__(self, own: OwnConfig) -> None:
        everything = [layer.settings for layer in (*own.trusted, *own.untrusted)]
        users, projects = _chosen(own.trusted, own.settings), _chosen(own.untrusted, everything)
        # What a profile lets be read goes along with what it denies, as in "nothing but the workspace".
        if _denials(users):
            self._rights = users | _denials(projects)
        elif _denials(projects):
            self._rights = {path: access for path, access in projects.items() if access != "write"}
        else:
            self._rights = {}
        depths = (p.filesystem.get("glob_scan_max_depth") for each in own.settings for p in each.permissions.values())
        self._depth = max((depth for depth in depths if isinstance(depth, int)), default=None)

    def profiles(self) -> Json:
        """Permission profiles that keep the denied paths, if there are any."""
        if not self._rights:
            return {}
        rights = {_ROOT: "read", _WORKSPACE: "write", _TEMPORARY: "write"} | self._rights
        profiles = {f"permissions.{n}": self._profile(rights, writes=n == _WRITING) for n in (_WRITING, _READING)}
        return {"default_permissions": _READING, **profiles}

    def for_turn(self) -> list[Json]:
        """The choices on an app-server that was started with `profiles`."""
        if self._rights:
            return [{"permissions": name} for name in (_WRITING, _READING)]
        return [{"sandboxPolicy": policy} for policy in _POLICIES]

    def for_process(self) -> list[Json]:
        """The choices for a `codex exec` that may do anything."""
        return [self.profiles() | {"default_permissions": _WRITING}] if self._rights else _MODES

    def for_reader(self, folders: Iterable[Path]) -> Json:
        """For a `codex exec` that may read only the workspace, the system's programs and these `folders`.

        It says when it overrules a profile, but not always when it does a mode.
        """
        shown = [_SYSTEM, _WORKSPACE, *((str(folder), ".") for folder in folders)]
        profile = self._profile(dict.fromkeys(shown, "read") | _denials(self._rights), writes=False)
        return {
            "default_permissions": _READING,
            f"permissions.{_READING}": profile,
            "shell_environment_policy.inherit": "core",
            "allow_login_shell": False,  # The system's profile would replace PATH, and the user's cannot be read.
        }

    def denied(self) -> Iterator[str]:
        """Absolute, or relative to the workspace."""
        for top, below in _denials(self._rights):
            if top == _WORKSPACE[0] or not top.startswith(":"):
                yield os.path.normpath(below if top == _WORKSPACE[0] else os.path.join(top, below))

    def _profile(self, rights: _Rights, *, writes: bool) -> Json:
        tables: dict[str, dict[str, str]] = {}
        for (top, below), access in rights.items():
            tables.setdefault(top, {})[below] = "read" if access == "write" and not writes else access
        filesystem: Json = {top: table["."] if set(table) == {"."} else table for top, table in tables.items()}
        if self._depth:
            filesystem["glob_scan_max_depth"] = self._depth
        return {"filesystem": filesystem, "network": {"enabled": writes}}


def hidden_paths(options: Options, env: Mapping[str, str]) -> list[str]:
    """Our sandbox shows nothing around the workspace anyway. Its patterns have no classes, so those are widened."""
    denied = map(os.path.expanduser, Sandbox(OwnConfig(options, env)).denied())
    inner = (path for path in denied if Path(path) not in options.cwd.parents)
    return [re.sub(r"\[[^]]+\]|\{[^}]+\}", "*", path) for path in inner]


def _chosen(layers: list[Layer], known: list[Settings]) -> _Rights:
    """The rights in the profile that these layers choose, or else add to, and in those that it extends."""
    name = next((each.default_permissions for each in reversed(known) if each.default_permissions), None)
    names: list[str] = []
    while name and name not in names:
        names.append(name)
        parents = (each.permissions[name].extends for each in reversed(known) if name in each.permissions)
        name = next(filter(None, parents), None)
    return dict(_entries(reversed(names), [layer.settings for layer in layers]))


def _entries(names: Iterable[str], settings: list[Settings]) -> Iterator[tuple[tuple[str, str], str]]:
    for profile in (each.permissions[name] for name in names for each in settings if name in each.permissions):
        for top, given in profile.filesystem.items():
            if not isinstance(given, int):
                table = {".": given} if isinstance(given, str) else given
                yield from (((top, below), access) for below, access in table.items())


def _denials(rights: _Rights) -> _Rights:
    return {path: access for path, access in rights.items() if access in _DENIED}
