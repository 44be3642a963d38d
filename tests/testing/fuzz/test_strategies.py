import pytest

from toolrail.testing.fuzz.strategies import generate
from toolrail.tools.schemas import compile_schema

TREE = {
    "type": "object",
    "properties": {"children": {"type": "array", "items": {"$ref": "#/definitions/tree"}}},
    "required": ["children"],
}
CHAIN = {
    "type": "object",
    "properties": {"next": {"anyOf": [{"$ref": "#/definitions/chain"}, {"type": "null"}]}},
    "required": ["next"],
}
FORMATS = ("date", "date-time", "time", "duration", "uuid", "email", "hostname", "uri", "ipv4", "ipv6")
FIELDS = [
    *({"type": "string", "format": name} for name in FORMATS),
    {"type": "string", "pattern": r"^ORD-\d{6}$"},
    {"type": "string", "pattern": r"^\w+$", "minLength": 2, "maxLength": 30},
    {"type": "string", "minLength": 50, "maxLength": 52},
    {"type": "integer", "exclusiveMinimum": 0, "maximum": 9.5},
    {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 0.001},
    {"type": "number", "multipleOf": 0.25, "minimum": 1.1},
    {"type": ["boolean", "null"]},
    {"enum": [1, "a", None]},
    {"type": "array", "items": {"enum": [1, 2, 3]}, "minItems": 2, "uniqueItems": True},
    {"type": "array", "prefixItems": [{"type": "integer"}, {"const": "x"}], "items": False},
    {"type": "object", "additionalProperties": {"type": "integer"}, "minProperties": 1},
    {"type": "object", "patternProperties": {"^x-[a-z]$": {"const": 1}}, "additionalProperties": False},
    {"oneOf": [{"type": "integer", "minimum": 5}, {"type": "string", "format": "date"}]},
    {"allOf": [{"$ref": "#/definitions/tree"}, {"properties": {"n": {"const": 1}}, "required": ["n"]}]},
    {"$ref": "#/definitions/chain"},
]


def holding(field):
    definitions = {"tree": TREE, "chain": CHAIN}
    return {"type": "object", "properties": {"v": field}, "required": ["v"], "definitions": definitions}


@pytest.mark.parametrize("field", FIELDS, ids=str)
def test_generated_values_fit_their_schema_and_differ(field):
    values = generate(holding(field), 15, seed=1)
    validator = compile_schema(holding(field))
    assert [value for value in values if not validator.is_valid(value)] == []
    assert len(set(map(repr, values))) >= 3


@pytest.mark.parametrize(
    "field",
    [
        False,
        {"type": "integer", "minimum": 2, "maximum": 1},
        {"type": "array", "minItems": 2, "maxItems": 1},
        {"type": "string", "pattern": "a^b"},
        {"type": "string", "pattern": r"^\p{Greek}{9}$"},
    ],
    ids=str,
)
def test_a_schema_that_cannot_be_met_gives_no_valid_value_and_no_error(field):
    assert not any(map(compile_schema(holding(field)).is_valid, generate(holding(field), 5, seed=1)))


def test_the_seed_decides_the_values():
    first, again, other = (generate(holding({"type": "string"}), 10, seed) for seed in (1, 1, 2))
    assert first == again != other


def test_values_for_a_sample_of_the_bfcl_schemas_are_valid(corpus):
    for row in corpus("schemas/bfcl.jsonl")[::40]:
        values = generate(row["input_schema"], 5, seed=0)
        assert values and all(map(compile_schema(row["input_schema"]).is_valid, values)), row["id"]
