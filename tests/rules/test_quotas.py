import time

import pytest
from mcp import Client

from tests.agents import outcomes
from tests.rules.desk import IBAN, looking_up, pay, paying
from toolrail import Context, SetupError, Tool, tool
from toolrail.mcp.server import ToolServer
from toolrail.rules import After, Once, Total
from toolrail.testing import Call

HUNDRED = Total("euros", at_most=100)
LOOSE = Tool.from_schema(
    {"name": "send", "input_schema": {"type": "object"}}, lambda ctx, a: "sent", effect="write"
)


async def test_a_total_holds_across_conversations_and_tells_claude_what_is_left(desk, db):
    it = desk(HUNDRED, db=db)
    assert [await it.outcome(paying(euros)) for euros in ("60", "40.10")] == ["ok", "vetoed"]
    assert it.told.endswith("At most 40 is left of the 100 euros for this user; do not split the amount.")
    assert it.agent.journal.calls()[-1].error == "Total(euros): 100.10 of 100 euros for this user"
    assert await it.outcome(paying(100), user="max") == "ok"
    assert outcomes(await it.ask([paying(30), paying(11, "B"), paying(10, "C")])) == ["ok", "vetoed", "ok"]


async def test_money_is_exact(desk):
    it = desk(Total("euros", at_most=0.3))
    assert [await it.outcome(paying(euros)) for euros in (0.1, 0.2, "1e-20")] == ["ok", "ok", "vetoed"]


@pytest.mark.parametrize(
    "amount", [-50, "-0.01", None, "NaN", "-Infinity", "sNaN", "1e999", "ten", True, [], {}]
)
async def test_an_amount_that_cannot_be_counted_breaks_the_rule_and_makes_no_room(desk, amount):
    it = desk(tools=[LOOSE.replace(rules=[Total("euros", at_most=100, otherwise="log")])])
    sent = await it.ask(*(Call("send", {"euros": euros}) for euros in (100, amount, 1)))
    assert [call.verdicts[0].detail for call in sent.calls] == [
        None,
        "euros cannot be counted",
        "101 of 100 euros for this user",
    ]


@pytest.mark.parametrize(
    ("items", "detail"),
    [
        ([{"price": "0.10"}, {"price": 0.2}], "0.30 of 0 items.price for this user"),
        ([{"price": 5}, {"price": -5}], "items.price cannot be counted"),
        ([{"price": 5}, {}], "items.price cannot be counted"),
        ([{"price": 5}, {"price": None}], "items.price cannot be counted"),
    ],
)
async def test_a_list_counts_as_its_sum_if_every_item_has_an_amount(desk, items, detail):
    it = desk(tools=[LOOSE.replace(rules=[Total("items.price", at_most=0)])])
    assert (await it.ask(Call("send", {"items": items}))).calls[0].verdicts[0].detail == detail


@pytest.mark.parametrize(
    ("per", "expected"),
    [
        ("user", ["vetoed", "vetoed", "ok"]),
        ("conversation", ["vetoed", "ok", "ok"]),
        ("agent", ["vetoed", "vetoed", "vetoed"]),
        ("order", ["ok", "ok", "vetoed"]),
    ],
)
async def test_per_says_what_counts_together(desk, per, expected):
    it = desk(Total("euros", at_most=100, per=per))
    await it.ask(paying(60), conversation="c")
    assert expected == [
        await it.outcome(paying(60, "B"), conversation="c"),
        await it.outcome(paying(60, "C")),
        await it.outcome(paying(60, "a"), user="max"),
    ]


async def test_users_without_an_id_share_one_total(desk):
    it = desk(HUNDRED)
    assert [await it.outcome(paying(60), user=None) for _ in range(2)] == ["ok", "vetoed"]


async def test_each_window_forgets_on_its_own(desk, monkeypatch):
    it = desk(Total("euros", at_most=50, window="day"), Total("euros", at_most=100, window="30 days"))
    now, seen = time.time, []
    for days in (0, 0, 2, 4, 31):
        monkeypatch.setattr(time, "time", lambda days=days: now() + days * 86_400)
        seen.append((await it.ask(paying(50))).calls[0].error)
    assert seen == [
        None,
        "Total(euros): 100 of 50 euros in 1 day for this user",
        None,
        "Total(euros) #2: 150 of 100 euros in 30 days for this user",
        None,
    ]


async def test_once_holds_across_users_whatever_the_spelling(desk, db):
    it = desk(Once("order", "euros"), db=db)
    assert await it.outcome(paying("10.50", "A-1")) == "ok"
    for again in (paying("10.5", "A-1"), paying(10.5, " a-1"), paying("1.05e1", "\uff21-1")):
        assert await it.outcome(again, user="max") == "vetoed"
    assert [await it.outcome(paying(10.5, order)) for order in ("A-2", "7", "007")] == ["ok"] * 3


async def test_once_knows_a_personal_value_under_another_conversations_placeholder(desk):
    it = desk(Once("iban"))
    assert [await it.outcome(looking_up(), paying(1, iban=IBAN)) for _ in range(2)] == ["ok", "vetoed"]


async def test_a_claim_is_held_while_its_call_may_act_and_freed_when_it_cannot_have(desk, db):
    it = desk(HUNDRED, db=db, options={"approval": lambda ctx, given: given["order"] == "gated"})
    assert await it.outcome(paying(100, "rejected")) == "error"
    [approval] = (await it.ask(paying(100, "gated"))).approvals
    assert await it.outcome(paying(1)) == "vetoed"
    await it.agent.deny(approval.id, by="ops")
    [lost] = (await it.ask(paying(100, "lost"))).calls
    assert (lost.outcome, await it.outcome(paying(1))) == ("unknown", "vetoed")
    await it.agent.resolve(lost.id, happened=False, by="ops")
    assert await it.outcome(paying(100)) == "ok"


async def test_an_edit_counts_with_its_new_amount(desk):
    it = desk(HUNDRED, options={"approval": lambda ctx, given: given["order"] == "gated"})
    [approval] = (await it.ask(paying(90, "gated"))).approvals
    await it.agent.approve(approval.id, by="ops", arguments={"order": "gated", "euros": 20})
    assert [await it.outcome(paying(euros)) for euros in (81, 80)] == ["vetoed", "ok"]


@pytest.mark.parametrize(
    ("mine", "theirs", "expected"),
    [
        (HUNDRED, HUNDRED, "vetoed"),
        (Total("euros", at_most=100), Total("euros", at_most=100), "ok"),
        (
            Total("euros", at_most=100, name="goodwill"),
            Total("euros", at_most=100, name="goodwill"),
            "vetoed",
        ),
    ],
)
async def test_a_rule_that_tools_share_or_that_has_one_name_counts_them_together(
    desk, mine, theirs, expected
):
    it = desk(mine, tools=[pay.replace(name="credit", rules=[theirs])])
    assert outcomes(await it.ask(paying(60), Call("credit", {"euros": 60}))) == ["ok", expected]


async def test_erasing_a_waiting_call_frees_its_claim(desk):
    it = desk(Once("order"), options={"approval": True})
    await it.ask(paying(1))
    it.agent.journal.erase(user="kim", force=True)
    assert await it.outcome(paying(1)) == "pending_approval"


async def test_rules_hold_for_an_mcp_client_and_share_their_claims_with_chats(desk):
    it = desk(After("lookup", same="order"), HUNDRED)
    await it.ask(looking_up(), paying(60))
    tools = ToolServer(it.agent, "kim")
    async with tools.running(), Client(tools.server) as client:
        calls = (paying(40), looking_up(), paying(41), paying(40))
        answers = [await client.call_tool(call.name, call.input) for call in calls]
    assert [answer.meta["toolrail/outcome"] for answer in answers] == ["vetoed", "ok", "vetoed", "ok"]
    assert "At most 40 is left" in answers[2].content[0].text


async def test_a_listed_exception_is_a_refusal_that_frees_the_claim_and_any_other_is_a_doubt(desk):
    @tool(effect="write", errors=(ValueError,), rules=[Once("order")])
    def legacy(ctx: Context, order: str, fault: str = "") -> str:
        """Rejects by raising."""
        raise {"value": ValueError, "key": KeyError}[fault](f"No account {IBAN}.")

    it = desk(tools=[legacy])
    assert await it.outcome(Call("legacy", {"order": "A", "fault": "value"})) == "error"
    assert "No account" in it.told and IBAN not in it.told
    assert await it.outcome(Call("legacy", {"order": "A", "fault": "key"})) == "unknown"
    with pytest.raises(SetupError, match="may have acted"):
        legacy.replace(errors=(Exception,))
