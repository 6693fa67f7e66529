"""What the user has set up for Goose: where its folders are, and what its config says."""

import contextlib
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct, field

from ..._driver import homes
from ..._driver.driver import Json
from ..._errors import InvalidInput

T = TypeVar("T")

HINT_FILES = (".goosehints", "AGENTS.md")
#: A provider's variables start with its name, but for these.
_PREFIXES = {
    "alibaba": "DASHSCOPE",
    "custom_deepseek": "DEEPSEEK",
    "custom_tensorix": "TENSORIX",
    "fireworks-ai": "FIREWORKS",
    "huggingface": "HF",
    "iflytek": "SPARK",
    "iflytek_astron": "ASTRON",
    "opencode_go": "OPENCODE",
    "opencode_zen": "OPENCODE",
    "saladcloud": "SALAD_CLOUD",
    "scaleway": "SCW",
    "vercel_ai_gateway": "AI_GATEWAY",
    "zai": "ZHIPU",
}


class _Extension(Struct):
    type: str = ""
    name: str | None = None
    env_keys: list[str] | None = None


class _Settings(Struct):
    active_provider: str | None = None
    provider: str | None = field(default=None, name="GOOSE_PROVIDER")
    hint_files: Any = field(default=None, name="CONTEXT_FILE_NAMES")
    extensions: dict[str, _Extension] | None = None


class _Permissions(Struct):
    never_allow: list[str] = []


class _Variable(Struct):
    name: str


class _Provider(Struct):
    api_key_env: str | None = None
    env_vars: list[_Variable] | None = None


def folders(env: Mapping[str, str]) -> dict[str, Path]:
    """Goose's folders, by the names that they have below GOOSE_PATH_ROOT."""
    if (root := Path(env.get("GOOSE_PATH_ROOT", ""))).is_absolute():
        return {name: root / name for name in ("config", "data", "state", ".agents")}
    home = homes.user_home(env)
    if sys.platform == "win32":
        own = Path(env.get("APPDATA") or home / "AppData/Roaming", "Block/goose")
        return {"config": own / "config", "data": own / "data", "state": own / "data", ".agents": home / ".agents"}
    usual = {"config": ".config", "data": ".local/share", "state": ".local/state"}
    found = {name: Path(env.get(f"XDG_{name.upper()}_HOME") or home / usual[name], "goose") for name in usual}
    return found | {".agents": home / ".agents"}


def server_key(name: str) -> str:
    """What Goose makes of an MCP server's name, to put before those of its tools."""
    return re.sub(r"[^a-z0-9_-]", "_", "".join(name.split()).lower())


class OwnConfig:
    def __init__(self, env: Mapping[str, str]) -> None:
        self.folders = folders(env)
        config = self.folders["config"]
        #: All of `config.yaml`.
        self.whole = _read(config / "config.yaml", Json)
        settings = _read(config / "config.yaml", _Settings)
        self.provider = env.get("GOOSE_PROVIDER") or settings.active_provider or settings.provider or ""
        self._extensions = settings.extensions or {}
        #: The tools that the user never allows.
        self.forbidden = (
            _read(config / "permission.yaml", dict[str, _Permissions]).get("user", _Permissions()).never_allow
        )
        self.hint_files = list(HINT_FILES)
        with contextlib.suppress(msgspec.DecodeError):  # Goose too falls back on its usual names.
            named = env.get("CONTEXT_FILE_NAMES")
            self.hint_files = msgspec.convert(msgspec.json.decode(named) if named else settings.hint_files, list[str])

    def servers(self) -> list[str]:
        mcp = ("stdio", "streamable_http")
        return [each.name or key for key, each in self._extensions.items() if each.type in mcp]

    def variables(self, among: Mapping[str, str]) -> Iterator[str]:
        """Those that the provider in use and the extensions take their keys from."""
        prefix = _PREFIXES.get(self.provider, self.provider.upper())
        yield from (name for name in among if prefix and name.startswith(f"{prefix}_"))
        yield from (name for each in self._extensions.values() for name in each.env_keys or ())
        with contextlib.suppress(OSError, msgspec.DecodeError):
            file = self.folders["config"] / "custom_providers" / f"{self.provider}.json"
            custom = msgspec.json.decode(file.read_bytes(), type=_Provider)
            yield from filter(None, [custom.api_key_env, *(each.name for each in custom.env_vars or ())])


def _read(file: Path, type: type[T]) -> T:
    try:
        return msgspec.convert((msgspec.yaml.decode(file.read_bytes()) if file.is_file() else None) or {}, type)
    except (OSError, msgspec.DecodeError) as error:
        raise InvalidInput(f"Cannot read {file}: {' '.join(str(error).split())}. Correct it.") from None
