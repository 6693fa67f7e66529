"""What the user and the project have set up for Codex, read from its files since it is needed before Codex starts."""

import contextlib
import os
import re
import sys
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from ..._driver import homes, instruction_files
from ..._driver.driver import Json
from ..._globbing import paths_in
from ..._options import Options


class Provider(Struct):
    env_key: str | None = None
    env_http_headers: dict[str, str] = {}


class Server(Struct):
    tools: Json | None = None
    bearer_token_env_var: str | None = None
    env_http_headers: dict[str, str] | None = None
    env_vars: list[Any] | None = None


class Profile(Struct):
    """Rights by path. A key such as `:workspace_roots` has a table of the paths below it."""

    extends: str | None = None
    filesystem: dict[str, str | int | dict[str, str]] = {}


class Settings(Struct):
    model_provider: str | None = None
    model_providers: dict[str, Provider] = {}
    features: Json = {}
    model_reasoning_summary: str | None = None
    mcp_servers: dict[str, Server] = {}
    mcp_optional_startup_grace_ms: int | None = None
    project_doc_fallback_filenames: list[str] = []
    project_root_markers: list[str] | None = None
    default_permissions: str | None = None
    permissions: dict[str, Profile] = {}


class Layer:
    """One folder of config."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.settings = folder, Settings()
        # Codex reports a mistake in a file that it loads, and in better words than we could.
        with contextlib.suppress(ValueError, RecursionError):
            self.settings = msgspec.convert(tomllib.loads(_text(folder / "config.toml")), Settings)
        self.rules = {file: _text(file) for file in paths_in(folder, "rules/*.rules")}


class OwnConfig:
    """`trusted` is the layers that Codex obeys in this session. Of the `untrusted`, only what narrows may count."""

    def __init__(self, options: Options, env: Mapping[str, str]) -> None:
        self.home = options.cwd / (env.get("CODEX_HOME") or homes.user_home(env) / ".codex")
        system = Path("/etc/codex")
        if sys.platform == "win32":
            system = Path(os.environ.get("PROGRAMDATA", "C:/ProgramData"), "OpenAI/Codex")
        folders = [folder / ".codex" for folder in instruction_files.repository_folders(options.cwd)]
        project = [Layer(folder) for folder in folders if folder != self.home]
        self.trusted = [Layer(system), Layer(self.home), *(project if options.project_config else ())]
        self.untrusted = [] if options.project_config else project
        self.settings = [layer.settings for layer in self.trusted]
        self.servers = {name: server for each in self.settings for name, server in each.mcp_servers.items()}
        #: The names in its `.env`, which it sets over the variables that it is given.
        self.dotenv = dict(re.findall(r"(?m)^\s*(?:export\s+)?(\w+)\s*=\s*(.*)", _text(self.home / ".env")))

    def variables(self) -> Iterator[str]:
        """Those that the provider in use and the MCP servers take their keys from."""
        chosen = next((each.model_provider for each in reversed(self.settings) if each.model_provider), "")
        for provider in (each.model_providers[chosen] for each in self.settings if chosen in each.model_providers):
            yield from filter(None, [provider.env_key, *provider.env_http_headers.values()])
        for server in self.servers.values():
            passed = (each.get("name") if isinstance(each, dict) else each for each in server.env_vars or ())
            named = server.bearer_token_env_var, *(server.env_http_headers or {}).values(), *passed
            yield from (name for name in named if isinstance(name, str))


def _text(file: Path) -> str:
    return file.read_text("utf-8-sig", "replace") if os.path.isfile(file) and os.access(file, os.R_OK) else ""
