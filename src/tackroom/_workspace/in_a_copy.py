"""What has to change in a session's options for it to work in a private copy of the workspace."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from .._options import Sandbox
from .._permissions import Permissions, Rules, split_rule
from .._policy.paths import resolve
from .environment import Environment
from .relocation import Relocation


def in_a_copy(
    options: Mapping[str, Any], installed: Environment, borrowed: Sequence[Path] = (), cwd: Path | None = None
) -> dict[str, Any]:
    """Variables and rules that name the workspace name the copy, and a sandbox lets in what that has outside it."""
    given, relocation = options.get("env") or {}, installed.relocation
    inherited = os.environ if options.get("inherit_env", True) else {"PATH": os.environ.get("PATH")}
    changed: dict[str, Any] = {"env": {**given, **installed.variables({**inherited, **given})}}
    if (permissions := options.get("permissions")) is not None:
        changed["permissions"] = _moved_rules(permissions, relocation)
    if sandbox := Sandbox() if options.get("sandbox") is True else options.get("sandbox"):
        read, write = (
            [resolve(cwd or installed.root, each) for each in paths] for paths in (sandbox.read, sandbox.write)
        )
        writable = [*(relocation.path(str(path)) for path in write), installed.outside]
        changed["sandbox"] = replace(sandbox, read=[*read, *borrowed, installed.tools], write=writable)
    return changed


def _moved_rules(permissions: Permissions, relocation: Relocation) -> Permissions:
    """What is denied in the workspace is denied in both, and what is allowed there is allowed only in the copy."""
    if not isinstance(permissions, Rules):
        return permissions

    def moved(rule: str) -> str:
        kind, pattern = split_rule(rule)
        spelled = os.path.expanduser(pattern or "")
        return rule if relocation.text(spelled) == spelled else f"{kind}:{relocation.text(spelled)}"

    deny = list(dict.fromkeys([*permissions.deny, *map(moved, permissions.deny)]))
    return Rules([*map(moved, permissions.allow)], deny, _moved_rules(permissions.otherwise, relocation))
