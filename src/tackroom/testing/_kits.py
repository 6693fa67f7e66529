"""The agents' kits. A request is matched by the tools it declares, never by its sender."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from .._agents import registry
from .._driver.kit import Kit
from ._request import Tool

#: A tool's name, then its names for the step's fields, in the step's order.
Shape = Sequence[str]


@functools.cache
def kits() -> list[Kit]:
    return [spec.kit for spec in registry.drivable()]


def declared(shape: Shape, tools: Sequence[Tool]) -> Tool | None:
    name, *arguments = shape
    fitting = (t for t in tools if t.name == name and set(arguments) <= set(t.schema.get("properties", ())))
    return next(fitting, None)


def best_fit(api: str, tools: Sequence[Tool]) -> Kit:
    """The whole kit is taken, so that a tool which was taken away can still be called by its usual name."""
    return max(
        kits(),
        key=lambda kit: (
            sum(declared(shape, tools) is not None for shape in kit.tools.values()),
            kit.assumed_on == api,
        ),
    )
