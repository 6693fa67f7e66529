"""The patterns of a sandbox's `network`: a name, `*.name`, `*` or an address, each with a `:port` or without."""

import contextlib
import ipaddress
import re
import socket
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

_PATTERN = r"(?a)(?:\[([0-9a-f:.]+)\]|([0-9a-f]*:[0-9a-f:.]*:[0-9a-f.]*)|([\w*.-]+))(?::(\d{1,5}))?"


def split(pattern: str) -> tuple[str, int | None] | None:
    """`None` if it is no pattern."""
    if not (found := re.fullmatch(_PATTERN, pattern.strip().lower())) or int(found[4] or 0) > 65535:
        return None
    return (found[1] or found[2] or found[3]).rstrip("."), int(found[4]) if found[4] else None


def _for_port(patterns: Iterable[str], port: int) -> list[str]:
    return [parts[0] for parts in map(split, patterns) if parts and parts[1] in (None, port)]


def listed(patterns: Iterable[str], host: str, port: int) -> bool:
    host = host.lower().rstrip(".")
    is_plain = re.fullmatch(r"[\w.:-]+", host, re.ASCII)
    return bool(is_plain) and any(fnmatchcase(host, each) for each in _for_port(patterns, port))


def listed_by_address(patterns: Iterable[str], address: str, port: int) -> bool:
    """No wildcard reaches this machine. `localhost` is the one name that counts as its address."""
    names = _for_port(patterns, port)
    return address in names or ("localhost" in names and ipaddress.ip_address(address.partition("%")[0]).is_loopback)


def forwarded_ports(patterns: Iterable[str]) -> list[int]:
    """Ports of this machine that are listed one by one. They appear on the sandbox's own loopback, for any protocol."""
    named = (parts for parts in map(split, patterns) if parts)
    return sorted({port for host, port in named if port and host in ("localhost", "127.0.0.1")})


def is_this_machine(text: str) -> bool:
    """A link-local address counts too, since that is where a cloud machine keeps its credentials."""
    address = ipaddress.ip_address(text.partition("%")[0])
    address = getattr(address, "ipv4_mapped", None) or address
    if address.is_loopback or address.is_unspecified or address.is_link_local:
        return True
    with (
        contextlib.suppress(OSError),
        socket.socket(socket.AF_INET6 if address.version == 6 else socket.AF_INET) as own,
    ):
        own.bind((str(address), 0))
        return True
    return False


def barred(patterns: Sequence[str], host: str, port: int) -> bool:
    """Whether the name leads to an address of this machine that is not listed."""
    with contextlib.suppress(OSError, UnicodeError):
        addresses = [str(each[4][0]) for each in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)]
        return any(is_this_machine(each) and not listed_by_address(patterns, each, port) for each in addresses)
    return False
