"""Finds and reads `tackroom.toml`. A mistake in it is reported with its file, line and key."""

import os
import re
import stat
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct

from .._errors import InvalidInput, suggestion
from .settings import FOR_ALL, FOR_AN_AGENT, Check

NAME = "tackroom.toml"
LARGEST = 2**20


class Config(Struct, frozen=True):
    """One file, checked. `settings` are its top-level keys, and `agents` its `[agents.ID]` tables."""

    path: Path
    text: str
    settings: dict[str, Any]
    agents: dict[str, dict[str, Any]]

    def mistake(self, keys: tuple[str, ...], problem: str) -> InvalidInput:
        line = _line_of(self.text, keys)
        return InvalidInput(f"{self.path}{f', line {line}' if line else ''}, `{'.'.join(keys)}`: {problem}")


def user_file() -> Path:
    import platformdirs

    return platformdirs.user_config_path("tackroom", appauthor=False) / NAME


def project_file(cwd: Path) -> Path | None:
    """The nearest one, from `cwd` up to the top of its git repository."""
    folders = [cwd, *cwd.parents]
    top = next((index for index, folder in enumerate(folders) if _is_repository(folder)), 0)
    found = (folder / NAME for folder in folders[: top + 1] if os.path.isfile(folder / NAME))
    return next((path for path in found if path.resolve() != user_file().resolve()), None)


def _is_repository(folder: Path) -> bool:
    """While a sandbox is at work below the top, it keeps an empty, sticky folder there in the place of `.git`."""
    git = folder / ".git"
    return os.path.exists(git) and (os.path.exists(git / "HEAD") or not git.stat().st_mode & stat.S_ISVTX)


def parse(path: Path) -> tuple[Config, dict[str, Any]] | None:
    """An empty `Config` for reporting mistakes, and the document. `None` where there is no such file."""
    try:
        with path.open("rb") as file:
            data = file.read(LARGEST + 1)
        if len(data) > LARGEST:
            raise InvalidInput(f"{path} is over the limit of 1 MiB for a config file.")
        text = data.decode("utf-8-sig")
        document = tomllib.loads(text)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise InvalidInput(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InvalidInput(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise InvalidInput(f"{path} is nested too deeply to be a config file.") from None
    except tomllib.TOMLDecodeError as error:
        raise _not_toml(path, text, str(error)) from None
    return Config(path, text, {}, {}), document


def read(path: Path) -> Config | None:
    if (parsed := parse(path)) is None:
        return None
    config, document = parsed
    config.settings.update(_table(config, (), document, {**FOR_ALL, "agents": _tables}))
    for id, table in config.settings.pop("agents", {}).items():
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", id, re.ASCII):
            raise config.mistake(("agents", id), "An id has only letters, digits, dots, - and _.")
        config.agents[id] = _table(config, ("agents", id), table, FOR_AN_AGENT)
    return config


def _tables(value: Any, _: Path) -> Any:
    if not isinstance(value, dict) or not all(isinstance(table, dict) for table in value.values()):
        raise InvalidInput("Each agent has a table, such as [agents.claude]. To choose one, use `agent`.")
    return value


def _spelling(key: str) -> str:
    return key.strip(" \t\"'").lower().replace("-", "_")


def _table(config: Config, at: tuple[str, ...], table: dict[str, Any], checks: Mapping[str, Check]) -> dict[str, Any]:
    checked: dict[str, Any] = {}
    for written, value in table.items():
        key = _spelling(written)
        try:
            if key in checked:
                raise InvalidInput("This is set twice.")
            if key in checks:
                checked[key] = checks[key](value, config.path.parent)
            elif key in FOR_AN_AGENT:
                raise InvalidInput("This belongs in one agent's table, such as [agents.claude].")
            elif key in FOR_ALL:
                raise InvalidInput("This belongs at the top of the file, before any [table].")
            elif key == "api_key":
                raise InvalidInput("A key does not belong in a file. Put it in the variable TACKROOM_API_KEY.")
            else:
                raise InvalidInput(f"There is no such setting. {suggestion(key, checks)}")
        except InvalidInput as error:
            raise config.mistake((*at, written), str(error)) from None
    return checked


def _not_toml(path: Path, text: str, message: str) -> InvalidInput:
    problem, _, place = message.partition(" (at ")
    lines = text.rstrip().split("\n")
    number = min(int(found[1]) if (found := re.match(r"line (\d+)", place)) else len(lines), len(lines))
    key = re.match(r"\s*([\w.-]+)\s*[=:]", lines[number - 1])
    hint = " Text needs double quotes." if problem == "Invalid value" else ""
    return InvalidInput(f"{path}, line {number}{f', `{key[1]}`' if key else ''}: This is not TOML ({problem}).{hint}")


def _line_of(text: str, keys: tuple[str, ...]) -> int | None:
    """tomllib keeps no positions, so this finds the first line that spells out the most of the key."""
    wanted = [_spelling(part) for part in ".".join(keys).split(".")]
    table: list[str] = []
    best, longest = None, 0
    for number, line in enumerate(text.split("\n"), 1):
        if header := re.match(r"\s*\[+([^\]]+)\]", line):
            here = table = [_spelling(part) for part in header[1].split(".")]
        elif "=" in line:
            here = table + [_spelling(part) for part in line.partition("=")[0].split(".")]
        else:
            continue
        shared = min(len(here), len(wanted))
        if here[:shared] == wanted[:shared] and shared > longest:
            best, longest = number, shared
    return best
