"""Counts and sums entries for `Once` and `Total`.

A sum over a busy agent's day must not read the whole day for each call. So once a key has many entries, those
that can no longer change get the next `batch` number, and a running sum is kept of the batches up to there.
A claim then reads only what has come since, and what has left the window. It holds the key's lock meanwhile.
A new rule has a whole window to sum. That takes a transaction for each slice, so that no writer waits long.
"""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import sqlalchemy as sa

from toolrail.core import lifecycle, values
from toolrail.core.claims import DATA, Count, Excess, Member
from toolrail.core.lifecycle import STAGES
from toolrail.core.vocabulary import Outcome
from toolrail.journal.db.database import upsert
from toolrail.journal.db.encryption import keyring_of
from toolrail.journal.db.statements import Statement
from toolrail.journal.db.tables import UNSUMMED, approvals, calls, ledger, ledger_keys, ledger_sums
from toolrail.journal.ledger import old_claims
from toolrail.journal.ledger.entries import OUTCOME, WITH_CALLS
from toolrail.journal.ledger.keys import Keys
from toolrail.journal.ledger.pools import Retired

MANY = 64
"""The entries that a claim may read before it starts, or moves on, a running sum."""
SLICE = 5000
"""The most that it sums in one transaction."""
_KEYS_AT_ONCE = 1000


class BehindError(Exception):
    """A running sum has been moved on, and has further to go. Commit, and ask again."""


class Row(NamedTuple):
    """What a count needs of an entry."""

    call: str
    batch: int
    tool: str
    outcome: Outcome
    uncertain: bool
    counts_since: float | None
    numbers: str
    pays: str | None
    charges: str | None


_key, _batch, _at = ledger_keys.c.key, ledger_keys.c.batch, ledger_keys.c.at
_KEY, _UP_TO = sa.bindparam("wanted", type_=sa.Text), sa.bindparam("up_to", type_=sa.Integer)
_SINCE = sa.bindparam("since", type_=sa.Double)
_IS_SUMMED = sa.text(f"batch < {UNSUMMED}")  # spelt as in the index
_ROWS = sa.select(
    *(ledger_keys.c.call, _batch, ledger.c.tool, OUTCOME, ledger.c.uncertain, ledger.c.counts_since),
    *(ledger.c.numbers, ledger.c.pays, ledger.c.charges),
).select_from(
    ledger_keys.join(ledger, ledger.c.call == ledger_keys.c.call).outerjoin(
        calls, calls.c.id == ledger.c.call
    )
)
_IN_WINDOW = _ROWS.where(_key == _KEY, _at > _SINCE)
_MOST = sa.bindparam("most", type_=sa.Integer)
_ALL = Statement(_IN_WINDOW)
_CLOSED = Statement(_IN_WINDOW.where(_batch > _UP_TO, _batch <= UNSUMMED - 1).order_by(_batch).limit(_MOST))
_UNSUMMED = Statement(_IN_WINDOW.where(_batch == UNSUMMED).limit(_MOST))
_BETWEEN = Statement(
    _IN_WINDOW.where(_IS_SUMMED, _batch + 0 <= _UP_TO, _at <= sa.bindparam("until")).limit(_MOST)
)
_RUNNING_SUM = Statement(
    sa.select(ledger_sums.c.batch, ledger_sums.c.since, ledger_sums.c.amount).where(
        ledger_sums.c.scope == _KEY
    )
)
_COUNTS_SINCE = Statement(sa.select(ledger.c.counts_since).where(ledger.c.call == _KEY))
# A call that has been in doubt can be reopened by a late result.
_IS_FINAL = (
    sa.exists()
    .select_from(WITH_CALLS)
    .where(
        ledger.c.call == ledger_keys.c.call,
        ~ledger.c.uncertain,
        OUTCOME.in_(lifecycle.outcomes(lambda stage: not stage.is_open)),
        calls.c.resolved_by.is_(None),
        ~sa.exists().where(approvals.c.call == ledger.c.call, approvals.c.kind == "review"),
    )
)


class Counting:
    """One rule's question about one call."""

    def __init__(
        self,
        connection: sa.Connection,
        keys: Keys,
        count: Count,
        members: frozenset[Member],
        retired: Retired,
        now: float,
    ) -> None:
        self._retired = retired
        self._connection, self._keys, self._count, self._members = connection, keys, count, members
        self._since = now - count.window if count.window else -1.0
        self._counts_since = math.inf
        per = count.pool.per
        self._by_owner = keys.by_value(count, per, per) if per else []
        self._owners = [key for each in self._by_owner for key in each]

    def locks(self) -> Iterator[str]:
        """The keys that whoever could pass the bound together with this call has too."""
        if self._count.share is not None:
            yield from self._owners
        else:
            for arguments in {member.arguments for member in self._members}:
                yield from (key for keys in self._values(arguments) for key in keys)

    def excess(self, *, is_locked: bool, has_entry: bool) -> Excess | None:
        if has_entry:
            own = _COUNTS_SINCE.run(self._connection, {"wanted": self._keys.subject.call}).fetchall()
            self._counts_since = (own and own[0][0]) or math.inf
        if self._count.share is None:
            found = self._same_values()
            shares = [[(Decimal(1), row.uncertain) for row in found.values()]]
        else:
            found = {}
            shares = [
                [share for key in keys for share in self._shares(key, is_locked=is_locked)]
                for keys in self._by_owner
            ]
        old = [
            (amount, False)
            for row, amount in old_claims.held(
                self._connection,
                self._keys,
                self._count,
                self._members,
                self._retired,
                self._owners,
                self._since,
            )
            if row.call not in found and self._counts(row)
        ]
        used, uncertain = max(
            (values.total(it for it, _ in each + old), values.total(it for it, doubt in each if doubt))
            for each in shares
        )
        return Excess(self._count.rule, used, uncertain) if used > self._count.room else None

    def _counts(self, row: Row | sa.Row[Any]) -> bool:
        """A later request that has not started does not count against an earlier one."""
        stage = STAGES[row.outcome]
        is_later = stage.is_yet_to_start and (row.counts_since or math.inf) > self._counts_since
        return (stage.counts or row.uncertain) and row.call != self._keys.subject.call and not is_later

    def _values(self, arguments: Sequence[str]) -> list[list[str]]:
        """For each argument of a tool in the pool, the keys of which an entry must have one."""
        if len(arguments) != len(self._count.arguments):
            return []
        return [
            self._keys.wanted(self._count, *paths)
            for paths in zip(self._count.arguments, arguments, strict=True)
        ]

    def _same_values(self) -> dict[str, Row]:
        found, per = {}, self._count.pool.per
        conditions = [self._may_have_our_data(per)] if per and per.startswith(DATA) else []
        for arguments in {member.arguments for member in self._members}:
            if not (groups := self._values(arguments)):
                continue
            groups += [self._owners] if per and not conditions else []
            rarest, *others = sorted(groups, key=self._how_common) if len(groups) > 1 else groups
            for row in self._having(rarest, *conditions):
                is_counted = Member(row.tool, arguments) in self._members and self._counts(row)
                if is_counted and all(self._has(row.call, keys) for keys in others):
                    found[row.call] = row
        return found

    def _may_have_our_data(self, path: str) -> sa.ColumnElement[bool]:
        """Matches entries with this call's value in a field of `data`, and those where it is not known."""
        its = ledger_keys.alias().c
        has_field = sa.exists().where(its.call == ledger.c.call, its.masked == self._keys.path(path))
        return ~has_field | has_field.where(its.key.in_(self._owners))

    def _how_common(self, keys: list[str]) -> int:
        some = sa.select(_key).where(_key.in_(keys[:_KEYS_AT_ONCE])).limit(MANY)
        return len(self._connection.execute(some).all())

    def _having(self, keys: list[str], *conditions: sa.ColumnElement[bool]) -> Iterator[Row]:
        if len(keys) == 1 and not conditions:
            yield from self._read(_ALL, keys[0])
            return
        for start in range(0, len(keys), _KEYS_AT_ONCE):
            query = _ROWS.where(_key.in_(keys[start : start + _KEYS_AT_ONCE]), _at > self._since, *conditions)
            yield from map(Row._make, self._connection.execute(query).all())

    def _has(self, call: str, keys: list[str]) -> bool:
        return not set(keys).isdisjoint(
            self._connection.scalars(sa.select(_key).where(ledger_keys.c.call == call))
        )

    def _read(self, rows: Statement, key: str, **more: float) -> list[Row]:
        found = rows.run(self._connection, {"wanted": key, "since": self._since, **more})
        return list(map(Row._make, found.fetchall()))

    def _shares(self, owner: str, *, is_locked: bool) -> list[tuple[Decimal, bool]]:
        """The amounts that count against an owner, and whether each is uncertain."""
        counted = [owner, sorted(self._members), self._count.money, self._count.window]
        scope = keyring_of(self._connection).keyed_hash(json.dumps(counted))
        batch, summed, moved = self._running_sum(scope, owner)
        most = SLICE + 1 if is_locked else UNSUMMED
        rest = self._read(_UNSUMMED, owner, most=MANY + 1 if is_locked else most)
        if is_many := is_locked and len(rest) > MANY:
            self._close_batch(owner)
        closed = self._read(_CLOSED, owner, up_to=batch, most=most)
        if is_cut := len(closed) == most:  # no batch is longer than a slice, so the first one is whole
            closed = [row for row in closed if row.batch < closed[-1].batch]
        summed = values.total([summed, self._sum(closed)])
        if is_locked and (closed or moved > MANY):
            state = {
                "batch": closed[-1].batch if closed else batch,
                "since": self._since,
                "amount": values.canonical(summed),
            }
            insert = upsert(self._connection, ledger_sums).values(scope=scope, **state)
            self._connection.execute(insert.on_conflict_do_update(index_elements=["scope"], set_=state))
        if is_locked and (is_cut or len(closed) == SLICE):
            raise BehindError
        if is_many:
            rest = self._read(_UNSUMMED, owner, most=UNSUMMED)
        return [(summed, False), *((self._amount(row), row.uncertain) for row in rest if self._counts(row))]

    def _running_sum(self, scope: str, owner: str) -> tuple[int, Decimal, int]:
        """Its last batch, its amount in today's window, and how many entries have left that."""
        for batch, since, amount in _RUNNING_SUM.run(self._connection, {"wanted": scope}).fetchall():
            early, late = sorted((since, self._since))  # another host's clock may be ahead
            moved = self._read(_BETWEEN, owner, up_to=batch, since=early, until=late, most=SLICE + 1)
            if len(moved) <= SLICE:
                change = self._sum(moved).copy_negate() if since == early else self._sum(moved)
                return batch, values.total([Decimal(amount), change]), len(moved)
        return 0, Decimal(0), 0

    def _close_batch(self, owner: str) -> None:
        newest = sa.select(_batch).where(_key == owner, _batch < UNSUMMED).order_by(_batch.desc()).limit(1)
        batch = (self._connection.scalar(newest) or 0) + 1
        unsummed = _key == owner, _batch == UNSUMMED
        final = sa.select(_at, ledger_keys.c.call).where(*unsummed, _at > self._since, _IS_FINAL).limit(SLICE)
        close = ledger_keys.update().where(
            *unsummed, sa.tuple_(_at, ledger_keys.c.call).in_(final.correlate(None))
        )
        self._connection.execute(close.values(batch=batch))

    def _sum(self, rows: Iterable[Row]) -> Decimal:
        return values.total(self._amount(row) for row in rows if self._counts(row))

    def _amount(self, row: Row) -> Decimal:
        paths = [member.arguments for member in self._members if member.tool == row.tool]
        if paths and self._count.money:
            direction, currency = self._count.money
            amount, _, code = (getattr(row, direction) or "").partition(" ")
            return Decimal(amount if code == currency else 0)
        numbers = json.loads(row.numbers)
        return max(
            (Decimal(numbers.get(self._keys.path(it[0]), 0)) for it in paths if it), default=Decimal(0)
        )
