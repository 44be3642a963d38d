"""Counts the claims that were stored before there was a ledger, where its entries cannot stand in for them.

That is where a conversation has been erased, a tool is no longer known to be under its rule, or a value was
masked, left out or not kept. A claim is an amount under a hash of its rule and its values, so those are spelt
here as they were then.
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
from toolrail.journal.db.tables import calls, ledger, ledger_keys, old_claims
from toolrail.journal.ledger.keys import Keys
from toolrail.journal.ledger.pools import Retired
from toolrail.journal.log import conversations

_SHARED = "*"


def held(
    connection: sa.Connection,
    keys: Keys,
    count: Count,
    members: frozenset[Member],
    retired: Retired,
    owners: list[str],
    since: float,
) -> Iterator[tuple[sa.Row[Any], Decimal]]:
    """The entries with a claim that counts for a rule, each with its amount. A sum has none of them yet."""
    if "has_old_claims" not in connection.info:
        connection.info["has_old_claims"] = bool(connection.scalar(sa.select(old_claims.c.call).limit(1)))
    if count.money or not connection.info["has_old_claims"]:
        return
    tools, hash = {member.tool for member in members}, keyring_of(connection).keyed_hash
    scopes = [hash(f"claim {it}") for it in _scopes(connection, keys, count, tools | retired.unplaced)]
    has_owner = sa.exists().where(ledger_keys.c.call == ledger.c.call, ledger_keys.c.key.in_(owners))
    query = (
        sa.select(ledger, calls.c.outcome, old_claims.c.amount, has_owner.label("has_owner"))
        .select_from(
            old_claims.join(ledger, ledger.c.call == old_claims.c.call).join(
                calls, calls.c.id == ledger.c.call
            )
        )
        .where(old_claims.c.scope.in_(scopes), old_claims.c.at > since)
    )
    if not count.pool.name:  # all rules that several tools shared had one key, however unrelated
        was_ours = sa.and_(ledger.c.agent == keys.subject.agent, ledger.c.tool.in_(retired.tools))
        query = query.where(ledger.c.tool.in_(tools) | was_ours)
    if count.pool.per == "conversation":  # an erased one's id is free for another
        query = query.where(has_owner)
    for row in {row.call: row for row in connection.execute(query)}.values():
        if count.share is None:  # `Once` had no `per`, so only the entry can tell whose it is
            is_missed = not owners or row.has_owner or row.erased
        else:
            paths = (keys.path(it.arguments[0]) for it in members if it.tool == row.tool and it.arguments)
            is_missed = not (row.has_owner and any(path in row.numbers for path in paths))
        if is_missed:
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
    elif per == "conversation":
        counted = [conversations.tops(connection, [subject.conversation or ""])]
    elif per == "agent":
        counted = [[subject.agent]]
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
