"""Reads `mcp_servers`: a mapping in the usual `mcpServers` shape, or a file as the agents and editors write it."""

import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from .._errors import InvalidInput, suggestion
from .values import TOOL_SERVER, McpServer

LARGEST_FILE = 2**20
_TYPES = ("stdio", "local", "http", "streamablehttp", "sse")
#: These only describe a server, or approve its calls ahead, which is the policy's to do.
_IGNORED = (
    *("alwaysAllow", "autoApprove", "trust", "alwaysLoad"),
    *("description", "name", "version", "gallery", "dev", "watchPaths"),
)
#: Cline and Roo give a `timeout` in seconds, up to this many. Claude Code and Gemini give milliseconds.
_MOST_SECONDS = 3600
_IN_FOLDER = "import os, sys; os.chdir(sys.argv[1]); os.execvp(sys.argv[2], sys.argv[2:])"


class _Entry(Struct, rename="camel"):
    type: str | None = None
    transport_type: str | None = None
    command: str | None = None
    args: list[str] = []
    env: dict[str, str | int | None] = {}
    cwd: str | None = None
    url: str | None = None
    http_url: str | None = None
    server_url: str | None = None
    headers: dict[str, str] = {}
    timeout: float | None = None
    disabled: bool = False
    enabled: bool = True
    disabled_tools: list[str] = []
    exclude_tools: list[str] = []
    #: Copilot's list of the tools to offer.
    tools: list[str] = msgspec.field(default_factory=lambda: ["*"])


def read_servers(value: Any) -> dict[str, McpServer]:
    where, file = "mcp_servers", None
    if isinstance(value, str | os.PathLike):
        where, file = os.fspath(value), Path(value).expanduser().absolute()
        value = _load(file)
    if isinstance(value, Mapping):
        # VS Code's file has `servers`, which could also be the name of one.
        of_vs_code = isinstance(inner := value.get("servers"), Mapping) and not {"command", "url"} & inner.keys()
        value = value.get("mcpServers", inner if of_vs_code else value)
    if not isinstance(value, Mapping):
        raise InvalidInput(f'{where} must map names to servers, such as {{"docs": {{"url": "http://..."}}}}.')
    servers = {name: _server(f"{where}: the server {name!r}", name, entry, file) for name, entry in value.items()}
    return {name: server for name, server in servers.items() if server}


def _load(path: Path) -> Any:
    import json

    from .._jsonc import without_comments

    try:
        if path.stat().st_size > LARGEST_FILE:
            raise InvalidInput(f"{path} is over the limit of 1 MiB for an MCP config.")
        return json.loads(without_comments(path.read_text("utf-8-sig")))
    except OSError as error:
        raise InvalidInput(f"Cannot read the MCP config {path}: {error.strerror}.") from None
    except json.JSONDecodeError as error:
        raise InvalidInput(f"{path}, line {error.lineno}: not valid JSON ({error.msg}).") from None
    except (UnicodeError, RecursionError):
        raise InvalidInput(f"{path} is not JSON that can be read. Save it as UTF-8.") from None


def _project(file: Path) -> Path:
    """The folder that the file describes: `.vscode/mcp.json` is about the one above."""
    return file.parent.parent if file.parent.name in (".vscode", ".cursor", ".roo") else file.parent


def _expand(file: Path, value: Any) -> Any:
    """Fill in `${NAME}`, `${NAME:-default}`, `${env:NAME}` and the editors' folders."""
    known = {"workspaceFolder": str(_project(file)), "userHome": str(Path.home()), **os.environ}

    def variable(match: re.Match[str]) -> str:
        kind, name, default = match.groups()
        if kind == "input":
            raise InvalidInput(f"{file} has an editor ask for {match[0]}. Write ${{env:NAME}} in its place.")
        if default is None and name not in known:
            raise InvalidInput(f"{file} uses the variable {name}, which is not set.")
        return known.get(name) or default or ""

    if isinstance(value, list):
        return [_expand(file, item) for item in value]
    if isinstance(value, dict):
        return {key: _expand(file, item) for key, item in value.items()}
    pattern = r"\$\{(?:(env|input):(?!-))?([\w.-]+?)(?::-([^}]*))?\}"
    return re.sub(pattern, variable, value) if isinstance(value, str) else value


def _server(where: str, name: object, given: Any, file: Path | None) -> McpServer | None:
    """`None` for one that is switched off."""
    if isinstance(given, McpServer):
        return given
    if not isinstance(given, Mapping):
        raise InvalidInput(f"{where} must be a mapping with a `command` or a `url`.")
    if given.get("disabled") is True or given.get("enabled") is False:
        return None
    if name == TOOL_SERVER or not re.fullmatch(r"[A-Za-z0-9][\w-]*", str(name), re.ASCII):
        raise InvalidInput(f"{where} needs another name: letters, digits, - and _, and not {TOOL_SERVER!r}.")
    keys = _Entry.__struct_encode_fields__
    for key in given:
        if key not in (*keys, *_IGNORED):
            raise InvalidInput(f"{where} has the unknown key {key!r}. {suggestion(str(key), keys)}")
    try:
        plain = msgspec.to_builtins(dict(given), enc_hook=os.fspath)
        entry = msgspec.convert(_expand(file, plain) if file else plain, _Entry)
    except InvalidInput:
        raise
    except (msgspec.ValidationError, TypeError, RecursionError) as error:
        raise InvalidInput(f"{where} is malformed: {error}.") from None
    if (kind := re.sub(r"[\s_-]", "", entry.type or entry.transport_type or "stdio").lower()) not in _TYPES:
        raise InvalidInput(f"{where} has the type {entry.type!r}. Choose from: stdio, http, sse.")
    url = entry.url or entry.http_url or entry.server_url
    if bool(entry.command) == bool(url):
        raise InvalidInput(f"{where} needs either a `command` or a `url`.")
    if "*" not in entry.tools:
        raise InvalidInput(f"{where} lists the `tools` to keep. Name those to refuse in `disabledTools` instead.")
    command, args = entry.command, entry.args
    if command and entry.cwd:
        folder = (_project(file) if file else Path.cwd()) / os.path.expanduser(entry.cwd)
        if not folder.is_dir():
            raise InvalidInput(f"{where} is to run in {folder}, which is not a folder.")
        command, args = sys.executable, ["-I", "-S", "-c", _IN_FOLDER, str(folder), command, *args]
    return McpServer(
        command,
        args,
        {key: str(value) for key, value in entry.env.items() if value is not None},
        url,
        entry.headers,
        sse=kind == "sse",
        timeout=entry.timeout and (entry.timeout / 1000 if entry.timeout > _MOST_SECONDS else entry.timeout),
        disabled_tools=[*entry.disabled_tools, *entry.exclude_tools],
    )
