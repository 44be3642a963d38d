"""The conversations that hold an MCP client's calls. A user has one current one with each agent."""

import time

import sqlalchemy as sa

from toolrail.journal.db import tables as t
from toolrail.journal.log import conversations
from toolrail.journal.log.codec import new_id
from toolrail.journal.log.conversations import Sender

IDLE_SECONDS = 24 * 3600

_PREFIX = "mcp"
_table = t.conversations


def _of(agent: str, user: str | None) -> sa.Select[str]:
    return sa.select(_table.c.id).where(
        _table.c.agent == agent,
        _table.c.user_id.is_not_distinct_from(user),
        _table.c.erased_at.is_(None),
        _table.c.id.between(f"{_PREFIX}_0", f"{_PREFIX}_g"),  # which, unlike LIKE, uses an index
        _table.c.id.startswith(f"{_PREFIX}_", autoescape=True),
        sa.func.length(_table.c.id) == len(new_id(_PREFIX)),
    )


def current(connection: sa.Connection, agent: str, user: str | None) -> str:
    """Starts another after a day without calls, unless something in the last one is still open."""
    waits = sa.exists().where(t.approvals.c.conversation == _table.c.id, t.approvals.c.state == "pending")
    alive = sa.or_(_table.c.updated_at > time.time() - IDLE_SECONDS, _table.c.due_at.is_not(None), waits)
    found = connection.scalar(_of(agent, user).where(alive).order_by(_table.c.created_at.desc()).limit(1))
    return found or conversations.enter(connection, new_id(_PREFIX), agent, Sender(user)).id


def holding(connection: sa.Connection, agent: str, user: str | None, id: str) -> tuple[str, str] | None:
    """The conversation and the call that the id of a call or an approval stands for, if it is this user's."""
    if not id.isprintable():
        return None
    call = connection.scalar(sa.select(t.approvals.c.call).where(t.approvals.c.id == id)) or id
    home = sa.select(t.calls.c.conversation).where(t.calls.c.id == call)
    conversation = connection.scalar(_of(agent, user).where(_table.c.id.in_(home)))
    return (conversation, call) if conversation else None


def due(connection: sa.Connection, agent: str, user: str | None) -> list[str]:
    ids = conversations.tops(connection, conversations.due(connection, agent))
    return list(connection.scalars(_of(agent, user).where(_table.c.id.in_(ids)))) if ids else []
