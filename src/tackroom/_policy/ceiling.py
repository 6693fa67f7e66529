"""A sandbox's limits on the agent's own file and fetch tools, which the kernel does not see."""

import re
from collections.abc import Sequence
from urllib.parse import urlsplit

from .. import _hosts as hosts
from .._events import PermissionRequest
from .._options import Sandbox
from .paths import Workspace, own_files


def beyond(sandbox: Sandbox, workspace: Workspace, request: PermissionRequest) -> str | None:
    """Why the request reaches past the sandbox, whatever the policy would say."""
    if request.kind == "fetch":
        patterns = ["*"] if sandbox.network is True else sandbox.network or ()
        given = request.input.get("url")
        addresses = [given] if isinstance(given, str) else re.findall(r"\w+://[^\s'\"]+", str(request.input))
        if not isinstance(given, str) and "*" not in patterns and (not addresses or "query" in request.input):
            return "The sandbox allows no search of the web."
        return next(filter(None, (_unreachable(patterns, each) for each in addresses)), None)
    if request.kind not in ("read", "search", "edit"):
        return None
    if not request.paths:
        return "The request names no file, so the sandbox cannot allow it."
    for path in request.paths:
        if request.kind == "edit" and workspace.protected(path):
            return f"The sandbox protects {path}, which could run code or widen an agent's rights."
        if request.kind == "edit" and any(
            workspace.lies_in(each, path) for each in own_files(workspace.root, sandbox.write)
        ):
            return f"The sandbox protects {path}, which is part of the program that runs this session."
        if not (workspace.contains(path) or widened(sandbox, workspace, request.kind, path)):
            return f"{path} is outside the sandbox."
    return None


def _unreachable(patterns: Sequence[str], address: str) -> str | None:
    url = urlsplit(address)
    host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
    if "\\" in address or url.scheme not in ("http", "https") or not hosts.listed(patterns, host, port):
        return f"The sandbox's `network` does not list {host or address}."
    return (
        f"The sandbox does not reach this machine, where {host} leads." if hosts.barred(patterns, host, port) else None
    )


def widened(sandbox: Sandbox, workspace: Workspace, kind: str, path: str) -> bool:
    """Whether the caller has added the path to the sandbox, for this kind of tool."""
    folders = sandbox.write if kind == "edit" else (*sandbox.read, *sandbox.write)
    return any(workspace.lies_in(folder, path) for folder in folders)
