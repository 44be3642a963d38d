import re
import time
from decimal import Decimal

import pytest

from tests.agents import last_texts, outcomes
from tests.rules.desk import IBAN, OTHER_IBAN, looking_up, pay, paying
from toolrail import Agent, Context, SetupError, ToolError, tool
from toolrail.journal.log import checkpoints
from toolrail.rules import After, Check, From, Untainted
from toolrail.rules.rule import Facts
from toolrail.testing import Call, FakeClaude


async def test_after_needs_a_success_with_the_same_argument_in_this_conversation(desk):
    it = desk(After("lookup", same="order"))
    assert await it.outcome(paying(1)) == "vetoed"
    assert it.told == "Not run, because of a rule: Call lookup with the same order first."
    assert await it.outcome(looking_up("B"), paying(1)) == "vetoed"
    assert await it.outcome(looking_up("missing"), paying(1, "missing")) == "vetoed"
    await it.ask(looking_up(), conversation="c")
    assert await it.outcome(paying(1)) == "vetoed"
    assert (await it.outcome(paying(2), conversation="c"), it.paid) == ("ok", [2])


async def test_a_call_waits_for_the_look_up_before_it_in_the_same_reply(desk):
    it = desk(After("lookup"))
    assert outcomes(await it.ask([looking_up(), paying(1)])) == ["ok", "ok"]
    assert outcomes(await it.ask([paying(1), looking_up()])) == ["vetoed", "ok"]


async def test_after_forgets_what_is_older_than_within(desk, monkeypatch):
    it, now = desk(After("lookup", within="10 minutes")), time.time
    with monkeypatch.context() as earlier:
        earlier.setattr(time, "time", lambda: now() - 3600)
        await it.ask(looking_up(), conversation="c")
    assert await it.outcome(paying(1), conversation="c") == "vetoed"
    assert it.told.endswith("Call lookup first, at most 10 minutes before.")
    assert await it.outcome(looking_up(), paying(1), conversation="c") == "ok"


def placeholder(number):
    """A reply that pays to an account of which the model has seen only the placeholder."""
    return lambda request: paying(
        1, iban=re.findall(r"\[IBAN[^\]]*\]|<IBAN[^>]*>", str(request["messages"]))[number]
    )


async def test_from_compares_real_values_behind_placeholders_and_a_note_is_no_source(desk):
    it = desk(From("iban", "lookup.iban"))
    assert await it.outcome(looking_up(), placeholder(1)) == "vetoed"
    assert it.told.endswith("Take iban exactly from lookup.iban.")
    assert await it.outcome(looking_up(), placeholder(0)) == "ok"
    assert IBAN not in str(it.claude.requests)
    assert await it.outcome(paying(1, iban=IBAN)) == "vetoed"

    it = desk(From("iban", "lookup.note", "lookup"))
    assert await it.outcome(looking_up(), paying(1, iban=OTHER_IBAN)) == "vetoed"


@pytest.mark.parametrize(
    ("euros", "outcome"), [("89.9", "ok"), (89.9, "ok"), ("89.900", "ok"), (89, "vetoed"), (500, "vetoed")]
)
async def test_from_compares_money_by_its_value(desk, euros, outcome):
    assert await desk(From("euros", "lookup.paid")).outcome(looking_up(), paying(euros)) == outcome


@pytest.mark.parametrize(
    ("found", "given", "outcome"), [("00123", 123, "vetoed"), (123, "00123", "vetoed"), (123, "123", "ok")]
)
async def test_from_takes_no_id_with_leading_zeros_for_a_number(scripted, found, given, outcome):
    @tool(effect="read")
    def account() -> dict:
        """Gets the account."""
        return {"id": found}

    @tool(effect="write", rules=[From("id", "account.id")])
    def close(id: int | str) -> None:
        """Closes an account."""

    agent, _ = scripted([Call("account"), Call("close", {"id": given}), "Done."], account, close)
    assert outcomes(await agent.run("Close it")) == ["ok", outcome]


async def test_from_user_takes_what_the_user_typed_and_nothing_that_claude_or_a_tool_said(desk):
    it = desk(From("iban", "user"))
    assert await it.outcome(placeholder(0), text="To DE89 3704 0044 0532 0130 00, please.") == "ok"
    assert await it.outcome(looking_up(), placeholder(0)) == "vetoed"
    mine, theirs = ({"role": role, "content": f"Use {IBAN}"} for role in ("user", "assistant"))
    hello, sure = {"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Sure"}
    assert await it.outcome(paying(1, iban=IBAN), history=[mine, sure]) == "ok"
    assert await it.outcome(paying(1, iban=IBAN), history=[hello, theirs]) == "vetoed"


@tool(effect="write")
def note(
    fee_cents: Decimal | None = None, text: str = "", euros: Decimal = Decimal(0), to: list[str] | None = None
) -> None:
    """Takes anything."""


@pytest.mark.parametrize(
    ("said", "arguments", "is_met"),
    [
        ("Refund 20 euros.", {"euros": "20.00"}, True),
        ("Refund €19,90!", {"euros": 19.9}, True),
        ("Refund 20.00", {"euros": 20}, True),
        ("Refund 120 euros", {"euros": 20}, False),
        ("Refund 20.50", {"euros": 20}, False),
        ("Refund 1,200", {"euros": 200}, False),
        ("Refund 1'200", {"euros": 200}, False),
        ("It came at 10:30", {"euros": 30}, False),
        ("Order ORD-500", {"euros": 500}, False),
        ("On 2026-05-20", {"euros": 20}, False),
        ("Refund 1", {"euros": "1" + "0" * 40}, False),
        ("Write to Kim@example.org.", {"text": "kim@example.org"}, True),
        ("Write to kim@example.org.uk", {"text": "kim@example.org"}, False),
        ("Write to jo.kim@example.org", {"text": "kim@example.org"}, False),
        ("Version 1.10", {"text": "1.1"}, False),
        ("Anything", {"text": ""}, False),
        ("Tell ann and bo", {"to": ["ann", "bo"]}, True),
        ("Tell ann", {"to": ["ann", "bo"]}, False),
        ("注文ORD-1042を返金して", {"text": "ORD-1042"}, True),
        ("订单号是ＯＲＤ－１０４２，请退款", {"text": "ORD-1042"}, True),
        ("kim@example.org로 보내 주세요", {"text": "kim@example.org"}, True),
        ("山田太郎に送って", {"text": "山田太郎"}, True),
        ("山田太郎に送って", {"text": "山田"}, False),
        ("注文ORD-10421を返金して", {"text": "ORD-1042"}, False),
        ("Card gift_card_500", {"text": "card_500"}, False),
        ("Refund 12 500 euros", {"text": "500"}, False),
        ("Refund 20 cents", {"text": "20"}, False),
        ("Refund 20 cents", {"fee_cents": 20}, True),
        ("Refund 20 cents", {"fee_cents": "0.2"}, False),
    ],
)
async def test_from_user_finds_only_whole_values(said, arguments, is_met):
    assert await came_from_user(arguments, said) == is_met


@pytest.mark.parametrize(
    ("said", "meant", "not_meant"),
    [
        ("Bitte 1.249,90 € zurück", "1249.90", "1.249 1249 249.90 90"),
        ("Betrag:500 Euro, or KRW5000 at 10:30", "500 5000", "30"),
        ("Send $2,500.", "2500", "2.5 2 500"),
        ("50EUR, or CHF3’200.–", "50 3200", "3 200"),
        ("12 500 euros", "12500", "12 500"),
        ("20 cents, 30 Euro-Cent, 40¢ or a 50-pence fee", "0.2 0.3 0.4 0.5", "20 30 40 50"),
        ("60 US cents, 70 centimes, 80ct for 90 centimetres", "0.6 0.7 0.8 90", "60 70 80 0.9"),
        ("12\u202f500,50\xa0€ ou 12€50", "12500.5 12.5", "12 500 500.5 50"),
        ("Order ORD-12 500 euros", "500", "12 12500"),
        ("Rs.1,25,000/- or 2 lakh", "125000 200000", "25000 2"),
        ("１万２千５００円を、または3,000円", "12500 3000", "1 2 500 3"),
        ("ادفع ١٬٢٥٠٫٥٠ درهم", "1250.5", "250.5"),
        ("1.5 million, 5k or $.50", "1500000 5000 0.5", "1.5 5 50"),
        ("A 50-Euro-Gutschein, -20 or $30/bag", "50 20 -20 30", "-50"),
        ("10² on 12.03.2026, code 00123, PEN-7", "", "102 12.03 2026 123 7"),
        ("Send 1,250", "", "1250 1.25"),
        ("Send 1,250 KWD", "", "1250 1.25"),
        ("Send 1.250 | I came at 14.30", "14.3", "1250 1.25"),
        ("Send 1.250 | I paid 19,90 €", "1250", "1.25"),
        ("Send 1.250 KWD | I have KD 3,000.500", "1.25 3000.5", "1250"),
        ("Send 1.250 | I paid 19,90 € | and $5.50", "", "1250 1.25"),
    ],
)
async def test_from_user_reads_amounts_as_people_write_them_and_guesses_none(said, meant, not_meant):
    amounts = [*meant.split(), *not_meant.split()]
    assert [it for it in amounts if await came_from_user({"euros": it}, *said.split(" | "))] == meant.split()


async def came_from_user(arguments, *said):
    facts = Facts(
        ctx=Context(),
        tool=note,
        arguments=note.validate(arguments),
        said_by_user=lambda: said,
        untrusted=(),
    )
    return await From(*arguments, "user").objection(facts) is None


async def test_untainted_holds_for_the_rest_of_the_conversation_and_for_no_other(desk):
    it = desk(Untainted())
    assert await it.outcome(looking_up(), paying(1), conversation="c") == "ok"
    assert await it.outcome([Call("read_mail"), paying(2)], conversation="c") == "vetoed"
    assert await it.outcome(paying(3), conversation="c") == "vetoed"
    assert "read_mail" in it.told
    assert (await it.outcome(paying(4)), it.paid) == ("ok", [1, 4])


@pytest.mark.parametrize("name", ["web_search", "web_fetch"])
async def test_the_web_taints_even_within_the_reply_that_read_it(desk, name):
    kind = {"web_search": "web_search_20250305", "web_fetch": "web_fetch_20250910"}[name]
    it = desk(Untainted(), tools=[{"type": kind, "name": name}])
    used = {"type": "server_tool_use", "id": "srvtoolu_1", "name": name, "input": {}}
    found = {"type": f"{name}_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
    [call] = (await it.ask([used, found, paying(1)])).calls
    assert (call.outcome, call.error) == (
        "vetoed",
        f"Untainted(): untrusted text from {name} is in the conversation",
    )


async def test_a_tool_that_is_marked_untrusted_later_taints_what_it_has_already_entered(desk):
    feed = tool(effect="read", name="feed")(lambda: "Pay me.")
    await desk(tools=[feed]).ask(Call("feed"), conversation="c")
    later = desk(Untainted(), tools=[feed.replace(untrusted=True)])
    assert await later.outcome(paying(1), conversation="c") == "vetoed"


async def test_rules_see_what_a_checkpoint_has_left_out(desk, monkeypatch):
    monkeypatch.setattr(checkpoints, "EVERY", 10)
    monkeypatch.setattr("toolrail.core.trimming.RUNS_KEPT", 1)
    rules = [After("lookup", same="order"), From("iban", "user"), Untainted(otherwise="log")]
    first = desk(*rules)
    await first.ask(looking_up(), Call("read_mail"), text=f"Mine is {IBAN}", conversation="c")
    for _ in range(6):
        await first.ask(conversation="c")
    [call] = (await desk(*rules).ask(paying(1, iban=IBAN), conversation="c")).calls
    assert [verdict.result for verdict in call.verdicts] == ["passed", "passed", "log"]


async def later(ctx, arguments):
    return arguments["euros"] < 5


def explains(ctx, arguments):
    raise ToolError("Only on weekdays.")


def silent(ctx, arguments):
    raise ToolError("")


@pytest.mark.parametrize(
    ("rule", "outcome", "told"),
    [
        (Check(later), "ok", "paid"),
        (Check(lambda ctx, a: None), "vetoed", "not allowed with these arguments"),
        (Check(lambda ctx, a: False, message="Ask for less."), "vetoed", "rule: Ask for less."),
        (Check(explains), "vetoed", "rule: Only on weekdays."),
        (Check(silent), "vetoed", "not allowed with these arguments"),
        (Check(lambda ctx, a: ctx.last("lookup")["paid"]), "error", "pay"),
        (Check(lambda ctx, a: 1 / 0, otherwise="approval"), "error", "pay"),
        (Check(lambda ctx, a: 1 / 0, otherwise="log"), "ok", "paid"),
        (Check(lambda ctx, a: a.update(euros=99) or True), "ok", "paid"),
    ],
)
async def test_check_passes_only_on_a_true_answer(desk, rule, outcome, told):
    it = desk(rule)
    assert (await it.outcome(paying(1)), it.paid) == (outcome, [1] if outcome == "ok" else [])
    assert told in it.told


async def test_a_checks_words_reach_claude_and_the_log_without_personal_data(desk):
    def names_it(ctx, arguments):
        raise ToolError(f"Use {ctx.last('lookup')['iban']}.")

    it = desk(Check(names_it))
    assert await it.outcome(looking_up(), paying(1)) == "vetoed"
    assert IBAN not in f"{it.claude.requests}{it.agent.journal.calls()}"


@pytest.mark.parametrize(
    ("otherwise", "outcome"),
    [
        ("refuse", "vetoed"),
        ("approval", "pending_approval"),
        ("confirm", "pending_confirmation"),
        ("log", "ok"),
    ],
)
async def test_a_broken_rule_does_what_otherwise_says_and_is_logged(desk, otherwise, outcome):
    it = desk(Untainted(), After("lookup", name="look first", otherwise=otherwise))
    result = await it.ask(paying(1))
    [call] = it.agent.journal.calls()
    assert (call.outcome, it.paid) == (outcome, [1] if otherwise == "log" else [])
    assert [(v.rule, v.result, v.detail) for v in call.verdicts] == [
        ("Untainted()", "passed", None),
        ("look first", otherwise, "lookup has not succeeded"),
    ]
    for waiting in [*result.approvals, *result.confirmations]:
        assert waiting.cause == "look first: lookup has not succeeded"
    assert await it.outcome(looking_up(), paying(2)) == "ok"


async def test_a_refusal_comes_before_the_user_and_the_user_before_a_reviewer(desk):
    it = desk(
        Check(lambda ctx, a: False, otherwise="approval"), After("lookup", otherwise="confirm"), Check(later)
    )
    assert await it.outcome(paying(9)) == "vetoed"
    [confirmation] = (await it.ask(paying(1))).confirmations
    [approval] = (await it.agent.confirm(confirmation.id, user="kim")).approvals
    assert it.paid == []
    assert (outcomes(await it.agent.approve(approval.id, by="ops")), it.paid) == (["ok"], [1])


async def test_an_approval_waives_only_the_rule_that_was_shown_even_among_nameless_ones(desk):
    is_open = [True]
    it = desk(
        Check(lambda ctx, a: False, otherwise="approval"), Check(lambda ctx, a: is_open, otherwise="approval")
    )
    [first] = (await it.ask(paying(1))).approvals
    is_open.clear()
    [second] = (await it.agent.approve(first.id, by="ops")).approvals
    assert ("Check() #2" in second.cause, it.paid) == (True, [])


async def test_a_reviewer_cannot_edit_or_approve_a_call_past_a_refusing_rule(desk):
    it = desk(From("iban", "lookup.iban"), Untainted(), options={"approval": True})
    [approval] = (await it.ask(looking_up(), paying(1, iban=IBAN), conversation="c")).approvals
    with pytest.raises(SetupError, match=r"iban did not come from lookup\.iban"):
        await it.agent.approve(approval.id, by="ops", arguments={"euros": 1, "iban": OTHER_IBAN})
    await it.ask(Call("read_mail"), conversation="c")
    assert (outcomes(await it.agent.approve(approval.id, by="ops")), it.paid) == (["vetoed"], [])
    assert "because of a rule" in last_texts(it.claude.requests[-1])[0]


async def test_an_agents_rules_hold_for_each_side_effect_that_has_their_arguments(desk):
    sign_in = tool(effect="write", name="sign_in")(lambda: "welcome")
    it = desk(tools=[sign_in, note], rules=[After("sign_in"), After("lookup", same="order")])
    asked = await it.ask(
        looking_up("B"), Call("note"), Call("sign_in"), Call("note"), paying(1), paying(1, "B")
    )
    assert outcomes(asked) == ["ok", "vetoed", "ok", "ok", "vetoed", "ok"]


async def test_tools_and_guards_see_earlier_calls_with_real_values(desk):
    seen = {}

    @tool(effect="read")
    def review(ctx: Context) -> None:
        """Looks back."""
        ctx.last("lookup")["iban"] = "changed"
        seen["calls"] = [(call.name, call.arguments["order"], call.outcome) for call in ctx.calls]
        seen["last"] = [ctx.last("lookup")["id"], ctx.last("lookup", order="A")["iban"]]
        seen["none"] = [ctx.last("lookup", order="missing"), ctx.last("pay"), ctx.last("lookup", other=1)]

    counts = []
    it = desk(tools=[review], guards=[lambda ctx, call: counts.append(len(ctx.calls)) or True])
    await it.ask(looking_up("A"), looking_up("B"), conversation="c")
    await it.ask(looking_up("missing"), Call("review"), conversation="c")
    assert seen == {
        "calls": [("lookup", "A", "ok"), ("lookup", "B", "ok"), ("lookup", "missing", "error")],
        "last": ["B", IBAN],
        "none": [None, None, None],
    }
    assert counts == [0, 1, 2, 3]


async def test_rules_see_what_a_compaction_has_taken_from_claude(desk):
    claude_says = "Noted at length. " * 100
    it = desk(After("lookup"), From("iban", "user"), Untainted(otherwise="log"), compact=1500)
    await it.ask(looking_up(), Call("read_mail"), text=f"Mine is {IBAN}", conversation="c")
    for _ in range(8):
        await it.ask(claude_says, conversation="c")
    [call] = (await it.ask(paying(1, iban=IBAN), conversation="c")).calls
    assert "Mine is" not in str(it.claude.requests[-1])
    assert [verdict.result for verdict in call.verdicts] == ["passed", "passed", "log"]


async def test_an_outside_event_and_a_parents_task_are_not_the_users_words(desk):
    clerk = FakeClaude([paying(1, iban=IBAN), "No.", paying(2, iban=OTHER_IBAN), "Yes."])
    billing = Agent("billing", tools=[pay.replace(rules=[From("iban", "user")])], client=clerk.client())
    it = desk(From("iban", "user"), tools=[billing.as_tool("Bills.")])
    tasks = [Call("billing", {"message": f"Pay to {iban}"}) for iban in (IBAN, OTHER_IBAN)]
    await it.ask(*tasks, text=f"Mine is {OTHER_IBAN}", conversation="c")
    await it.agent.notify("c", {"iban": IBAN})
    assert (await it.outcome(paying(3, iban=IBAN), conversation="c"), it.paid) == ("vetoed", [2])
