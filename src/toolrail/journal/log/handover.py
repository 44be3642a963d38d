"""Who has a conversation: Claude, or staff.

The column `staff_since` changes with the mail that announces it. Every commit checks that column, which is
how a driver in the middle of a run learns that it must stop.
"""

import time
from collections.abc import Sequence
from typing import NamedTuple, get_args

import sqlalchemy as sa

from toolrail.core import events as e
from toolrail.errors import ConflictError, SetupError
from toolrail.journal.db import tables as t
from toolrail.journal.log import conversations
from toolrail.privacy.vault import Vault

_KINDS = [kind.__name__ for kind in get_args(e.HandoverEvent)]


def post(connection: sa.Connection, conversation: str, event: e.HandoverEvent, vault: Vault) -> None:
    header = conversations.find(connection, conversation, lock=True)
    if header.top:
        raise SetupError(f"Conversation {conversation!r} is between two agents. Take over {header.top!r}.")
    if isinstance(event, e.StaffSaid) and not header.with_staff:
        raise ConflictError(f"Claude has conversation {conversation!r}. Take it over before you write in it.")
    if isinstance(event, e.HandedBack) and not header.with_staff:
        return
    _mark(connection, conversation, with_staff=not isinstance(event, e.HandedBack))
    conversations.post(connection, conversation, event)
    conversations.save_secrets(connection, conversation, vault.unsaved)


def follow(
    connection: sa.Connection, conversation: str, entries: Sequence[e.Entry], with_staff: bool
) -> bool:
    """Brings the column in line with committed events, unless newer mail has the last word."""
    if not any(isinstance(entry.event, e.HandoverEvent) for entry in entries):
        return False
    newer = sa.exists().where(t.mailbox.c.conversation == conversation, t.mailbox.c.kind.in_(_KINDS))
    if connection.scalar(sa.select(newer)):
        return False
    _mark(connection, conversation, with_staff=with_staff)
    return True


def _mark(connection: sa.Connection, conversation: str, *, with_staff: bool) -> None:
    since = sa.func.coalesce(t.conversations.c.staff_since, time.time()) if with_staff else None
    connection.execute(
        t.conversations.update().where(t.conversations.c.id == conversation).values(staff_since=since)
    )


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
    since = t.conversations.c.staff_since
    query = sa.select(since, t.conversations.c.id).where(since.is_not(None)).order_by(since).limit(limit)
    if agents is not None:
        query = query.where(t.conversations.c.agent.in_(agents))
    if user is not None:
        query = query.where(t.conversations.c.user_id == user)
    if conversation is not None:
        query = query.where(t.conversations.c.id == conversation)
    return [Held(*row) for row in connection.execute(query)]
