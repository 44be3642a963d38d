"""What is done to the journal as a whole: erasure, backups and restores."""

import asyncio
import contextlib
from datetime import UTC, datetime

from tests import database
from tests.simulation import policy
from tests.simulation.ledger import now, user_of
from tests.simulation.operations.choices import a_chat
from tests.simulation.steps import operation
from toolrail import NotFoundError
from toolrail.journal import backups
from toolrail.journal.db import tables


@operation(1, chat=a_chat, whole_user=[False, True])
def erase(world, chat="ann-1", whole_user=False):
    """A customer who is not writing just now is forgotten. So is the backup, which would bring them back."""
    if world.callers():
        return
    calls = {call.id: call for call in world.journal.calls(user=user_of(chat))}
    chats = {id: world.chat_of(call.conversation) for id, call in calls.items()}
    world.note_requests()
    with contextlib.suppress(NotFoundError):
        which = {"user": user_of(chat)} if whole_user else {"conversation": chat}
        for erased in world.journal.erase(**which).erased:
            world.ledger.forget_chat(erased, {id: calls[id] for id in calls if chats[id] == erased})
            world.backup = None


@operation(2)
def back_up(world):
    with database.database_of(world.journal).reading() as connection:
        rows = {table: connection.execute(_rows(table.select(), table)).mappings().all() for table in TABLES}
    world.backup = rows, world.ledger.snapshot()


@operation(2, stays_paused=[False, False, False, True])
def restore(world, stays_paused=False):
    """The hosts die, and the backup's rows are put back. Staff enter what the journal has forgotten."""

    async def work():
        rows, snapshot = world.backup
        await world.kill_all()
        world.note_requests()
        replace_rows(database.database_of(world.journal), rows)
        backups.declare_restored(str(world.db))
        world.ledger.go_back_to(snapshot)
        world.ledger.pauses[None, None] = now()
        await _record_what_is_missing(world)
        if not stays_paused:
            world.ledger.pauses.clear()
            world.journal.unpause(by="omar")

    return world.backup and asyncio.ensure_future(work())


async def _record_what_is_missing(world):
    """That is each effect whose call the journal does not have, or has with other arguments or money."""
    log = {call.id: call for call in world.journal.calls()} | world.ledger.erased_calls
    money = {it.call_id: it.pays or it.charges for it in world.journal.ledger()}
    agents = world.new_agents()
    for effect in world.ledger.attempts:
        call = log.get(effect.key)
        is_known = call and effect.is_call_of(call) and money.get(call.id, effect.money) == effect.money
        if is_known:
            continue
        if not effect.is_forgotten:
            world.ledger.set_apart(effect)
        if effect.acted and effect.tool != "lock":
            await agents[effect.agent].record(
                world.release.name_of(effect.tool),
                effect.arguments,
                by="omar",
                id=f"{effect.key} {effect.at}",
                user=user_of(effect.chat),
                at=datetime.fromtimestamp(effect.at, UTC),
                data=policy.data_of(effect.chat),
                **({policy.PRICED[effect.tool]: effect.money} if effect.money else {}),
            )


TABLES = tables.metadata.sorted_tables


def replace_rows(journal, rows):
    with journal.writing() as connection:
        for table in TABLES:
            connection.execute(_rows(table.delete(), table))
            if rows.get(table):
                connection.execute(table.insert(), list(map(dict, rows[table])))


def _rows(statement, table):
    """All but the count of commits, by which an emptied journal would be taken for a restored one."""
    return statement.where(table.c.name != "commits") if table is tables.keys else statement
