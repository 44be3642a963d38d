"""What a user has spent today, in any process.

The check first locks the user's row, and the caller reserves in the same transaction. Counting without that
lock lets racers through together.
"""

from typing import NamedTuple

import sqlalchemy as sa

from toolrail.journal.db.statements import Statement
from toolrail.journal.db.tables import accounts, usage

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
