"""A pause stops a tool, an agent or everything."""

import pytest

from tests.agents import outcomes
from tests.ledger.shop import refund, refunding
from toolrail import ConflictError, Journal, tool
from toolrail.testing import Call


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


def test_a_narrower_unpause_does_not_lift_a_wider_pause(sqlite_db):
    journal = Journal(sqlite_db, create=True)
    journal.pause(by="lea")
    with pytest.raises(ConflictError, match="lea has paused all agents"):
        journal.unpause(tool="refund", by="max")
    assert (journal.unpause(by="max"), journal.pauses()) == (1, [])
    journal.close()
