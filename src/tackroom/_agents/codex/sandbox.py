"""The sandbox that Codex's commands run in, where its config denies some paths or its administrator requires one."""

from collections.abc import Iterable, Iterator

from ..._driver.driver import Json
from .own import Layer, OwnConfig, Settings

#: The access to each path, which is a key of the profile and what is below that.
_Rights = dict[tuple[str, str], str]

_ROOT, _WORKSPACE, _TEMPORARY = (":root", "."), (":workspace_roots", "."), (":tmpdir", ".")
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
        profiles = {f"permissions.{name}": self._profile(writes=name == _WRITING) for name in (_WRITING, _READING)}
        return {"default_permissions": _READING, **profiles}

    def for_turn(self) -> list[Json]:
        """The choices on an app-server that was started with `profiles`."""
        if self._rights:
            return [{"permissions": name} for name in (_WRITING, _READING)]
        return [{"sandboxPolicy": policy} for policy in _POLICIES]

    def for_process(self, *, writes: bool) -> list[Json]:
        """The choices for `codex exec`. It says when it overrules a profile, but not always when it does a mode."""
        if self._rights:
            return [self.profiles() | {"default_permissions": _WRITING if writes else _READING}]
        return _MODES if writes else [{"default_permissions": ":read-only"}]

    def _profile(self, *, writes: bool) -> Json:
        rights = {_ROOT: "read", _WORKSPACE: "write", _TEMPORARY: "write"} | self._rights
        tables: dict[str, dict[str, str]] = {}
        for (top, below), access in rights.items():
            tables.setdefault(top, {})[below] = "read" if access == "write" and not writes else access
        filesystem: Json = {top: table["."] if set(table) == {"."} else table for top, table in tables.items()}
        if self._depth:
            filesystem["glob_scan_max_depth"] = self._depth
        return {"filesystem": filesystem, "network": {"enabled": writes}}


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
