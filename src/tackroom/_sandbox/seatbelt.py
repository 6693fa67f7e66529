"""Limits as a Seatbelt profile, on macOS. It has never run there; the probe decides whether it holds.

Seatbelt has no network of its own for a sandbox, so it cannot tell a command's server from the machine's. Commands
reach only the proxy.
"""

import json
import re
from collections.abc import Iterable
from pathlib import Path

from .limits import Limits

PROGRAM = "/usr/bin/sandbox-exec"
_SYSTEM = (
    *("/usr", "/bin", "/sbin", "/opt", "/System", "/Library", "/Applications/Xcode.app", "/nix/store"),
    *("/private/etc", "/private/var/db/timezone", "/private/var/db/dyld", "/private/var/select", "/dev"),
)
_DEVICES = ("/dev/null", "/dev/zero", "/dev/tty", "/dev/ptmx", "/dev/dtracehelper")
_SERVICES = ("com.apple.system.opendirectoryd.libinfo", "com.apple.system.logger", "com.apple.trustd.agent")


def _each(kind: str, values: Iterable[object]) -> str:
    return " ".join(f"({kind} {json.dumps(str(value), ensure_ascii=False)})" for value in values)


def _any_case(text: str) -> str:
    """The file system ignores case, and a profile's expressions do not."""
    return "".join(f"[{c.lower()}{c.upper()}]" if c.isalpha() else re.escape(c) for c in text)


def profile(limits: Limits, folder: Path, shown: Path, ports: Iterable[int]) -> str:
    """A later rule beats an earlier one. Seatbelt matches resolved paths, such as /private/tmp."""
    write = [*limits.write, folder / "tmp", folder / "home", folder / "shared"]
    read = [*_SYSTEM, *limits.read, *limits.toolchains, *write, shown]
    protected = [f"^{re.escape(str(limits.cwd))}/(.*/)?{_any_case(name)}(/|$)" for name in limits.protected]
    parents = {limits.cwd / parent for name in limits.protected for parent in Path(name).parents[:-1]}
    rules = [
        "(version 1)",
        "(deny default)",
        "(allow process-fork process-exec sysctl-read pseudo-tty ipc-posix-sem file-read-metadata)",
        "(allow signal process-info* (target same-sandbox))",
        '(deny sysctl-read (sysctl-name-prefix "kern.procargs"))',
        f"(allow mach-lookup {_each('global-name', _SERVICES)})",
        f'(allow file-read* (literal "/") {_each("subpath", read)})',
        f"(allow file-write* file-ioctl {_each('subpath', write)} {_each('literal', _DEVICES)})",
        '(allow file-write* file-ioctl (regex #"^/dev/(fd/|ttys)"))',
        f"(deny file-write* {_each('regex', protected)} {_each('subpath', limits.unwritable)})",
        *([f"(deny file-write-unlink {_each('literal', sorted(parents))})"] if parents else []),
        *(
            f"(deny file-read* file-write* {_each('regex', [f'^{each}$'.replace('(?:', '(')])})"
            for each in limits.unreadable
        ),
        '(allow network-bind network-inbound (local ip "localhost:*"))',
        *(f'(allow network-outbound (remote ip "localhost:{port}"))' for port in ports),
        f"(allow network* {_each('subpath', [folder / 'tmp'])} {_each('literal', [folder / 'commands'])})",
    ]
    return "\n".join(rules)
