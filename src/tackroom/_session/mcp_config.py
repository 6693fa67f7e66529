"""Reads `mcp_servers`: a mapping in the usual `mcpServers` shape, or a `.mcp.json` file."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from .._errors import InvalidInput, suggestion
from .._options import TOOL_SERVER, McpServer

LARGEST_FILE = 2**20
_KEYS = ("type", *McpServer.__struct_fields__)
_TYPES = ("stdio", "http", "streamable-http", "streamable_http", "streamablehttp")


def read_servers(value: Any) -> dict[str, McpServer]:
    where = "mcp_servers"
    if isinstance(value, str | os.PathLike):
        where = os.fspath(value)
        value = _load(Path(value).expanduser())
    if isinstance(value, Mapping):
        value = value.get("mcpServers", value)
    if not isinstance(value, Mapping):
        raise InvalidInput(f'{where} must map names to servers, such as {{"docs": {{"url": "http://..."}}}}.')
    return {name: _server(f"{where}: the server {name!r}", name, entry) for name, entry in value.items()}


def _load(path: Path) -> Any:
    import json

    try:
        if path.stat().st_size > LARGEST_FILE:
            raise InvalidInput(f"{path} is over the limit of 1 MiB for an MCP config.")
        return json.loads(path.read_bytes(), object_hook=lambda entry: {k: _expand(path, v) for k, v in entry.items()})
    except OSError as error:
        raise InvalidInput(f"Cannot read the MCP config {path}: {error.strerror}.") from None
    except json.JSONDecodeError as error:
        raise InvalidInput(f"{path}, line {error.lineno}: not valid JSON ({error.msg}).") from None
    except (UnicodeError, RecursionError):
        raise InvalidInput(f"{path} is not JSON that can be read. Save it as UTF-8.") from None


def _expand(path: Path, value: Any) -> Any:
    """Fill in `${NAME}` and `${NAME:-default}`, as the agents do for these files."""

    def variable(match: re.Match[str]) -> str:
        if (found := os.environ.get(match[1]) or match[2]) is None:
            raise InvalidInput(f"{path} uses the variable {match[1]}, which is not set.")
        return found

    if isinstance(value, list):
        return [_expand(path, item) for item in value]
    return re.sub(r"\$\{(\w+)(?::-([^}]*))?\}", variable, value) if isinstance(value, str) else value


def _server(where: str, name: object, entry: Any) -> McpServer:
    if name == TOOL_SERVER or not re.fullmatch(r"[A-Za-z0-9][\w-]*", str(name), re.ASCII):
        raise InvalidInput(f"{where} needs another name: letters, digits, - and _, and not {TOOL_SERVER!r}.")
    if not isinstance(entry, Mapping):
        raise InvalidInput(f"{where} must be a mapping with a `command` or a `url`.")
    for key in entry:
        if key not in _KEYS:
            raise InvalidInput(f"{where} has the unknown key {key!r}. {suggestion(str(key), _KEYS)}")
    if str(entry.get("type") or "stdio").strip().lower() not in _TYPES:
        raise InvalidInput(f"{where} has the type {entry['type']!r}. Only stdio and http work on every agent.")
    try:
        plain = msgspec.to_builtins(dict(entry), enc_hook=os.fspath)
        server = msgspec.convert(plain, McpServer)
    except (msgspec.ValidationError, TypeError) as error:
        raise InvalidInput(f"{where} is malformed: {error}.") from None
    if bool(server.command) == bool(server.url):
        raise InvalidInput(f"{where} needs either a `command` or a `url`.")
    return server
