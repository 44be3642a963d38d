"""A pause stops a tool, an agent or everything."""

import asyncio
import os
import uuid

import pytest

from tests.agents import eventually, outcomes
from tests.ledger.shop import Shop, euros, quoted, refund, refunding
from toolrail import ConflictError, Journal, tool
from toolrail.temporal.scheduler import Scheduler
from toolrail.temporal.worker import work
from toolrail.testing import Call, FakeClaude


@tool(effect="read")
def look() -> str:
    """Looks."""
    return "found"


async def test_approved_calls_wait_and_then_run_and_new_ones_become_approvals(any_shop):
    shop = any_shop
    agent = shop.deploy(
        refund.replace(approval=lambda ctx, given: given["order"] == "A"), refund.replace(name="credit")
    )
    [approval] = (await shop.ask(refunding("A"), conversation="c")).approvals
    agent.journal.pause(tool="refund", by="lea", reason="The bank pays twice.")
    assert (await agent.approve(approval.id, by="max")).reason == "obstacle"
    for _ in range(7):  # more often than any other obstacle may last
        await agent.resume("c")
    new = await shop.ask([refunding("B"), refunding("C", "credit")])
    assert (outcomes(new), [it.cause for it in agent.journal.approvals()]) == (
        ["pending_approval", "ok"],
        ["lea has paused refund."],
    )
    assert agent.journal.unpause(tool="refund", by="max") == 1
    await agent.resume_due()
    assert shop.paid == ["C", "A"]
    assert [(it.by, it.reason, it.lifted_by) for it in agent.journal.pauses(active=False)] == [
        ("lea", "The bank pays twice.", "max")
    ]


@pytest.mark.parametrize("obstacle", ["a pause", "an outage"])
async def test_an_edit_that_the_customer_has_confirmed_waits_and_then_runs(shop, obstacle):
    agent = shop.deploy(quoted.replace(confirm=True, approval=True))
    shop.prices = {"A": euros(50), "B": euros(20)}
    [asked] = (await shop.ask(refunding("A"))).confirmations
    [approval] = (await agent.confirm(asked.id, user="kim")).approvals
    [again] = (await agent.approve(approval.id, by="max", arguments={"order": "B"})).confirmations
    if obstacle == "a pause":
        agent.journal.pause(tool="refund", by="lea")
    else:
        shop.prices["B"] = ConnectionError()
    assert ((await agent.confirm(again.id, user="kim")).reason, shop.paid) == ("obstacle", [])
    shop.prices["B"] = euros(20)
    agent.journal.unpause(by="lea")
    await agent.resume(again.conversation)
    assert shop.paid == [euros(20)]


@pytest.mark.parametrize(
    ("what", "expected"),
    [
        ({"tool": "look"}, ["pending_approval", "ok"]),
        ({"agent": "billing"}, ["ok", "pending_approval"]),
        ({"agent": "sales"}, ["ok", "ok"]),
    ],
)
async def test_a_pause_covers_a_read_that_it_names_and_a_child_by_its_name(shop, what, expected):
    journal = shop.deploy(shop.child(look, refund)).journal
    journal.pause(**what, by="lea")
    await shop.ask(Call("billing", {"message": "Go"}), [Call("look"), refunding("A")])
    assert [it.outcome for it in journal.calls() if it.name != "billing"] == expected


@pytest.mark.parametrize("what", [{"agent": "support"}, {}])
async def test_a_paused_agents_messages_go_to_staff(shop, what):
    heard = []
    agent = shop.deploy(refund, deliver=[heard.append])
    agent.journal.pause(**what, by="lea")
    result = await shop.ask(refunding("A"), conversation="c")
    await agent.deliver_due()
    assert (result.status, shop.claude.requests) == ("with_staff", [])
    assert [it.text for it in heard] == [
        f"lea has paused {what.get('agent', 'all agents')}.",
        "Please.",
        "A member of staff will answer you here.",
    ]
    agent.journal.unpause(by="lea")
    await agent.hand_back("c", by="lea")
    await agent.resume("c")
    assert shop.paid == ["A"]


async def test_under_load_on_two_workers_nothing_starts_once_the_pause_has_returned(
    postgres_db, unavailable, serve
):
    if not (address := os.environ.get("TOOLRAIL_TEST_TEMPORAL")):
        unavailable("TOOLRAIL_TEST_TEMPORAL does not name a Temporal server (host:port)")
    async with Shop(postgres_db) as shop:
        shop.claude = FakeClaude(
            lambda it: (
                refunding(it["messages"][0]["content"][-1]["text"]) if len(it["messages"]) == 1 else "Noted."
            )
        )
        name, stop, orders = f"shop-{uuid.uuid4().hex}", asyncio.Event(), [f"A{n}" for n in range(24)]
        *agents, served = (shop.deploy(refund, name=name) for _ in range(3))
        site, journal = await serve(served, temporal=address), served.journal
        workers = [
            asyncio.create_task(work(await Scheduler.connect(address, [it], None), [it], stop, 4))
            for it in agents
        ]
        try:
            sending = asyncio.gather(*(site.send(order, user=order) for order in orders))
            await eventually(lambda: len(shop.paid) >= 3)
            await asyncio.to_thread(journal.pause, tool="refund", by="lea")
            started = sorted(it.user for it in journal.ledger())
            await sending
            await asyncio.gather(
                *(site.reviewer.post(f"/v1/approvals/{it.id}/approve") for it in journal.approvals())
            )
            assert sorted(shop.paid) == started != sorted(orders)
            await site.reviewer.post("/v1/unpause")
            await eventually(lambda: len(shop.paid) == len(orders) and not journal.due())
        finally:
            stop.set()
            await asyncio.gather(*workers)
        assert sorted(shop.paid) == sorted(orders)


def test_a_narrower_unpause_does_not_lift_a_wider_pause(sqlite_db):
    journal = Journal(sqlite_db, create=True)
    journal.pause(by="lea")
    with pytest.raises(ConflictError, match="lea has paused all agents"):
        journal.unpause(tool="refund", by="max")
    assert (journal.unpause(by="max"), journal.pauses()) == (1, [])
    journal.close()
