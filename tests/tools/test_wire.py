from decimal import Decimal
from typing import Annotated, Any, Literal

import jsonschema_rs
import pytest
from pydantic import BaseModel, Field, create_model

from toolrail import SetupError, Tool, tool
from toolrail.tools import InvalidArguments, output_format, wire_definitions

PLACEHOLDER = r"^\[[A-Z]+_[a-z0-9]{8}\]$"
STRING = {"type": "string"}


def from_schema(schema, name="t", **options):
    definition = {"name": name, "input_schema": schema}
    return Tool.from_schema(definition, lambda ctx, arguments: None, effect="read", **options)


def fields(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def fits(schema, value):
    return jsonschema_rs.is_valid(schema, value, validate_formats=True)


class Category(BaseModel):
    name: str
    children: list["Category"] = []


@pytest.mark.parametrize("strict", [False, True])
async def test_a_root_one_of_is_sent_as_a_plain_object_and_checked_locally(send, strict):
    item = from_schema({"oneOf": [fields(id=STRING), fields(email=STRING)]}, strict=strict)
    await send(tools=wire_definitions([from_schema(fields(a=STRING), "good"), item]))
    sent = item.definition["input_schema"]
    assert sent["properties"] == {"id": STRING, "email": STRING}
    assert sent["description"] == "Give exactly one of these sets of fields: id | email."
    assert item.validate({"id": "1"}).values == {"id": "1"}
    with pytest.raises(InvalidArguments, match="`id` is required, or `email` is required"):
        item.validate({})
    with pytest.raises(InvalidArguments, match="exactly one"):
        item.validate({"id": "1", "email": "a"})


async def test_a_root_all_of_is_merged(send):
    item = from_schema({"allOf": [{"$ref": "#/$defs/A"}, fields(b=STRING)], "$defs": {"A": fields(a=STRING)}})
    await send(tools=[item.definition])
    sent = item.definition["input_schema"]
    assert (sent["properties"], sorted(sent["required"])) == ({"a": STRING, "b": STRING}, ["a", "b"])


async def test_references_never_dangle_or_recurse_for_ever(send):
    tree = {"name": "a", "children": [{"name": "b", "children": [{"name": "c", "children": []}]}]}

    @tool(effect="read")
    def typed(root: Annotated[Category, Field(description="The top.")]): ...

    node = {
        "type": "object",
        "properties": {"name": STRING, "children": {"type": "array", "items": {"$ref": "#"}}},
    }
    old = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        **fields(a={"$ref": "#/definitions/A", "description": "Kept."}, b={"$ref": "#/properties/a"}),
        "definitions": {"A": {"type": "array", "items": [STRING, {"type": "integer"}]}},
    }
    cases = [
        (typed, {"root": tree}, {"root": {"name": "a", "children": [{"name": 1}]}}),
        (from_schema(Category.model_json_schema()), tree, {"name": "a", "children": [{}]}),
        (from_schema(node), tree, {"children": [{"name": 1}]}),
        (from_schema(old), {"a": ["x", 1], "b": ["y", 2]}, {"a": ["x", 1], "b": [2]}),
        (from_schema(old, strict=True), {"a": ["x", 1], "b": ["y", 2]}, {"a": ["x", 1], "b": [None]}),
    ]
    for item, good, bad in cases:
        await send(tools=[item.definition])
        assert item.validate(good).data == good
        assert fits(item.definition["input_schema"], good)
        assert not fits(item.definition["input_schema"], bad)
        with pytest.raises(InvalidArguments):
            item.validate(bad)
    assert typed.definition["input_schema"]["properties"]["root"]["description"] == "The top."
    assert cases[3][0].definition["input_schema"]["properties"]["a"]["description"] == "Kept."


async def test_strict_bounds_are_words_on_the_wire_and_rules_at_home(send):
    @tool(effect="write", strict=True)
    def buy(qty: Annotated[int, Field(ge=1, le=10, description="How many.")]): ...

    await send(tools=[buy.definition])
    assert buy.definition["strict"] is True
    assert buy.definition["input_schema"]["properties"]["qty"] == {
        "type": "integer",
        "description": "How many. Must be at least 1. Must be at most 10.",
    }
    with pytest.raises(InvalidArguments, match="`qty` must be at most 10, not 11"):
        buy.validate({"qty": 11})


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        (
            {"type": "string", "pattern": r"^(?!x)\w+\b", "format": "iri", "maxLength": 5, "nullable": True},
            "a",
        ),
        ({"type": ["string", "null"], "enum": ["a", None]}, None),
        ({"type": ["object", "null"], "properties": {"a": STRING}}, {"a": "x"}),
        ({"type": "string", "oneOf": [{"const": "a"}, {"format": "date"}], "not": {"const": "b"}}, "a"),
        ({"type": "array", "items": {"enum": [1, "a"]}, "minItems": 2, "uniqueItems": True}, [1, "a"]),
        ({"allOf": [fields(a=STRING), fields(b=STRING)]}, {"a": "x", "b": "y"}),
        (fields(maximum=STRING, title=STRING, type=STRING), {"maximum": "1", "title": "a", "type": "b"}),
    ],
)
async def test_the_strict_subset_is_accepted_and_admits_valid_values(send, schema, value):
    item = from_schema(fields(field=schema), strict=True)
    await send(tools=wire_definitions([item], placeholder=PLACEHOLDER))
    assert fits(item.definition["input_schema"], {"field": value})


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (Category, r"value.children\[\], which is recursive"),
        (dict[str, int], "free keys"),
        (Any, "has no type"),
    ],
)
def test_what_strict_mode_cannot_express_is_refused_when_defined(kind, message):
    def function(value: kind): ...

    with pytest.raises(SetupError, match=message):
        tool(effect="read", strict=True)(function)


async def test_keys_are_renamed_and_mapped_back(send):
    schema = fields(**{"page[size]": {"type": "integer"}, "page_size": STRING, "in": fields(año=STRING)})
    original = {"page[size]": 5, "page_size": "a", "in": {"año": "b"}}
    sent = {"page_size_2": 5, "page_size": "a", "in": {"ano": "b"}}
    item = from_schema(schema, input_examples=[original])
    await send(tools=[item.definition])
    assert item.definition["input_examples"] == [sent]
    assert item.validate(sent).values == item.validate(original).values == original
    with pytest.raises(InvalidArguments, match="`page_size_2` must be an integer"):
        item.validate({**sent, "page_size_2": "x"})
    with pytest.raises(InvalidArguments, match="given twice"):
        item.validate({**sent, "page[size]": 6})


async def test_names_become_valid_and_stay_distinct(send):
    names = ["a.b", "a_b", "a/b", "x" * 140, "x" * 141, "天气"]
    definitions = wire_definitions(from_schema({}, name) for name in names)
    await send(tools=definitions)
    assert [item["name"] for item in definitions[:2]] == ["a_b_2e7336dc", "a_b"]


@pytest.mark.parametrize(
    ("count", "schema", "message"),
    [
        (21, {}, "20 strict tools, not 21"),
        (5, {"properties": dict.fromkeys("abcde", STRING)}, "24 optional parameters in a request, not 25"),
        (17, fields(a={"type": ["string", "null"]}), "16 parameters with a union type in a request, not 17"),
    ],
)
async def test_the_strict_limits_hold_for_the_whole_request(send, count, schema, message):
    tools = [from_schema(schema, f"t{i}", strict=True) for i in range(count)]
    await send(tools=wire_definitions(tools[1:]))
    with pytest.raises(SetupError, match=message):
        wire_definitions(tools)


def test_duplicate_names_and_plain_functions_are_refused():
    with pytest.raises(SetupError, match="2 tools are named 't'"):
        wire_definitions([from_schema({}), from_schema({})])
    with pytest.raises(SetupError, match="is not a tool"):
        wire_definitions([print])


@pytest.mark.parametrize("count", [1, 20])
async def test_a_strict_tool_lets_claude_send_a_placeholder(send, count):
    schema = fields(
        to={"type": "string", "format": "email"}, phone={"type": "string", "pattern": r"^\+[0-9]+$"}
    )
    tools = [from_schema(schema, f"t{i}", strict=True) for i in range(count)]
    masked = {"to": "[EMAIL_k3f9x2ab]", "phone": "[PHONE_k3f9x2ab]"}
    definitions = wire_definitions(tools, placeholder=PLACEHOLDER)
    await send(tools=definitions)
    assert fits(definitions[0]["input_schema"], masked)
    assert fits(definitions[0]["input_schema"], {"to": "a@example.org", "phone": "+49"})
    # With unions to spare the grammar still holds; without, the rule is only in words.
    assert fits(definitions[0]["input_schema"], {"to": "x", "phone": "y"}) is (count == 20)
    [barred] = wire_definitions([tools[0].replace(real_values=False)], placeholder=PLACEHOLDER)
    assert not fits(barred["input_schema"], masked)
    with pytest.raises(InvalidArguments):
        tools[0].validate(masked)


class Verdict(BaseModel):
    label: Literal["ok", "fraud"]
    amount: Decimal = Field(le=100)
    contact: str = Field(pattern="@")


async def test_an_output_type_is_sent_strictly_and_parsed_fully(send):
    output = output_format(Verdict, placeholder=PLACEHOLDER)
    await send(output_config={"format": {"type": "json_schema", "schema": output.schema}})
    assert output.strict
    assert fits(output.schema, {"label": "ok", "amount": 1, "contact": "[EMAIL_k3f9x2ab]"})
    answer = {"label": "OK", "amount": 1.5, "contact": "a@b"}
    assert output.parse(answer) == Verdict(label="ok", amount=Decimal("1.5"), contact="a@b")
    with pytest.raises(InvalidArguments, match="`amount` must be at most 100"):
        output.parse({**answer, "amount": 101})


def test_other_output_types_are_wrapped_in_an_object():
    output = output_format(list[int])
    assert output.schema == {
        **fields(value={"type": "array", "items": {"type": "integer"}}),
        "additionalProperties": False,
    }
    assert output.parse({"value": [1]}) == [1]


def test_an_output_type_outside_the_strict_subset_keeps_its_full_schema():
    wide = create_model("Wide", **{f"f{i}": (int, 0) for i in range(25)})
    assert [output_format(kind).strict for kind in (Category, dict[str, int], dict, wide)] == [False] * 4
    assert output_format(dict[str, int]).parse({"a": 1}) == {"a": 1}
    assert output_format(Category).parse({"name": "a", "children": [{"name": "b"}]}).children[0].name == "b"
