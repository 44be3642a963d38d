"""Stories that once broke a promise, as they were shrunk."""

import pytest

from tests.simulation import stories
from tests.simulation.operations.customers import confirm, hang_up, reuse_an_id, send
from tests.simulation.operations.finance import deploy_rule, rename, set_up
from tests.simulation.operations.operators import compact, deploy, pause, restart, resume, sweep, wait
from tests.simulation.operations.records import back_up, erase, restore
from tests.simulation.operations.reviewers import approve, decide_again, deny, edit, resolve
from tests.simulation.operations.staff import take_over
from tests.simulation.operations.troubles import (
    api_outage,
    api_trouble,
    bank_trouble,
    crash,
    guard_outage,
    journal_outage,
    pull_the_plug,
)
from tests.simulation.operations.webhooks import notify, report_export

FOUND = {
    "two calls of one tool in a turn raced": [send(asks=["lock on + lock off"], then=0.55), send()],
    "a notice with no reply let its call be made again": [
        send(asks=["refund B 200"]),
        api_outage(),
        approve(),
        send(habit="repeats"),
    ],
    "a journal's outage put a child's task in doubt": [
        journal_outage(after=14),
        send(asks=["billing export A"], habit="repeats"),
    ],
    "a child did its task again": [send(asks=["billing wire A", "billing wire B", "billing wire A"])],
    "a retry was sent after staff had taken over": [api_outage(), send(then=0.3), take_over()],
    "an offence from the time with staff got hello refused": [send(), take_over(), send(adds="an offence")],
    "a result that was left unread got hello refused": [
        journal_outage(after=5, seconds=0.0005),
        send(asks=["statement Z"]),
        journal_outage(after=9),
        send(),
    ],
    "a cancelled offence got hello refused": [send(adds="an offence", then=0.003), hang_up()],
    "a message that outlived its refused turn was carried out again": [
        send(asks=["statement Z + credit A"], then=0.3),
        pull_the_plug(),
        send(),
        send(),
    ],
    "a follow-up repeated a call of which the notice had got no reply": [
        send(asks=["refund A 300 + refund B 200"], habit="retries"),
        api_trouble(faults=["cuts the stream"]),
        approve(),
        deny(),
    ],
    "runs began for ever while a sender waited": [
        send(asks=["payout 70"]),
        api_trouble(faults=["cuts the stream"]),
        approve(then=0.3),
        resume(then=0.003),
        send(),
    ],
    "a state with mail that was not committed was cached": [
        send(chat="ann-3", asks=["refund A 40"], host=1, then=0.55),
        reuse_an_id(then=0.003),
        send(chat="ann-3", then=0.003),
        take_over(chat="ann-3"),
        restart(),
        send(chat="ann-3", host=1),
    ],
    "a result that only a follow-up run had sent got hello refused": [
        send(asks=["export A + statement Z + hand_over"])
    ],
    "the retry of a repeat that was refused got a new key": [
        bank_trouble(conduct=["takes 8 s", "takes 3 s", "refuses"]),
        send(asks=["credit A + refund A 300 + credit B", "refund B 200 + credit A"], habit="retries"),
    ],
    "a call was started again after a crash, while staff had the conversation": [
        send(asks=["lock off"], then=0),
        sweep(),
        take_over(),
        crash(after=10),
        send(),
    ],
    "an approval that was asked for again, in a first run that was paused, raised": [
        api_outage(after=1),
        send(asks=["refund A 400 + refund A 300"]),
        deploy(change="version"),
    ],
    "what a child had used between two runs left no room for hello": [
        crash(after=11),
        send(chat="ann-3", asks=["billing refund A 300 + billing wire A + statement B"]),
        guard_outage(),
        send(chat="ann-3"),
        resolve(),
    ],
    "the warning about an abandoned message was withdrawn with the next": [
        api_trouble(faults=["says nothing", "disconnects", "disconnects"]),
        send(),
        send(),
    ],
    "a child's confirmation was replaced from another chat, and its parent waited for ever": [
        set_up(tools=("repay",), gates=("confirm",), child=True),
        send(asks=["billing repay 1042"]),
        send(chat="ann-2", asks=["repay 1042"]),
    ],
    "the run that reported a call repeated it by its tool's new name": [
        set_up(tools=("repay",), defers=True),
        send(asks=["repay 1042 items=b + repay 1042 items=a,b"], habit="retries"),
        rename(),
    ],
    "the news that a call had not happened came after its retry": [
        bank_trouble(conduct=["finishes late"]),
        crash(after=8),
        send(asks=["credit B"], habit="retries"),
        resolve(),
    ],
    "an edit that the customer had confirmed could not wait for a pause": [
        set_up(tools=("repay",), gates=("confirm",)),
        send(asks=["repay 2026.10 reason=again + billing repay 2026.10 coupon=X + repay 2026.10"]),
        pause(),
        confirm(),
        edit(),
        confirm(),
    ],
    "a task that had waited for a reviewer was billed to its message's run": [
        send(),
        pause(tool="billing"),
        api_trouble(faults=["uses every token"]),
        wait(seconds=3600),
        send(asks=["billing refund A 300 + billing export A + billing charge A"]),
    ],
    "a run repeated a call whose news came after it had started": [
        send(asks=["export B"]),
        api_outage(),
        crash(),
        send(),
        send(asks=["transfer A + export A + export B"], habit="repeats", then=1),
        send(chat="ann-3"),
        report_export(),
        report_export(then=0),
        api_outage(),
        compact(),
    ],
    "an offence behind a record got hello refused": [
        send(then=0.3),
        hang_up(),
        journal_outage(after=15, seconds=0.0005),
        reuse_an_id(),
        send(adds="an offence"),
        take_over(),
    ],
    "a task that had waited repeated what its parent had done since": [
        pause(tool="billing"),
        send(chat="ann-2", asks=["lock on + billing wire A + lock on", "wire A"]),
        send(chat="ann-2"),
    ],
    "a tenant was erased before a rule counted by it": [
        set_up(tools=("goodwill",), gates=("approval",)),
        send(asks=["goodwill 2026.1 coupon=X"]),
        deploy_rule(host=1, rule="once a tenant's invoice"),
        decide_again(),
        erase(),
        send(asks=["goodwill 2026.1 + repay 2026.1 items=b"]),
    ],
    "two agents knew a tool only by different names": [
        set_up(tools=("goodwill",), rules={"a user's total": "the first tool"}, branch=True),
        resume(host=1),
        rename(tool="goodwill"),
        send(asks=["goodwill 2026.1 items=a"]),
        send(chat="ann-3", asks=["goodwill #1042 items=a + goodwill 2026.1 items=a"], host=1),
    ],
    "an entry was recorded again under its tool's new name": [
        set_up(tools=("goodwill",)),
        back_up(),
        send(asks=["goodwill #1042 reason=again"]),
        restore(),
        back_up(),
        rename(tool="goodwill"),
        restore(),
    ],
    "two tools were renamed at once": [
        set_up(tools=("goodwill", "repay"), rules={"once a tenant's invoice": "nobody"}),
        send(chat="ann-2", asks=["repay 2026.1 + repay #1042 items=a,b"]),
        rename(tool="goodwill"),
        rename(),
        send(chat="ann-2", asks=["goodwill 1042"]),
    ],
    "another agent had not used a rule since its tool was renamed": [
        set_up(tools=("repay", "goodwill"), rules={"once a tenant's invoice": "the agent"}, branch=True),
        send(asks=["goodwill 2026.10 items=a,b + goodwill 2026.10 + goodwill 2026.10 items=b"]),
        rename(),
        send(chat="ann-3", asks=["transfer A + transfer B + repay 2026.10 items=b"]),
    ],
    "another agent's doubt was under a name that this one never had": [
        set_up(tools=("repay",), branch=True),
        bank_trouble(conduct=["times out"]),
        send(chat="ann-3", asks=["repay 1042 items=a"]),
        rename(),
        send(asks=["repay 1042 items=a"]),
    ],
    "an event's run was billed to the message that it overtook": [
        crash(after=8),
        api_trouble(faults=["says nothing"]),
        api_trouble(faults=["uses every token"]),
        api_trouble(faults=["uses every token"]),
        send(chat="bob-1"),
        notify(chat="bob-1"),
    ],
}


@pytest.mark.parametrize("name", FOUND)
def test_the_story_keeps_every_promise(name, sqlite_db):
    assert stories.play(FOUND[name], sqlite_db).violations == []
