"""A page as keyed parts, so that an update carries only those that the browser does not have yet.

Each answer names a *view*: the digests of its parts. The browser sends that name with its next request, and gets an
empty `<template data-same="KEY">` for each part that is unchanged. With an unknown view, it gets everything.
"""

import hashlib
import re
import secrets
import threading
from collections import OrderedDict
from collections.abc import Callable, Mapping

from markupsafe import Markup, escape

#: How many views are remembered. An open tab needs one.
MOST_VIEWS = 64
_FIRST_TAG = re.compile(r"\s*<[\w-]+")
# Text is escaped before it gets here, so only `Parts.part` can have written this.
_PLACE = re.compile(r"<part (\w+)>")


class Views:
    """The views that were last sent."""

    def __init__(self) -> None:
        self._views: OrderedDict[str, Mapping[str, str]] = OrderedDict()
        self._lock = threading.Lock()

    def take(self, name: str) -> Mapping[str, str]:
        with self._lock:
            return self._views.pop(name, {})

    def keep(self, digests: Mapping[str, str]) -> str:
        name = secrets.token_hex(8)
        with self._lock:
            self._views[name] = digests
            while len(self._views) > MOST_VIEWS:
                self._views.popitem(last=False)
        return name


class Parts:
    """The parts of one answer, for a browser that `had` these digests."""

    def __init__(self, had: Mapping[str, str]) -> None:
        self.digests: dict[str, str] = {}
        self._had = had
        self._html: dict[str, str] = {}

    def has(self, key: str, version: object) -> bool:
        """Whether the browser has this version of the part, so that its data need not be read."""
        return self._had.get(key) == _digest(key, repr(version))

    def part(self, key: str, version: object = None, *, caller: Callable[[], str]) -> Markup:
        """For `{% call part(key) %}` around one element, whose id becomes the key.

        With a `version`, which must change whenever the element would, an unchanged part is not even rendered.
        """
        html = "" if version is not None and self.has(key, version) else str(caller())
        digest = self.digests[key] = _digest(key, html if version is None else repr(version))
        if self._had.get(key) == digest:
            self._html[digest] = f'<template data-same="{escape(key)}"></template>'
        else:
            self._html[digest] = _FIRST_TAG.sub(lambda tag: f'{tag[0]} id="{escape(key)}"', html, count=1)
        return Markup(f"<part {digest}>")

    def fill(self, html: str) -> str:
        """Put the parts in their places."""
        return _PLACE.sub(lambda place: self.fill(self._html[place[1]]), html)


def _digest(key: str, text: str) -> str:
    return hashlib.blake2b(f"{key}\0{text}".encode(errors="replace"), digest_size=12).hexdigest()
