"""A damaged row stops its own conversation, by name, and no other."""

import contextlib
import time
from functools import partial

import pytest
import sqlalchemy as sa

from tests.agents import eventually
from toolrail import JournalError, tool
from toolrail.internals import host
from toolrail.journal.db.database import Database
from toolrail.journal.db.tables import conversations, events, mailbox, secrets
from toolrail.runtime.sweeper import Sweeper
from toolrail.testing import Call

NAMED = "Conversation 'hurt' has a damaged row"
HURT = (
    events.c.conversation_number == sa.select(conversations.c.number).filter_by(id="hurt").scalar_subquery()
)
FIRST_EVENT = events.update().where(HURT, events.c.seq == 1)
DAMAGE = {
    "cut short": FIRST_EVENT.values(payload='{"message":"m'),
    "no object": FIRST_EVENT.values(payload="null"),
    "fields missing": FIRST_EVENT.values(payload="{}"),
    "row missing": events.delete().where(HURT, events.c.seq == 1),
    "mail": mailbox.insert().values(conversation="hurt", at=0, version=1, kind="Received", payload="{"),
    "secret": secrets.update().values(value='"erika'),
}


async def damage(scripted, db, *statements):
    agent, _ = scripted(["Hello."], db=db)
    await agent.run("I am erika@example.org", conversation="hurt")
    await agent.aclose()
    with contextlib.closing(Database(db, create=False)) as database, database.writing() as connection:
        for statement in statements:
            connection.execute(statement)


@pytest.mark.parametrize("kind", DAMAGE)
async def test_the_error_names_the_conversation_which_can_then_be_erased(scripted, db, kind):
    await damage(scripted, db, DAMAGE[kind])
    agent, _ = scripted(["Hello."], db=db)
    with pytest.raises(JournalError, match=NAMED) as raised:
        await agent.run("Hi", conversation="hurt")
    assert raised.value.conversation == "hurt"
    with pytest.raises(JournalError, match=NAMED):
        agent.journal.messages("hurt")
    assert (await agent.run("Hi", conversation="well")).text == "Hello."
    agent.journal.erase(conversation="hurt", force=True)
    assert agent.journal.due() == []


async def test_the_sweeper_goes_on_with_the_others(scripted, db, caplog):
    paid = []

    @tool(effect="write", approval=True)
    def refund() -> None:
        paid.append(True)

    agent, _ = scripted([Call("refund"), "It waits.", "Paid."], refund, db=db)
    [approval] = (await agent.run("Refund me", conversation="well")).approvals
    await damage(scripted, db, DAMAGE["cut short"], conversations.update().values(due_at=time.time()))
    runtime = host(agent)
    sweeper = Sweeper(runtime.due, partial(runtime.advance, wait=False), runtime)
    async with contextlib.aclosing(sweeper):
        await eventually(lambda: NAMED in caplog.text)
        await runtime.decide(approval.id, "approved", by="omar")
        await eventually(lambda: agent.journal.due() == ["hurt"])
    assert paid == [True]
    assert "Traceback" not in caplog.text


async def test_the_sweep_logs_where_an_error_arose_but_not_its_text(scripted, caplog):
    address = "kim@example.org"

    async def due():
        return ["c"]

    async def stumble(conversation):
        raise KeyError(address)

    agent, _ = scripted([])
    async with contextlib.aclosing(Sweeper(due, stumble, host(agent))):
        await eventually(lambda: "KeyError" in caplog.text)
    assert "in stumble" in caplog.text and address not in caplog.text
