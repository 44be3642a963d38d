"""Removes what people said and who they were, and keeps the fact that calls were made."""

import time
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from toolrail.core import lifecycle
from toolrail.errors import JournalError
from toolrail.journal import search_index, sqlite
from toolrail.journal import tables as t
from toolrail.journal.conversations import account_of, family, has_open_work
from toolrail.journal.database import Database


@dataclass(frozen=True)
class Erasure:
    """Which conversations an erasure took, and which it left."""

    erased: list[str]
    skipped: list[str]
    """Conversations with a run, a message, an approval or an unknown outcome still open."""


def erase(
    database: Database, *, user: str | None, conversation: str | None, before: datetime | None, force: bool
) -> Erasure:
    """Erases the users' own conversations that match, each with those of the agents that it used as tools."""
    query = sa.select(t.conversations.c.id).where(t.conversations.c.erased_at.is_(None))
    query = query.where(t.conversations.c.top.is_(None))
    if user is not None:
        query = query.where(t.conversations.c.account == account_of(user))
    if conversation is not None:
        named = t.conversations.alias()
        top = sa.select(sa.func.coalesce(named.c.top, named.c.id)).where(named.c.id == conversation)
        query = query.where(t.conversations.c.id == top.scalar_subquery())
    if before is not None:
        query = query.where(t.conversations.c.updated_at < before.timestamp())
    with database.reading() as connection:
        ids = list(connection.scalars(query))
    done = Erasure([], [])
    for id in ids:
        with database.writing() as connection:
            (done.erased if _erase_family(connection, id, force=force) else done.skipped).append(id)
    if not database.postgres:
        _scrub_files(database)
    return done


def _erase_family(connection: sa.Connection, top: str, *, force: bool) -> bool:
    # Children first, since a child locks itself and then its parent when it reports.
    members = sa.select(t.conversations).where(t.conversations.c.id.in_(family(top)))
    rows = connection.execute(members.order_by(t.conversations.c.number.desc()).with_for_update()).all()
    if not force and any(has_open_work(connection, row) for row in rows):
        return False
    for row in rows:
        _erase_one(connection, row)
    _forget_if_unused(connection, rows[0].account)
    return True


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
    connection.execute(calls.values(payload=None, obstacle=None, verdicts=None, completion=None))
    connection.execute(calls.where(t.calls.c.outcome == "unknown_tool").values(tool=""))
    never_started = t.calls.c.outcome.in_(lifecycle.outcomes(lambda stage: stage.is_yet_to_start))
    connection.execute(calls.where(never_started).values(outcome="cancelled"))
    unfinished = t.calls.c.outcome.in_(lifecycle.outcomes(lambda stage: stage.acted == "maybe"))
    connection.execute(calls.where(unfinished).values(outcome="unknown"))


def _forget_if_unused(connection: sa.Connection, account: str) -> None:
    # The lock comes first, so that a conversation that is being started for this user is seen.
    connection.execute(sa.select(t.accounts).where(t.accounts.c.id == account).with_for_update())
    in_use = sa.exists().where(t.conversations.c.account == account, t.conversations.c.erased_at.is_(None))
    connection.execute(t.accounts.delete().where(t.accounts.c.id == account, ~in_use))


def _scrub_files(database: Database) -> None:
    with database.outside_transaction() as connection:
        search_index.compact(connection)
        is_rewritten = sqlite.rewrite(connection)
    if not is_rewritten:
        raise JournalError(
            f"The rows are erased, but a reader of {database.name} keeps their text in its write-ahead log. "
            "Close that reader and erase again."
        )
