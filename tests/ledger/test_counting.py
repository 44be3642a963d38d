"""What `Once` and `Total` count: what has happened, whichever rules, tools and agents there were then."""

import contextlib
import random
import time
from decimal import Decimal

import pytest

from tests.agents import eventually, outcomes
from tests.database import database_of
from tests.ledger.shop import refund, refunding
from toolrail import Deferred, Limits, Tool
from toolrail.errors import UncertainError
from toolrail.internals import host
from toolrail.journal.ledger import pools
from toolrail.rules import Once, Total
from toolrail.runtime.sweeper import Sweeper
from toolrail.testing import Call, Reply

ONCE, HUNDRED = Once("order"), Total("euros", at_most=100)
once, credit = refund.replace(rules=[ONCE]), refund.replace(name="credit")
TASK = Call("billing", {"message": "Refund it"})


def named(name, *rules):
    return refund.replace(name=name, rules=rules)


@pytest.mark.parametrize(
    "deployments",
    [
        [[refund], [once]],
        [[once], [once, named("credit", ONCE)]],
        [[once], [named("credit", ONCE)]],
        [[once], [named("refund", Once("order", name="no repeats"))]],
        [[once], [named("b", ONCE)], [named("c", ONCE)], [named("d", Once("order"))]],
        [[once, named("credit", ONCE)], [named("credit", ONCE)]],
        [[once, named("credit", ONCE)], [named("credit", ONCE), named("pay", Once("order"))]],
    ],
)
async def test_an_order_stays_refunded_through_deployments(shop, deployments):
    for number, tools in enumerate(deployments):
        shop.deploy(*tools)
        await shop.ask(refunding("A", tools[-1 if number else 0].name))
    assert shop.paid == ["A"]


async def test_a_renamed_tool_does_not_count_for_anothers_rule(shop):
    cancel = named("cancel", Once("order"))
    shop.deploy(once, cancel)
    await shop.ask(refunding("A"))
    shop.deploy(named("pay", ONCE), cancel)
    assert outcomes(await shop.ask([refunding("A", "pay"), refunding("A", "cancel")])) == ["vetoed", "ok"]


@pytest.mark.parametrize("first", ["refund", "credit"])
async def test_agents_with_the_same_tool_count_together_and_unrelated_ones_apart(any_shop, first):
    shop = any_shop
    shop.deploy(refund, credit, name="wide", rules=[Once("order")])
    await shop.ask(refunding("A", first))
    shop.deploy(once, name="narrow")
    assert await shop.outcome(refunding("A")) == "vetoed"
    shop.deploy(named("ship"), name="warehouse", rules=[Once("order")])
    assert await shop.outcome(refunding("A", "ship")) == "ok"


async def test_a_served_agents_new_tool_names_count_before_its_next_call(any_shop):
    shop, repay = any_shop, named("repay")
    shop.deploy(refund, credit, name="wide", rules=[Once("order")])
    await shop.ask(refunding("A", "credit"))
    runtime = host(shop.deploy(repay, credit, name="wide", rules=[Once("order")]))
    async with contextlib.aclosing(Sweeper(runtime.due, runtime.advance, runtime)):
        await eventually(lambda: "repay" in _counted_tools(shop))
    shop.deploy(repay, name="narrow", rules=[Once("order")])
    assert await shop.outcome(refunding("A", "repay")) == "vetoed"


@pytest.mark.parametrize("rule", [Once("order"), Total("euros", at_most=1)])
async def test_an_agents_new_tool_names_count_from_its_first_message(any_shop, rule):
    shop, repay = any_shop, named("repay")
    shop.deploy(refund, credit, name="wide", rules=[rule])
    await shop.ask(refunding("A", "credit"))
    shop.deploy(repay, credit, name="wide", rules=[rule])
    await shop.ask("Hello.")
    shop.deploy(repay, name="narrow", rules=[rule])
    assert await shop.outcome(refunding("A", "repay")) == "vetoed"


def _counted_tools(shop):
    with database_of(shop.agent.journal).reading() as connection:
        return pools.counted_paths(connection)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        *(("#1042-ab", it, "vetoed") for it in ("1042-AB", " # 1042\u2011ab", "10\u200b42-\u0410\u0412")),
        *((*pair, "ok") for pair in (("2026.1", "2026.10"), ("12E3", "12000"), ("007", "7"))),
        *((it, it, "ok") for it in (None, "")),
    ],
)
async def test_which_values_are_the_same_for_once(shop, first, second, expected):
    shop.deploy(once)
    assert [await shop.outcome(refunding(it)) for it in (first, second)] == ["ok", expected]


async def test_each_item_of_a_list_counts(any_shop):
    any_shop.deploy(named("refund", Once("order", "items")))
    asked = [("X", "A"), ("X", "AB"), ("X", "CB"), ("Y", "A"), ("X", "DD"), ("X", ""), ("X", "")]
    found = [await any_shop.outcome(refunding(order, items=list(items))) for order, items in asked]
    assert found == ["ok", "vetoed", "ok", "ok", "vetoed", "ok", "vetoed"]


@pytest.mark.parametrize(
    "rule", [Once("order", per="data.tenant"), Total("euros", at_most=1, per="data.tenant")]
)
async def test_tenants_count_apart(shop, rule):
    shop.deploy(named("refund", rule))
    found = [
        await shop.outcome(refunding("1001"), data=it) for it in (*({"tenant": it} for it in "aba"), None, {})
    ]
    assert found == ["ok", "ok", "vetoed", "ok", "vetoed"]


@pytest.mark.parametrize(
    ("data", "erase", "for_another"),
    [
        (None, False, "vetoed"),
        ({"language": "de"}, False, "vetoed"),
        ({"tenant": "a"}, True, "vetoed"),
        ({"tenant": "a"}, False, "ok"),
    ],
)
async def test_a_call_whose_tenant_is_not_known_counts_once_for_all(any_shop, data, erase, for_another):
    shop = any_shop
    journal = shop.deploy(refund).journal
    await shop.ask(refunding("1001"), data=data)
    if erase:
        journal.erase(user="kim")
    shop.deploy(named("refund", Once("order", per="data.tenant")))
    asked = [("1001", "a"), ("1001", "b"), ("1002", "a")]
    found = [await shop.outcome(refunding(order), data={"tenant": tenant}) for order, tenant in asked]
    assert found == ["vetoed", for_another, "ok"]


@pytest.mark.parametrize("what", [{"user": "kim"}, {"conversation": "c"}])
async def test_erasure_leaves_the_counts_and_no_name_or_other_number(any_shop, what):
    shop = any_shop
    journal = shop.deploy(named("refund", HUNDRED, ONCE)).journal
    await shop.ask(refunding("A", euros=100, reason="4917"), conversation="c")
    journal.erase(**what)
    assert [(it.user, it.state) for it in journal.ledger()] == [(None, "done")]
    with database_of(journal).reading() as connection:
        assert '"4917"' not in connection.exec_driver_sql("SELECT numbers FROM toolrail_ledger").scalar()
    assert await shop.outcome(refunding("B")) == await shop.outcome(refunding("A"), user="max") == "vetoed"


async def test_an_unconfirmed_request_holds_nothing_and_is_replaced_by_its_twin(any_shop):
    shop = any_shop
    agent = shop.deploy(refund.replace(confirm=True, rules=[Total("euros", at_most=100, per="agent")]))
    await shop.ask(refunding("A", euros=100))
    [again] = (await shop.ask(refunding("A", euros=100))).confirmations
    assert [it.id for it in agent.journal.confirmations()] == [again.id]
    [others] = (await shop.ask(refunding("B", euros=100), user="max")).confirmations
    assert outcomes(await agent.confirm(others.id, user="max")) == ["ok"]
    assert outcomes(await agent.confirm(again.id, user="kim")) == ["vetoed"]


async def test_a_chat_hears_that_another_has_replaced_its_confirmation_and_cannot_take_it_back(shop):
    agent = shop.deploy(refund.replace(confirm=True))
    first = await shop.ask(refunding("A"))
    second = await shop.ask(refunding("A"))
    shop.says(refunding("A"))
    while await agent.resume_due():
        pass
    assert "took the place" in str(shop.claude.requests[-1]["messages"])
    assert [it.outcome for it in agent.journal.calls(conversation=first.conversation)] == [
        "replaced",
        "duplicate",
    ]
    assert [it.id for it in agent.journal.confirmations()] == [second.confirmations[0].id]


async def test_a_parent_gets_its_answer_when_another_chat_replaces_its_childs_confirmation(shop):
    asks = refund.replace(confirm=True)
    agent = shop.deploy(asks, shop.child(asks))
    await shop.ask(TASK, refunding("A"))
    await shop.ask(refunding("A"))
    while await agent.resume_due():
        pass
    assert [it.outcome for it in agent.journal.calls()] == ["ok", "replaced", "pending_confirmation"]


@pytest.mark.parametrize(
    ("tool", "reason"), [(refund, "later"), (refund.replace(approval=True), ""), (once, "later")]
)
async def test_claude_is_told_that_the_same_call_is_under_way_in_another_chat(shop, tool, reason):
    shop.deploy(tool)
    first = await shop.outcome(call := refunding("A", reason=reason))
    again = await shop.ask(call, "It is paid.")
    assert (outcomes(again), "still under way" in shop.told) == (["duplicate"], True)
    assert [(it.state, it.text) for it in again.receipts] == [("waiting", again.notice)]
    assert await shop.outcome(refunding("B", reason=reason)) == first


@pytest.mark.parametrize(
    ("replies", "expected"),
    [
        ([TASK, refunding("A"), "Done.", refunding("A")], "duplicate"),
        ([refunding("A"), TASK, refunding("A"), "Done."], "duplicate"),
        ([TASK, refunding("A", reason="lost"), "Unsure.", refunding("A", reason="again")], "blocked"),
    ],
)
async def test_a_parent_and_its_child_pay_once(any_shop, replies, expected):
    journal = any_shop.deploy(refund, any_shop.child(refund)).journal
    await any_shop.ask(*replies)
    assert (any_shop.paid, journal.calls(tool="refund")[-1].outcome) == (["A"], expected)


@pytest.mark.parametrize("conversation", ["first", "second"])
async def test_a_doubt_outlasts_a_new_name_of_its_tool(shop, conversation):
    shop.deploy(refund)
    await shop.ask(refunding("A", reason="lost"), conversation="first")
    shop.deploy(credit)
    again = [refunding("A", "credit", reason="lost"), refunding("B", "credit")]
    assert outcomes(await shop.ask(again, conversation=conversation)) == ["blocked", "ok"]


async def test_the_run_that_reports_a_call_does_not_repeat_it_by_a_new_name(shop):
    shop.deploy(refund)
    [call] = (await shop.ask(refunding("A", reason="lost"))).calls
    shop.says([refunding("A", "credit", reason="lost"), refunding("B", "credit")])
    report = await shop.deploy(credit).resolve(call.id, happened=True, by="lea")
    assert (outcomes(report), shop.paid) == (["happened", "duplicate", "ok"], ["A", "B"])


async def test_the_news_that_a_call_did_not_happen_does_not_repeat_its_retry(shop):
    def pay(ctx, arguments):
        if not ctx.calls:
            raise ConnectionResetError
        shop.paid.append(arguments["order"])
        return "paid"

    def resolve(ctx, arguments):  # as the shell does, while the run goes on
        [review] = agent.journal.approvals()
        agent._runtime.store.decide(review.id, "not_happened", by="lea")
        return Deferred("After this the run reads its mail.")

    agent = shop.deploy(refund.replace(handler=pay), refund.replace(name="look", handler=resolve))
    await shop.ask(refunding("A"), refunding(tool="look"), refunding("A"), "Paid.", refunding("A"))
    await agent.resume_due()
    assert [it.outcome for it in agent.journal.calls(tool="refund")] == ["not_happened", "ok", "duplicate"]
    assert shop.paid == ["A"]


@pytest.mark.parametrize(("rules", "again"), [([], {}), ([ONCE], {}), ([ONCE], {"note": "Try again"})])
async def test_after_an_error_that_may_have_acted_a_repeat_needs_a_reviewer(shop, rules, again):
    def fails(ctx, arguments):
        raise UncertainError("Internal error")

    schema = {"name": "refund", "input_schema": {"type": "object"}}
    journal = shop.deploy(Tool.from_schema(schema, fails, effect="write", rules=rules)).journal
    found = [await shop.outcome(refunding("A", **more), conversation="c") for more in ({}, again)]
    assert found == ["error", "pending_approval"]
    assert [it.state for it in journal.ledger()] == ["in_doubt"]


async def test_entries_are_dated_by_their_effect_and_name_who_allowed_them(any_shop, monkeypatch):
    shop, now = any_shop, time.time
    agent = shop.deploy(refund.replace(approval=lambda ctx, given: given["order"] in "AB"))
    first, second = [(await shop.ask(refunding(it))).approvals[0] for it in "AB"]
    later, lost, refused = [
        (await shop.ask(refunding("C", reason=it))).calls[0] for it in ("later", "lost", "refused")
    ]
    monkeypatch.setattr(time, "time", lambda: now() + 3600)
    await agent.approve(first.id, by="lea")
    await agent.resolve(second.id, happened=True, by="max")
    await agent.complete(later.id, result="paid")
    await agent.resolve(lost.id, happened=True, by="noor")
    assert [(it.call_id, it.state, it.decided_by) for it in agent.journal.ledger()] == [
        (lost.id, "done", []),
        (refused.id, "not_done", []),
        (first.call_id, "done", ["lea"]),
        (second.call_id, "done", ["max"]),
        (later.id, "done", []),
    ]
    assert (shop.paid, agent.journal.approvals()) == (["C", "C", "A"], [])
    assert [it.call_id for it in agent.journal.ledger(decided_by="max", user="kim")] == [second.call_id]


async def test_a_new_rule_sums_a_long_window_in_slices(any_shop, monkeypatch):
    monkeypatch.setattr("toolrail.journal.ledger.counts.MANY", 1)
    monkeypatch.setattr("toolrail.journal.ledger.counts.SLICE", 3)
    for number in range(1, 11):
        await any_shop.deploy(refund).record(
            "refund", {"order": str(number), "euros": number}, user="max", by="ops"
        )
    for window in (None, "1 day"):  # the second finds the batches that the first has made
        any_shop.deploy(named("refund", Total("euros", at_most=0, per="agent", window=window)))
        assert (await any_shop.ask(refunding("A"))).calls[0].verdicts[0].detail.startswith("56 of 0")


async def test_a_running_sum_stays_exact_as_entries_change_and_leave_the_window(any_shop, monkeypatch):
    monkeypatch.setattr("toolrail.journal.ledger.counts.MANY", 2)
    shop, chance, now, clock = any_shop, random.Random(1), time.time, [0]
    monkeypatch.setattr(time, "time", lambda: now() + clock[0] * 3600)
    rule = Total("euros", at_most=0, per="agent", window="9.5 hours", otherwise="log")
    agent = shop.deploy(named("refund", rule), named("credit"), limits=Limits(calls_per_tool=9))
    held, lost = {}, []
    for number in range(30):
        clock[0] += chance.choice([0, 1, 2])
        reason, tool = chance.choice(["", "", "refused", "lost"]), chance.choice(["refund"] * 3 + ["credit"])
        [call] = (await shop.ask(refunding(str(number), tool, euros=number + 1, reason=reason))).calls
        if tool == "refund":
            others = sum(euros for at, euros in held.values() if at > clock[0] - 9.5)
            assert Decimal(call.verdicts[0].detail.split()[0]) == others + number + 1
            held |= {} if reason == "refused" else {call.id: (clock[0], number + 1)}
            lost += [call.id] * (reason == "lost")
        if len(lost) > 1:
            await agent.resolve(gone := lost.pop(0), happened=False, by="ops")
            del held[gone]


async def test_a_users_daily_cap_outlasts_their_erasure(any_shop):
    shop = any_shop
    agent = shop.deploy(refund, limits=Limits(user_usd_per_day=1), max_tokens=100)
    await shop.ask(Reply("Hello.", usage={"input_tokens": 2_000_000}))
    for _ in range(2):
        agent.journal.erase(user="kim")
        assert (await shop.ask()).reason == "user_usd_per_day"
    assert (await shop.ask(user="max")).status == "completed"


async def test_a_rate_outlasts_a_new_name_of_its_tool(any_shop):
    shop, ship = any_shop, refund.replace(name="ship", rate="1/day")
    shop.deploy(refund.replace(rate="2/day"), ship)
    await shop.ask(refunding("A"))
    shop.deploy(credit.replace(rate="2/day"), ship)
    calls = refunding("B", "credit"), refunding("C", "credit"), refunding("A", "ship")
    assert outcomes(await shop.ask(*calls)) == ["ok", "rate_limited", "ok"]


async def test_tools_that_are_renamed_together_are_told_apart_by_their_rules_names(shop):
    paid, cancelled = Once("order", name="paid"), Once("order", name="cancelled")
    shop.deploy(named("refund", paid), named("cancel", cancelled))
    await shop.ask(refunding("A"))
    shop.deploy(named("pay", paid), named("stop", cancelled))
    assert outcomes(await shop.ask(refunding("A", "pay"), refunding("A", "stop"))) == ["vetoed", "ok"]


async def test_a_cards_total_adds_what_came_before_and_after_the_journal_had_a_key(shop, monkeypatch):
    found = []
    for reason in "abc":
        agent = shop.deploy(refund.replace(rules=[Total("euros", at_most=100, per="order")]))
        shop.says(refunding("4111 1111 1111 1111", euros=40, reason=reason))
        found += outcomes(await agent.run("My card is 4111 1111 1111 1111.", user="kim"))
        await agent.aclose()
        monkeypatch.setenv("TOOLRAIL_KEY", "the-new-key-" * 3)
    assert found == ["ok", "ok", "vetoed"]
