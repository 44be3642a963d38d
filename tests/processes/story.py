"""One conversation with every kind of call, the ways to pick it up again, and what must hold afterwards.

Each telling has a name of its own, which is also its user, its conversation and its ledger.
"""

import json
from collections import Counter
from typing import NamedTuple

import sqlalchemy as sa

from tests.database import database_of
from tests.processes.shop import checkpoints
from toolrail import events
from toolrail.journal.db import tables
from toolrail.journal.log import conversations
from toolrail.testing import Call

WRITES = ("email", "refund")
CALLS = [("lookup", "A"), ("lookup", "B"), ("tag", "A"), ("email", "A"), ("refund", "A")]
COMMITS = 13
"""The fewest that the story takes. There are more when parallel results do not come together."""


def model(request):
    """Asks for everything at once, then stubbornly for both writes again, whatever became of them."""
    messages = request["messages"]
    if len(messages) == 1:
        return [Call(name, {"order": order}) for name, order in CALLS]
    if len(messages) == 3 and all(block["type"] == "tool_result" for block in messages[-1]["content"]):
        return [Call(name, {"order": "A"}) for name in WRITES]
    return "That is all."


async def send(agent, name):
    """The story itself. Told again, it is a client that repeats its message and its decision."""
    await agent.run("Order A arrived broken.", user=name, conversation=name, message_id="first")
    await _approve(agent, agent.journal.approvals(conversation=name, pending=False))


async def sweep(agent, name):
    for conversation in agent.journal.due():
        await agent.resume(conversation)
    await _approve(agent, agent.journal.approvals(conversation=name))


async def write_again(agent, name):
    await agent.run("Any news?", user=name, conversation=name)
    await _approve(agent, agent.journal.approvals(conversation=name))


RECOVERIES = [sweep, send, write_again]


async def _approve(agent, waiting):
    for approval in waiting:
        if approval.kind == "approval":
            await agent.approve(approval.id, by="ops")


async def tell(shop, name, part=send):
    """Records each result that the application hears of. Returns the points that it passed."""

    def listen(event):
        if isinstance(event, events.CallFinished) and event.call.outcome == "ok":
            shop.record(f"{name}-heard", call=event.call.id)

    points = []
    checkpoints.append(points.append)
    async with shop.agent(on_event=listen) as agent:
        await part(agent, name)
    return points


class Snapshot(NamedTuple):
    events: list
    calls: dict
    runs: Counter
    """How often a tool has acted under each idempotency key."""


def snapshot(shop, agent, name):
    with database_of(agent.journal).reading() as connection:
        stored = conversations.entries(connection, name)
    calls = {call.id: call for call in agent.journal.calls(conversation=name)}
    return Snapshot(stored, calls, Counter(effect["key"] for effect in shop.effects(name)))


def mail(agent, name):
    with database_of(agent.journal).reading() as connection:
        return conversations.mail(connection, name)


def reservations(agent):
    with database_of(agent.journal).reading() as connection:
        return connection.execute(sa.select(tables.usage).where(sa.not_(tables.usage.c.settled))).all()


def check(shop, fake, agent, name, crashes):
    """`crashes` holds a snapshot from after each. Returns the calls as they ended."""
    end = snapshot(shop, agent, name)
    assert [reason for _, reason in fake.refused] == []
    assert agent.journal.due() == []
    assert reservations(agent) == []
    for write in WRITES:
        assert len(shop.effects(name, write)) <= 1, f"{write} ran twice"
    assert len({effect["key"] for effect in shop.effects(name, "tag")}) <= 1, "the idempotency key changed"
    assert end.runs.keys() <= end.calls.keys(), "a tool ran that the audit log does not know"
    for heard in shop.entries(f"{name}-heard"):
        assert end.calls[heard["call"]].outcome == "ok"
    for crash in crashes:
        _check_crash(crash, end)
    for call in end.calls.values():
        _check_call(call, end, crashes, json.dumps(fake.requests[-1]["messages"]))
    unknown = {call.id for call in end.calls.values() if call.outcome == "unknown"}
    assert {review.call_id for review in agent.journal.approvals(conversation=name)} == unknown
    fake.requests.clear()
    return list(end.calls.values())


def _check_crash(crash, end):
    assert end.events[: len(crash.events)] == crash.events
    for id, call in crash.calls.items():
        if call.outcome == "ok":
            assert end.calls[id] == call, "a committed result was lost"
            assert end.runs[id] == crash.runs[id], "a finished call ran again"
        if call.outcome == "running" and call.name in WRITES:
            assert end.calls[id].outcome == "unknown"
            assert end.runs[id] == crash.runs[id], "a started write was started again"


def _check_call(call, end, crashes, last_request):
    cut_short = sum(call.id in crash.calls and crash.calls[call.id].outcome == "running" for crash in crashes)
    if call.outcome == "ok":
        assert end.runs[call.id] >= 1
        assert call.output == f"{call.name} done for {call.arguments['order']}"
        assert call.output in last_request, "Claude never heard the result"
    elif call.outcome == "unknown":
        assert cut_short >= (1 if call.name in WRITES else 3)
        assert "outcome_unknown" in last_request
    else:
        assert call.outcome in ("duplicate", "blocked", "cancelled")
        assert not end.runs[call.id] or (call.name == "lookup" and cut_short >= 3)
