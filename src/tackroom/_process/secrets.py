"""Keeps keys out of errors and recordings."""

import json
import re
from collections.abc import Iterable, Mapping

MASK = "***"
#: Anything shorter is a word like "true" or "none", and masking it would garble ordinary text.
SHORTEST = 6
_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSW|CREDENTIAL|AUTHORIZATION|COOKIE|(?:^|_)(?:PAT|AUTH)$", re.IGNORECASE)


def is_secret(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


class Secrets:
    """The values that must not be shown."""

    def __init__(self) -> None:
        self._values: list[str] = []

    def add(self, values: Iterable[str]) -> None:
        found = {part for value in values for part in (value, value.removeprefix("Bearer ")) if len(part) >= SHORTEST}
        valid = [value.encode(errors="replace").decode() for value in found]
        found |= {json.dumps(value, ensure_ascii=escaped)[1:-1] for value in valid for escaped in (False, True)}
        self._values = sorted(found.union(self._values), key=len, reverse=True)

    def add_named(self, variables: Mapping[str, str]) -> None:
        """Add the values whose names suggest a secret. A number is a limit, such as MAX_OUTPUT_TOKENS."""
        self.add(value for name, value in variables.items() if is_secret(name) and not value.isdigit())

    def mask(self, text: str) -> str:
        for value in self._values:
            text = text.replace(value, MASK)
        return text

    def unfinished_at(self, text: str) -> int:
        """From where the text's end could be the start of a value. That is its length if it could not."""
        first = len(text)
        for value in self._values:
            at = max(0, len(text) - len(value) + 1)
            while 0 <= (at := text.find(value[0], at)) < first:
                first, at = at if value.startswith(text[at:]) else first, at + 1
        return first
