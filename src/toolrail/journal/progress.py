"""How far conversations have come, for those who do not drive them: workers' callers, and the scheduler."""

import time
from collections.abc import Collection

import sqlalchemy as sa

from toolrail.journal.tables import conversations, mailbox

_LOCKED = sa.text(
    "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND granted AND objsubid = 1 "
    "AND database = (SELECT oid FROM pg_database WHERE datname = current_database()) "
    "AND (classid::bigint << 32 | objid::bigint) = :key"
)


def positions(connection: sa.Connection, numbers: Collection[int]) -> dict[int, int]:
    """The `seq` of each conversation's last event, by its number. Erased ones are left out."""
    query = sa.select(conversations.c.number, conversations.c.seq).where(
        conversations.c.number.in_(numbers), conversations.c.erased_at.is_(None)
    )
    return {row.number: row.seq for row in connection.execute(query)}


def is_due(connection: sa.Connection, conversation: str) -> bool:
    has_mail = sa.exists().where(mailbox.c.conversation == conversation)
    query = sa.select(conversations.c.id).where(
        conversations.c.id == conversation, sa.or_(conversations.c.due_at <= time.time(), has_mail)
    )
    return connection.scalar(query) is not None


def is_locked(connection: sa.Connection, key: int) -> bool:
    """PostgreSQL only. It does not try the lock, which a process that froze just then would keep."""
    return bool(connection.scalar(_LOCKED, {"key": key}))
