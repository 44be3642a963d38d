"""Counts the claims that were stored before there was a ledger, where its entries cannot stand in for them.

That is where a conversation has been erased, or a tool is no longer known to be under its rule. A claim is
an amount under a hash of its rule and its values, so those are spelt here as they were then.
"""

import json
import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import sqlalchemy as sa

from toolrail.core import values
from toolrail.core.claims import Count, Member
from toolrail.journal.db.encryption import keyring_of
from toolrail.journal.db.tables import calls, ledger, old_claims
from toolrail.journal.ledger.keys import Keys

_SHARED = "*"


def held(
    connection: sa.Connection, keys: Keys, count: Count, members: frozenset[Member], since: float
) -> Iterator[tuple[sa.Row[Any], Decimal]]:
    """The entries with a claim that counts for a rule, each with its amount."""
    if "has_old_claims" not in connection.info:
        connection.info["has_old_claims"] = bool(connection.scalar(sa.select(old_claims.c.call).limit(1)))
    if count.money or not connection.info["has_old_claims"]:
        return
    tools = {member.tool for member in members}
    scopes = [
        keyring_of(connection).keyed_hash(f"claim {it}") for it in _scopes(connection, keys, count, tools)
    ]
    is_ours = ledger.c.tool.in_(tools)
    # A rule that several tools shared was counted under one key by all agents, however unrelated.
    may_count = sa.true() if count.pool.name else is_ours | (ledger.c.agent == keys.subject.agent)
    query = (
        sa.select(ledger, calls.c.outcome, old_claims.c.amount)
        .select_from(
            old_claims.join(ledger, ledger.c.call == old_claims.c.call).join(
                calls, calls.c.id == ledger.c.call
            )
        )
        .where(old_claims.c.scope.in_(scopes), old_claims.c.at > since, ledger.c.erased | ~is_ours, may_count)
    )
    for row in {row.call: row for row in connection.execute(query)}.values():
        is_in_entry = (
            count.share is not None and row.tool in tools and keys.path(count.arguments[0]) in row.numbers
        )
        if not is_in_entry:
            yield row, Decimal(row.amount)


def _scopes(connection: sa.Connection, keys: Keys, count: Count, tools: set[str]) -> Iterator[str]:
    pool, subject = count.pool, keys.subject
    counted: list[Any]
    per, paths = pool.per, list(count.arguments)
    if count.share is None:
        per, counted = None, [[_identity(keys.revealed, path) for path in paths]]
    elif per == "user":
        earlier = (
            sa.select(calls.c.account)
            .join(ledger, ledger.c.call == calls.c.id)
            .where(ledger.c.user_key == keys.user)
        )
        counted = [[account] for account in connection.scalars(earlier.distinct())]
    elif per in ("conversation", "agent"):
        counted = [[getattr(subject, per)]]
    else:
        paths, counted = [*paths, str(per)], [[_identity(keys.revealed, str(per))]]
    for rule in [[pool.name]] * bool(pool.name) + [[it, *paths] for it in (*tools, _SHARED)]:
        yield from (json.dumps([pool.kind, rule, per]) + json.dumps(by) for by in counted)


def _identity(arguments: Any, path: str) -> list[str]:
    def spelling(value: Any) -> str:
        is_padded_id = isinstance(value, str) and value[:1] == "0" and value[1:2].isdigit()
        if not is_padded_id and (number := values.exact(value)) is not None:
            return values.canonical(number)
        text = value if isinstance(value, str) else json.dumps(value, sort_keys=True)
        return "".join(unicodedata.normalize("NFKC", text).casefold().split())

    return sorted(map(spelling, values.values_at(arguments, path)))
