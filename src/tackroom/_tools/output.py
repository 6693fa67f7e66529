"""A turn's `output`: its JSON Schema, the words that ask for it, and the check of an answer."""

import itertools
import json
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
#: How many values, whole or broken, are looked for in the prose of one answer.
MOST_VALUES = 1000
_FENCE = re.compile(r"^[ \t]*(?:`{3,}|~{3,})[\w-]*[ \t]*\r?$", re.MULTILINE)
#: What begins like a JSON object or array, as `{name}` and `[see below]` do not.
_OPENING = re.compile(r'\{\s*["}]|\[\s*(?:[-\d"\[\]{]|true|false|null)')


class WholeAnswer(msgspec.Struct, frozen=True):
    """As `output`, a type whose value must be all of the answer, bare or in one fence.

    It is for a verdict, which a model may quote in a sentence without meaning it.
    """

    type: Any


class OutputType:
    """From a JSON Schema, or from any type that pydantic or msgspec can read."""

    def __init__(self, output: Any) -> None:
        self._whole = isinstance(output, WholeAnswer)
        output = output.type if self._whole else output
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
        """The answer as the type, or a `ValueError` that tells the model what is wrong with it.

        `structured` is what the agent gave apart from its text, and comes first.
        """
        misfits: list[Exception] = []
        if structured is not None:
            try:
                return self._validate(msgspec.json.encode(structured))
            except (ValueError, RecursionError) as error:
                misfits.append(error)
        text = text.encode(errors="replace").decode().strip().removeprefix("\ufeff")
        fitting: dict[bytes, Any] = {}
        stands_alone = False
        for candidate, alone in self._candidates(text):
            try:
                value = self._validate(candidate.encode())
                fitting[msgspec.json.encode(msgspec.json.decode(candidate), order="sorted")] = value
                stands_alone = stands_alone or alone
            except (ValueError, RecursionError) as error:
                if alone:
                    misfits.append(error)
        if len(fitting) > 1:
            raise ValueError(f"It holds {len(fitting)} different values that fit. Answer with the one that you mean.")
        if stands_alone:
            return fitting.popitem()[1]
        raise ValueError(str(misfits[0]) if misfits else f"It is not JSON: {_flaw(text)}" if text else "It is empty.")

    def _candidates(self, text: str) -> Iterator[tuple[str, bool]]:
        """Each JSON value in the text, and whether it stands alone rather than in what is left of a broken one."""
        if not _flaw(whole := _unfenced(text)):
            if self._whole:
                json.loads(whole, object_pairs_hook=_each_key_once)
            yield whole, True
            return
        for index, span in enumerate(_FENCE.split(text)):
            for candidate, alone in [(span, True)] if index % 2 and not _flaw(span) else _in_prose(span):
                if alone and self._whole:
                    raise ValueError("It has more than a JSON value. Answer with the value alone, and no other text.")
                yield candidate, alone


def _each_key_once(pairs: list[tuple[str, Any]]) -> None:
    if len(dict(pairs)) < len(pairs):
        raise ValueError("It gives a key twice. Answer with the one value that you mean.")


def _unfenced(text: str) -> str:
    """What a fence holds, where that fence is all of the text. Otherwise the text."""
    spans = _FENCE.split(text)
    return spans[1] if len(spans) == 3 and not (spans[0] + spans[2]).strip() else text


def _flaw(text: str) -> str:
    """Why the text is not one JSON value, if it is not."""
    try:
        msgspec.json.decode(text)
    except (ValueError, RecursionError) as error:
        return str(error)
    return ""


def _in_prose(text: str) -> Iterator[tuple[str, bool]]:
    # Where a broken value ends cannot be known, so all that follows its start may be a mere part of it.
    position, alone = 0, True
    for _ in range(MOST_VALUES):
        if not (opening := _OPENING.search(text, position)):
            return
        try:
            position = json.JSONDecoder().raw_decode(text, opening.start())[1]
        except (ValueError, RecursionError):
            position, alone = opening.start() + 1, False
        else:
            yield text[opening.start() : position], alone
    raise ValueError("It is not JSON, but text with a great many brackets. Answer with one value alone.")


def problems(error: "pydantic.ValidationError") -> str:
    return _listed((each["loc"], each["msg"]) for each in error.errors(include_url=False))


def _listed(found: Iterator[tuple[Any, str]]) -> str:
    return "\n".join(
        f"- {'.'.join(map(str, path)) or 'the whole value'}: {message[:LONGEST_PROBLEM]}"
        for path, message in itertools.islice(found, MOST_PROBLEMS)
    )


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
    except (TypeError, AttributeError, UnicodeError) as error:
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
