"""What the ledger's entries of a period add up to, for accounting."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from decimal import Decimal
from typing import Any, NamedTuple

import sqlalchemy as sa

from toolrail.core import values
from toolrail.journal.db.tables import ledger
from toolrail.journal.ledger.entries import OUTCOME, WITH_CALLS, LedgerFilter, matching
from toolrail.money import Money, stored_money
from toolrail.records import ReceiptState, state_of

_ORDER = ("done", "waiting", "in_doubt", "not_done")


class Sum(NamedTuple):
    """The entries in one state and currency that a person has approved, or that none has."""

    state: ReceiptState
    currency: str
    """Empty for those that have no money."""
    approved: bool
    entries: int
    pays: Money | None
    charges: Money | None


def read(connection: sa.Connection, wanted: LedgerFilter) -> list[Sum]:
    """An entry that pays in one currency and charges in another is in both."""
    alike = OUTCOME, ledger.c.uncertain, ledger.c.decided_by != "[]", ledger.c.pays, ledger.c.charges
    query = sa.select(*alike).select_from(WITH_CALLS).where(*matching(connection, wanted))
    rows: Counter[tuple[Any, ...]] = Counter(map(tuple, connection.execute(query)))
    counts: Counter[tuple[ReceiptState, str, bool]] = Counter()
    amounts: dict[tuple[ReceiptState, str, bool], tuple[list[Decimal], ...]] = defaultdict(lambda: ([], []))
    for (outcome, uncertain, approved, *moved), count in rows.items():
        state, groups = state_of(outcome, uncertain=uncertain), set()
        for way, money in enumerate(moved):
            if money:
                amount, _, currency = money.partition(" ")
                amounts[group := (state, currency, approved)][way].append(Decimal(amount) * count)
                groups.add(group)
        for group in groups or [(state, "", approved)]:
            counts[group] += count
    found = [
        Sum(*group, count, *(_total(it, group[1]) for it in amounts[group]))
        for group, count in counts.items()
    ]
    return merged(found)


def merged(sums: Iterable[Sum]) -> list[Sum]:
    """One for each group, in the order for showing."""
    groups: dict[tuple[ReceiptState, str, bool], list[Sum]] = defaultdict(list)
    for it in sums:
        groups[it.state, it.currency, it.approved].append(it)
    return [
        Sum(
            *group,
            sum(it.entries for it in parts),
            _total([it.pays.amount for it in parts if it.pays], group[1]),
            _total([it.charges.amount for it in parts if it.charges], group[1]),
        )
        for group, parts in sorted(groups.items(), key=lambda it: (_ORDER.index(it[0][0]), *it[0][1:]))
    ]


def _total(amounts: list[Decimal], currency: str) -> Money | None:
    return stored_money(f"{values.total(amounts):f} {currency}") if amounts else None
