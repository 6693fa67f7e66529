"""A sandbox's limits on the agent's own file and fetch tools, which the kernel does not see."""

from urllib.parse import urlsplit

from .. import _hosts as hosts
from .._events import PermissionRequest
from .._options import Sandbox
from .paths import Workspace


def beyond(sandbox: Sandbox, workspace: Workspace, request: PermissionRequest) -> str | None:
    """Why the request reaches past the sandbox, whatever the policy would say."""
    if request.kind == "fetch":
        address = request.input.get("url")
        url = urlsplit(address) if isinstance(address, str) and "\\" not in address else None
        patterns = ["*"] if sandbox.network is True else sandbox.network or ()
        if url is None:  # A search of the web, which the model's vendor makes.
            return None if "*" in patterns else "The sandbox allows no search of the web."
        port = url.port or (443 if url.scheme == "https" else 80)
        if url.scheme not in ("http", "https") or not hosts.listed(patterns, url.hostname or "", port):
            return f"The sandbox's `network` does not list {url.hostname or address}."
        barred = hosts.barred(patterns, url.hostname or "", port)
        return f"The sandbox does not reach this machine, where {url.hostname} leads." if barred else None
    if request.kind not in ("read", "search", "edit"):
        return None
    if not request.paths:
        return "The request names no file, so the sandbox cannot allow it."
    for path in request.paths:
        if request.kind == "edit" and workspace.protected(path):
            return f"The sandbox protects {path}, which could run code or widen an agent's rights."
        if not (workspace.contains(path) or widened(sandbox, workspace, request.kind, path)):
            return f"{path} is outside the sandbox."
    return None


def widened(sandbox: Sandbox, workspace: Workspace, kind: str, path: str) -> bool:
    """Whether the caller has added the path to the sandbox, for this kind of tool."""
    folders = sandbox.write if kind == "edit" else (*sandbox.read, *sandbox.write)
    return any(workspace.lies_in(folder, path) for folder in folders)
