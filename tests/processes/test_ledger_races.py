"""Twelve processes meet at the ledger."""

import pytest

from tests.processes.children import at, die
from tests.processes.shop import PATIENCE, act, refund
from tests.processes.test_races import RACERS, asks_once_for, linger_before_commits, race
from toolrail import Context, tool
from toolrail.journal import backups
from toolrail.journal.ledger import counts, restores
from toolrail.rules import Once, Signoff, Total
from toolrail.testing import Call


@tool(effect="write", timeout=PATIENCE)
def pay(ctx: Context, items: list[str], euros: int) -> str:
    """Pays for items."""
    return act(ctx, "pay", items)


RULES = {"once": Once("items"), "total": Total("euros", at_most=200, per="agent")}


def pays_as_told(request):
    if len(request["messages"]) > 1:
        return "Done."
    euros, *items = request["messages"][0]["content"][0]["text"].split()
    return Call("pay", {"items": items, "euros": int(euros)})


async def ask(shop, start, entrant):
    def line_up(ctx, call):
        linger_before_commits()
        start.wait()

    rule, user, message = entrant
    async with shop.agent(tools=[pay], rules=[RULES[rule]], guards=[line_up]) as agent:
        return (await agent.run(message, user=user)).calls[0].outcome


@pytest.mark.parametrize("earlier", [counts.MANY - 1, 2 * counts.MANY])
async def test_a_total_lets_exactly_its_bound_through(open_shop, spawn, earlier):
    """With more than `MANY` entries a running sum is started: during the race, or by its first claim."""
    shop, _ = open_shop(pays_as_told)
    async with shop.agent(tools=[pay]) as agent:
        for number in range(earlier):
            await agent.record("pay", {"items": [f"old-{number}"], "euros": 1}, by="lea")
    share = (200 - earlier) // 5

    outcomes = race(spawn, ask, shop, [("total", f"user-{n}", f"{share} item-{n}") for n in range(RACERS)])

    assert sorted(outcomes) == ["ok"] * 5 + ["vetoed"] * 7
    assert sum(len(shop.effects(f"user-{n}")) for n in range(RACERS)) == 5


def test_of_overlapping_lists_each_item_is_paid_once(open_shop, spawn):
    shop, _ = open_shop(pays_as_told)
    ring = [
        [f"item-{(n + step) % RACERS}" for step in range(3)][:: -1 if n % 2 else 1] for n in range(RACERS)
    ]

    outcomes = race(
        spawn, ask, shop, [("once", f"user-{n}", f"0 {' '.join(it)}") for n, it in enumerate(ring)]
    )

    paid = [item for n in range(RACERS) for effect in shop.effects(f"user-{n}") for item in effect["order"]]
    assert len(paid) == len(set(paid)) == 3 * outcomes.count("ok") and set(outcomes) == {"ok", "vetoed"}
    assert all(set(items) & set(paid) for items in ring)  # nobody was refused without a reason


async def record(shop, start, _):
    async with shop.agent() as agent:
        linger_before_commits()
        start.wait()
        return await agent.record("refund", {"order": "A"}, user="ann", by="lea")


def test_one_side_effect_is_recorded_once(open_shop, spawn):
    shop, _ = open_shop([])
    assert sorted(race(spawn, record, shop, range(RACERS))) == [False] * 11 + [True]


signed = refund.replace(rules=[Signoff(2, by=["lea", "max"])])


async def sign(shop, start, name):
    async with shop.agent(tools=[signed]) as agent:
        [approval] = agent.journal.approvals()
        at("refund begins", lambda: shop.record("signed", by=agent.journal.approval(approval.id).signed_by))
        linger_before_commits()
        start.wait()
        await agent.approve(approval.id, by=name)


async def test_two_named_reviewers_and_ten_others_approve_and_it_runs_once_after_both(open_shop, spawn):
    shop, _ = open_shop(asks_once_for("refund"))
    async with shop.agent(tools=[signed]) as agent:
        await agent.run("Refund A", user="ann")

        race(spawn, sign, shop, [*"abcde", "lea", *"fghij", "max"])

        [start], [entry] = shop.entries("signed"), agent.journal.ledger()
        assert {"lea", "max"} <= set(start["by"]) and {"lea", "max"} <= set(entry.decided_by)
        assert len(shop.effects("ann")) == 1 and agent.journal.approvals() == []


def restore_and_die(shop):
    restores.AT_ONCE = 1
    at("after commit 2", die)
    backups.declare_restored(shop.db)


async def open_journal(shop, start, _):
    restores.AT_ONCE = 1
    async with shop.agent() as agent:
        linger_before_commits()
        start.wait()
        return [it.kind for it in agent.journal.approvals()], [it.by for it in agent.journal.pauses()]


async def test_a_restore_that_was_killed_is_finished_before_anyone_uses_the_journal(open_shop, spawn):
    shop, _ = open_shop(asks_once_for("refund"))
    async with shop.agent() as agent:
        for user in ("ann", "bob", "cem"):
            await agent.run("Refund A", user=user)
        assert spawn(restore_and_die, shop).was_killed()
        assert sorted(it.kind for it in agent.journal.approvals()) == ["approval", "approval", "review"]

    assert race(spawn, open_journal, shop, range(RACERS)) == [(["review"] * 3, ["restore"])] * RACERS
