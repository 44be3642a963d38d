"""Pauses: a stop on a tool, an agent or everything, which every start reads in its own transaction."""

import contextlib
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from toolrail.core import events as e
from toolrail.errors import ConflictError, NotFoundError
from toolrail.journal.db.database import Database
from toolrail.journal.db.statements import Statement, queue
from toolrail.journal.db.tables import calls, pauses
from toolrail.journal.log import conversations
from toolrail.records import Pause, utc

_IN_FORCE = pauses.c.lifted_at.is_(None)
_READ = Statement(sa.select(pauses.c.tool, pauses.c.agent, pauses.c.paused_by).where(_IN_FORCE))
_LOCK = "SELECT pg_advisory_xact_lock{}(hashtext('toolrail pause'), 0)"


class InForce(NamedTuple):
    """The pauses that hold just now, as (tool, agent, by)."""

    rows: list[Any]

    def on(self, agents: Sequence[str], tool: str | None = None, *, acts: bool = True) -> str | None:
        """Says who has paused a tool of these agents, or with no `tool` the agents. A read must be named."""
        for paused_tool, paused_agent, by in self.rows:
            if paused_agent in (None, *agents) and (acts if paused_tool is None else paused_tool == tool):
                return f"{by} has paused {paused_tool or paused_agent or 'all agents'}."
        return None


def in_force(connection: sa.Connection, *, hold: bool = False) -> InForce:
    """With `hold`, a pause waits for this transaction. So no start that has missed it commits after it."""
    if hold and connection.dialect.name != "sqlite":
        queue(connection, _LOCK.format("_shared"))
    return InForce(_READ.run(connection, {}).fetchall())


def pause(
    connection: sa.Connection, tool: str | None, agent: str | None, by: str, reason: str | None
) -> None:
    _wait_for_starts(connection)
    if not any(row[:2] == (tool, agent) for row in in_force(connection).rows):
        row = {"tool": tool, "agent": agent, "paused_at": time.time(), "paused_by": by, "reason": reason}
        connection.execute(pauses.insert(), row)


def lift(
    database: Database,
    tool: str | None,
    agent: str | None,
    by: str,
    reason: str | None,
    *,
    exactly: bool = False,
) -> int:
    """Lifts all pauses of that tool and that agent. Raises if there are none, but a wider one holds."""
    named = [
        it == value for it, value in ((pauses.c.tool, tool), (pauses.c.agent, agent)) if value or exactly
    ]
    lifted = {"lifted_at": time.time(), "lifted_by": by, "lifted_reason": reason}
    with database.writing() as connection:
        _wait_for_starts(connection)
        count = connection.execute(pauses.update().where(_IN_FORCE, *named).values(lifted)).rowcount
        if not (count or exactly) and (wider := in_force(connection).on([agent] if agent else [], tool)):
            raise ConflictError(f"{wider} Lift that pause as it was made.")
    _wake_waiting_calls(database)
    return count


def _wait_for_starts(connection: sa.Connection) -> None:
    if connection.dialect.name != "sqlite":  # where a writer holds the whole database anyway
        connection.exec_driver_sql(_LOCK.format(""))


def _wake_waiting_calls(database: Database) -> None:
    """Each in a transaction of its own, since a driver locks its conversation before it reads the pauses."""
    waits = calls.c.outcome == "approved", calls.c.outcome != "ok", calls.c.obstacle.is_not(None)
    with database.reading() as connection:
        waiting = connection.execute(sa.select(calls.c.id, calls.c.conversation).where(*waits)).all()
    for call in waiting:
        with contextlib.suppress(NotFoundError), database.writing() as connection:  # erased meanwhile
            conversations.find(connection, call.conversation, lock=True)
            conversations.post(connection, call.conversation, e.Postponed(call.id, 0))


def listed(connection: sa.Connection, *, active: bool) -> list[Pause]:
    query = sa.select(pauses).where(_IN_FORCE if active else sa.true()).order_by(pauses.c.number)
    return [
        Pause(
            tool=row.tool,
            agent=row.agent,
            by=row.paused_by,
            reason=row.reason,
            time=utc(row.paused_at),
            lifted_at=row.lifted_at and utc(row.lifted_at),
            lifted_by=row.lifted_by,
            lifted_reason=row.lifted_reason,
        )
        for row in connection.execute(query)
    ]
