"""For agents that keep their settings in layers of JSON or in TOML, and their variables in `.env` files."""

import re
from pathlib import Path
from typing import Any

import msgspec

from .driver import Json


def lookup(settings: Json, path: str) -> Any:
    """The value at a dotted path, or `None`."""
    value: Any = settings
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


def strings(settings: Json, path: str) -> list[str]:
    """A setting that is a string or a list of them."""
    value = lookup(settings, path)
    return [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, str) and each]


def merged(below: Json, above: Json) -> Json:
    """Tables are merged and lists are joined. Anything else replaces what is below it."""

    def both(first: Any, second: Any) -> Any:
        if isinstance(first, dict) and isinstance(second, dict):
            return merged(first, second)
        return first + second if isinstance(first, list) and isinstance(second, list) else second

    return below | {key: both(below.get(key), value) for key, value in above.items()}


def variables_named(settings: Json) -> list[str]:
    """Those that stand in its values as `$NAME` or `${NAME}`."""
    return re.findall(r"\$\{?(\w+)", msgspec.json.encode(settings).decode())


def read_variables(file: Path) -> dict[str, str]:
    """What a `.env` file sets, taken literally as Node's `dotenv` takes it."""
    if not file.is_file():
        return {}
    from io import StringIO

    from dotenv.parser import parse_stream

    bindings = parse_stream(StringIO(file.read_text("utf-8-sig", "replace")))
    return {each.key: each.value for each in bindings if each.key and each.value is not None}


def toml(value: object) -> str:
    """One value as TOML, on one line."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{toml(key)} = {toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(toml, value)) + "]"
    return msgspec.json.encode(value).decode().replace("\x7f", "\\u007f")
