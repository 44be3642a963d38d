"""A side effect that takes an id needs something that looks at who is asking."""

from functools import partial, wraps

import pytest
from pydantic import BaseModel

from toolrail import Agent, Context, Tool, tool
from toolrail.rules import After, Check, From, Once, Total
from toolrail.testing.lint import lint

OWNERS = {"A": "erika"}


async def flagged(*tools, **settings):
    findings = (await lint(Agent("shop", tools=tools, db=":memory:", **settings))).findings
    return [name for it in findings if it.rule == "no-ownership-check" for name in it.tools]


@tool(effect="write")
def refund(order_id: str, euros: int): ...


@tool(effect="read")
def own_order(ctx: Context, order_id: str):
    return OWNERS[order_id] == ctx.user


@tool(effect="read")
def any_order(order_id: str): ...


def owns(ctx, arguments):
    return OWNERS[arguments["order_id"]] == ctx.user


class Line(BaseModel):
    item_ids: list[int]


def only_the_key(ctx: Context, order_id: str):
    ctx.deps.refund(order_id, key=ctx.idempotency_key)


def never_used(ctx: Context, order_number: int): ...


def nested(lines: list[Line]): ...


@pytest.mark.parametrize("function", [only_the_key, never_used, nested, partial(only_the_key)])
@pytest.mark.parametrize("effect", ["write", "idempotent"])
async def test_a_side_effect_that_never_looks_at_the_user_is_pointed_out(function, effect):
    assert await flagged(tool(effect=effect, name="act")(function)) == ["act"]


def reads_the_user(order_id: str, context: Context):
    return OWNERS[order_id] == context.user


def passes_it_on(ctx: Context, order_id: str):
    return owns(ctx, {"order_id": order_id})


async def inside_a_closure(ctx: Context, order_id: str):
    return any(owner == ctx.user for owner in OWNERS.values())


@wraps(only_the_key)
def decorated(ctx, order_id):
    return owns(ctx, {"order_id": order_id}) and only_the_key(ctx, order_id)


def no_record(street: str, house_number: int, paid: bool, request_id: str): ...


@pytest.mark.parametrize("function", [reads_the_user, passes_it_on, inside_a_closure, decorated, no_record])
async def test_one_that_may_check_or_takes_no_id_is_not(function):
    assert await flagged(tool(effect="write")(function), any_order) == []


@pytest.mark.parametrize(
    ("options", "is_checked"),
    [
        ({"rules": [Check(owns)]}, True),
        ({"rules": [Check(lambda ctx, arguments: ctx.last("own_order"))]}, True),
        ({"rules": [After("own_order", same="order_id")]}, True),
        ({"rules": [From("order_id", "own_order.id")]}, True),
        ({"approval": lambda ctx, arguments: not owns(ctx, arguments)}, True),
        ({"handler": owns}, True),
        ({"rules": [Check(owns, otherwise="log")]}, False),
        ({"rules": [Check(owns, otherwise="confirm")]}, False),
        ({"rules": [Check(lambda ctx, arguments: arguments["euros"] < 50)]}, False),
        ({"rules": [After("own_order")]}, False),
        ({"rules": [After("any_order", same="order_id")]}, False),
        ({"rules": [From("order_id", "own_order.id", "user")]}, False),
        ({"rules": [Once("order_id"), Total("euros", at_most=50)]}, False),
        ({"approval": True, "confirm": True}, False),
    ],
)
async def test_a_rule_counts_only_if_it_can_stop_a_stranger(options, is_checked):
    assert await flagged(refund.replace(**options), own_order, any_order) == (
        [] if is_checked else ["refund"]
    )


async def test_a_guard_or_deps_that_are_made_for_the_user_count():
    assert await flagged(refund, guards=[lambda ctx, call: owns(ctx, call.arguments)]) == []
    assert await flagged(refund, guards=[lambda ctx, call: call.name != "erase"]) == ["refund"]
    through_deps = tool(effect="write")(only_the_key)
    assert await flagged(through_deps, deps_factory=lambda ctx: OWNERS.get(ctx.user)) == []
    assert await flagged(through_deps, deps_factory=lambda ctx: OWNERS) == ["only_the_key"]


async def test_a_handler_is_read_too_and_a_program_is_told_the_user():
    definition = {"name": "close", "input_schema": {"properties": {"ticketId": {"type": "string"}}}}
    assert await flagged(Tool.from_schema(definition, lambda ctx, arguments: 1, effect="write")) == ["close"]
    assert await flagged(Tool.from_schema(definition, owns, effect="write")) == []
    assert await flagged(Tool.from_command(["echo", "{order_id}"], {"order_id": str}, effect="write")) == []
