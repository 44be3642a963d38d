"""Conversations together with those of the agents that they use as tools. For workers, on PostgreSQL."""

import time
from collections.abc import Sequence

import sqlalchemy as sa

from toolrail.journal.tables import conversations, mailbox


def tops(connection: sa.Connection, ids: Sequence[str]) -> list[str]:
    """The conversations that the users have, each once. A child stands for its top."""
    query = sa.select(conversations.c.id, conversations.c.top).where(
        conversations.c.id == sa.any_(sa.literal(list(ids), sa.ARRAY(sa.Text)))
    )
    top_of = {row.id: row.top for row in connection.execute(query)}
    return list(dict.fromkeys(top_of.get(id) or id for id in ids))


def due_children(connection: sa.Connection, top: str) -> list[str]:
    """Newest first, so that a child comes before its parent."""
    has_mail = sa.exists().where(mailbox.c.conversation == conversations.c.id)
    query = sa.select(conversations.c.id).where(
        conversations.c.top == top, sa.or_(conversations.c.due_at <= time.time(), has_mail)
    )
    return list(connection.scalars(query.order_by(conversations.c.number.desc())))
