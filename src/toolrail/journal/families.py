"""Conversations together with those of the agents that they use as tools."""

import time
from collections.abc import Sequence

import sqlalchemy as sa

from toolrail.journal.tables import conversations, mailbox

_AT_ONCE = 1000


def tops(connection: sa.Connection, ids: Sequence[str]) -> list[str]:
    """The conversations that the users have, each once. A child stands for its top."""
    top_of: dict[str, str | None] = {}
    for start in range(0, len(ids), _AT_ONCE):
        wanted = conversations.c.id.in_(ids[start : start + _AT_ONCE])
        rows = connection.execute(sa.select(conversations.c.id, conversations.c.top).where(wanted))
        top_of |= {row.id: row.top for row in rows}
    return list(dict.fromkeys(top_of.get(id) or id for id in ids))


def top_number(connection: sa.Connection, conversation: str) -> int | None:
    """The number of the conversation that the user has, which is this one unless it is a child."""
    [top] = tops(connection, [conversation])
    number: int | None = connection.scalar(sa.select(conversations.c.number).where(conversations.c.id == top))
    return number


def id_of(connection: sa.Connection, number: int) -> str | None:
    """None if the conversation has been erased."""
    is_kept = conversations.c.erased_at.is_(None)
    id: str | None = connection.scalar(
        sa.select(conversations.c.id).where(conversations.c.number == number, is_kept)
    )
    return id


def due_children(connection: sa.Connection, top: str) -> list[str]:
    """Newest first, so that a child comes before its parent."""
    has_mail = sa.exists().where(mailbox.c.conversation == conversations.c.id)
    query = sa.select(conversations.c.id).where(
        conversations.c.top == top, sa.or_(conversations.c.due_at <= time.time(), has_mail)
    )
    return list(connection.scalars(query.order_by(conversations.c.number.desc())))
