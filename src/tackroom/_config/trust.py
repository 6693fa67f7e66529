"""Which projects' files the user has accepted. Any change to the content takes the trust away."""

import hashlib
import os
from pathlib import Path
from typing import Any

import msgspec

from .._errors import InvalidInput
from .._options import OPTIONS
from .files import LARGEST, Config

#: All that a file may set before it is trusted. None of these runs a program or sends anything elsewhere, and
#: deny rules only add to the user's.
HARMLESS = ("agent", "deny", *(name for name, option in OPTIONS.items() if option.harmless))
VERSION = 1


class _Record(msgspec.Struct):
    version: int
    path: str
    sha256: str


def _record_of(path: Path) -> Path:
    """One record for each file, so that two commands at once lose nothing."""
    import platformdirs

    name = hashlib.sha256(os.fsencode(path.parent.resolve())).hexdigest()
    return platformdirs.user_data_path("tackroom", appauthor=False) / "trusted" / f"{name}.json"


def mcp_files(config: Config) -> list[Path]:
    """The files that it names. They hold commands too, so the trust covers their content."""
    named = (table.get("mcp_servers") for table in (config.settings, *config.agents.values()))
    return [Path(path) for path in dict.fromkeys(each for each in named if isinstance(each, str))]


def _digest(config: Config) -> str:
    digest = hashlib.sha256(config.text.encode())
    for path in mcp_files(config):
        try:
            with path.open("rb") as file:
                digest.update(hashlib.sha256(file.read(LARGEST + 1)).digest())
        except OSError as error:
            raise InvalidInput(f"{config.path} names {path}, which cannot be read: {error.strerror}.") from None
    return digest.hexdigest()


def is_trusted(config: Config) -> bool:
    try:
        record = msgspec.json.decode(_record_of(config.path).read_bytes(), type=_Record)
        return record.version == VERSION and record.sha256 == _digest(config)
    except (OSError, msgspec.DecodeError, InvalidInput):
        return False


def accept(config: Config) -> None:
    record = _Record(VERSION, os.fsencode(config.path).decode(errors="replace"), _digest(config))
    path = _record_of(config.path)
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.write_bytes(msgspec.json.encode(record))


def revoke(path: Path) -> None:
    _record_of(path).unlink(missing_ok=True)


def needing_trust(config: Config) -> dict[str, Any]:
    """The settings that take effect only once the file is trusted, by their full keys."""
    tables = {"": config.settings} | {f"agents.{id}.": table for id, table in config.agents.items()}
    return {at + key: value for at, table in tables.items() for key, value in table.items() if key not in HARMLESS}


def harmless_part(config: Config) -> Config:
    def kept(table: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in table.items() if key in HARMLESS}

    agents = {id: kept(table) for id, table in config.agents.items() if "command" not in table}
    return Config(config.path, config.text, kept(config.settings), agents)
