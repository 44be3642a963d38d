import asyncio
import threading

import pytest

from toolrail import Agent, Limits, ModelError, NotFoundError, tool
from toolrail.cli import show
from toolrail.internals import host, store_of
from toolrail.routing import LocalRouter
from toolrail.rules import Total
from toolrail.testing import Call, FakeClaude, Fault, Reply
from toolrail.views.messages import messages


@tool(effect="read")
def look(order: str) -> str:
    """Looks an order up."""
    return f"{order} has shipped"


@tool(effect="write", approval=True)
def pay(amount: int) -> int:
    """Pays."""
    return amount


@pytest.fixture
async def make(sqlite_db):
    agents = []

    def make(script, **settings):
        settings = {"tools": [look, pay], "db": sqlite_db, **settings}
        agents.append(Agent("shop", client=FakeClaude(script).client(), **settings))
        return agents[-1]

    yield make
    for agent in agents:
        await agent.aclose()


def told(agent, kind=None, conversation="c"):
    moments = store_of(agent).timeline(conversation).moments
    return [it for it in moments if it.kind == kind] if kind else " ".join(it.kind for it in moments)


async def test_a_conversation_is_told_in_order_with_each_call_as_it_stood(make, db):
    agent = make([[Call("look", {"order": "A"}), Call("pay", {"amount": 9})], "It waits.", "Paid."], db=db)
    first = await agent.run("Pay me", conversation="c")
    second = await agent.approve(first.approvals[0].id, by="ops", arguments={"amount": 5})

    assert told(agent) == "message reply turn asked reply ended decided finished reply ended"
    [turn], [decided], [finished] = (told(agent, kind) for kind in ("turn", "decided", "finished"))
    assert [(call.arguments, call.outcome, call.output) for call in turn.calls] == [
        ({"order": "A"}, "ok", "A has shipped"),
        ({"amount": 9}, "pending_approval", None),
    ]
    assert (decided.by, decided.arguments, decided.waiting) == ("ops", {"amount": 5}, False)
    assert (finished.call.output, finished.late) == (5, False)
    ends = [(it.status, it.cost) for it in told(agent, "ended")]
    assert ends == [("pending_approval", first.cost), ("completed", second.cost)]
    story = store_of(agent).timeline("c")
    assert [call.outcome for call in story.calls] == ["ok", "ok"]
    assert story.usage == first.usage + second.usage
    assert sum(it.cost for it in told(agent, "reply")) == story.conversation.cost


async def test_claudes_text_is_masked_and_only_the_users_is_revealed(make):
    agent = make([Reply("Write to lee@example.org", thinking="Or to kim@example.org")])
    await agent.run("I am kim@example.org", conversation="c")
    assert "example.org" not in repr(store_of(agent).timeline("c"))
    assert told(agent, "reply")[0].thinking.split()[-1] == told(agent, "message")[0].text.split()[-1]
    said, replied = messages(store_of(agent).snapshot("c"), reveal=True)
    assert said.text == "I am kim@example.org"
    assert "lee@example.org" not in replied.text


async def test_what_waits_in_the_mailbox_is_shown_once(make):
    agent = make([Call("pay", {"amount": 9}), "It waits.", "Declined."])
    [approval] = (await agent.run("Pay me", conversation="c")).approvals
    runtime = host(agent)
    message = await runtime.message("Never mind", conversation="c", message_id="m2")
    await runtime.post(message)
    await runtime.post(message)
    await runtime.decide(approval.id, "denied", by="ops", reason="Withdrawn")
    for waiting in (True, False):
        since = store_of(agent).dialogue_around(approval).since
        assert [it.text for it in since if it.role == "user"] == ["Never mind"]
        assert [(it.text, it.waiting) for it in told(agent, "message")[1:]] == [("Never mind", waiting)]
        assert [(it.reason, it.waiting) for it in told(agent, "decided")] == [("Withdrawn", waiting)]
        await agent.resume("c")


async def test_failed_requests_and_dropped_replies_are_shown_with_their_cost(make):
    cut = Reply(["Half", Call("look", {"order": "A"})], stop_reason="max_tokens")
    agent = make([Fault.cut("Lost words"), cut, Fault.status(400, message="messages.0: No good")])
    with pytest.raises(ModelError):
        await agent.run("Hi", conversation="c")
    assert told(agent) == "message request reply request note ended"
    (lost, refused), [dropped], [ended] = (told(agent, kind) for kind in ("request", "reply", "ended"))
    assert (lost.retried, refused.retried, refused.cost) == (True, False, 0) and lost.cost > 0
    assert (dropped.text, dropped.dropped, dropped.stop_reason) == ("Half", True, "max_tokens")
    assert (ended.status, ended.cost) == (None, lost.cost + dropped.cost) and "No good" in ended.error


async def test_a_late_result_follows_the_review_that_it_settles(make):
    release = threading.Event()

    @tool(effect="write", timeout=0.2)
    def send() -> str:
        """Sends."""
        release.wait(60)
        return "sent"

    agent = make([Call("send"), "A person will check."], tools=[send])
    await agent.run("Send it", conversation="c")
    release.set()
    async with asyncio.timeout(60):
        while agent.journal.approvals():
            await asyncio.sleep(0.02)
    assert told(agent) == "message reply turn asked reply ended finished"
    [turn], [asked], [late] = (told(agent, kind) for kind in ("turn", "asked", "finished"))
    assert (turn.calls[0].outcome, asked.approval.kind, asked.approval.state) == (
        "unknown",
        "review",
        "settled",
    )
    assert (late.late, late.call.output) == (True, "sent")


async def test_history_routing_and_limits_are_shown(make):
    agent = make([Call("look", {"order": "A"}), "So far."], router=LocalRouter(), limits=Limits(iterations=1))
    history = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    await agent.run("Look my order up", conversation="c", history=history)
    messages = [(it.role, it.history) for it in told(agent, "message")]
    assert messages == [("user", True), ("assistant", True), ("user", False)]
    assert "look" in told(agent, "routed")[0].tools
    assert "(iterations)" in told(agent, "note")[-1].text


async def test_an_erased_conversation_keeps_its_calls_and_its_cost(make, db):
    agent = make([[Call("look", {"order": "secret"}), Call("pay", {"amount": 9})], "A secret."], db=db)
    result = await agent.run("My secret", conversation="c", user="secret-user")
    agent.journal.erase(conversation="c", force=True)
    [erased] = agent.journal.conversations()
    story = store_of(agent).timeline(erased.id)
    assert (told(agent, conversation=erased.id), story.conversation.erased, story.conversation.cost) == (
        "turn asked",
        True,
        result.cost,
    )
    assert [call.name for call in story.moments[0].calls] == ["look", "pay"] and "secret" not in repr(story)
    with pytest.raises(NotFoundError):
        store_of(agent).timeline("other")


async def test_rules_confirmations_handovers_and_compactions_are_told_and_printed(make, capsys):
    ruled = pay.replace(approval=False, confirm=True, rules=[Total("amount", at_most=5, otherwise="log")])
    agent = make([Call("pay", {"amount": 9}), "Sure?", "Paid.", "Noted.", "A summary."], tools=[ruled])
    [asked] = (await agent.run("Pay me", conversation="c")).confirmations
    await agent.confirm(asked.id, user=None)
    await agent.notify("c", {"parcel": "found"})
    await agent.compact("c")
    await agent.take_over("c", by="rita")
    await agent.say("c", "I am here", by="rita")
    await agent.hand_back("c", by="rita")

    assert [(it.rule, it.result) for it in told(agent, "judged")[0].verdicts] == [("Total(amount)", "log")]
    assert [(it.decision, it.subject) for it in told(agent, "decided")] == [("confirmed", asked.summary)]
    assert [it.to for it in told(agent, "handover")] == ["staff", "claude"]
    show.show("c", db=store_of(agent).address)
    printed = " ".join(capsys.readouterr().out.split())
    for row in (
        "rule Total(amount) on pay: log. 9 of 5",
        'event {"parcel"',
        "compacted Earlier turns",
        "staff rita: I am here",
    ):
        assert row in printed
