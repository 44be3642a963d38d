import asyncio
import pickle
import zlib

import pytest

from tests.agents import assert_each_extends_the_last, eventually, last_texts, outcomes
from tests.database import database_of
from toolrail import Context, Deferred, tool
from toolrail.core import trimming
from toolrail.journal.db import tables
from toolrail.journal.log import checkpoints, conversations
from toolrail.journal.store import Store
from toolrail.testing import Call


@tool(effect="write", approval=True, rate="100/minute")
def pay(ctx: Context, euros: int) -> int:
    """Pays."""
    ctx.deps.append(euros)
    return euros


@tool(effect="read")
def recall(ctx: Context) -> list:
    """Lists the earlier calls."""
    return [ctx.last("pay", euros=1), *(call.name for call in ctx.calls)]


def script(request):
    word, _, euros = (last_texts(request) or [""])[-1].partition(" ")
    if word == "pay":
        return Call("pay", {"euros": int(euros)})
    return Call("recall", {}) if word == "recall" else "Fine."


@pytest.fixture
async def aged(scripted, db, monkeypatch):
    """A conversation whose first payment is long done, and whose second still waits."""
    monkeypatch.setattr(checkpoints, "EVERY", 20)
    monkeypatch.setattr(trimming, "RUNS_KEPT", 2)
    agent, claude = scripted(script, pay, recall, db=db, deps=(paid := []))
    done = await agent.run("pay 1", conversation="c", message_id="first")
    await agent.approve(done.approvals[0].id, by="ops")
    await agent.run("recall", conversation="c")
    await agent.run("pay 2", conversation="c")
    for _ in range(12):
        await agent.run("Hello", conversation="c")
    async with agent.replace() as fresh:
        yield fresh, claude, paid


async def test_a_fresh_process_reads_only_what_came_after_the_checkpoint(aged, monkeypatch):
    agent, claude, paid = aged
    read, entries = [], conversations.entries
    monkeypatch.setattr(
        conversations, "entries", lambda *given: read.extend(found := entries(*given)) or found
    )
    [waiting] = agent.journal.approvals()
    assert (outcomes(await agent.approve(waiting.id, by="ops")), paid) == (["ok"], [1, 2])
    assert len(read) < 30 and len(agent.journal.messages("c")) > 30
    assert_each_extends_the_last(claude.requests)


async def test_an_old_message_or_decision_is_still_known_as_a_repeat(aged):
    agent, claude, paid = aged
    sent = len(claude.requests)
    [call] = (await agent.run("pay 1", conversation="c", message_id="first")).calls
    async with agent.replace() as other:
        assert outcomes(await other.approve(call.id, by="ops")) == ["ok"]
    assert (paid, len(claude.requests)) == ([1], sent)


async def test_tools_still_see_the_calls_that_were_left_out(aged):
    [call] = (await aged[0].run("recall", conversation="c")).calls
    assert call.output == [1, "pay", "recall", "pay"]


async def test_a_checkpoint_that_is_not_a_state_is_ignored_and_erasure_takes_it(aged, capsys):
    agent = aged[0]

    class Foreign:
        def __reduce__(self):
            return print, ("it ran",)

    with database_of(agent.journal).writing() as connection:
        stored = zlib.compress(pickle.dumps(Foreign()))
        assert connection.execute(tables.checkpoints.update().values(state=stored)).rowcount
    assert (await agent.run("Hello", conversation="c")).text == "Fine."
    assert capsys.readouterr().out == ""
    agent.journal.erase(conversation="c", force=True)
    with database_of(agent.journal).reading() as connection:
        assert not any(
            connection.execute(it.select()).all() for it in (tables.checkpoints, tables.old_messages)
        )


@pytest.mark.parametrize(("found", "late"), [(False, {"result": 1}), (True, {"error": "It bounced."})])
async def test_a_late_contradiction_of_a_trimmed_call_during_a_run_opens_its_review(
    scripted, db, monkeypatch, found, late
):
    monkeypatch.setattr(checkpoints, "EVERY", 20)
    monkeypatch.setattr(trimming, "RUNS_KEPT", 1)
    monkeypatch.setattr(trimming, "EFFECTS_KEPT", 0)

    async def meanwhile(ctx, arguments):
        completing.append(asyncio.create_task(agent.complete(lost.id, **late)))
        await eventually(lambda: Store(agent.journal).snapshot("c").posted)
        return Deferred()  # after which its driver reads the mail

    crashing = pay.replace(approval=False, handler=lambda ctx, arguments: 1 / 0)
    agent, _ = scripted(script, crashing, recall.replace(handler=meanwhile), db=db)
    completing = []
    [lost] = (await agent.run("pay 1", conversation="c")).calls
    await agent.resolve(lost.id, happened=found, by="ops")
    for _ in range(10):
        await agent.run("Hello", conversation="c")

    await agent.run("recall", conversation="c")
    await completing[0]

    assert [(it.kind, it.call_id) for it in agent.journal.approvals()] == [("review", lost.id)]
