import dataclasses
import json
from typing import TypedDict

import msgspec
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tackroom
from tackroom._tools.output import OutputType
from tackroom.testing import ModelServer


class Model(pydantic.BaseModel):
    count: int


@dataclasses.dataclass
class Data:
    count: int


class Typed(TypedDict):
    count: int


class Struct(msgspec.Struct):
    count: int


SCHEMA = {"type": "object", "properties": {"count": {"$ref": "#/$defs/n"}}, "$defs": {"n": {"type": "integer"}}}


@pytest.mark.parametrize("output", [Model, Data, Typed, Struct, SCHEMA])
def test_every_kind_of_type_is_described_and_checked(output):
    kind = OutputType(output)
    assert kind.schema["type"] == "object" and '"count"' in kind.instruction()
    assert kind.parse('{"count": 3}') == ({"count": 3} if output is SCHEMA else output(count=3))
    with pytest.raises(ValueError, match="count"):
        kind.parse('{"count": "many"}')


@pytest.mark.parametrize(
    "text",
    [
        '```json\n{"count": 3}\n```',
        'Use {x}:\r\n```py\r\nx = 1\r\n```\r\nSo:\r\n```\r\n{"count": 3}\r\n```\r\nDone.',
        'Here it is: {"count": 3}.',
        '\ufeff{"count": 3}\n',
    ],
)
def test_an_answer_is_found_fenced_or_not(text):
    assert OutputType(Model).parse(text) == Model(count=3)


def test_a_structured_answer_comes_first_and_is_checked_too():
    assert OutputType(list[Struct]).parse("[]", [{"count": 1}]) == [Struct(1)]
    with pytest.raises(ValueError, match="count: Field required"):
        OutputType(Model).parse("Done.", {})


@pytest.mark.parametrize("text", ["", "no", "NaN", "[" * 100_000, "\ud800"], ids=range(5))
def test_what_is_not_json_is_said_to_be_so(text):
    with pytest.raises(ValueError, match=r"not JSON|empty"):
        OutputType(float).parse(text)


@pytest.mark.parametrize(
    "output", ["Review", 3, object(), Model(count=1), type("Plain", (), {}), {"type": "text"}, {"$ref": "#/$defs/no"}]
)
def test_a_bad_type_or_schema_is_refused_at_once(output):
    with pytest.raises(tackroom.InvalidInput, match="`output`"):
        OutputType(output)


def test_a_remote_reference_is_refused_unfetched():
    with ModelServer([]) as server, pytest.raises(tackroom.InvalidInput, match="Nothing is fetched"):
        OutputType({"items": {"$ref": f"{server.endpoint.url}/schema.json"}})


values = st.recursive(st.integers() | st.text('a`{}[]\n"') | st.booleans(), st.lists, max_leaves=5)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(values, st.sampled_from(["{}", "```json\n{}\n```", "Result:\n~~~\n{}\n~~~\nBye"]))
def test_any_value_survives_its_wrapping(value, wrapping):
    assert OutputType({}).parse(wrapping.format(json.dumps(value, indent=1))) == value
