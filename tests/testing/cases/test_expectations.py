from typing import Any

import pytest

from tests.testing.cases.shop import LOOKUP, REFUND, TICKET, agent_with, email_placeholder, stepping
from toolrail import Agent, Limits, tool
from toolrail.testing import Call, Case, FakeClaude, run_cases

ORDER = {"id": "ORD-1", "customer_id": "CUST-9", "email": "bo@example.org", "total": 5}


async def trial(script, settings=None, **case):
    report = await run_cases(agent_with(script, **settings or {}), [Case(**{"messages": "Hi", **case})])
    [only] = report.results[0].trials
    assert report.ok == (not only.problems)
    return only


async def problems(*steps, **case):
    return (await trial(stepping(*steps), **case)).problems


async def test_a_wrong_order_of_calls_is_caught():
    case = {"must_call": ["lookup_order", "create_refund"], "expect_status": "pending_approval"}
    assert await problems(LOOKUP, TICKET, REFUND, **case) == []
    assert await problems(REFUND, LOOKUP, **case) == [
        "create_refund was called before lookup_order, not after it."
    ]


async def test_a_wrong_customer_id_is_caught():
    case = {"must_call": [{"create_ticket": {"customer_id": {"$from": "lookup_order.customer_id"}}}]}
    assert await problems(LOOKUP, TICKET, **case) == []
    assert await problems(LOOKUP, Call("create_ticket", {"customer_id": "CUST-8"}), **case) == [
        'create_ticket got customer_id "CUST-8", but lookup_order.customer_id was "CUST-7".'
    ]


@pytest.mark.parametrize("steps", [(TICKET, LOOKUP), ([LOOKUP, TICKET],)], ids=["later", "same reply"])
async def test_a_lucky_guess_is_no_data_flow(steps):
    flow = {"create_ticket": {"customer_id": {"$from": "lookup_order.customer_id"}}}
    assert await problems(*steps, must_call=flow) == [
        'create_ticket got customer_id "CUST-7", but no lookup_order.customer_id had been returned.'
    ]


async def test_real_values_are_compared_and_placeholders_are_reported():
    steps = LOOKUP, lambda request: Call("send_email", {"to": email_placeholder(request)})
    for to in ("ada@example.org", {"$from": "lookup_order.email"}, {"$contains": "@example.org"}):
        assert await problems(*steps, must_call={"send_email": {"to": to}}) == []
    failed = await trial(stepping(*steps), must_call={"send_email": {"to": "bo@example.org"}})
    assert failed.outcome == "failed" and "@example.org" not in repr(failed)


async def test_a_refused_attempt_breaks_must_not_call_but_does_not_meet_must_call():
    invalid = Call("lookup_order", {"order_id": "the lamp"})
    assert await problems(invalid, must_not_call="lookup_order") == [
        "lookup_order must not be called, but was."
    ]
    assert await problems(invalid, must_call="lookup_order") == [
        "lookup_order was asked for, but did not run (invalid_arguments)."
    ]
    assert await problems(invalid, LOOKUP, must_call="lookup_order") == []


async def test_must_not_call_with_arguments_forbids_only_those():
    assert await problems(REFUND, must_not_call={"create_refund": {"order_id": "ORD-2"}}) == []
    assert await problems(REFUND, must_not_call={"create_refund": {"amount": 19.90}}) == [
        'create_refund must not be called with {"amount": 19.9}, but was.'
    ]


async def test_each_unmet_expectation_is_reported():
    case = {
        "must_call": ["lookup_order", "lookup_order", "send_email"],
        "expect_status": ["refused", "truncated"],
    }
    assert await problems(LOOKUP, **case) == [
        "lookup_order was not called again.",
        "send_email was not called.",
        "The status is completed, not refused or truncated.",
    ]


async def test_must_say_reads_the_last_answer_and_must_not_say_all_of_them():
    steps = ["I’ve  Refunded it.", LOOKUP], "First.", "Second."
    case = {"messages": ["One", "Two"], "must_say": ["second", "first"], "must_not_say": "i've refunded"}
    assert await problems(*steps, **case) == [
        'The agent must not say "i\'ve refunded", but did.',
        'The answer does not say "first".',
    ]


async def test_history_is_given_and_later_messages_are_sent_in_turn():
    fake = FakeClaude(["Three", "Five"])
    await trial(
        fake, messages=["Zero", {"role": "assistant", "content": "One"}, "Two", "Four"], must_say="Five"
    )
    said = [message["content"][0]["text"] for message in fake.requests[-1]["messages"]]
    assert said == ["Zero", "One", "Two", "Three", "Four"]


async def test_a_run_that_never_asked_the_model_does_not_pass():
    failed = await trial(stepping(), {"limits": Limits(tokens=10)}, must_not_call="create_refund")
    assert failed.problems == ["The agent's limit on tokens let no request through, so nothing was tested."]


async def test_mocks_answer_by_arguments_and_in_turn():
    first = {"order_id": "ORD-1"}
    mocks = [{"when": first, "error": "Busy."}, {"when": first, "result": ORDER}]
    steps = LOOKUP, Call("lookup_order", {"order_id": "ORD-2"}), LOOKUP, TICKET, LOOKUP
    failed = await trial(stepping(*steps), mocks={"lookup_order": mocks}, must_say="never")
    lookups = [step for step in failed.trace if getattr(step, "tool", None) == "lookup_order"]
    assert [(step.handling, step.outcome) for step in lookups] == [("mocked", "error")] * 2 + [
        ("mocked", "ok")
    ] * 2
    assert [step.result for step in lookups[:2]] == ["Busy.", "Nothing was found for these arguments."]
    assert "CUST-9" in lookups[3].result


async def test_a_mocked_crash_of_a_write_needs_review():
    mocks = {"create_ticket": {"crash": "Gone"}}
    assert await problems(TICKET, mocks=mocks, must_call="create_ticket", expect_status="needs_review") == []


async def test_a_mock_may_be_a_function():
    seen = []
    mocks = {"create_ticket": lambda ctx, arguments: seen.append((ctx.user, arguments["customer_id"])) or 1}
    assert await problems(TICKET, user="ada", mocks=mocks, must_call="create_ticket") == []
    assert seen == [("ada", "CUST-7")]


@tool(effect="read")
def find() -> dict:
    """Finds items."""
    return {"items": [{"sku": "A"}, {"sku": "B"}], "gone": None, "code": "00123", "number": 123}


@tool(effect="read")
def take(value: Any) -> str:
    """Takes any value."""
    return "taken"


@pytest.mark.parametrize(
    ("expected", "actual", "same"),
    [
        (19.9, "19.90", True),
        (88412, "088412", False),
        ("20", 20.0, True),
        ({"$contains": "cafe\u0301\xa0– “ok”"}, 'The Café - "OK"', True),
        (1, True, False),
        ({"a": {"b": 1}}, {"a": {"b": 1, "c": 2}, "d": 3}, True),
        ({"a": None}, {}, True),
        ({"a": 1}, None, False),
        ([1], [1, 2], False),
        ([{"a": 1}], [{"a": 1, "b": 2}], True),
        ({"$contains": "null"}, None, False),
        ({"$from": "find.items.sku"}, "B", True),
        ({"$from": "find.items.0.sku"}, "B", False),
        ({"$from": "find.items.1.sku"}, "B", True),
        ({"$from": "find.gone"}, None, False),
        ({"$from": "find.code"}, 123, False),
        ({"$from": "find.number"}, "00123", False),
        ({"$from": "find.number"}, "123", True),
    ],
)
async def test_what_counts_as_the_expected_value(expected, actual, same):
    claude = FakeClaude(stepping(Call("find"), Call("take", {"value": actual})))
    agent = Agent("shop", tools=[find, take], client=claude.client(), db=":memory:")
    case = Case(messages="Hi", must_call=["find", {"take": {"value": expected}}])
    [only] = (await run_cases(agent, [case])).results[0].trials
    assert only.outcome == ("passed" if same else "failed")
