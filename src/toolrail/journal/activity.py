"""The console's own questions, which are cheap enough to ask again and again."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa

from toolrail.core.events import Received
from toolrail.core.transcript import text_of
from toolrail.journal import codec
from toolrail.journal.tables import calls, conversations, events, mailbox
from toolrail.records import utc


class DecidedCall(NamedTuple):
    """A call that a person had a say in."""

    time: datetime
    id: str
    agent: str
    conversation: str
    user: str | None
    tool: str
    outcome: str
    by: str


def marks(connection: sa.Connection, ids: Sequence[str]) -> list[tuple[object, ...]]:
    """Something that differs once any of these conversations has changed."""
    mail = sa.select(sa.func.count()).where(mailbox.c.conversation == conversations.c.id).scalar_subquery()
    query = sa.select(conversations.c.id, conversations.c.seq, conversations.c.erased_at, mail)
    query = query.where(conversations.c.id.in_([id for id in ids if id.isprintable()]))
    return [tuple(row) for row in connection.execute(query.order_by(conversations.c.id))]


def decided_calls(connection: sa.Connection, agent: str, since: datetime, limit: int) -> list[DecidedCall]:
    """Calls that a person has had a say in, as they stand now, the latest first."""
    by = sa.func.coalesce(calls.c.resolved_by, calls.c.decided_by)
    owner = (conversations.c.agent, conversations.c.id, conversations.c.user_id)
    query = (
        sa.select(calls.c.updated_at, calls.c.id, *owner, calls.c.tool, calls.c.outcome, by)
        .join(conversations, conversations.c.id == calls.c.conversation)
        .where(calls.c.updated_at >= since.timestamp(), by.is_not(None), conversations.c.agent == agent)
        .order_by(calls.c.updated_at.desc())
        .limit(limit)
    )
    return [DecidedCall(utc(at), *rest) for at, *rest in connection.execute(query)]


def openings(connection: sa.Connection, ids: Sequence[str]) -> dict[str, str]:
    """The redacted text of each conversation's first message."""
    query = (
        sa.select(conversations.c.id, events.c.version, events.c.kind, events.c.payload)
        .join(events, events.c.conversation_number == conversations.c.number)
        .where(conversations.c.id.in_(ids), events.c.seq == 1, events.c.payload.is_not(None))
    )
    first = {id: codec.decode(*stored) for id, *stored in connection.execute(query)}
    return {id: text_of(event.content) for id, event in first.items() if isinstance(event, Received)}
