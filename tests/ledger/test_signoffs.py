"""Who may approve, and how many must."""

import pytest

from tests.agents import outcomes
from tests.ledger.shop import euros, quoted, refunding
from toolrail import ConflictError, Money
from toolrail.rules import Signoff

TWO = Signoff(2, by=["lea", "max", "noor"], above=euros(100))


@pytest.fixture
async def waiting(shop):
    shop.deploy(quoted.replace(rules=[TWO]))
    shop.prices = {"A": euros(500), "B": euros(400)}
    return (await shop.ask(refunding("A"))).approvals[0]


async def test_it_waits_until_enough_of_the_named_have_approved(any_shop):
    shop = any_shop
    agent, shop.prices["A"] = shop.deploy(quoted.replace(rules=[TWO])), euros(500)
    [asked] = (await shop.ask(refunding("A"))).approvals
    for by in ("sam", "lea", " Lea"):
        result = await agent.approve(asked.id, by=by)
    for still in (*result.approvals, *agent.journal.approvals()):
        assert (still.id, still.signed_by, still.missing) == (asked.id, ("sam", "lea"), "1 of max, noor")
    assert (result.status, shop.paid) == ("pending_approval", [])
    assert outcomes(await agent.approve(asked.id, by="max")) == ["ok"]
    assert agent.journal.ledger()[0].decided_by == ["lea", "max"]


@pytest.mark.parametrize(
    ("money", "outcome"),
    [(euros(100), "ok"), (euros("100.01"), "pending_approval"), (Money(1, "JPY"), "pending_approval")],
)
async def test_it_applies_above_its_money_and_in_other_currencies(shop, money, outcome):
    shop.deploy(quoted, rules=[Signoff(by=lambda ctx: ["lea"], above=euros(100))])
    shop.prices["A"] = money
    assert await shop.outcome(refunding("A")) == outcome


async def test_an_edit_starts_the_count_again(shop, waiting):
    await shop.agent.approve(waiting.id, by="lea")
    [edited] = (await shop.agent.approve(waiting.id, by="max", arguments={"order": "B"})).approvals
    assert (edited.signed_by, edited.quote.pays, shop.paid) == (("max",), euros(400), [])
    with pytest.raises(ConflictError):
        await shop.agent.approve(waiting.id, by="noor")
    await shop.agent.approve(edited.id, by="noor")
    assert (shop.paid, shop.agent.journal.ledger()[0].decided_by) == ([euros(400)], ["max", "noor"])


async def test_a_new_quote_starts_the_count_again_and_anyone_can_deny(shop, waiting):
    await shop.agent.approve(waiting.id, by="lea")
    shop.prices["A"] = euros(499)
    [again] = (await shop.agent.approve(waiting.id, by="max")).approvals
    assert (again.signed_by, again.missing) == ((), "2 of lea, max, noor")
    assert (outcomes(await shop.agent.deny(again.id, by="sam")), shop.paid) == (["denied"], [])


async def test_a_signoff_that_is_deployed_meanwhile_holds_and_keeps_the_first_approval(shop):
    shop.deploy(quoted.replace(approval=True))
    shop.prices["A"] = euros(500)
    [asked] = (await shop.ask(refunding("A"))).approvals
    [again] = (await shop.deploy(quoted.replace(rules=[TWO])).approve(asked.id, by="lea")).approvals
    assert (again.signed_by, shop.paid) == (("lea",), [])


async def test_an_edit_that_changes_nothing_is_a_plain_approval(shop, waiting):
    await shop.agent.approve(waiting.id, by="lea")
    for by in ("sam", "max", "max"):
        await shop.agent.approve(waiting.id, by=by, arguments={"order": "A"})
    assert (shop.paid, shop.agent.journal.ledger()[0].decided_by) == ([euros(500)], ["lea", "max"])
