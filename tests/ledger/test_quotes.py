"""A quote says what a call will do and cost. A yes binds it, and rules can bound its money."""

import pytest

from tests.agents import outcomes
from tests.ledger.shop import euros, price, quoted, refund, refunding
from toolrail import Money, Quote, SetupError
from toolrail.rules import Total
from toolrail.testing import Call


async def test_whoever_is_asked_sees_the_quote_and_is_asked_again_if_it_changes(any_shop):
    shop = any_shop
    agent, shop.prices["A"] = shop.deploy(quoted.replace(confirm=True, approval=True)), euros("89.90")
    [asked] = (await shop.ask(refunding("A"))).confirmations
    assert (asked.summary, asked.quote.pays) == ("Refund order A (you get 89.90 EUR)", euros("89.90"))
    assert "89.90 EUR" in shop.told
    [approval] = (await agent.confirm(asked.id, user="kim")).approvals
    shop.prices["A"] = euros(50)
    [asked] = (await agent.approve(approval.id, by="lea")).confirmations
    assert (asked.earlier_quote.pays, asked.quote.pays) == (euros("89.90"), euros(50))
    [approval] = (await agent.confirm(asked.id, user="kim")).approvals
    assert all(it in agent.journal.approval(approval.id).summary for it in ("89.90 EUR", "50.00 EUR"))
    await agent.approve(approval.id, by="max")
    [entry] = agent.journal.ledger()
    assert (shop.paid, entry.pays, entry.confirmed, entry.decided_by) == (
        [euros(50)],
        euros(50),
        True,
        ["max"],
    )


@pytest.mark.parametrize(("broken", "outcome"), [(None, "vetoed"), (OSError(), "error"), (5, "error")])
async def test_a_quote_that_refuses_or_crashes_stops_the_call_before_anyone_is_asked(shop, broken, outcome):
    shop.deploy(quoted.replace(approval=True))
    shop.prices = {"A": broken} if broken else {}
    assert (await shop.outcome(refunding("A")), shop.agent.journal.approvals()) == (outcome, [])


async def test_a_quote_that_crashes_at_the_start_is_an_obstacle(shop):
    agent, shop.prices["A"] = shop.deploy(quoted.replace(approval=True)), euros(5)
    [approval] = (await shop.ask(refunding("A"), conversation="c")).approvals
    shop.prices["A"] = OSError()
    assert (await agent.approve(approval.id, by="lea")).reason == "obstacle"
    shop.prices["A"] = euros(5)
    await agent.resume("c")
    assert shop.paid == [euros(5)]


@pytest.mark.parametrize(("order", "paid"), [("cheap", [euros(20)]), ("dear", []), ("yen", [])])
async def test_an_edit_gets_its_own_quote_and_comes_back_if_that_is_for_more(shop, order, paid):
    agent = shop.deploy(quoted.replace(approval=True))
    shop.prices = {"A": euros(250), "cheap": euros(20), "dear": euros(251), "yen": Money(20, "JPY")}
    [approval] = (await shop.ask(refunding("A"))).approvals
    with pytest.raises(SetupError, match="not yours"):
        await agent.approve(approval.id, by="lea", arguments={"order": "B"})
    result = await agent.approve(approval.id, by="lea", arguments={"order": order})
    assert (shop.paid, len(result.approvals)) == (paid, 1 - len(paid))
    assert (
        agent.journal.approval(approval.id).summary == f"Refund order {order} (you get {shop.prices[order]})"
    )


async def test_without_a_quote_a_person_reads_words(shop):
    shop.deploy(refund.replace(confirm=True))
    [asked] = (await shop.ask(refunding("A\n\x1b[2J", items=["lamp", "bulb"]))).confirmations
    assert (asked.summary, asked.quote) == ("Refund (order: A [2J, euros: 1, items: lamp; bulb)", None)


async def test_a_bound_in_money_sums_quotes_across_tools_and_keeps_currencies_apart(any_shop):
    shop = any_shop
    bound = Total(at_most=[euros(100), Money(500, "JPY")])
    shop.deploy(quoted, quoted.replace(name="credit"), refund.replace(name="blind"), rules=[bound])
    shop.prices = {"A": euros("99.99"), "B": Money(450, "JPY"), "C": euros("0.02"), "D": Money(1, "CHF")}
    calls = [
        refunding("A"),
        refunding("B"),
        refunding("C", "credit"),
        refunding("D"),
        refunding("A", "blind"),
    ]
    assert [call.error for call in (await shop.ask(calls)).calls] == [
        None,
        None,
        "Total(pays): 100.01 of 100.00 EUR for this user",
        "Total(pays): 1.00 CHF, and there is no bound in CHF",
        "Total(pays): the tool has no quote, so its money is not known",
    ]


async def test_guards_see_the_quote_and_a_parents_bound_holds_in_its_child(shop):
    seen, shop.prices = [], {"A": euros(60), "B": euros(60)}
    guards = [lambda ctx, call: seen.append(ctx.quote and ctx.quote.pays) or True]
    shop.deploy(
        quoted, shop.child(quoted.replace(name="credit")), rules=[Total(at_most=euros(100))], guards=guards
    )
    await shop.ask(refunding("A"), Call("billing", {"message": "B"}), refunding("B", "credit"))
    assert (shop.paid, seen) == ([euros(60)], [euros(60), None, euros(60)])


def less_a_fee(ctx, arguments, result):
    return Quote(f"It is {result}, less a fee", pays=euros(ctx.quote.pays.amount - 1))


async def later_less_a_fee(ctx, arguments, result):
    return less_a_fee(ctx, arguments, result)


@pytest.mark.parametrize(
    ("receipt", "reason"), [(less_a_fee, ""), (later_less_a_fee, ""), (less_a_fee, "later")]
)
async def test_the_ledger_has_the_money_of_the_receipt(shop, receipt, reason):
    agent, shop.prices["A"] = shop.deploy(refund.replace(quote=price, receipt=receipt)), euros(10)
    result = await shop.ask(refunding("A", reason=reason))
    assert outcomes(await agent.complete(result.calls[0].id, result="paid") if reason else result) == ["ok"]
    assert [(it.pays, it.agreed) for it in agent.journal.ledger()] == [(euros(9), "pays 10.00 EUR")]
