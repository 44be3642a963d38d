import copy
import json
import math
import threading
import uuid
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum
from typing import Annotated, Any, Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, WrapSerializer

from toolrail import Tool, tool
from toolrail.tools import InvalidArguments

CustomerId = Annotated[str, BeforeValidator(lambda s: s.strip().upper()), Field(pattern=r"^CUST-[0-9]{5}$")]
Email = Annotated[str, Field(json_schema_extra={"format": "email"})]


class Priority(Enum):
    LOW = "low"
    URGENT = "urgent"


class Line(BaseModel):
    sku: str
    quantity: int = Field(1, ge=1, le=10)
    note: str | None = None


class Card(BaseModel):
    kind: Literal["card"] = "card"
    last4: str


class Cash(BaseModel):
    kind: Literal["cash"] = "cash"
    till: int


@tool(effect="write")
def order(
    customer: CustomerId = "CUST-00000",
    lines: list[Line] | None = None,
    amount: Annotated[Decimal, Field(ge=0)] = Decimal(0),
    weight: float = 0,
    priority: Priority = Priority.LOW,
    gift: bool = False,
    email: Email | None = None,
    due: datetime | None = None,
    day: date | None = None,
    tags: set[str] | None = None,
    text: str = "",
    payment: Annotated[Card | Cash, Field(discriminator="kind")] | None = None,
    extra: Any = None,
): ...


def from_schema(**schema):
    return Tool.from_schema({"name": "t", "input_schema": schema}, lambda ctx, arguments: None, effect="read")


def refusal(item, raw):
    with pytest.raises(InvalidArguments) as caught:
        item.validate(raw)
    return str(caught.value)


def test_validators_normalise_and_the_pattern_is_still_shown():
    assert order.validate({"customer": "cust-00123 "}).values["customer"] == "CUST-00123"
    assert order.input_schema["properties"]["customer"]["pattern"] == "^CUST-[0-9]{5}$"


def test_values_are_python_and_data_is_json_that_validates_to_the_same():
    raw = {
        "lines": '[{"sku": "a", "quantity": 2.0}]',
        "amount": 19.99,
        "due": "2030-01-31T09:30:00+00:00",
        "tags": ["b", "a"],
        "text": "[1]",
        "payment": {"kind": "cash", "till": 1},
    }
    before = copy.deepcopy(raw)
    arguments = order.validate(raw)
    assert raw == before
    assert arguments.values["lines"] == [Line(sku="a", quantity=2)]
    assert arguments.values["amount"] == Decimal("19.99")
    assert arguments.values["due"] == datetime(2030, 1, 31, 9, 30, tzinfo=UTC)
    assert (arguments.data["tags"], arguments.data["text"]) == (["a", "b"], "[1]")
    assert order.validate(json.loads(json.dumps(arguments.data))) == arguments


def test_a_stored_call_still_tells_unset_from_none():
    data = order.validate({"lines": [{"sku": "a"}, {"sku": "a", "note": None}]}).data
    lines = order.validate(data).values["lines"]
    assert ["note" in line.model_fields_set for line in lines] == [False, True]


@pytest.mark.parametrize(
    "spellings",
    [
        [{"amount": n} for n in ("10", 10, 10.0, "10.00", "1e1")],
        [{"amount": n} for n in ("0.50", 0.5)],
        [{}, {"amount": "0.00"}, {"weight": 0.0}, {"priority": "low"}, {"tags": None}],
        [{"tags": list("abcdef")}, {"tags": list("fedcbaa")}],
    ],
)
def test_equal_values_give_equal_data(spellings):
    assert len({json.dumps(order.validate(raw).data) for raw in spellings}) == 1


def test_a_string_that_only_looks_like_a_decimal_is_kept():
    @tool(effect="read")
    def find(key: str | Decimal): ...

    assert find.validate({"key": "007"}).data == {"key": "007"}


def test_a_generated_default_is_in_the_data_and_a_mistyped_none_is_not():
    @tool(effect="write")
    def create(key: Annotated[uuid.UUID, Field(default_factory=uuid.uuid4)], note: str = None): ...  # noqa: RUF013

    arguments = create.validate({})
    assert arguments.data == {"key": str(arguments.values["key"])}
    assert isinstance(arguments.values["key"], uuid.UUID)
    assert create.validate({"note": "a"}).data["note"] == "a"


@pytest.mark.parametrize("unset", [object(), threading.Lock()], ids=["a sentinel", "one that has no copy"])
def test_a_default_reaches_the_tool_as_the_very_object_and_a_mutable_one_as_a_copy(unset):
    class Patch(BaseModel):
        city: str = unset

    @tool(effect="write")
    def update(patch: Patch, note: str = unset, tags: list[str] = ["new"]): ...  # noqa: B006

    arguments = update.validate({"patch": {}})
    assert arguments.values["note"] is unset and arguments.values["patch"].city is unset
    arguments.values["tags"].append("changed")
    assert arguments.values["tags"] == ["new"]


@pytest.mark.parametrize(
    ("raw", "text"),
    [
        ({"customer": "123"}, '`customer` must match the pattern ^CUST-[0-9]{5}$, not "123".'),
        ({"customer": 123}, "`customer` must be a string, not 123."),
        ({"custmer": "x"}, '`custmer` is not a known field (did you mean "customer"?).'),
        (
            {"priority": "urgnt"},
            '`priority` must be one of "low", "urgent", not "urgnt" (did you mean "urgent"?).',
        ),
        ({"lines": [{"sku": "a", "quantity": 11}]}, "`lines[0].quantity` must be at most 10, not 11."),
        ({"lines": [{"sku": "a", "quantity": True}]}, "`lines[0].quantity` must be an integer, not true."),
        (
            {"lines": [{"sku": "a", "notes": ""}]},
            '`lines[0].notes` is not a known field (did you mean "note"?).',
        ),
        ({"lines": [{}]}, "`lines[0].sku` is required."),
        ({"lines": "[{"}, '`lines` must be an array or null, not "[{".'),
        ({"amount": True}, "`amount` must be a number or a string, not true."),
        ({"amount": "-1"}, '`amount` must be greater than or equal to 0, not "-1".'),
        ({"weight": "NaN"}, '`weight` must be a number, not "NaN".'),
        ({"gift": 1}, "`gift` must be a boolean, not 1."),
        ({"email": "nobody"}, '`email` must be a valid email, not "nobody".'),
        ({"due": 0}, "`due` must be a string or null, not 0."),
        ({"day": "2030-02-30"}, '`day` must be a valid date such as 2030-01-31, not "2030-02-30".'),
        ({"payment": {"kind": "cash"}}, "`payment.till` is required."),
        (
            {"customer": "x" * 500},
            "`customer` must match the pattern ^CUST-[0-9]{5}$, not a value of 500 characters.",
        ),
        (None, "The arguments must be a JSON object."),
    ],
)
def test_a_refusal_says_which_field_and_what_is_expected(raw, text):
    assert refusal(order, raw) == text


@pytest.mark.parametrize(
    "raw",
    [
        {"amount": "NaN"},
        {"amount": "1e999999999"},
        {"weight": math.nan},
        {"weight": 10**400},
        {"extra": [math.inf]},
        {"extra": {1: 2}},
        {"extra": object()},
        {"text": "\ud800"},
        {"due": "2030-01-31T09:30:00"},
        {"lines": "[" * 100_000},
    ],
    ids=range(10),
)
def test_dangerous_values_are_refused(raw):
    assert len(refusal(order, raw).encode()) < 200


def test_size_and_nesting_have_limits():
    cycle = []
    cycle.append(cycle)
    assert "at most 32 levels" in refusal(order, {"extra": cycle})
    assert "at most 10,000 items" in refusal(order, {"extra": [0] * 10_001})
    assert "at most 1,000,000 bytes" in refusal(order, {"text": "x" * 1_000_001})


def test_only_a_validators_value_error_is_meant_for_claude():
    def check(text):
        if text == "CUST-00001":
            raise ValueError("that account is closed")
        assert text != "CUST-00002", "password=hunter2"
        raise RuntimeError("password=hunter2")

    @tool(effect="read")
    def find(customer: Annotated[CustomerId, AfterValidator(check)]): ...

    assert refusal(find, {"customer": "cust-00001"}) == "`customer` is not valid: that account is closed."
    assert refusal(find, {"customer": "cust-00002"}) == "`customer` is not valid."
    with pytest.raises(RuntimeError):
        find.validate({"customer": "cust-00003"})


def test_serializer_hooks_fire_once():
    seen = []

    @tool(effect="read")
    def greet(
        name: Annotated[str, WrapSerializer(lambda value, inner: seen.append(value) or inner(value))],
    ): ...

    greet.validate({"name": "Ada"})
    assert seen == ["Ada"]


def test_only_a_strict_tool_forgives_the_case_of_an_enum():
    item = from_schema(properties={"size": {"enum": ["small", "large"]}})
    assert item.replace(strict=True).validate({"size": "Large"}).values == {"size": "large"}
    assert 'did you mean "large"' in refusal(item, {"size": "Large"})


def test_a_raw_schema_is_enforced_with_its_formats_and_decodes_json_strings():
    item = from_schema(
        properties={
            "to": {"type": "string", "format": "email"},
            "ids": {"type": "array", "items": {"type": "object"}},
        }
    )
    arguments = item.validate({"ids": ['{"a": 1}'], "other": "[]"})
    assert arguments.values == arguments.data == {"ids": [{"a": 1}], "other": "[]"}
    arguments.values["ids"].clear()
    assert arguments.data["ids"] == [{"a": 1}]
    assert refusal(item, {"to": "x"}) == '`to` must be a valid email, not "x".'


scalars = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text()
    | st.sampled_from(["[]", "{}", "1.50"])
)
keys = st.sampled_from(["sku", "quantity", "kind", "till"])
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner), max_leaves=4
)


@given(st.dictionaries(st.sampled_from(list(order.input_schema["properties"])), values, max_size=2))
def test_any_input_is_refused_or_gives_data_that_is_a_fixed_point(raw):
    try:
        data = order.validate(raw).data
    except InvalidArguments as error:
        assert str(error).endswith(".")
    else:
        assert order.validate(json.loads(json.dumps(data, allow_nan=False))).data == data
