"""Makes a tool of a Python function, from its annotations and its docstring."""

import functools
import inspect
import types
import typing
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec.structs import replace

from .._callbacks import call
from .._errors import InvalidInput, ToolError
from .._options import Tool
from .output import problems
from .tool import NAME, SchemaTool

_SCALARS = (str, int, float, bool, types.NoneType)


def name_if_plain(function: Callable[..., Any]) -> str | None:
    """The name of its tool, if it takes only JSON's own types, so that `from_function` cannot refuse it."""
    if isinstance(function, SchemaTool):
        return function.name
    if isinstance(function, Tool):
        return name_if_plain(function.function)
    if not (inspect.isfunction(function) or inspect.ismethod(function)) or not NAME.fullmatch(function.__name__):
        return None
    try:
        parameters = _parameters(function, function)
    except Exception:
        return None
    defaults = (each.default for each in parameters if each.default is not each.empty)
    plain = all(_is_plain(each.annotation) for each in parameters) and all(type(each) in _SCALARS for each in defaults)
    return function.__name__ if plain else None


def _is_plain(annotation: Any) -> bool:
    origin, inner = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Literal:
        return bool(inner) and all(type(each) in (str, int) for each in inner)
    if origin in (typing.Union, types.UnionType) or (origin, len(inner)) in ((list, 1), (dict, 2)):
        return all(map(_is_plain, inner))
    return any(annotation is each for each in (*_SCALARS, list, dict, Any))


def from_function(function: Callable[..., Any]) -> SchemaTool:
    import pydantic

    if isinstance(function, Tool):
        return replace(from_function(function.function), approve=function.approve, read_only=function.read_only)
    inner = function
    while isinstance(inner, functools.partial):
        inner = inner.func
    name = getattr(function, "__name__", None) or getattr(inner, "__name__", type(inner).__name__)
    description, documented = _read_docstring(inspect.getdoc(inner) or "")
    try:
        parameters = _parameters(function, inner)
        # A parameter may have a name that a pydantic field cannot, such as `schema` or `_id`.
        fields: dict[str, Any] = {
            f"p{index}": (
                typing.Annotated[each.annotation, pydantic.Field(alias=each.name)],
                ... if each.default is each.empty else each.default,
            )
            for index, each in enumerate(parameters)
        }
        model = pydantic.create_model(name, __config__=pydantic.ConfigDict(extra="forbid"), **fields)
        schema = model.model_json_schema()
    except (TypeError, ValueError, NameError, pydantic.PydanticUserError) as error:
        reason = str(error).partition("\n")[0].partition(". Set ")[0].rstrip(".")
        raise InvalidInput(f"The function {name} cannot be a tool: {reason}. Give it plain JSON types.") from error
    for key, entry in schema["properties"].items():
        entry.pop("title", None)
        if key in documented:
            entry.setdefault("description", documented[key])
    del schema["title"]

    async def run(_: str, arguments: dict[str, Any]) -> Any:
        try:
            checked = model.model_validate_json(msgspec.json.encode(arguments))
        except pydantic.ValidationError as error:
            raise ToolError(f"Wrong arguments for {name}:\n{problems(error)}") from None
        values = [(each, getattr(checked, field)) for each, field in zip(parameters, fields, strict=True)]
        positional = [value for each, value in values if each.kind is each.POSITIONAL_ONLY]
        named = {each.name: value for each, value in values if each.kind is not each.POSITIONAL_ONLY}
        return await call(function, *positional, **named)

    return SchemaTool(name, description or name, schema, run)


def _parameters(function: Callable[..., Any], inner: Callable[..., Any]) -> list[inspect.Parameter]:
    """Those that the agent gives: not `*args` or `**kwargs`, nor what a `partial` has fixed."""
    if inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner):
        raise TypeError("it yields, and a tool has one result")
    fixed = function.keywords if isinstance(function, functools.partial) else {}
    return [
        each.replace(annotation=Any) if each.annotation is each.empty else each
        for each in inspect.signature(function, eval_str=True).parameters.values()
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD) and each.name not in fixed
    ]


def _read_docstring(text: str) -> tuple[str, dict[str, str]]:
    """The whole text, and what it says of each parameter in the Google, NumPy or Sphinx style."""
    if "\n" not in text:
        return text, {}
    import griffe

    return text, {
        parameter.name: parameter.description
        for parse in (griffe.parse_google, griffe.parse_numpy, griffe.parse_sphinx)
        for section in parse(griffe.Docstring(text), warnings=False)
        if isinstance(section, griffe.DocstringSectionParameters)
        for parameter in section.value
    }
