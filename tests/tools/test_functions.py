"""Functions, annotations and docstrings as people write them."""

import dataclasses
import inspect
import json
import re
import typing
from functools import cache, partial, partialmethod, update_wrapper, wraps
from typing import Annotated, Generic, NotRequired, TypeVar

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import AliasChoices, AliasPath, BaseModel, ConfigDict, Field
from typing_extensions import Doc

from toolrail import Context, Deferred, SetupError, tool
from toolrail.testing import Call
from toolrail.tools import InvalidArguments, InvalidResult, output_format

read = tool(effect="read")
T = TypeVar("T")


def call(item, raw):
    """Runs a call from its stored JSON, as after an approval."""
    stored = item.validate(raw).data
    assert item.validate(stored).data == stored
    return item.bind(Context(), item.validate(stored))()


def descriptions(schema):
    return {name: field.get("description") for name, field in schema["properties"].items()}


def orders(tenant: str, status: str) -> str:
    """Lists orders.

    Args:
        tenant: Whose shop.
        status: Which ones.
    """
    return f"{tenant} {status}"


def logged(function):
    @wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def with_signature(function):
    wrapper = logged(function)
    wrapper.__signature__ = inspect.signature(function)
    return wrapper


@wraps(orders)
def acme_orders(status):
    return orders("acme", status)


class Shop:
    @logged
    def orders(self, tenant: str, status: str) -> str:
        """Lists orders."""
        return orders(tenant, status)

    acme = partialmethod(orders, tenant="acme")


@pytest.mark.parametrize(
    "function",
    [
        update_wrapper(partial(orders, tenant="acme"), orders),
        update_wrapper(partial(orders, "acme"), orders),
        partial(update_wrapper(partial(orders, tenant="acme"), orders)),
        logged(update_wrapper(partial(orders, tenant="acme"), orders)),
        logged(partial(orders, tenant="acme")),
        with_signature(update_wrapper(partial(orders, tenant="acme"), orders)),
        cache(partial(orders, tenant="acme")),
        partial(logged(orders), tenant="acme"),
        partial(read(orders), tenant="acme"),
        update_wrapper(partial(Shop().orders, "acme"), Shop.orders),
        Shop().acme,
        acme_orders,
    ],
)
def test_what_the_application_has_fixed_is_hidden_under_any_wrapping(function):
    item = read(function)
    assert item.description == "Lists orders."
    assert "tenant" not in json.dumps(item.definition)
    assert call(item, {"status": "open"}) == "acme open"
    with pytest.raises(InvalidArguments, match="`tenant` is not a known field"):
        item.validate({"status": "open", "tenant": "other"})


def test_a_decorator_may_have_its_own_name_for_self():
    class Desk:
        @wraps(Shop.orders)
        def orders(this, tenant, status):
            return orders(tenant, status)

    assert call(read(Desk().orders), {"tenant": "acme", "status": "open"}) == "acme open"


def test_the_docstring_of_a_partial_or_of_a_callable_object_is_the_description():
    class Search:
        """Finds products."""

        def __call__(self, text: str): ...

    ours = partial(orders, "acme")
    ours.__doc__ = "Lists our orders."
    assert [read(each).description for each in (Search(), ours)] == ["Finds products.", "Lists our orders."]


def test_text_in_an_annotation_is_the_description():
    cents = Annotated[int, "In cents"]

    class Line(BaseModel):
        price: Annotated[cents, Field(alias="unitPrice")]

    @dataclasses.dataclass
    class Fee:
        price: cents

    @read
    def pay(
        amount: cents,
        line: Line,
        fee: Fee,
        parts: list[cents],
        tax: Annotated[int, Doc("In cents")],
        total: Annotated[cents, Field(description="With tax.")],
        tip: cents | None = None,
    ):
        """Pays.

        Args:
            total: At most the balance.
        """

    assert descriptions(pay.input_schema) == {
        **dict.fromkeys(("amount", "parts", "tax", "tip"), "In cents"),
        **dict.fromkeys(("line", "fee")),
        "total": "With tax.\nAt most the balance.\nIn cents",
    }
    nested = [descriptions(schema) for schema in pay.input_schema["$defs"].values()]
    assert nested == [{"unitPrice": "In cents"}, {"price": "In cents"}]
    assert "x-toolrail" not in json.dumps(pay.definition)


def documented(text):
    def weather(city: str, days: int = 1): ...

    weather.__doc__ = f"Gets the weather.\n\n{text}"
    return read(weather)


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("Args:\n    city : The town\n    days: How many", "The town"),
        ("Args:\n    city (str, optional): The town", "The town"),
        ("Args:\n    city (in English): The town", "The town (in English)"),
        ("Args:\n    - `city` - The town", "The town"),
        ("Args:\n    city:\n        The town: any", "The town: any"),
        ("Keyword Args:\n    city: The town", "The town"),
        ("Parameters\n----------\ncity : The town\ndays : int\n    How many", "The town"),
        ("Parameters\n----------\ncity, days : str or int\n    The town", "The town"),
        (":param str city: The town", "The town"),
        (":param city : The town\n:type city: a name in English", "The town (a name in English)"),
    ],
)
def test_a_docstring_entry_describes_its_parameter(text, note):
    item = documented(text)
    assert (item.description, descriptions(item.input_schema)["city"]) == ("Gets the weather.", note)


def test_what_describes_no_parameter_stays_in_the_description():
    item = documented(
        "Args:\n    town: An old name.\n    city: The town.\n    Ask first!\n\nReturns:\n    Degrees."
    )
    assert item.description == (
        "Gets the weather.\n\nArgs:\n    town: An old name.\n    Ask first!\n\nReturns:\n    Degrees."
    )


LINES = [
    *("Args:", "Parameters:", "Parameters\n----------", "Notes\n-----", "Returns:", "", "{}", "{}: {}"),
    *("city: {}", "city : {}", "days ({}): {}", "city - {}", "city {}", "*{}: {}", "city, {} : {}"),
    *(":param city: {}", ":param {} days: {}", ":param {}: {}", ":type city: {}", ":returns: {}"),
]


@given(
    st.lists(st.tuples(st.sampled_from(["", "  ", "    ", "        "]), st.sampled_from(LINES)), max_size=9)
)
def test_no_word_of_a_docstring_is_ever_lost(lines):
    words = (f"word{i}x" for i in range(99))
    text = re.sub("{}", lambda _: next(words), "\n".join(indent + line for indent, line in lines))
    sent = json.dumps(documented(text).definition)
    assert [word for word in re.findall(r"word\d+x", text) if word not in sent] == []


def test_null_is_accepted_where_none_is_the_default():
    class Filter(BaseModel):
        colour: str = None

    @read
    def find(
        text: str,
        category: str = None,  # noqa: RUF013
        size: int = Field(None, ge=1),
        tags: list[str] = None,  # noqa: RUF013
        where: Filter = None,
        limit: int = 5,
    ) -> Filter:
        assert (category, size, tags) == (None, None, None)
        return where or Filter()

    nulls = dict.fromkeys(("category", "size", "tags", "where"))
    assert find.validate({"text": "a", **nulls}).data == find.validate({"text": "a"}).data
    assert find.check_result(call(find, {"text": "a", **nulls})).data == {"colour": None}
    assert call(find, {"text": "a", "where": {"colour": None}}) == Filter()
    for raw in ({"text": None}, {"text": "a", "limit": None}):
        with pytest.raises(InvalidArguments, match="not null"):
            find.validate(raw)


class Line(typing.TypedDict, total=False):
    """One line of an order."""

    sku: typing.Required[Annotated[str, "The article"]]
    parts: "list[Line]"


class Order(typing.TypedDict):
    lines: list[Line]
    gift: NotRequired[Line | None]


class Page(typing.TypedDict, Generic[T]):
    items: list[T]


def test_the_standard_librarys_typed_dict_works_at_any_depth():
    @read
    def place(order: Order) -> Page[Order] | None:
        return {"items": [order]}

    order = {"lines": [{"sku": "a", "parts": [{"sku": "b"}]}]}
    assert place.check_result(call(place, {"order": order})).data == {"items": [order]}
    assert descriptions(place.input_schema["$defs"]["Line"])["sku"] == "The article"
    assert output_format(Order).parse(order) == order
    with pytest.raises(InvalidArguments, match=r"`order.lines\[0\].sku` is required"):
        place.validate({"order": {"lines": [{}]}})
    with pytest.raises(InvalidResult, match=r"`items\[0\].lines` is required"):
        place.check_result({"items": [{}]})


@pytest.mark.parametrize("key", ["order_id", "orderId"])
@pytest.mark.parametrize(
    ("alias", "config"),
    [
        (AliasChoices("order_id", "orderId"), {}),
        (AliasChoices("orderId", AliasPath("order", "id"), "order_id"), {}),
        ("orderId", {"populate_by_name": True}),
    ],
)
def test_aliases_work_if_the_fields_own_name_is_among_them(alias, config, key):
    class Query(BaseModel):
        model_config = ConfigDict(**config)
        order_id: int = Field(validation_alias=alias)

    @read
    def find(query: Query, page: Annotated[int, Field(validation_alias=AliasChoices("p", "page"))] = 1):
        return query.order_id, page

    assert call(find, {"query": {key: 7}, "p": 2}) == (7, 2)
    assert find.validate({"query": {key: 7}}).data == {"query": {"order_id": 7}, "page": 1}
    with pytest.raises(InvalidArguments, match="is given twice"):
        find.validate({"query": {"order_id": 7, "orderId": 8}})


def test_aliases_without_the_fields_own_name_are_refused():
    def find(page: Annotated[int, Field(validation_alias=AliasChoices("p", "n"))]): ...

    with pytest.raises(SetupError, match="p could not be read back"):
        read(find)


class Export(BaseModel):
    url: str


def returning(returns):
    def export() -> returns:
        return Deferred("It takes a while.")

    return read(export)


@pytest.mark.parametrize(
    ("returns", "contract"),
    [
        (Export | Deferred, Export),
        (typing.Union[Deferred, Export, None], Export | None),  # noqa: UP007
        (Annotated[Export | Deferred, "An export"], Export),
        (Order | Deferred, Order),
        (Deferred, typing.Any),
    ],
)
def test_deferred_is_no_part_of_the_contract(returns, contract):
    assert returning(returns).output_schema == returning(contract).output_schema


async def test_the_rest_of_the_return_type_is_the_contract_of_the_later_result(scripted):
    agent, _ = scripted([Call("export"), "Started.", "Ended."], returning(Export | Deferred))
    [started] = (await agent.run("Export it")).calls
    with pytest.raises(SetupError, match="`url` is required"):
        await agent.complete(started.id, result={"note": "x"})
    await agent.complete(started.id, result={"url": "/1"})
    assert (started.outcome, agent.journal.calls()[0].outcome) == ("deferred", "ok")


def test_deferred_inside_a_result_is_refused():
    with pytest.raises(SetupError, match="must be the whole result"):
        returning(list[Deferred])
    for returns in (dict, typing.Any):
        with pytest.raises(InvalidResult, match="must be the whole result"):
            returning(returns).check_result({"job": Deferred()})
