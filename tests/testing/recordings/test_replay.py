import json
from pathlib import Path
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from tests.testing.recordings import shop as app
from tests.testing.recordings.shop import LOOKUP, MAIL, REFUND, TICKET, recorded, recording_of, say, shop
from toolrail import Limits, ToolError, TransientError, tool
from toolrail.routing import LocalRouter
from toolrail.testing import Call, FakeClaude
from toolrail.testing.recordings import load_recording, replay

OTHER_ORDER = Call("lookup_order", {"order_id": "ORD-000001"})


def ticket(customer="cus_9999", summary="The parcel came broken."):
    return Call("create_ticket", {"customer_id": customer, "summary": summary})


async def differences(recording, agent=None, **options):
    app.ran.clear()
    async with agent or shop() as today:
        found = await replay(today, recording, **{"offline": agent is None, **options})
        assert app.ran == [] and today.journal.conversations() == []
    return [str(difference) for difference in found]


@pytest.fixture
async def broken_parcel():
    return await recorded([LOOKUP, TICKET, "A ticket is open."])


async def test_the_same_calls_make_no_difference_and_get_the_recorded_results(broken_parcel):
    claude = FakeClaude([LOOKUP, ticket(), "In other words."])
    assert await differences(broken_parcel, shop(claude)) == []
    assert claude.requests[0]["messages"][0]["content"][0]["text"] == "ORD-088412 is broken"
    assert '"cus_9999"' in claude.requests[1]["messages"][-1]["content"][0]["content"]


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (
            [ticket(), LOOKUP],
            "reordered: the order was lookup_order, create_ticket, and is now create_ticket, lookup_order",
        ),
        (
            [LOOKUP, ticket("cus_1234")],
            'arguments: create_ticket got "cus_9999" for `customer_id`, and now gets "cus_1234"',
        ),
        ([ticket()], 'missing: lookup_order {"order_id": "ORD-088412"} is no longer called'),
        ([OTHER_ORDER, LOOKUP, ticket()], 'added: lookup_order {"order_id": "ORD-000001"} is new'),
    ],
    ids=["wrong order", "wrong customer id", "missing", "added"],
)
async def test_a_planted_regression_is_the_one_difference(broken_parcel, script, expected):
    assert await differences(broken_parcel, shop([*script, "Done."])) == [f"turn 1, {expected}"]


async def test_the_models_own_sentences_only_count_when_exact(broken_parcel):
    script = [LOOKUP, ticket(summary="It was damaged."), "Done."]
    assert await differences(broken_parcel, shop(script)) == []
    [found] = await differences(broken_parcel, shop(script), exact=True)
    assert "`summary`" in found


async def test_words_that_the_user_gave_always_count():
    recording = await recorded([ticket(summary="12 Mill Lane"), "Done."], "Send it to 12 Mill Lane")
    [found] = await differences(recording, shop([ticket("cus_9999", "21 Mill Lane"), "Done."]))
    assert "21 Mill Lane" in found


async def test_another_spelling_of_an_amount_is_no_difference():
    recording = await recorded([REFUND, "It waits."])
    again = Call("create_refund", {"amount": "20.00", "order_id": "ORD-088412"})
    assert await differences(recording, shop([again, "It waits."])) == []


async def test_concurrent_reads_have_no_order():
    recording = await recorded([[LOOKUP, OTHER_ORDER], "Both."])
    assert await differences(recording, shop([[OTHER_ORDER, LOOKUP], "Both."])) == []


async def test_a_placeholder_from_the_model_stands_for_the_stand_in():
    def mail_to_the_placeholder(request):
        order = json.loads(request["messages"][-1]["content"][0]["content"])
        assert order["email"].startswith("[EMAIL_")
        return Call("send_email", {"to": order["email"], "body": "We have opened a ticket."})

    script = [LOOKUP, mail_to_the_placeholder, "Sent."]
    recording = await recorded(script)
    assert await differences(recording, shop(script)) == []
    assert await differences(recording) == []


async def eventful():
    """An edit, a denial, an error, a mistake, and an unknown outcome that a person resolves."""
    script = [
        Call("lookup_order", {"order_id": "ORD-000000"}),
        Call("lookup_order", {"order_id": "88412"}),
        Call("lookup_order", raw='{"order_id": '),
        Call("look_up", {}),
        LOOKUP,
        [REFUND, Call("create_refund", {"order_id": "ORD-088412", "amount": 900})],
        "Both wait for approval.",
        "The large one was declined.",
        Call("send_email", {"to": "erika@muster.test", "body": "crash"}),
        "15 were refunded. A person will check the email.",
        MAIL,
        "I cannot send another yet.",
        MAIL,
        "Now it is sent.",
    ]
    async with shop(script) as agent:
        small, large = (await say(agent)).approvals
        await agent.deny(large.id, by="olga", reason="Too much.")
        result = await agent.approve(small.id, by="olga", arguments={"order_id": "ORD-088412", "amount": 15})
        await say(agent, "Please send it again")
        await agent.resolve(result.calls[-1].id, happened=False, by="olga")
        return recording_of(agent)


VERSION_1 = Path(__file__).with_name("version_1.json")


async def test_decisions_and_failures_are_recorded_and_replay():
    recording = await eventful()
    assert [call.outcome for _, call in recording.calls()] == [
        *("error", "invalid_arguments", "invalid_arguments", "unknown_tool", "ok"),
        *("ok", "denied", "unknown", "blocked", "ok"),
    ]
    assert [d.decision for turn in recording.turns for d in turn.decisions] == [
        "denied",
        "approved",
        "not_happened",
    ]
    assert await differences(recording) == []


async def test_a_stored_recording_of_version_1_still_replays():
    recording = load_recording(VERSION_1)
    assert recording.turns[2].decisions[0].arguments == {"order_id": "ORD-088412", "amount": 15}
    assert await differences(recording) == []


async def test_offline_catches_a_dropped_approval():
    recording = await recorded([REFUND, "It waits."])
    today = shop(instead=[app.create_refund.replace(approval=False)])
    assert await differences(recording, today, offline=True) == [
        "turn 1, approval: create_refund needed approval, and now runs without"
    ]


async def test_offline_catches_a_new_approval(broken_parcel):
    today = shop(instead=[app.create_ticket.replace(approval=True)])
    assert await differences(broken_parcel, today, offline=True) == [
        "turn 1, approval: create_ticket now waits for approval"
    ]


async def test_offline_catches_a_removed_tool(broken_parcel):
    [found] = await differences(broken_parcel, shop(tools=[app.lookup_order]), offline=True)
    assert found.startswith("turn 1, outcome: create_ticket ended as ok, and now as unknown_tool")


async def test_offline_catches_tightened_schemas(broken_parcel):
    class Delivered(BaseModel):
        status: Literal["delivered"]

    @tool(effect="read")
    def lookup_order(order_id: str) -> Delivered:
        """Gets one order."""

    @tool(effect="write")
    def create_ticket(customer_id: str, summary: Annotated[str, Field(max_length=10)]) -> dict:
        """Opens a ticket."""

    result, arguments = await differences(
        broken_parcel, shop(instead=[lookup_order, create_ticket]), offline=True
    )
    assert "now as invalid_result: `status` must be 'delivered'" in result
    assert "now as invalid_arguments: `summary` must have at most 10" in arguments


async def test_offline_catches_a_tool_that_is_now_barred_from_personal_data():
    recording = await recorded([LOOKUP, MAIL, "Sent."])
    [found] = await differences(
        recording, shop(instead=[app.send_email.replace(real_values=False)]), offline=True
    )
    assert "may not receive personal data" in found


async def test_offline_catches_a_lower_limit_unless_limits_are_lifted(broken_parcel):
    limits = Limits(iterations=1)
    found = await differences(broken_parcel, shop(limits=limits), offline=True)
    assert found[0] == "turn 1, failed: the run now ends as limit_reached (iterations)"
    assert await differences(broken_parcel, shop(limits=limits), offline=True, lift_limits=True) == []


async def test_an_edit_that_is_no_longer_valid_is_reported():
    @tool(effect="write", approval=True)
    def create_refund(order_id: str, amount: Annotated[int, Field(ge=20)]) -> dict:
        """Refunds an order."""

    found = await differences(load_recording(VERSION_1), shop(instead=[create_refund]), offline=True)
    assert any("the reviewer's decision on create_refund is now refused" in line for line in found)


async def test_rate_limits_replay_as_they_fell():
    recording = await recorded([*(ticket(summary=str(n)) for n in range(3)), "Two."])
    assert [call.outcome for call in recording.turns[0].calls] == ["ok", "ok", "rate_limited"]
    assert await differences(recording) == []
    assert (
        await differences(recording, shop(instead=[app.create_ticket.replace(rate="1/day")]), offline=True)
        == []
    )


async def test_an_outage_and_a_broken_contract_replay():
    answers = iter([TransientError("down"), {"id": 5}])

    def answer(ctx, arguments):
        if isinstance(value := next(answers), Exception):
            raise value
        return value

    flaky = app.lookup_order.replace(handler=answer, attempts=1)
    recording = await recorded([LOOKUP, LOOKUP, "Sorry."], instead=[flaky])
    assert [call.outcome for call in recording.turns[0].calls] == ["unavailable", "invalid_result"]
    assert await differences(recording) == []


async def test_an_expired_approval_replays_as_a_denial():
    async with shop([REFUND, "It waits.", "It has expired."], approval_ttl=1e-6) as agent:
        await say(agent)
        await agent.resume("c")
        recording = recording_of(agent)
    assert recording.turns[0].calls[0].outcome == "expired"
    assert await differences(recording) == []


async def test_guards_run_unless_the_recorded_vetoes_stand_in():
    def own_orders(ctx, call):
        if (ctx.user, call.arguments["order_id"]) != (app.USER, "ORD-088412"):
            raise ToolError("That is not your order.")

    recording = await recorded([OTHER_ORDER, LOOKUP, "One is yours."], guards=[own_orders])
    assert await differences(recording, shop(guards=[own_orders]), offline=True) == [
        "turn 1, outcome: lookup_order ended as ok, and now as vetoed: That is not your order."
    ]
    assert await differences(recording, shop(guards=[own_orders]), offline=True, recorded_guards=True) == []


async def test_a_routers_searches_are_left_out():
    router = LocalRouter(k=1, deferred=False)
    script = [Call("find_tools", {"query": "create_ticket"}), TICKET, "Done."]
    recording = await recorded(script, "Where is my order?", router=router)
    assert [call.tool for _, call in recording.calls()] == ["create_ticket"]
    assert await differences(recording, shop(router=router), offline=True) == []


async def test_history_and_a_forced_tool_reach_the_model():
    history = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi"}]
    async with shop([LOOKUP, "Shipped."]) as agent:
        await say(agent, history=history, tool_choice=app.lookup_order)
        recording = recording_of(agent)
    claude = FakeClaude([LOOKUP, "Shipped."])
    assert await differences(recording, shop(claude)) == []
    assert [message["content"][0]["text"] for message in claude.requests[0]["messages"][:2]] == [
        "Hello",
        "Hi",
    ]
    assert "must call the tool lookup_order" in str(claude.requests[0])


async def test_calls_after_the_end_of_a_recording_are_no_difference(broken_parcel):
    turn = broken_parcel.turns[0]
    turn.replies, turn.status = turn.replies[:1], None
    assert await differences(broken_parcel, shop([LOOKUP, ticket(), "Done."])) == []
