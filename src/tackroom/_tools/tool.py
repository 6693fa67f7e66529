"""A tool as the server sees it, whatever it was made from."""

import re
from collections.abc import Awaitable, Callable
from typing import Any

from msgspec import Struct

from .._errors import InvalidInput

NAME = re.compile(r"[\w-]{1,64}", re.ASCII)


class SchemaTool(Struct, frozen=True):
    """A tool with a ready JSON Schema, which `tools=` takes as it is. Nothing validates its arguments.

    `run` gets the id of the `ToolCall` event and the arguments. It returns text, an `Image`, a list of those two, or
    any other value, which is sent as JSON.
    """

    name: str
    description: str
    schema: dict[str, Any]
    run: Callable[[str, dict[str, Any]], Awaitable[Any]]
    approve: bool = False
    read_only: bool = False

    def __post_init__(self) -> None:
        if not NAME.fullmatch(self.name):
            raise InvalidInput(
                f"{self.name!r} cannot be a tool's name. Use a function named in up to 64 letters, digits and _."
            )

    def __call__(self, id: str, arguments: dict[str, Any]) -> Awaitable[Any]:
        return self.run(id, arguments)
