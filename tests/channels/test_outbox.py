"""What is delivered, and that it arrives: in order, at least once, and without holding anything up."""

import asyncio
import re
import threading

import pytest
import sqlalchemy as sa

from tests.agents import eventually, last_texts
from tests.channels.receivers import Inbox
from tests.channels.shop import EMAIL, REFUND, lookup, refund, send_label
from tests.database import database_of
from toolrail import Agent, NotFoundError, SetupError
from toolrail.channels import DeliveryError
from toolrail.core.backoff import Backoff
from toolrail.internals import host
from toolrail.journal.db import tables
from toolrail.runtime import deliveries, intake
from toolrail.runtime.sweeper import Sweeper
from toolrail.testing import Call
from toolrail.testing.sandbox import sandboxed


def rows(agent):
    with database_of(agent.journal).reading() as connection:
        return connection.execute(sa.select(tables.outbox)).all()


def echo(request):
    return f"You said {last_texts(request)[-1]}"


async def test_an_approval_and_the_report_on_it_are_delivered_in_order(scripted, db, inbox):
    script = [["Let me look.", Call("lookup", {"order": "A1"})], REFUND, "It waits.", "Good news."]
    agent, _ = scripted(script, lookup, refund, deliver=[inbox], db=db)
    result = await agent.run("Refund A1", user="maria", message_id="m1")
    [waiting] = result.approvals
    await agent.approve(waiting.id, by="ops")
    await eventually(lambda: len(inbox.got) == 4 and not rows(agent))

    assert [(it.kind, it.text, it.message_id) for it in inbox.got] == [
        ("reply", "Let me look.", "m1"),
        ("approval", waiting.summary, "m1"),
        ("reply", "It waits.", "m1"),
        ("reply", "Good news.", None),
    ]
    assert {(it.agent, it.conversation, it.user) for it in inbox.got} == {
        ("support", result.conversation, "maria")
    }
    asked = inbox.got[1]
    assert (asked.request_id, asked.tool, asked.arguments) == (waiting.id, "refund", {"order": "A1"})
    assert asked.expires_at == waiting.expires_at
    assert len({it.id for it in inbox.got}) == 4


async def test_a_repeated_message_or_decision_makes_no_new_delivery(scripted, inbox):
    agent, _ = scripted([REFUND, "It waits.", "Good news."], refund, deliver=[inbox])
    [waiting] = (await agent.run("Refund A1", user="maria", message_id="m1")).approvals
    for _ in range(2):
        await agent.run("Refund A1", user="maria", message_id="m1")
        await agent.approve(waiting.id, by="ops")
        await agent.deliver_due()
    assert [kind for kind, _ in inbox.said] == ["approval", "reply", "reply"]


async def test_an_unknown_outcome_is_delivered_as_a_review(scripted, inbox):
    agent, _ = scripted(
        [Call("send_label", {"order": "lost"}), "I am not sure."], send_label, deliver=[inbox]
    )
    await agent.run("A label, please")
    await agent.deliver_due()
    [review] = agent.journal.approvals()
    assert [(it.kind, it.request_id) for it in inbox.got] == [("review", review.id), ("reply", None)]


async def test_a_confirmation_has_the_real_values_and_the_approval_after_it_has_not(scripted, inbox):
    def script(request):
        if len(request["messages"]) > 1:
            return "Noted."
        return Call("refund", {"order": re.search(r"\[.+?\]", last_texts(request)[-1])[0]})

    agent, _ = scripted(script, refund.replace(confirm=True), deliver=[inbox])
    [asked] = (await agent.run(f"I am {EMAIL}", user="maria")).confirmations
    for _ in range(2):
        await agent.confirm(asked.id, user="maria")
    await agent.deliver_due()

    confirmation, _, approval, _ = inbox.got
    assert (confirmation.kind, confirmation.request_id) == ("confirmation", asked.id)
    assert (confirmation.text, confirmation.arguments) == (asked.summary, {"order": EMAIL})
    assert approval.kind == "approval" and EMAIL not in str(approval)


async def test_an_mcp_clients_calls_deliver_approvals_but_no_replies(scripted, inbox):
    agent, _ = scripted([], refund, send_label, deliver=[inbox])
    for name in ("send_label", "refund"):
        await host(agent).call(intake.direct_call(name, {"order": "A1"}, user="maria", conversation="c"))
    await agent.approve(agent.journal.approvals()[0].id, by="ops")
    await agent.deliver_due()
    assert [kind for kind, _ in inbox.said] == ["approval"]


async def test_without_deliver_the_outbox_is_never_touched(scripted):
    agent, _ = scripted([REFUND, "It waits."], refund)
    statements = []
    engine = database_of(agent.journal).engine()
    sa.event.listen(engine, "before_cursor_execute", lambda *call: statements.append(call[2]))
    await agent.run("Refund A1")
    assert await agent.deliver_due() == 0
    assert statements and not [it for it in statements if "outbox" in it]


async def test_a_sandbox_never_delivers(scripted, inbox):
    agent, _ = scripted([REFUND, "It waits."], refund, deliver=[inbox])
    async with await sandboxed(agent) as sandbox:
        await sandbox.run("Refund A1")
        assert rows(sandbox) == []
    assert inbox.attempts == []


async def test_a_failure_keeps_back_only_what_follows_it_to_that_destination(scripted, db, inbox, no_retries):
    class Picky(Inbox):
        def __call__(self, delivery):
            if delivery.text == "You said one" and self.is_fussy:
                raise ConnectionError("not this one")
            super().__call__(delivery)

    picky = Picky()
    picky.is_fussy = True
    agent, _ = scripted(echo, deliver=[picky, inbox], db=db)
    for conversation, text in [("a", "one"), ("a", "two"), ("b", "three")]:
        await agent.run(text, conversation=conversation)
    await eventually(lambda: len(inbox.got) == 3 and picky.got and len(agent.journal.deliveries()) == 2)
    await eventually(lambda: agent.journal.deliveries()[0].attempts)
    assert await host(agent).deliveries.send_due(hurry=False) == 0

    assert picky.texts() == ["You said three"]
    first, second = agent.journal.deliveries()
    assert (first.state, first.attempts, first.error) == ("waiting", 1, "ConnectionError: not this one")
    assert (second.destination, second.attempts) == ("Picky", 0)

    picky.is_fussy = False
    assert await agent.deliver_due() == 2
    assert picky.texts()[1:] == ["You said one", "You said two"]
    assert {it.id for it in picky.got} == {it.id for it in inbox.got}


async def test_a_destination_that_hangs_holds_up_no_run_and_no_other(scripted, inbox):
    free = threading.Event()
    agent, _ = scripted(echo, deliver=[lambda delivery: free.wait(), inbox])
    for text in ("one", "two"):
        await agent.run(text, conversation="c")
    await eventually(lambda: len(inbox.got) == 2 and len(agent.journal.deliveries()) == 2)
    free.set()


async def test_a_send_that_never_ends_counts_as_a_failure(scripted, monkeypatch, no_retries):
    monkeypatch.setattr(deliveries, "SEND_SECONDS", 0.5)

    async def never(delivery):
        await asyncio.Event().wait()

    agent, _ = scripted(echo, deliver=[never])
    await agent.run("one")
    await eventually(lambda: "did not finish" in (agent.journal.deliveries()[0].error or ""))


async def test_async_code_runs_on_the_loop_of_the_run(scripted):
    loops = []

    async def note(delivery):
        loops.append(asyncio.get_running_loop())

    agent, _ = scripted(
        echo, deliver=[note, lambda delivery: note(delivery), lambda delivery: note(delivery)]
    )
    await agent.run("one")
    await agent.deliver_due()
    assert loops == [asyncio.get_running_loop()] * 3


async def test_retries_end_in_the_list_of_failures_and_can_be_sent_again(scripted, db, quick_deliveries):
    inbox = Inbox(ConnectionError("down"))
    agent, _ = scripted(echo, deliver=[inbox], db=db)
    await agent.run("one", conversation="c")
    await eventually(lambda: agent.journal.deliveries(failed=True))
    [failed] = agent.journal.deliveries(failed=True)
    assert (failed.attempts, failed.next_attempt_at) == (deliveries.ATTEMPTS, None)
    assert [it.id for it in inbox.attempts] == [failed.id] * deliveries.ATTEMPTS

    inbox.failure = None
    await agent.run("two", conversation="c")
    await agent.deliver_due()
    assert inbox.texts() == ["You said two"]
    assert agent.journal.resend(failed.id) == 1
    await agent.deliver_due()
    assert (inbox.got[-1].id, agent.journal.deliveries()) == (failed.id, [])
    for id in (failed.id, "a\0b"):
        with pytest.raises(NotFoundError, match="may have arrived"):
            agent.journal.resend(id)


async def test_each_retry_waits_longer_and_at_least_as_long_as_was_asked(scripted, monkeypatch):
    monkeypatch.setattr(deliveries, "BACKOFF", Backoff.doubling(200, 3600, jitter=0.2))
    inbox = Inbox(ConnectionError("down"))
    agent, _ = scripted(echo, deliver=[inbox])
    await agent.run("one")
    await eventually(lambda: agent.journal.deliveries()[0].attempts)

    async def next_wait():
        await agent.deliver_due()
        [it] = agent.journal.deliveries()
        return (it.next_attempt_at - it.created_at).total_seconds()

    assert 320 <= await next_wait() < await next_wait()
    inbox.failure = DeliveryError("Slow down.", retry_after=5000)
    assert await next_wait() >= 5000
    inbox.failure = DeliveryError("Gone.", final=True)
    await agent.deliver_due()
    assert [(it.state, it.error) for it in agent.journal.deliveries()] == [("failed", "Gone.")]


async def test_the_sweeper_sends_what_another_process_left(scripted, db):
    first, _ = scripted(echo, deliver=[Inbox(DeliveryError("No.", final=True))], db=db)
    await first.run("one")
    await first.aclose()
    first.journal.resend()

    inbox = Inbox()
    second, _ = scripted([], deliver=[inbox], db=db)
    runtime = host(second)
    sweeper = Sweeper(runtime.due, runtime.advance, runtime)
    await eventually(lambda: inbox.got)
    await sweeper.aclose()
    assert inbox.texts() == ["You said one"]


async def test_agents_that_send_at_once_repeat_nothing_and_keep_the_order(scripted, db, no_retries):
    inbox = Inbox(ConnectionError("down"))
    agents = [scripted(echo, deliver=[inbox], db=db)[0] for _ in range(3)]
    for number in range(12):
        await agents[0].run(str(number), conversation=f"c{number % 2}")
    await agents[0].aclose()
    inbox.failure = None
    assert sum(await asyncio.gather(*(agent.deliver_due() for agent in agents))) == 12
    for lane in (0, 1):
        texts = [it.text for it in inbox.got if it.conversation == f"c{lane}"]
        assert texts == [f"You said {number}" for number in range(lane, 12, 2)]


async def test_the_outbox_holds_placeholders_and_erasure_empties_it(scripted, db, no_retries, caplog):
    def script(request):
        if len(request["messages"]) > 1:
            return f"I will write to {seen[0]}."
        seen.append(re.search(r"\[.+?\]", last_texts(request)[-1])[0])
        return Call("refund", {"order": seen[0]})

    seen, inbox, broken = [], Inbox(), Inbox(ValueError(f"cannot reach {EMAIL}"))
    agent, _ = scripted(script, refund, deliver=[inbox, broken], db=db)
    result = await agent.run(f"I am {EMAIL}", user="maria")
    await agent.deliver_due()

    assert inbox.texts() == [result.text] and seen[0] not in result.text
    assert inbox.got[0].arguments == {"order": seen[0]}
    stored = str(rows(agent))
    assert seen[0] in stored and "cannot reach" in stored
    assert EMAIL not in stored + caplog.text + str(inbox.got[0]) and "maria" not in stored

    agent.journal.erase(user="maria", force=True)
    assert (rows(agent), await agent.deliver_due()) == ([], 0)


async def test_erasure_during_a_send_brings_nothing_back(scripted, db):
    begun, free = threading.Event(), threading.Event()

    def slow(delivery):
        begun.set()
        free.wait()
        raise ConnectionError(delivery.text)

    agent, _ = scripted(echo, deliver=[slow], db=db)
    await agent.run("one", user="maria")
    await eventually(begun.is_set)
    assert agent.journal.erase(user="maria").erased
    free.set()
    await agent.deliver_due()
    assert rows(agent) == []


@pytest.mark.parametrize(
    "wrong", [print, "https://example.com", ["https://example.com"], [lambda: None], [None]]
)
def test_a_wrong_deliver_is_refused(wrong):
    with pytest.raises(SetupError, match=r"`deliver` must be a list of Webhook"):
        Agent("support", deliver=wrong)
