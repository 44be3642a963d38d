"""A call that has waited is judged on today's facts, and a yes covers only the figures that were shown."""

import time
from decimal import Decimal

import pytest

from tests.agents import outcomes
from tests.rules.desk import IBAN, OTHER_IBAN, Desk, looking_up, paying
from toolrail import SetupError, ToolError, tool
from toolrail.rules import After, Check, From, Once, Total
from toolrail.testing import Call

BALANCE = Call("balance", {"order": "A"})


@pytest.fixture
def books():
    return {"A": {"left": 100, "iban": IBAN}, "B": {"left": 5, "iban": OTHER_IBAN}}


@pytest.fixture
def balance(books):
    @tool(effect="read", attempts=1)
    def balance(order: str) -> dict:
        """What is left to refund."""
        return books[order]

    return balance


@pytest.fixture
def gated(scripted, balance):
    def make(*rules, options=(("approval", True),), **settings):
        return Desk(scripted, *rules, tools=[balance], options=options, **settings)

    return make


def covered(ctx, arguments):
    return arguments["euros"] <= ctx.last("balance", order=arguments["order"])["left"]


def covered_by_any(ctx, arguments):
    return any(call.output["left"] >= arguments["euros"] for call in ctx.calls if call.name == "balance")


def guard(ctx, call):
    return call.name != "pay" or covered(ctx, call.arguments)


@pytest.mark.parametrize(
    "settings",
    [
        {"rules": [Check(covered)]},
        {"rules": [Check(covered_by_any)]},
        {"rules": [From("iban", "balance.iban")]},
        {"guards": [guard]},
    ],
)
async def test_facts_that_changed_while_an_approval_waited_stop_it(gated, books, db, settings):
    desk = gated(db=db, **settings)
    [approval] = (await desk.ask(BALANCE, looking_up(), BALANCE, paying(80, iban=IBAN))).approvals
    books["A"] = {"left": 0, "iban": OTHER_IBAN}

    report = await desk.agent.approve(approval.id, by="ops")

    assert (outcomes(report), desk.paid) == (["vetoed"], [])
    assert [call.output["left"] for call in desk.agent.journal.calls(tool="balance")] == [100, 100, 0]
    assert len(desk.agent.journal.calls(tool="lookup")) == 1
    assert '"left":0' not in str(desk.claude.requests[-1])


async def test_a_confirmed_call_needs_approval_by_todays_facts(gated, books):
    desk = gated(options={"confirm": True, "approval": lambda ctx, arguments: not covered(ctx, arguments)})
    [confirmation] = (await desk.ask(BALANCE, paying(80))).confirmations
    books["A"]["left"] = 0
    assert outcomes(await desk.agent.confirm(confirmation.id, user="kim")) == ["pending_approval"]


@pytest.mark.parametrize("edit", [None, {"order": "A", "euros": 70}])
async def test_an_approval_that_is_slower_than_within_still_runs(gated, monkeypatch, edit):
    desk = gated(After("balance", same="order", within="1 minute"))
    [approval] = (await desk.ask(Call("balance", {"order": "B"}), [BALANCE, paying(80)])).approvals
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 3600)
    assert outcomes(await desk.agent.approve(approval.id, by="ops", arguments=edit)) == ["ok"]
    assert {call.arguments["order"] for call in desk.agent.journal.calls(tool="balance")[1:]} == {"A"}


async def test_a_read_that_fails_is_an_obstacle(gated, books):
    desk = gated(Check(covered))
    asked = await desk.ask(BALANCE, paying(80), conversation="c")
    saved = books.pop("A")

    held = await desk.agent.approve(asked.approvals[0].id, by="ops")
    assert (held.reason, desk.paid) == ("obstacle", []) and "balance could not be read" in held.calls[0].error

    books["A"] = saved
    assert outcomes(await desk.agent.resume("c")) == ["ok"]
    assert [call.outcome for call in desk.agent.journal.calls(tool="balance")] == ["ok", "error", "ok"]


async def test_an_edit_is_judged_on_todays_facts(gated, books):
    desk = gated(Check(covered))
    [approval] = (await desk.ask(BALANCE, paying(80))).approvals
    books["A"]["left"] = 10
    with pytest.raises(SetupError, match="covered"):
        await desk.agent.approve(approval.id, by="ops", arguments={"euros": 50})
    assert outcomes(await desk.agent.approve(approval.id, by="ops", arguments={"euros": 10})) == ["ok"]


async def test_a_parents_read_is_run_again_for_its_childs_call(scripted, balance, books):
    child = Desk(scripted, options={"approval": True})
    script = [BALANCE, Call("support", {"message": "Pay"}), "It waits.", "It failed."]
    parent, _ = scripted(script, balance, child.agent.as_tool("Pays."), rules=[From("iban", "balance.iban")])
    child._replies = [paying(80, iban=IBAN)]
    [approval] = (await parent.run("Refund", user="kim")).approvals
    books["A"]["iban"] = OTHER_IBAN
    await parent.approve(approval.id, by="ops")
    assert [call.outcome for call in parent.journal.calls(tool="pay")] == ["vetoed"]


def small(ctx, arguments):
    if arguments["euros"] > 25:
        raise ToolError("That is much.")
    return True


@pytest.mark.parametrize(
    ("rule", "edit", "cause"),
    [
        (Total("euros", at_most=25, otherwise="approval"), {"euros": 4000}, "4000 of 25"),
        (Total("euros", at_most=50, otherwise="approval"), {"euros": 60}, "60 of 50"),
        (Check(small, otherwise="approval"), {"euros": 4000}, "That is much."),
        (From("iban", "user", otherwise="approval"), {"euros": 40, "iban": IBAN}, "did not come from"),
    ],
)
async def test_an_edit_that_goes_further_past_a_rule_returns_to_the_inbox(gated, rule, edit, cause):
    desk = gated(rule)
    [approval] = (await desk.ask(paying(40))).approvals

    [again] = (await desk.agent.approve(approval.id, by="ops", arguments=edit)).approvals

    assert desk.paid == [] and cause in again.cause and Decimal(again.arguments["euros"]) == edit["euros"]
    await desk.agent.approve(again.id, by="ops")
    assert desk.paid == [edit["euros"]]


@pytest.mark.parametrize(
    "rule", [Total("euros", at_most=25, otherwise="approval"), Check(small, otherwise="approval")]
)
async def test_an_edit_that_goes_less_far_runs_at_once(gated, rule):
    desk = gated(rule)
    [approval] = (await desk.ask(paying(40))).approvals
    await desk.agent.approve(approval.id, by="ops", arguments={"euros": 30})
    assert desk.paid == [30]


async def test_an_edit_to_an_order_that_was_paid_returns_to_the_inbox(gated):
    desk = gated(Once("order", otherwise="approval"))
    for order in "BA":
        [approval] = (await desk.ask(paying(40, order))).approvals
        report = await desk.agent.approve(approval.id, by="ops", arguments={"euros": 40, "order": "B"})
    assert desk.paid == [40] and "call 2" in report.approvals[0].cause
