"""The fields of an edit, and the values that are read from them."""

from decimal import Decimal
from enum import Enum

import pytest
from pydantic import BaseModel

from toolrail import tool
from toolrail.server.console import edits


class Speed(Enum):
    slow = "slow"
    fast = "fast"


class Line(BaseModel):
    sku: str
    count: int = 1


class Tree(BaseModel):
    below: "Tree | None" = None
    leaf: str | None = None


@tool(effect="write")
def order(
    price: Decimal,
    weight: float,
    lines: list[Line],
    note: str | None,
    speed: Speed | None = None,
    gift: bool | None = None,
    extra: dict[str, int] | None = None,
    tree: Tree | None = None,
) -> None:
    """Orders."""


GIVEN = {
    "price": "1.125",
    "weight": 2,
    "lines": [{"sku": "a\r\nb\u202e"}, {"sku": "c", "count": 2}],
    "note": "null",
}


def flat(fields):
    return [it for field in fields for it in (field, *flat(field.parts))]


def edit(changes, schema=order.input_schema, given=GIVEN):
    """Sends every field as a browser does, with `changes` by label. A "+" names a part's switch."""
    fields = edits.fields(schema, given)
    form = {it.name: changes.get(it.label, it.shown) for it in flat(fields) if not it.parts}
    form |= {f"{it.name}-given": changes[f"+{it.label}"] for it in flat(fields) if f"+{it.label}" in changes}
    return edits.edited(fields, form)


def test_only_changed_fields_are_edits():
    assert edit({}) is None
    assert edit({"weight": "3"}) == {**GIVEN, "weight": 3}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"price": " 0.125 "}, {"price": "0.125"}),
        ({"price": "1.1250", "weight": "1000.5"}, {"price": "1.1250", "weight": 1000.5}),
        ({"note": ""}, {"note": None}),
        ({"speed": "1", "gift": "1"}, {"speed": "fast", "gift": False}),
        ({"extra": '{"a": 1}'}, {"extra": {"a": 1}}),
        (
            {"+tree": "yes", "+tree, below": "yes", "tree, below, leaf": "x"},
            {"tree": {"below": {"leaf": "x"}}},
        ),
        (
            {"+lines 1": "no", "+lines 3": "yes", "lines 3, sku": "d"},
            {"lines": [GIVEN["lines"][1], {"sku": "d"}]},
        ),
    ],
)
def test_a_field_gives_a_value_of_its_own_type(changes, expected):
    assert edit(changes) == {**GIVEN, **expected}
    order.validate(edit(changes))


@pytest.mark.parametrize(
    ("label", "typed"),
    [
        *(
            ("price", it)
            for it in ("12,50", "1,000", "1.000", "-250.000", "1.000,50", "1 000", "1e3", "NaN", "", "٣")
        ),
        *(("weight", it) for it in ("1.500", "0.12345678901234567890123", "null")),
        *(("lines 2, count", it) for it in ("1.000", "2.5", "1_000")),
        ("note", "None"),
        ("speed", "7"),
        ("extra", "{a: 1}"),
    ],
)
def test_what_is_unclear_is_refused_by_the_fields_name(label, typed):
    with pytest.raises(edits.Mistake, match=f"^{label}: "):
        edit({label: typed})


@pytest.mark.parametrize(
    ("changes", "advice"),
    [
        ({"+lines 3": "yes"}, "lines 3, sku: this needs a value"),
        ({"lines 2, sku": " "}, "lines 2, sku: this needs a value"),
        ({"+tree": "yes"}, "tree: fill it in"),
        ({"+tree": "yes", "tree, leaf": "x", "+tree, below": "yes"}, "tree, below: fill it in"),
    ],
)
def test_a_part_that_is_left_blank_is_asked_for(changes, advice):
    with pytest.raises(edits.Mistake, match=f"^{advice}"):
        edit(changes)


def test_without_a_schema_the_values_give_the_types():
    given = {"amount": 5, "paid": True, "tags": ["x"], "due": None}
    changed = edit({"amount": "5.5", "paid": "no", "tags 1": "y", "due": '"soon"'}, {}, given)
    assert changed == {"amount": 5.5, "paid": False, "tags": ["y"], "due": "soon"}
