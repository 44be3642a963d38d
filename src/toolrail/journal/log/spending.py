"""What a user and an agent have spent today, in any process.

Each check first takes a lock, and the caller reserves in the same transaction. Counting without that lock
lets racers through together.
"""

import time
from collections.abc import Collection
from typing import NamedTuple

import sqlalchemy as sa

from toolrail.core.state import Header
from toolrail.core.vocabulary import Reason
from toolrail.journal.db.database import upsert
from toolrail.journal.db.encryption import keyring_of
from toolrail.journal.db.statements import Statement
from toolrail.journal.db.tables import accounts, conversations, ledger_sums, usage

DAY = 86_400
IN_FLIGHT = 900
"""A reservation older than this many seconds is taken for one that a dead process left."""
_CLOCK_SKEW = 30
_MANY = 100
"""The requests that a check reads before it moves the agent's running sum on."""

_OWNER = sa.bindparam("owner", type_=sa.Text)
_LOCK_USER = Statement(
    sa.select(accounts.c.id).where(accounts.c.id == _OWNER).with_for_update(key_share=True)
)
_LOCK_AGENT = Statement(
    sa.select(sa.func.pg_advisory_xact_lock(sa.literal_column("2"), sa.func.hashtext(_OWNER)))
)
_IS_IN_FLIGHT = sa.and_(sa.not_(usage.c.settled), usage.c.at > sa.bindparam("recent"))
_SUMS = sa.select(sa.func.sum(usage.c.cost), sa.func.sum(sa.case((_IS_IN_FLIGHT, usage.c.cost)))).where(
    usage.c.at >= sa.bindparam("since")
)
_OF_USER = Statement(_SUMS.where(usage.c.account == _OWNER))
_IS_AGENTS = (
    sa.select(conversations.c.agent).where(conversations.c.id == usage.c.conversation).scalar_subquery()
    == _OWNER
)
_OF_AGENT = Statement(
    _SUMS.add_columns(sa.func.count(), sa.func.min(sa.case((_IS_IN_FLIGHT, usage.c.at)))).where(_IS_AGENTS)
)
_RUNNING_SUM = Statement(
    sa.select(ledger_sums.c.since, ledger_sums.c.amount).where(
        ledger_sums.c.scope == _OWNER, ledger_sums.c.batch == sa.bindparam("day")
    )
)


class Spend(NamedTuple):
    """What has been spent today."""

    total: int
    in_flight: int
    """The part of `total` that is reserved, and will mostly come back."""


def today(
    connection: sa.Connection, header: Header, caps: Collection[Reason], now: float
) -> dict[Reason, Spend]:
    """What counts against each of these daily caps."""
    found: dict[Reason, Spend] = {}
    if "user_usd_per_day" in caps:
        _lock(connection, _LOCK_USER, header.account)
        row = _OF_USER.run(
            connection, {"owner": header.account, "since": now - now % DAY, "recent": now - IN_FLIGHT}
        )
        found["user_usd_per_day"] = Spend(*(int(value or 0) for value in row.fetchall()[0]))
    if "usd_per_day" in caps:
        _lock(connection, _LOCK_AGENT, header.agent)
        found["usd_per_day"] = of_agent(connection, header.agent, now, is_locked=True)
    return found


def set_aside(connection: sa.Connection, account: str, name: str) -> None:
    """Keeps what an erased account has spent today under a keyed hash, so its cap does not start afresh."""
    _move_today(connection, account, _erased(connection, name))


def take_up(connection: sa.Connection, account: str, name: str) -> None:
    """Gives a new account what its user has spent today before they were erased."""
    _move_today(connection, _erased(connection, name), account)


def _erased(connection: sa.Connection, name: str) -> str:
    return keyring_of(connection).keyed_hash(f"spent {int(time.time() // DAY)} {name}")


def _move_today(connection: sa.Connection, old: str, new: str) -> None:
    spent = usage.c.account == old, usage.c.at >= time.time() // DAY * DAY
    connection.execute(usage.update().where(*spent).values(account=new))


def is_first_warning(connection: sa.Connection, agent: str, now: float) -> bool:
    """True once a day. The caller has the agent's lock."""
    if _RUNNING_SUM.run(connection, {"owner": f"warned {agent}", "day": int(now // DAY)}).fetchall():
        return False
    _keep(connection, f"warned {agent}", now, now, 0)
    return True


def _lock(connection: sa.Connection, lock: Statement, owner: str) -> None:
    if connection.dialect.name != "sqlite":  # where a writer holds the whole database anyway
        lock.queue(connection, {"owner": owner})


def of_agent(connection: sa.Connection, agent: str, now: float, *, is_locked: bool) -> Spend:
    """A running sum holds what came before the oldest request in flight, so no day is read twice."""
    kept = _RUNNING_SUM.run(connection, {"owner": f"spent {agent}", "day": int(now // DAY)}).fetchall()
    since, earlier = kept[0] if kept else (now - now % DAY, 0)
    wanted = {"owner": agent, "since": since, "recent": now - IN_FLIGHT}
    [(spent, in_flight, count, oldest)] = _OF_AGENT.run(connection, wanted).fetchall()
    total = int(earlier) + int(spent or 0)
    if is_locked and count > _MANY and (until := min(oldest or now, now - _CLOCK_SKEW)) > since + 1:
        settled = sa.select(sa.func.sum(usage.c.cost)).where(
            _IS_AGENTS, usage.c.at >= since, usage.c.at < until
        )
        _keep(
            connection,
            f"spent {agent}",
            now,
            until,
            int(earlier) + int(connection.scalar(settled, {"owner": agent}) or 0),
        )
    return Spend(total, int(in_flight or 0))


def _keep(connection: sa.Connection, scope: str, now: float, since: float, amount: int) -> None:
    state = {"batch": int(now // DAY), "since": since, "amount": str(amount)}
    insert = upsert(connection, ledger_sums).values(scope=scope, **state)
    connection.execute(insert.on_conflict_do_update(index_elements=["scope"], set_=state))
