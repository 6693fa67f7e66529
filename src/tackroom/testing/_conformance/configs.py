"""Config files in the agents' own formats. Every agent is given those of all, since several read each other's."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from ..._driver.kit import Files, Kit
from .._kits import kits


def of_every_agent(part: Callable[[Kit], Files]) -> Files:
    return merged(map(part, kits()))


def merged(sets: Iterable[Files]) -> Files:
    """Where two have a file of one name, it gets the content of both."""
    files: dict[str, Any] = {}
    for each in sets:
        files = _both(files, each)
    return files


def _both(first: Any, second: Any) -> Any:
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        return {**first, **{key: _both(first[key], value) if key in first else value for key, value in second.items()}}
    # Only the text of a whole file has line breaks.
    joins = isinstance(first, list) or (isinstance(first, str) and first.endswith("\n"))
    return first + second if joins and first != second else second


def plant(folder: Path, files: Files) -> dict[Path, bytes]:
    planted = {}
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        planted[path] = (content if isinstance(content, str) else json.dumps(content, indent=2)).encode()
        path.write_bytes(planted[path])
    return planted
