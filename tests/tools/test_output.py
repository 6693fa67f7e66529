import dataclasses
import json
from typing import TypedDict

import msgspec
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tackroom
from tackroom._tools.output import OutputType, WholeAnswer
from tackroom.testing import FakeAgent, ModelServer, Ramble, Say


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


@pytest.mark.parametrize(
    "text",
    [
        '```json\n{"count": 1}\n```\nOr rather:\n```json\n{"count": 2}\n```',
        'It is {"count": 1}, and not:\n```json\n{"count": 2}\n```',
        'One of [{"count": 1} or {"count": 2}]',
        '{"parts": [{"count": 1}, {"cou',
    ],
)
def test_rival_values_and_the_parts_of_a_broken_one_are_no_answer(text):
    with pytest.raises(ValueError, match=r"different values|not JSON"):
        OutputType(Model).parse(text)


prose = st.sampled_from(
    ["", "So ", " [yet] ", " {x} ", ' a "quote ', "} ]", " [1] ", ' {"other": {"count": 9}} ', "\n"]
)
quotations = st.tuples(prose, st.integers(0, 2), st.sampled_from(["{}", "`{}`", "\n```json\n{}\n```\n"]), st.booleans())


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(quotations, max_size=4))
def test_a_value_is_taken_out_of_prose_only_where_no_other_fits(quoted):
    text = "Well: " + "".join(
        words + wrapping.format(json.dumps({"count": count}, indent=1 if indented else None))
        for words, count, wrapping, indented in quoted
    )
    counts = {count for _, count, _, _ in quoted}
    if len(counts) == 1:
        assert OutputType(Model).parse(text) == Model(count=counts.pop())
    else:
        with pytest.raises(ValueError, match="different values" if counts else "not JSON"):
            OutputType(Model).parse(text)
    with pytest.raises(ValueError, match=r"value alone|not JSON"):
        OutputType(WholeAnswer(Model)).parse(text)


@pytest.mark.parametrize("text", ['{"count": 3}', '\n```json\r\n{"count": 3}\r\n```\n'])
def test_a_whole_answer_is_bare_or_fenced(text):
    assert OutputType(WholeAnswer(Model)).parse(text) == Model(count=3)


@pytest.mark.slow
async def test_a_model_that_wavers_is_asked_again():
    wavering = Say('```json\n{"count": 1}\n```\nOr:\n```json\n{"count": 2}\n```')
    fake = FakeAgent([wavering, Ramble([{"count": 3}, {"count": 4}]), Ramble([{"count": 5}])])
    assert (await tackroom.run(fake, "Count", output=Model)).output == Model(count=5)
    assert all("2 different values" in prompt for prompt in fake.prompts[1:]) and len(fake.prompts) == 3
