from __future__ import annotations

import functools
import math
import sqlite3
import subprocess
from decimal import Decimal
from typing import Annotated

import httpx2
import pytest
import sqlalchemy as sa
from pydantic import BaseModel, Field, SecretStr

from toolrail import Context, SetupError, Tool, tool
from toolrail.tools import InvalidArguments, InvalidResult, Rate, unknown_tool

OBJECT = {"type": "object", "properties": {"id": {"type": "integer"}}}


def refund(ctx: Context, order_id: str, amount: Decimal = Decimal(5)) -> str:
    """Pays money back.

    Args:
        order_id: The order,
            as on the receipt.
        amount: In euros.

    Never use it for exchanges.

    Example:
        refund("A", 3)
    """
    return f"{ctx.user} {order_id} {amount}"


def call(item, raw, ctx=None):
    return item.bind(ctx or Context(), item.validate(raw))()


def test_a_function_gives_name_description_and_schema_and_stays_callable():
    item = tool(effect="write")(refund)
    assert item.name == "refund"
    assert (
        item.description == 'Pays money back.\n\nNever use it for exchanges.\n\nExample:\n    refund("A", 3)'
    )
    assert list(item.input_schema["properties"]) == ["order_id", "amount"]
    assert item.input_schema["properties"]["order_id"] == {
        "type": "string",
        "description": "The order, as on the receipt.",
    }
    assert item.input_schema["required"] == ["order_id"]
    assert item.output_schema == {"type": "string"}
    assert item(Context(user="u"), "A") == call(item, {"order_id": "A"}, Context(user="u")) == "u A 5"


@pytest.mark.parametrize(
    "text",
    [
        "Finds it.\n\n:param key: What to find.\n:type key: str",
        "Finds it.\n\nParameters\n----------\nkey : str\n    What to find.",
    ],
)
def test_sphinx_and_numpy_docstrings_are_read(text):
    def find(key: str): ...

    find.__doc__ = text
    item = tool(effect="read")(find)
    assert item.description == "Finds it."
    assert item.input_schema["properties"]["key"]["description"] == "What to find."


async def test_methods_callable_objects_and_local_types_work():
    class Query(BaseModel):
        text: str

    class Shop:
        async def search(self, query: Query, /, *, json: int = 1, _id: str = "x"):
            return query.text, json, _id

        async def __call__(self, n: int):
            return n

    search = tool(effect="read")(Shop().search)
    assert search.is_async
    assert search.output_schema is None
    assert await call(search, {"query": {"text": "a"}, "json": 2}) == ("a", 2, "x")
    assert await call(tool(effect="read")(Shop()), {"n": 3}) == 3


def test_claude_cannot_override_what_a_partial_has_fixed():
    def lookup(database: object, order_id: str, tenant: str):
        return database, order_id, tenant

    item = tool(effect="read")(functools.partial(lookup, "db", tenant="ours"))
    assert call(item, {"order_id": "A"}) == ("db", "A", "ours")
    with pytest.raises(InvalidArguments, match="`tenant` is not a known field"):
        item.validate({"order_id": "A", "tenant": "theirs"})


def test_field_defaults_and_aliases_work():
    @tool(effect="read")
    def page(
        sender: Annotated[str, Field(alias="from")], size: int = Field(10, le=50), top: float = math.inf
    ):
        return sender, size, top

    assert call(page, {"from": "a"}) == ("a", 10, math.inf)
    assert page.validate({"from": "a"}).data == {"from": "a", "size": 10}
    assert page.input_schema["properties"]["top"] == {"type": "number"}


@pytest.mark.parametrize(
    ("effect", "given", "rate", "text"),
    [
        ("read", None, None, "None"),
        ("write", None, Rate(10, 60), "10/minute"),
        ("idempotent", "3/hour", Rate(3, 3600), "3/hour"),
        ("read", "5 / 10 minutes", Rate(5, 600), "5/10 minutes"),
    ],
)
def test_rates(effect, given, rate, text):
    item = tool(effect=effect, rate=given)(refund)
    assert (item.rate, str(item.rate)) == (rate, text)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"effect": "delete"}, "effect must be"),
        ({"effect": None}, "must state its effect"),
        ({"timeout": 0}, "timeout must be"),
        ({"timeout": math.nan}, "timeout must be"),
        ({"attempts": True}, "attempts must be"),
        ({"max_calls": 0}, "max_calls must be"),
        ({"rate": "0/hour"}, "rate must look like"),
        ({"aproval": True}, 'did you mean "approval"'),
        ({"approval": "yes"}, "approval must be"),
        ({"approval": lambda arguments: True}, r"\(ctx, arguments\)"),
        ({"example_queries": "refund me"}, "a list of strings"),
        ({"name": "a.b"}, "1 to 64"),
        ({"effect": "read", "verify": lambda ctx, arguments: None}, 'a "read" has none'),
        ({"effect": "read", "repeatable": True}, 'repeatable is only for a "write"'),
        ({"effect": "idempotent", "repeatable": True}, 'repeatable is only for a "write"'),
        ({"errors": ValueError}, "a tuple of exception classes"),
        ({"input_examples": [{"order": "A"}]}, "input_examples is not valid"),
    ],
)
def test_bad_options_are_refused_when_the_tool_is_defined(options, message):
    with pytest.raises(SetupError, match=message):
        tool(**{"effect": "write", **options})(refund)


@pytest.mark.parametrize(
    "kind",
    [
        Exception,
        OSError,
        TimeoutError,
        ConnectionError,
        BrokenPipeError,
        httpx2.HTTPError,
        httpx2.ReadTimeout,
        sa.exc.SQLAlchemyError,
        sqlite3.Error,
        subprocess.SubprocessError,
    ],
)
def test_errors_cannot_hold_an_exception_that_leaves_doubt(kind):
    with pytest.raises(SetupError, match=f"errors cannot hold {kind.__name__}"):
        tool(effect="write", errors=(ValueError, kind))(refund)


def test_errors_may_hold_exceptions_that_reject_a_request():
    kinds = (ValueError, LookupError, PermissionError, FileNotFoundError, sa.exc.IntegrityError)
    assert tool(effect="write", errors=kinds)(refund).errors == kinds


def test_an_async_summary_and_a_bare_decorator_are_refused():
    async def large(arguments):
        return False

    with pytest.raises(SetupError, match="not async"):
        tool(effect="write", summary=large)(refund)
    with pytest.raises(SetupError, match="must state its effect"):
        tool(refund)


class Socket: ...


class OneWay(BaseModel):
    amount: int = Field(0, validation_alias="sum")


def untyped(order_id): ...
def starred(**fields: str): ...
def opaque(socket: Socket): ...
def opaque_result() -> Socket: ...
def unresolved(order: Missing): ...  # noqa: F821
def secret(password: SecretStr): ...
def one_way(payment: OneWay): ...
def method(self, n: int): ...
def generator():
    yield


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (untyped, "order_id has no type"),
        (starred, "has no schema"),
        (opaque, "a parameter cannot be described as JSON"),
        (opaque_result, "the return type cannot be described as JSON"),
        (unresolved, "'Missing' cannot be resolved"),
        (secret, "password could not be read back"),
        (one_way, "sum could not be read back"),
        (method, "a method needs its object"),
        (generator, "a generator cannot be a tool"),
    ],
)
def test_a_function_that_cannot_be_a_tool_is_refused_by_name(function, message):
    with pytest.raises(SetupError, match=f"Tool '{function.__name__}': .*{message}"):
        tool(effect="read")(function)


@pytest.mark.parametrize(
    ("definition", "message"),
    [
        ({"input_schema": OBJECT}, "name must be"),
        ({"name": "a"}, "input_schema must be a JSON Schema"),
        ({"name": "a", "inputSchema": OBJECT}, 'did you mean "input_schema"'),
        ({"name": "a", "input_schema": {"type": "string"}}, '"type": "object"'),
        ({"name": "a", "input_schema": {"properties": {"a": {"type": "dict"}}}}, "properties/a/type"),
        ({"name": "a", "input_schema": {"properties": {"a": {"pattern": "("}}}}, "not valid"),
        ({"name": "a", "input_schema": {"properties": {"a": {"$ref": "#/$defs/No"}}}}, "not valid"),
        ({"name": "a", "input_schema": {"$ref": "http://127.0.0.1:9/schema.json"}}, "not valid"),
        ({"name": "a", "input_schema": {"$ref": "#"}}, "refers to itself"),
        ({"name": "a", "input_schema": {"default": math.nan}}, "not plain JSON"),
    ],
)
def test_bad_definitions_are_refused(definition, message):
    with pytest.raises(SetupError, match=message):
        Tool.from_schema(definition, lambda ctx, arguments: None, effect="read")


def test_the_fingerprint_follows_name_schema_and_version_only():
    item = tool(effect="write")(refund)
    assert item.replace(timeout=1, strict=True).fingerprint == item.fingerprint
    others = [
        item.replace(version=2),
        item.replace(name="other"),
        tool(effect="write", name="refund")(without_amount),
    ]
    assert len({item.fingerprint, *(other.fingerprint for other in others)}) == 4


def without_amount(order_id: str): ...


async def test_a_replaced_handler_stands_behind_the_same_checks():
    async def mock(ctx, arguments):
        return arguments

    item = tool(effect="write", max_calls=2)(refund)
    mocked = item.replace(handler=mock, approval=True)
    result = await call(mocked, {"order_id": "A", "amount": 2})
    assert result == {"order_id": "A", "amount": Decimal(2)}
    assert (mocked.is_async, mocked.approval, mocked.max_calls) == (True, True, 2)
    assert (item.is_async, item.approval) == (False, False)
    with pytest.raises(InvalidResult, match="The result must be a valid string"):
        mocked.check_result(result)


def test_approval_gets_python_values():
    item = tool(effect="write", approval=lambda ctx, arguments: arguments["amount"] > 50)(refund)
    small, large = (item.validate({"order_id": "A\n\x1b[2J", "amount": n}) for n in ("50", "50.5"))
    assert [item.approval(Context(), arguments.values) for arguments in (small, large)] == [False, True]


def test_an_invented_name_gets_the_nearest_real_one():
    names = ["lookup_order", "create_ticket"]
    assert (
        unknown_tool("look_order", names)
        == 'There is no tool named "look_order" (did you mean "lookup_order"?).'
    )
    assert (
        unknown_tool("x", names)
        == 'There is no tool named "x" (the tools are "lookup_order", "create_ticket").'
    )
