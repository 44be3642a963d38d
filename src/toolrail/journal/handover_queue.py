"""Lists the conversations that staff have."""

from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from toolrail.journal.tables import conversations


class Held(NamedTuple):
    """A conversation that has been with staff `since` a time."""

    since: float
    conversation: str


def waiting(
    connection: sa.Connection,
    agents: Sequence[str] | None,
    user: str | None,
    conversation: str | None,
    limit: int | None,
) -> list[Held]:
    """Oldest first."""
    since = conversations.c.staff_since
    query = sa.select(since, conversations.c.id).where(since.is_not(None)).order_by(since).limit(limit)
    if agents is not None:
        query = query.where(conversations.c.agent.in_(agents))
    if user is not None:
        query = query.where(conversations.c.user_id == user)
    if conversation is not None:
        query = query.where(conversations.c.id == conversation)
    return [Held(*row) for row in connection.execute(query)]
