"""The sandbox that a request asks for, held to the server's own."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from .. import _hosts as hosts
from .._options import AgentConfig, Sandbox, check_options
from .._permissions import Preset
from ..history import SandboxChoice
from .problems import Problem


def has_sandbox(chain: list[AgentConfig]) -> bool:
    return any(link.options.get("sandbox") or has_sandbox(list(link.options.get("candidates") or ())) for link in chain)


def narrowed(link: AgentConfig, choice: SandboxChoice, cwd: Path, preset: Preset, widest: Preset) -> AgentConfig:
    """`preset` is the session's, and `widest` the server's."""
    if candidates := link.options.get("candidates"):
        chosen = [narrowed(each, choice, cwd, preset, widest) for each in candidates]
        return AgentConfig(link.id, **link.options | {"candidates": chosen})
    wanted = check_options({"sandbox": Sandbox(read=choice.read, write=choice.write, network=choice.network)}).sandbox
    assert wanted
    read, write = ([_real(cwd, path) for path in paths] for paths in (wanted.read, wanted.write))
    if own := check_options({"sandbox": link.options.get("sandbox")}).sandbox:
        beyond = [
            *(str(path) for path in read if not _within(path, cwd, [cwd, *own.read, *own.write])),
            *(str(path) for path in write if not _within(path, cwd, own.write)),
            *(host for host in choice.network if not _covered(host, own)),
        ]
        if beyond:
            raise Problem(403, "forbidden", f"This server's sandbox does not reach {', '.join(beyond)}.")
    elif widest != "allow" and preset not in ("deny", "ask"):
        said = f"In a sandbox, {preset!r} runs commands unasked, so the server needs --sandbox for that."
        raise Problem(403, "forbidden", said)
    sandbox = Sandbox(read=read, write=write, network=wanted.network)
    return AgentConfig(link.id, **link.options | {"sandbox": sandbox})


def _real(cwd: Path, path: str | os.PathLike[str]) -> Path:
    return Path(os.path.realpath(cwd / os.path.expanduser(path)))


def _within(path: Path, cwd: Path, folders: Sequence[str | os.PathLike[str]]) -> bool:
    return any(path.is_relative_to(_real(cwd, folder)) for folder in folders)


def _covered(pattern: str, own: Sandbox) -> bool:
    """To list an address is to open it even on this machine, so no wildcard covers one."""
    patterns = ["*"] if own.network is True else own.network or ()
    host, port = hosts.split(pattern) or ("", None)
    is_name = re.fullmatch(r"[\w.-]+\.[a-z][\w-]*", host)
    return (host, port) in map(hosts.split, patterns) or bool(is_name and hosts.listed(patterns, host, port or 0))
