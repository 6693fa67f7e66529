"""The caller's `permissions`, applied to one request."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from msgspec.structs import replace

from .._events import PermissionRequest
from .._options import Options, Sandbox
from .._permissions import Approver, Decision, split_rule, unwrap
from . import ceiling
from .paths import Workspace

ALLOWED = Decision(True)
#: A read in `cwd`, which every policy allows. Most agents never ask for it, so the caller is not shown it.
ROUTINE = Decision(True)

_READS = ("read", "search")
_BY_PATH = (*_READS, "edit")


class Policy:
    def __init__(self, options: Options, project_files: Iterable[str], skills: Sequence[Path] = ()) -> None:
        """`project_files` is read once, and only when an edit is judged. The `skills` folders may be read."""
        self._skills = skills
        layers, self._otherwise = unwrap(options.permissions)
        self._allow = [rule for layer in layers for rule in layer.allow]
        self._deny = [rule for layer in layers for rule in layer.deny]
        self._deny += [
            f"mcp:{name}/{tool}" for name, server in options.mcp_servers.items() for tool in server.disabled_tools
        ]
        self._sandbox = options.sandbox or None
        self._kinds = options.allowed_tools
        self._workspace = Workspace(options.cwd, project_files)

    def judge(self, request: PermissionRequest) -> Decision | Approver | Literal["ask"]:
        """The decision, or who must make it."""
        try:
            return self._judge(request)
        except (ValueError, OSError):  # A NUL in a path, a malformed URL.
            return Decision(False, "The request could not be checked.")

    def forbids(self, *views: PermissionRequest) -> Decision | None:
        """The refusal, if a deny rule covers any of these views of one request."""
        for rule in self._deny:
            if any(self._may_match(pattern, view) for view in views for pattern in _patterns([rule], view)):
                return Decision(False, f"The rule {rule!r} forbids this.")
        return None

    def _judge(self, request: PermissionRequest) -> Decision | Approver | Literal["ask"]:
        # A read that is made through the shell is a command too.
        views = [request, replace(request, kind="shell")] if request.command and request.kind in _READS else [request]
        if self._kinds is not None and request.kind != "mcp" and all(view.kind not in self._kinds for view in views):
            return Decision(False, f"Tools of the kind {request.kind!r} are not available in this session.")
        if (refusal := self.forbids(*views)) is not None:
            return refusal
        in_skills = (any(self._workspace.lies_in(each, path) for each in self._skills) for path in request.paths)
        if request.kind in _READS and request.paths and all(in_skills):
            return ROUTINE
        if self._sandbox and (verdict := self._confined(self._sandbox, request)):
            return verdict
        if request.kind in _READS and request.paths and all(map(self._workspace.contains, request.paths)):
            return ROUTINE
        if self._otherwise == "allow":
            return ALLOWED
        if any(self._allows(view, _patterns(self._allow, view)) for view in views):
            return ALLOWED
        if callable(self._otherwise) or self._otherwise == "ask":
            return self._otherwise
        return Decision(False, "This session's permissions do not allow it.")

    def _confined(self, sandbox: Sandbox, request: PermissionRequest) -> Decision | None:
        """The kernel holds a command, so the presets that allow any work let it run. The rest has a ceiling."""
        by_shell = request.kind == "shell" or bool(request.command and request.kind in _READS)
        unasked = self._otherwise in ("read-only", "edit", "allow")
        if by_shell:
            in_cwd = request.kind in _READS and request.paths and all(map(self._workspace.contains, request.paths))
            return ALLOWED if unasked and not in_cwd and (self._kinds is None or "shell" in self._kinds) else None
        if why := ceiling.beyond(sandbox, self._workspace, request):
            return Decision(False, why)
        added = request.paths and all(ceiling.widened(sandbox, self._workspace, request.kind, p) for p in request.paths)
        may = unasked and (request.kind != "edit" or self._otherwise != "read-only")
        harmless = request.kind in ("fetch", "subagent")  # What a subagent does is judged in its turn.
        return ALLOWED if may and (harmless or (added and request.kind in _BY_PATH)) else None

    def _allows(self, request: PermissionRequest, rules: list[str | None]) -> bool:
        if None in rules:
            return True
        patterns = [pattern for pattern in rules if pattern]
        if request.kind in _BY_PATH:
            return bool(request.paths) and all(self._allows_path(request, path, patterns) for path in request.paths)
        if request.kind == "shell" and patterns and request.command:
            from . import shell

            return shell.allowed(request.command, patterns)
        if request.kind == "mcp":  # Two servers are two parties, however alike their names.
            halves = [pattern.partition("/") for pattern in patterns]
            patterns = [server + slash + _respelled(tool) for server, slash, tool in halves]
        return request.kind != "shell" and any(_names(pattern, request) for pattern in patterns)

    def _allows_path(self, request: PermissionRequest, path: str, patterns: list[str]) -> bool:
        guarded = self._workspace.protected(path) if request.kind == "edit" else []
        if self._otherwise == "edit" and not guarded and self._workspace.contains(path):
            return True
        # No wildcard reaches a protected file: the rule has to name it.
        return any(
            self._workspace.surely_matches(pattern, path) and all(name in pattern.casefold() for name in guarded)
            for pattern in patterns
        )

    def _may_match(self, pattern: str | None, request: PermissionRequest) -> bool:
        """What we cannot see might be anything, so a deny rule covers it."""
        if pattern is None:
            return True
        if request.kind in _BY_PATH:
            below = request.kind == "search"
            return not request.paths or any(
                self._workspace.may_match(pattern, p, or_below=below) for p in request.paths
            )
        if request.kind == "shell":
            from . import shell

            return not request.command or shell.may_run(request.command, pattern)
        if request.kind == "mcp":
            return _names(_respelled(pattern), request) is not False or _may_abridge(request.name, pattern)
        return _names(pattern, request) is not False


def _patterns(rules: Iterable[str], request: PermissionRequest) -> list[str | None]:
    """The patterns of the rules for this kind of request. A rule about reading covers searching too."""
    kinds = _READS if request.kind == "search" else (request.kind,)
    return [pattern for kind, pattern in map(split_rule, rules) if kind in kinds]


def _respelled(pattern: str) -> str:
    """A pattern that also matches an MCP tool's name as agents write it for a model, with `_` for punctuation."""
    return re.sub(r"(\[[^\]]+\])|[^A-Za-z0-9_*?/\]]", lambda found: found[1] or f"[_{found[0]}]", pattern)


def _may_abridge(name: str, pattern: str) -> bool:
    """Agents cut a tool's name that is too long or odd for a model, and end it with a hash. Only its start is known."""
    if not (hashed := re.fullmatch(r"(.+)_(?:[0-9a-f]{8}|[01][0-9a-z]{6})", name)):
        return False
    fixed = re.split(r"[*?[]", pattern)[0]
    known, wanted = (re.sub(r"[^A-Za-z0-9]", "_", text) for text in (hashed[1], fixed))
    return wanted.startswith(known) or (fixed != pattern and known.startswith(wanted))


def _names(pattern: str, request: PermissionRequest) -> bool | None:
    """Whether the pattern matches a fetch's URL or another tool's name; `None` if the request does not show it."""
    if request.kind != "fetch":
        return fnmatchcase(request.name, pattern) if request.name else None
    address = request.input.get("url")
    if not isinstance(address, str) or "\\" in address or not (url := urlsplit(address)).hostname:
        return None
    host = url.hostname.rstrip(".")
    if "://" not in pattern:
        return fnmatchcase(host, pattern.lower())
    wanted = urlsplit(pattern)
    if ".." in url.path.lower().replace("%2e", ".").split("/"):
        return None
    same_server = url.scheme == wanted.scheme and fnmatchcase(host, wanted.hostname or "") and url.port == wanted.port
    return same_server and fnmatchcase(url.path or "/", wanted.path or "/")
