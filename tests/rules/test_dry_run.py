import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.rules.desk import IBAN, OTHER_IBAN, looking_up, pay, paying
from toolrail import Agent, ToolError
from toolrail.privacy import Redactor
from toolrail.rules import After, Check, From, Once, Total, Untainted
from toolrail.testing import Call, FakeClaude, dry_run
from toolrail.testing.recordings.export import export_consented


def within_what_was_paid(ctx, arguments):
    order = ctx.last("lookup", order=arguments["order"])
    if arguments["euros"] > float(order["paid"]):
        raise ToolError(f"Too much for {order['iban']}.")
    return True


RULES = [
    After("lookup", same="order"),
    From("iban", "lookup.iban", "user"),
    Untainted(),
    Check(within_what_was_paid),
    Once("order", "euros"),
    Total("euros", at_most=100),
]


async def a_day(it):
    for replies, options in [
        ([paying(1)], {}),
        ([[looking_up(), paying(60, iban=IBAN)]], {"conversation": "c"}),
        ([paying(2, iban=OTHER_IBAN)], {"conversation": "c"}),
        ([paying(3, iban=OTHER_IBAN)], {"conversation": "c", "text": f"Use {OTHER_IBAN}"}),
        ([Call("read_mail"), paying(4)], {"conversation": "c"}),
        ([looking_up(), paying(90), paying(60)], {"user": "max"}),
        ([looking_up("rejected"), paying(37, "rejected"), looking_up(), paying(38), paying(37)], {}),
    ]:
        await it.ask(*replies, consent=True, **options)


def breaches(report):
    return [(rule.rule, it.arguments["euros"], it.detail) for rule in report.rules for it in rule.breaches]


async def test_it_stops_what_the_rules_stop_in_a_real_run_and_changes_nothing(desk, db, tmp_path):
    await a_day(desk(db=db))
    today, live = desk(*RULES, db=db), desk(*RULES, db=tmp_path / "live.db")
    logged = today.agent.journal.calls()
    report = await dry_run.on_journal(today.agent)
    await a_day(live)
    stopped = [call for call in live.agent.journal.calls() if call.outcome == "vetoed"]
    assert [(rule, euros) for rule, euros, _ in breaches(report)] == [
        (call.error.partition(":")[0], call.arguments["euros"]) for call in stopped
    ]
    assert [euros for _, euros, _ in breaches(report)] == ["1", "2", "4", "90", "60", "38"]
    assert breaches(report)[-1][2] == "101 of 100 euros for this user"
    assert (today.paid, today.agent.journal.calls(), report.calls) == ([], logged, 10)
    assert IBAN not in str(report) and OTHER_IBAN not in str(report)


async def test_recordings_are_judged_one_by_one(desk):
    await a_day(earlier := desk())
    recordings = export_consented(earlier.agent.journal, Redactor())
    report = await dry_run.on_recordings(desk(*RULES).agent, recordings)
    assert [euros for _, euros, _ in breaches(report)] == ["1", "2", "4", "90"]


async def test_windows_are_measured_from_each_calls_own_time(desk, monkeypatch):
    it, now = desk(), time.time
    for days, replies in [(9, [looking_up(), paying(60)]), (5, [paying(61)]), (4, [paying(62)])]:
        with monkeypatch.context() as past:
            past.setattr(time, "time", lambda days=days: now() - days * 86_400)
            await it.ask(*replies, conversation="c")
    rules = After("lookup", within="hour", otherwise="log"), Total("euros", at_most=100, window="2 days")
    today = desk(*rules).agent
    assert [euros for _, euros, _ in breaches(await dry_run.on_journal(today))] == ["61", "62", "62"]
    recent = await dry_run.on_journal(today, datetime.now(UTC) - timedelta(days=4.5))
    assert (recent.calls, len(breaches(recent))) == (1, 1)


async def test_erased_calls_are_counted_as_left_out_and_a_crashing_check_is_a_breach(desk):
    await desk().ask(paying(1))
    await desk().ask(paying(2), user="max")
    agent = desk(Check(lambda ctx, arguments: ctx.deps[0])).agent
    agent.journal.erase(user="max")
    report = await dry_run.on_journal(agent)
    assert (report.calls, report.unreadable) == (1, 1)
    assert breaches(report)[0][2].startswith("it raised IndexError")


async def test_a_childs_calls_are_held_to_its_rules_and_to_its_parents_quotas(desk):
    clerk = FakeClaude([Call("credit", {"euros": 60}), "Credited."])
    billing = Agent("billing", tools=[pay.replace(name="credit")], client=clerk.client()).as_tool("Bills.")
    await desk(tools=[billing]).ask(paying(60), Call("billing", {"message": "Credit 60"}))
    report = await dry_run.on_journal(desk(tools=[billing], rules=[Total("euros", at_most=100)]).agent)
    assert [(it.tool, it.tried, len(it.breaches)) for it in report.rules] == [
        ("pay", 1, 0),
        ("billing/credit", 1, 1),
    ]


@pytest.mark.usefixtures("corpus")
@pytest.mark.long
def test_the_airline_policy_stops_the_writes_that_the_docs_say():
    command = [sys.executable, "-m", "benchmarks.airline"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=True)
    assert "| **Stopped** | 46 of 88 | 20 of 89 |" in done.stdout
