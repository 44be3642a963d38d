"""What calls hold under `Once` and `Total`.

A claim is never released by hand. It counts for as long as its call is open or done, so no crash, denial or
expiry can leak one. Its scope is a keyed hash, which says nothing about a person and survives erasure. In a
journal with no key that hash could be reversed, so a card number counts there by its first six and last
four digits.
"""

import time
from collections.abc import Collection, Mapping
from decimal import Decimal

import sqlalchemy as sa

from toolrail.core import lifecycle
from toolrail.journal.db.encryption import keyring_of
from toolrail.journal.db.tables import calls, claims
from toolrail.privacy import cards

_COUNTED = lifecycle.outcomes(lambda stage: stage.is_open or stage.is_done)
_UNDECIDED = lifecycle.outcomes(lambda stage: stage.is_at_gate)
_HELD = (
    sa.select(claims.c.call, claims.c.amount, claims.c.at, calls.c.outcome)
    .join(calls, calls.c.id == claims.c.call)
    .where(claims.c.scope.in_([sa.bindparam("scope"), sa.bindparam("shortened")]))
    .where(claims.c.at > sa.bindparam("since"))
)


def lock(connection: sa.Connection, keys: Collection[str]) -> None:
    """Until the transaction ends. With SQLite, a writer holds the whole database anyway."""
    if connection.dialect.name != "sqlite":
        for scope in sorted({_scope(connection, cards.shortened(key)) for key in keys}):
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(1, sa.func.hashtext(scope))))


def of_others(
    connection: sa.Connection, key: str, seconds: float | None, call: str, without: Collection[str]
) -> list[Decimal]:
    """The amounts that count against a call. A later request that nobody has agreed to yet does not."""
    since = time.time() - seconds if seconds else 0
    scopes = {"scope": _scope(connection, key), "shortened": _scope(connection, cards.shortened(key))}
    rows = connection.execute(_HELD, {**scopes, "since": since}).all()
    own = next((row.at for row in rows if row.call == call), float("inf"))
    return [
        Decimal(row.amount)
        for row in rows
        if row.outcome in _COUNTED
        and row.call not in (call, *without)
        and not (row.outcome in _UNDECIDED and row.at > own)
    ]


def take(
    connection: sa.Connection, call: str, amounts: Mapping[str, Decimal], card_numbers: Collection[str] = ()
) -> None:
    """Records a call's shares by their keys, in place of any that it had."""

    def stored(key: str) -> str:
        is_exposed = not keyring_of(connection).encrypts and cards.has_any(key, card_numbers)
        return cards.shortened(key) if is_exposed else key

    connection.execute(claims.delete().where(claims.c.call == call))
    rows = [
        {"call": call, "scope": _scope(connection, stored(key)), "amount": f"{amount:f}", "at": time.time()}
        for key, amount in amounts.items()
    ]
    connection.execute(claims.insert(), rows)


def _scope(connection: sa.Connection, key: str) -> str:
    return keyring_of(connection).keyed_hash(f"claim {key}")
