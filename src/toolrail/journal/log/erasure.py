"""Removes what people said and who they were, and keeps the fact that calls were made.

An application's id for a conversation often names its user, so an erased conversation gets a random one, and
the old id is free to start another. Whoever still holds on to the old conversation is refused: a driver by
its epoch, a ticket and a cached state by the salt, and all others by the conversation's `number`.
"""

import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from toolrail.core import lifecycle
from toolrail.core.events import RunStarted
from toolrail.errors import JournalError
from toolrail.journal.db import sqlite
from toolrail.journal.db import tables as t
from toolrail.journal.db.database import Database
from toolrail.journal.ledger import entries
from toolrail.journal.log import outbox, spending
from toolrail.journal.log.codec import dumps, new_id
from toolrail.journal.log.conversations import account_of, family, has_open_work, update
from toolrail.journal.queries import search_index


@dataclass(frozen=True)
class Erasure:
    """Which conversations an erasure took, and which it left."""

    erased: list[str]
    skipped: list[str]
    """Those in which work is still open."""


def erase(
    database: Database, *, user: str | None, conversation: str | None, before: datetime | None, force: bool
) -> Erasure:
    """Erases the users' own conversations that match, each with those of the agents that it used as tools."""
    query = sa.select(t.conversations.c.id, t.conversations.c.number).where(t.conversations.c.top.is_(None))
    query = query.where(t.conversations.c.erased_at.is_(None)).order_by(t.conversations.c.number)
    if user is not None:
        query = query.where(t.conversations.c.account == account_of(user))
    if conversation is not None:
        named = t.conversations.alias()
        top = sa.select(sa.func.coalesce(named.c.top, named.c.id)).where(named.c.id == conversation)
        query = query.where(t.conversations.c.id == top.scalar_subquery())
    if before is not None:
        query = query.where(t.conversations.c.updated_at < before.timestamp())
    with database.reading() as connection:
        found = connection.execute(query).all()
    done = Erasure([], [])
    for id, number in found:
        with database.writing() as connection:
            rows = _lock_family(connection, id)
            if not rows or rows[-1].number != number:  # someone else has erased it meanwhile
                continue
            if before is not None and any(row.updated_at >= before.timestamp() for row in rows):
                continue
            if not force and any(_must_stay(connection, row, by_age=before is not None) for row in rows):
                done.skipped.append(id)
                continue
            _erase_family(connection, rows)
        done.erased.append(id)
    if conversation is None:
        with database.writing() as connection:
            recorded = sa.and_(t.ledger.c.conversation.is_(None), ~t.ledger.c.erased)
            entries.erase(
                connection, sa.and_(recorded, *entries.matching(connection, {"user": user, "until": before}))
            )
    scrub_files(database)
    return done


def _lock_family(connection: sa.Connection, top: str) -> Sequence[sa.Row[Any]]:
    """Locks children before their parents, as a child does when it reports."""
    members = sa.select(t.conversations).where(t.conversations.c.id.in_(family(top)))
    lock = members.order_by(t.conversations.c.number.desc()).with_for_update()
    locked: Sequence[sa.Row[Any]] = ()
    # A child that is started while this waits for its parent is only seen by the next statement.
    while len(rows := connection.execute(lock).all()) > len(locked):
        locked = rows
    return rows


def _must_stay(connection: sa.Connection, row: sa.Row[Any], *, by_age: bool) -> bool:
    """Age alone is no reason to erase a conversation whose customer still waits for something."""
    if has_open_work(connection, row):
        return True
    return by_age and (
        row.staff_since is not None
        or outbox.has_undelivered(connection, row.id)
        or _is_paused(connection, row)
    )


def _is_paused(connection: sa.Connection, row: sa.Row[Any]) -> bool:
    """A conversation has no status while a run is open, and before its first."""
    has_run = sa.exists().where(
        t.events.c.conversation_number == row.number, t.events.c.kind == RunStarted.__name__
    )
    return row.status is None and bool(connection.scalar(sa.select(has_run)))


def _erase_family(connection: sa.Connection, rows: Sequence[sa.Row[Any]]) -> None:
    new_ids = {row.id: new_id("erased") for row in rows}
    for row in rows:
        _erase_one(connection, row)
        _rename(connection, row, new_ids)
    _forget_if_unused(connection, rows[0].account)


def _erase_one(connection: sa.Connection, row: sa.Row[Any]) -> None:
    id = row.id
    pending = (t.approvals.c.conversation == id, t.approvals.c.state == "pending")
    now = time.time()
    gone = dict.fromkeys(("user_id", "salt", "data", "channel", "due_at", "staff_since"))
    closed = {**gone, "consent": False, "erased_at": now}
    connection.execute(
        t.conversations.update().where(t.conversations.c.id == id).values(epoch=row.epoch + 1, **closed)
    )
    connection.execute(t.approvals.update().where(*pending).values(state="expired", decided_at=now))
    connection.execute(
        t.events.update().where(t.events.c.conversation_number == row.number).values(payload=None)
    )
    connection.execute(t.approvals.update().where(t.approvals.c.conversation == id).values(payload=None))
    search_index.forget(connection, row.number)
    for table in (t.secrets, t.outbox, t.mailbox, t.checkpoints, t.old_messages):
        connection.execute(table.delete().where(table.c.conversation == id))
    calls = t.calls.update().where(t.calls.c.conversation == id)
    connection.execute(calls.values(payload=None, obstacle=None, completion=None))
    judged = sa.select(t.calls.c.verdicts).where(
        t.calls.c.conversation == id, t.calls.c.verdicts.is_not(None)
    )
    for stored in connection.scalars(judged.distinct()).all():  # which rule said what stays, but not why
        bare = dumps([verdict | {"detail": None} for verdict in json.loads(stored)])
        connection.execute(calls.where(t.calls.c.verdicts == stored).values(verdicts=bare))
    connection.execute(calls.where(t.calls.c.outcome == "unknown_tool").values(tool=""))
    never_started = t.calls.c.outcome.in_(lifecycle.outcomes(lambda stage: stage.is_yet_to_start))
    connection.execute(calls.where(never_started).values(outcome="cancelled"))
    unfinished = t.calls.c.outcome.in_(lifecycle.outcomes(lambda stage: stage.acted == "maybe"))
    connection.execute(calls.where(unfinished).values(outcome="unknown"))


def _rename(connection: sa.Connection, row: sa.Row[Any], new_ids: Mapping[str, str]) -> None:
    """A child is renamed too, since its id is a hash of its parent's."""
    entries.erase(connection, entries.of_conversation(row.id), new_ids[row.id])
    for table in (t.calls, t.approvals, t.usage):
        connection.execute(
            table.update().where(table.c.conversation == row.id).values(conversation=new_ids[row.id])
        )
    update(connection, row.id, id=new_ids[row.id], parent=new_ids.get(row.parent), top=new_ids.get(row.top))


def _forget_if_unused(connection: sa.Connection, account: str) -> None:
    # The lock comes first, so that a conversation that is being started for this user is seen.
    connection.execute(sa.select(t.accounts).where(t.accounts.c.id == account).with_for_update())
    in_use = sa.exists().where(t.conversations.c.account == account, t.conversations.c.erased_at.is_(None))
    forget = t.accounts.delete().where(t.accounts.c.id == account, ~in_use)
    if name := connection.scalar(forget.returning(t.accounts.c.name)):
        spending.set_aside(connection, account, name)


def scrub_files(database: Database) -> None:
    """Clears SQLite's files of what was erased. PostgreSQL recycles its own."""
    if database.postgres:
        return
    with database.outside_transaction() as connection:
        search_index.compact(connection)
        is_rewritten = sqlite.rewrite(connection)
    if not is_rewritten:
        raise JournalError(
            f"The rows are erased, but a reader of {database.name} keeps their text in its write-ahead log. "
            "Close that reader and erase again."
        )
