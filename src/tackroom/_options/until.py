"""The check of a turn's `until`."""

from pathlib import PurePath
from typing import Any

from .._errors import InvalidInput
from . import checks
from .values import Until


def read_until(value: Any) -> Until:
    given = value if isinstance(value, Until) else Until(value)
    fields: dict[str, Any] = {}
    for name, check in (
        ("commands", _commands),
        ("rounds", _rounds),
        ("timeout", checks.positive),
        ("protect", _paths),
    ):
        try:
            fields[name] = check(getattr(given, name))
        except ValueError as error:
            raise InvalidInput(f"The {name} of `until` must be {error}.") from None
    return Until(**fields)


def _texts(value: Any) -> list[str]:
    listed = [value] if isinstance(value, str) else value
    if not isinstance(listed, list | tuple) or not all(isinstance(each, str) and each.strip() for each in listed):
        raise ValueError("text that is not empty, or a list of such")
    return list(map(checks.text, listed))


def _commands(value: Any) -> list[str]:
    if not (commands := _texts(value)):
        raise ValueError('at least one, such as "pytest -q"')
    return commands


def _rounds(value: Any) -> int:
    if type(value) is not int or value < 1:
        raise ValueError("a whole number above 0")
    return value


def _paths(value: Any) -> list[str]:
    patterns = _texts(value)
    if any(PurePath(each).anchor or each.startswith("~") or ".." in PurePath(each).parts for each in patterns):
        raise ValueError('paths inside the working folder, such as "tests/**"')
    return patterns
