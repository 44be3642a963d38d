"""The limits that a user's runs share, in any process: daily spend and rates.

Each check first locks the user's row, and the caller uses up what it was granted in the same transaction.
Counting without that lock lets racers through together.
"""

from typing import NamedTuple

import sqlalchemy as sa

from toolrail.journal.db.statements import Statement
from toolrail.journal.db.tables import accounts, calls, usage

DAY = 86_400
IN_FLIGHT = 900
"""A reservation older than this many seconds is taken for one that a dead process left."""

_ACCOUNT = sa.bindparam("account", type_=sa.Text)
_LOCK = Statement(sa.select(accounts.c.id).where(accounts.c.id == _ACCOUNT).with_for_update(key_share=True))
_IS_IN_FLIGHT = sa.and_(sa.not_(usage.c.settled), usage.c.at > sa.bindparam("recent"))
_SPEND = Statement(
    sa.select(sa.func.sum(usage.c.cost), sa.func.sum(sa.case((_IS_IN_FLIGHT, usage.c.cost)))).where(
        usage.c.account == _ACCOUNT, usage.c.at >= sa.bindparam("midnight")
    )
)
_SLOT = Statement(
    sa.select(calls.c.started_at)
    .where(
        calls.c.account == _ACCOUNT,
        calls.c.tool == sa.bindparam("tool"),
        calls.c.started_at > sa.bindparam("since"),
    )
    .order_by(calls.c.started_at.desc())
    .offset(sa.bindparam("newer"))
    .limit(1)
)


class Spend(NamedTuple):
    """What a user has spent today."""

    total: int
    in_flight: int
    """The part of `total` that is reserved, and will mostly come back."""


def _lock(connection: sa.Connection, account: str) -> None:
    if connection.dialect.name != "sqlite":  # where a writer holds the whole database anyway
        _LOCK.queue(connection, {"account": account})


def spend_today(connection: sa.Connection, account: str, now: float) -> Spend:
    _lock(connection, account)
    row = _SPEND.run(connection, {"account": account, "midnight": now - now % DAY, "recent": now - IN_FLIGHT})
    return Spend(*(int(value or 0) for value in row.fetchall()[0]))


def next_slot(
    connection: sa.Connection, account: str, tool: str, count: int, seconds: float, now: float
) -> float:
    """When the user may next start this tool, under a sliding window."""
    _lock(connection, account)
    oldest = _SLOT.run(
        connection, {"account": account, "tool": tool, "since": now - seconds, "newer": count - 1}
    ).fetchall()
    return float(oldest[0][0] + seconds) if oldest else now
