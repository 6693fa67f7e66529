"""A turn's `output`: its JSON Schema, the words that ask for it, and the check of an answer."""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import msgspec

from .._errors import InvalidInput

if TYPE_CHECKING:
    import pydantic

Schema: TypeAlias = dict[str, Any]
#: Takes valid JSON, and returns the value or raises a `ValueError` that lists what is wrong with it.
Validate: TypeAlias = Callable[[bytes], Any]

MOST_PROBLEMS = 20
LONGEST_PROBLEM = 300
_FENCE = re.compile(r"^[ \t]*(?:`{3,}|~{3,})[\w-]*[ \t]*\r?$", re.MULTILINE)


class OutputType:
    """From a JSON Schema, or from any type that pydantic or msgspec can read."""

    def __init__(self, output: Any) -> None:
        try:
            schema, self._validate = _from_schema(output) if isinstance(output, Mapping) else _from_type(output)
        except RecursionError:
            raise InvalidInput("`output` is nested too deeply. Flatten it, or use `$ref`.") from None
        self.schema = schema

    def instruction(self) -> str:
        return (
            "When you have finished, your last message must be one JSON value that fits this JSON Schema, "
            f"with no other text:\n{msgspec.json.encode(self.schema).decode()}"
        )

    def parse(self, text: str, structured: Any = None) -> Any:
        """The answer as the type. `structured` is what the agent gave apart from its text, and comes first."""
        candidates = _candidates(text)
        if structured is not None:
            candidates = itertools.chain([msgspec.json.encode(structured)], candidates)
        misfit, malformed = None, None
        for candidate in candidates:
            try:
                msgspec.json.decode(candidate)
            except (ValueError, RecursionError) as error:
                malformed = malformed or error
                continue
            try:
                return self._validate(candidate)
            except (ValueError, RecursionError) as error:
                misfit = misfit or error
        raise ValueError(str(misfit or (f"It is not JSON: {malformed}" if text.strip() else "It is empty.")))


def problems(error: "pydantic.ValidationError") -> str:
    return _listed((each["loc"], each["msg"]) for each in error.errors(include_url=False))


def _listed(found: Iterator[tuple[Any, str]]) -> str:
    return "\n".join(
        f"- {'.'.join(map(str, path)) or 'the whole value'}: {message[:LONGEST_PROBLEM]}"
        for path, message in itertools.islice(found, MOST_PROBLEMS)
    )


def _candidates(text: str) -> Iterator[bytes]:
    """The whole text, its fenced blocks from the last, and then what its outermost brackets hold."""
    spans = [text, *reversed(_FENCE.split(text)[1::2])]
    brackets = sorted((text.find(first), text.rfind(last)) for first, last in ("{}", "[]") if first in text)
    spans += [text[start : end + 1] for start, end in brackets[:1]]
    return (span.strip().removeprefix("\ufeff").encode(errors="replace") for span in spans)


def _from_type(output: Any) -> tuple[Schema, Validate]:
    if isinstance(output, str | int | float | list | tuple):
        raise InvalidInput(f"`output` must be a type, or a JSON Schema as a dict, not {output!r:.80}.")
    try:
        if not (isinstance(output, type) and issubclass(output, msgspec.Struct)):
            return _with_pydantic(output)
    except (TypeError, NameError, AttributeError, RuntimeError):
        pass  # Before Python 3.12 pydantic refuses `typing.TypedDict`, and it knows no struct inside a list.
    try:
        return _rooted(msgspec.json.schema(output)), msgspec.json.Decoder(output).decode
    except (TypeError, NameError) as error:
        raise InvalidInput(
            f"{output!r} cannot be read from JSON. As `output`, use a Pydantic model, a dataclass, a TypedDict, "
            "a msgspec struct or a JSON Schema, with such types inside."
        ) from error


def _with_pydantic(output: Any) -> tuple[Schema, Validate]:
    import pydantic

    adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(output)

    def validate(data: bytes) -> Any:
        try:
            return adapter.validate_json(data)
        except pydantic.ValidationError as error:
            raise ValueError(problems(error)) from None

    return _rooted(adapter.json_schema()), validate


def _rooted(schema: Schema) -> Schema:
    """Model APIs want to see `"type": "object"` at the top, not a reference to it."""
    if "$ref" not in schema:
        return schema
    reference, definitions = schema["$ref"], schema["$defs"]
    name = reference.rpartition("/")[2]
    root = definitions[name]
    if msgspec.json.encode(reference) not in msgspec.json.encode(definitions):
        definitions = {key: value for key, value in definitions.items() if key != name}
    return {**root, "$defs": definitions} if definitions else dict(root)


def _from_schema(given: Mapping[str, Any]) -> tuple[Schema, Validate]:
    import jsonschema
    import referencing.jsonschema

    try:
        schema = msgspec.json.decode(msgspec.json.encode(dict(given)))
        kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
        kind.check_schema(schema)
    except jsonschema.SchemaError as error:
        raise InvalidInput(f"`output` is not a valid JSON Schema, at {error.json_path}: {error.message}.") from None
    except (TypeError, AttributeError) as error:
        raise InvalidInput(f"`output` is not a valid JSON Schema: {error}.") from None
    # With a registry of our own, which is empty, jsonschema never fetches a `$ref`.
    registry: referencing.Registry[Any] = referencing.Registry()
    dialect = referencing.jsonschema.specification_with(kind.META_SCHEMA["$schema"])
    root = dialect.create_resource(schema)
    _check_references(root, registry.resolver_with_root(root))
    validator = kind(schema, registry=registry)

    def validate(data: bytes) -> Any:
        value = msgspec.json.decode(data)
        if found := _listed((error.absolute_path, error.message) for error in validator.iter_errors(value)):
            raise ValueError(found)
        return value

    return schema, validate


def _check_references(resource: Any, resolver: Any) -> None:
    from referencing.exceptions import Unresolvable

    for key in ("$ref", "$dynamicRef"):
        if isinstance(resource.contents, dict) and isinstance(reference := resource.contents.get(key), str):
            try:
                resolver.lookup(reference)
            except (Unresolvable, ValueError):
                raise InvalidInput(
                    f"`output` refers to {reference!r}, which is not inside it. Nothing is fetched: put it in `$defs`."
                ) from None
    for part in resource.subresources():
        _check_references(part, resolver.in_subresource(part))
