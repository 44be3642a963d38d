"""Quotes, receipts and signoffs in cases, recordings, lint, fuzz and `toolrail rules`."""

from types import SimpleNamespace

import pytest

from tests.ledger.shop import euros, quoted, refunding
from tests.testing.cases.shop import stepping
from tests.testing.recordings.shop import recording_of
from toolrail import Agent, Quote, SetupError, tool
from toolrail.rules import Check, Signoff, Total
from toolrail.testing import Case, FakeClaude, dry_run, run_cases
from toolrail.testing.cases import dump_cases, load_cases
from toolrail.testing.fuzz import fuzz
from toolrail.testing.lint import lint
from toolrail.testing.recordings import replay
from toolrail.testing.recordings.as_case import as_case

BOUND = Total(at_most=euros(100))
FIVE = {"text": "Refund it", "pays": "5.00 EUR"}


def offline(*tools, steps=(), **prices):
    deps = SimpleNamespace(prices=prices)
    return Agent(
        "support", tools=tools, deps=deps, db=":memory:", client=FakeClaude(stepping(*steps)).client()
    )


@pytest.mark.parametrize(
    ("orders", "case", "problems"),
    [
        ("AB", {"expect_money": {"pays": euros(80), "charges": "0.00 EUR"}}, []),
        ("ACX", {"expect_money": {"pays": "60.00 EUR"}}, []),
        ("AB", {"expect_money": {"pays": "60.00 EUR"}}, ["The agent pays 80.00 EUR, not 60.00 EUR."]),
        ("A", {"expect_money": {"charges": "60 JPY"}}, ["The agent charges nothing, not 60 JPY."]),
        ("AX", {"expect_money": {"pays": "10.00 EUR"}, "mocks": {"refund": {"quote": FIVE}}}, []),
    ],
)
async def test_a_case_expects_the_money_of_the_calls_that_were_not_refused(orders, case, problems):
    asked = []
    tool = quoted.replace(rules=[BOUND], receipt=lambda *given: asked.append(given))
    agent = offline(tool, steps=[list(map(refunding, orders))], A=euros(60), B=euros(20), C=euros(41))
    [result] = (await run_cases(agent, [Case(messages="Refund", **case)])).results
    assert ([problem for problem, _ in result.problems], asked) == (problems, [])


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("expect_money: {pays: 89.90}", "not an amount and a currency"),
        ("expect_money: {pays: }", "not an amount and a currency"),
        ("expect_money: 89.90 EUR", "which way the money goes"),
        ("expect_money: {paid: 89.90 EUR}", "no key"),
        ("must_call: refund\n  mocks: {refund: {result: paid}}", "its mock needs one"),
    ],
)
async def test_a_mistake_about_money_stops_before_any_request(tmp_path, text, error):
    (tmp_path / "cases.yaml").write_text(f"- messages: Refund\n  {text}\n")
    with pytest.raises(SetupError, match=error):
        await run_cases(offline(quoted), tmp_path / "cases.yaml")


async def test_a_replay_takes_quotes_and_receipts_from_the_recording(shop, tmp_path):
    signed = quoted.replace(
        rules=[BOUND, Signoff(2, by=["lea", "max"], above=euros(50))],
        receipt=lambda *_: Quote("Paid to kim@mail.test, less a fee", pays=euros(69)),
    )
    agent, shop.prices = (
        shop.deploy(signed),
        {"A": euros(60), "B": euros(10), "C": euros(500), "D": euros(40)},
    )
    talk = {"conversation": "c", "consent": True}
    await shop.ask([refunding("X"), refunding("C"), refunding("A")], **talk)
    shop.prices["A"] = euros(70)
    for by in ("lea", "max") * 2:
        await agent.approve(agent.journal.approvals()[0].id, by=by)
    await shop.ask(refunding("D"), **talk)
    recording = recording_of(agent)
    calls = [call for _, call in recording.calls()]
    assert [it.quote and it.quote.pays for it in calls] == [None, "500.00 EUR", "60.00 EUR", "40.00 EUR"]
    assert (calls[2].receipt.pays, "kim@" in calls[2].receipt.text) == ("69.00 EUR", False)

    asked = []
    today = signed.replace(quote=lambda *it: asked.append(it), receipt=lambda *it: asked.append(it))
    assert (await replay(offline(today), recording, offline=True), asked) == ([], [])
    looser = today.replace(rules=[Total(at_most=euros(109)), signed.rules[1]])
    [difference] = await replay(offline(looser), recording, offline=True)
    assert (difference.turn, difference.kind) == (4, "outcome")

    (tmp_path / "cases.yaml").write_text(dump_cases([as_case(recording, "refund")]))
    [case] = load_cases(tmp_path / "cases.yaml", None)
    assert case.mocks == {"refund": [{"quote": {"text": "Refund order A", "pays": "60.00 EUR"}}]}

    small = Check(lambda ctx, arguments: ctx.quote.pays < euros(100), otherwise="log")
    judged = shop.deploy(today.replace(rules=[small, *signed.rules]))
    for report in (await dry_run.on_journal(judged), await dry_run.on_recordings(judged, {"r": recording})):
        broken = [[it.arguments["order"] for it in rule.breaches] for rule in report.rules]
        assert (broken, report.unreadable, asked) == ([["C"], ["C", "D"], ["C", "A"]], 0, [])


def own(ctx, arguments):
    return Quote("Refund it", pays=ctx.deps.prices[ctx.user])


def anyones(ctx, arguments):
    return Quote("Refund it", pays=euros(arguments["euros"]))


@tool(effect="write", approval=lambda ctx, arguments: arguments["euros"] > 50)
def pay(order_id: int, euros: int) -> None:
    """Pays money back on an order. Use it when goods arrived damaged."""


@pytest.mark.parametrize(
    ("quote", "rules", "found"),
    [
        (own, [BOUND], []),
        (own, [Signoff(2)], []),
        (anyones, [BOUND], ["no-ownership-check"]),
        (own, [Total(at_most=euros(100), per="conversation")], ["splittable-threshold"]),
    ],
)
async def test_lint_knows_a_check_in_a_quote_and_a_bound_in_money(quote, rules, found):
    assert [it.rule for it in (await lint(offline(pay.replace(quote=quote, rules=rules)))).findings] == found


async def test_fuzz_finds_a_crash_in_a_quote_and_gets_past_a_signoff():
    report = await fuzz(offline(pay.replace(quote=anyones, rules=[BOUND, Signoff(2)])), examples=3)
    assert {it.stage for it in report.crashes} == {"check"} and report.tools[0].admitted
