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


def due_children(connection: sa.Connection, top: str) -> list[str]:
    """Newest first, so that a child comes before its parent."""
    has_mail = sa.exists().where(mailbox.c.conversation == conversations.c.id)
    query = sa.select(conversations.c.id).where(
        conversations.c.top == top, sa.or_(conversations.c.due_at <= time.time(), has_mail)
    )
    return list(connection.scalars(query.order_by(conversations.c.number.desc())))
