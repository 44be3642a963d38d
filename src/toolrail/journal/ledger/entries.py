"""Writes, lists and erases the ledger's entries."""

import json
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, NamedTuple, TypedDict

import sqlalchemy as sa

from toolrail.core.claims import Count
from toolrail.core.lifecycle import STAGES
from toolrail.core.state import Call, Header
from toolrail.journal.db.encryption import keyring_of
from toolrail.journal.db.statements import Statement
from toolrail.journal.db.tables import UNSUMMED, calls, ledger, ledger_keys, old_claims
from toolrail.journal.ledger import pools
from toolrail.journal.ledger.keys import Keys, Subject, path_key, user_key
from toolrail.money import Quote, money_in_words, stored_money
from toolrail.privacy.vault import Vault
from toolrail.records import LedgerEntry, ReceiptState, state_of, utc

NO_MONEY = "-"
"""In place of a currency, for the entries that have none."""
WITH_CALLS = ledger.outerjoin(calls, calls.c.id == ledger.c.call)
OUTCOME = sa.func.coalesce(calls.c.outcome, sa.literal_column("'happened'")).label("outcome")

_CALL = sa.bindparam("call_id", type_=sa.Text)
_INSERT = Statement(ledger.insert())
_UPDATE = Statement(ledger.update().where(ledger.c.call == _CALL))
_DELETE = Statement(ledger.delete().where(ledger.c.call == _CALL))
_INSERT_KEY = Statement(ledger_keys.insert())
_DELETE_KEYS = Statement(ledger_keys.delete().where(ledger_keys.c.call == _CALL))
_DELETE_OLD_CLAIMS = Statement(old_claims.delete().where(old_claims.c.call == _CALL))
_MOVE_KEYS = Statement(
    ledger_keys.update().where(ledger_keys.c.call == _CALL, ledger_keys.c.at != sa.bindparam("new_at"))
)


class LedgerFilter(TypedDict, total=False):
    """Which entries to list."""

    since: datetime | None
    until: datetime | None
    user: str | None
    tool: str | None
    decided_by: str | None
    agents: Sequence[str] | None
    approved: bool | None
    """Whether a person has approved it."""
    state: ReceiptState | None
    currency: str | None


class Record(NamedTuple):
    """A side effect that was made elsewhere or earlier."""

    subject: Subject
    vault: Vault
    at: float
    quote: Quote | None = None
    by: str | None = None
    counts: tuple[Count, ...] = ()


def subject_of(header: Header, call: str, tool: str, arguments: Any) -> Subject:
    return Subject(call, header.agent, header.user, header.id, header.salt, header.data, tool, arguments)


def progress_of(call: Call) -> dict[str, Any]:
    """The part of a call's entry that changes as it goes on."""
    has_started = call.started is not None or call.is_effect
    started_at = call.started_at if has_started else None
    came_later = call.deferred and call.stage.is_done and not call.resolved_by
    approval = call.agreed.get("approval")
    decided_by = list(approval.signed_by) if approval else []
    if call.started is None and call.resolution and call.resolution.by:
        decided_by = decided_by or [call.resolution.by]
    # A call that runs again with an earlier one's key is that same side effect.
    moved, quoted = ({}, {}) if call.first_key else (call.receipt or {}, call.quote or {})
    differs = call.quote and any(moved.get(it) != quoted.get(it) for it in ("pays", "charges"))
    return {
        "is_effect": call.is_effect and not call.first_key,
        "counts_since": call.counts_since,
        "started_at": started_at,
        "at": (came_later and call.finished_at) or started_at or call.counts_since or call.at,
        "pays": moved.get("pays"),
        "charges": moved.get("charges"),
        "agreed": money_in_words(quoted) if differs else None,
        "confirmed": "confirmation" in call.agreed,
        "decided_by": json.dumps(decided_by),
        "uncertain": call.is_uncertain,
    }


def enter(
    connection: sa.Connection,
    keys: Keys,
    progress: dict[str, Any],
    counts: tuple[Count, ...] = (),
    *,
    is_new: bool,
    is_repeat: bool = False,
) -> None:
    """Writes an entry with its values, in place of any that it had. A repeat only counts for a rate."""
    subject = keys.subject
    if not is_new:
        for statement in (_DELETE, _DELETE_KEYS, _DELETE_OLD_CLAIMS):
            statement.queue(connection, {"call_id": subject.call})
    whose = {
        "agent": subject.agent,
        "conversation": subject.conversation,
        "user_id": subject.user,
        "user_key": keys.user,
    }
    what = {"call": subject.call, "tool": subject.tool, "numbers": json.dumps(keys.numbers(counts))}
    _INSERT.queue(connection, {**whose, **what, **progress, "erased": False})
    if not is_repeat:
        row = {"batch": UNSUMMED, "at": progress["at"], "call": subject.call}
        _INSERT_KEY.queue(
            connection,
            *({**row, "key": key, "masked": masked} for key, masked in keys.of_entry(counts).items()),
        )


def record(connection: sa.Connection, records: Iterable[Record]) -> int:
    """Enters those whose id is new, and returns how many they are."""
    entered = 0
    for subject, vault, at, quote, by, counts in records:
        if connection.scalar(sa.select(ledger.c.call).where(ledger.c.call == subject.call)):
            continue
        money = {name: str(it) for name in ("pays", "charges") if (it := getattr(quote, name, None))}
        progress = {"is_effect": True, "counts_since": at, "started_at": at, "at": at, **money}
        progress |= {"confirmed": False, "uncertain": False, "decided_by": json.dumps([by] if by else [])}
        enter(connection, Keys(keyring_of(connection), subject, vault), progress, counts, is_new=True)
        entered += 1
    return entered


def update(connection: sa.Connection, call: Call, written: dict[str, Any] | None = None) -> None:
    """`written` is the progress that its entry is known to have."""
    if (progress := progress_of(call)) == written:
        return
    _UPDATE.queue(connection, {"call_id": call.id, **progress})
    _MOVE_KEYS.queue(connection, {"call_id": call.id, "at": progress["at"], "new_at": progress["at"]})


def matching(connection: sa.Connection, wanted: LedgerFilter) -> list[sa.ColumnElement[bool]]:
    """The conditions for the side effects that a filter asks for."""
    found: list[Any] = [sa.text("is_effect")]  # spelt as in the index
    if since := wanted.get("since"):
        found.append(ledger.c.at >= since.timestamp())
    if until := wanted.get("until"):
        found.append(ledger.c.at < until.timestamp())
    if (user := wanted.get("user")) is not None:
        found += [
            ledger.c.user_key == user_key(keyring_of(connection), "", user),
            ledger.c.user_id.is_not(None),
        ]
    if (tool := wanted.get("tool")) is not None:
        found.append(ledger.c.tool == tool)
    if (by := wanted.get("decided_by")) is not None:
        found.append(ledger.c.decided_by.icontains(json.dumps(by), autoescape=True))
    if (approved := wanted.get("approved")) is not None:
        found.append((ledger.c.decided_by != "[]") == approved)
    if state := wanted.get("state"):
        in_state = OUTCOME.in_([it for it in STAGES if state_of(it, uncertain=False) == state])
        found.append(in_state | ledger.c.uncertain if state == "in_doubt" else in_state & ~ledger.c.uncertain)
    if (currency := wanted.get("currency")) == NO_MONEY:
        found += [ledger.c.pays.is_(None), ledger.c.charges.is_(None)]
    elif currency:
        found.append(
            sa.or_(
                *(
                    it.endswith(f" {currency.upper()}", autoescape=True)
                    for it in (ledger.c.pays, ledger.c.charges)
                )
            )
        )
    if (agents := wanted.get("agents")) is not None:
        found.append(ledger.c.agent.in_(agents))
    return found


def page(
    connection: sa.Connection, wanted: LedgerFilter, after: tuple[float, str], limit: int
) -> list[tuple[float, LedgerEntry]]:
    """The next entries by time and id, each with its exact time."""
    query = sa.select(ledger, OUTCOME).select_from(WITH_CALLS).where(*matching(connection, wanted))
    query = query.where(sa.tuple_(ledger.c.at, ledger.c.call) > after).order_by(ledger.c.at, ledger.c.call)
    return [(row.at, record_of(row)) for row in connection.execute(query.limit(limit))]


def newest(connection: sa.Connection, wanted: LedgerFilter, limit: int) -> list[LedgerEntry]:
    query = sa.select(ledger, OUTCOME).select_from(WITH_CALLS).where(*matching(connection, wanted))
    query = query.order_by(ledger.c.at.desc(), ledger.c.call.desc()).limit(limit)
    return list(map(record_of, connection.execute(query)))


def record_of(row: sa.Row[Any]) -> LedgerEntry:
    return LedgerEntry(
        call_id=row.call,
        time=utc(row.at),
        agent=row.agent,
        user=row.user_id,
        conversation=row.conversation,
        tool=row.tool,
        state=state_of(row.outcome, uncertain=row.uncertain),
        pays=stored_money(row.pays),
        charges=stored_money(row.charges),
        confirmed=row.confirmed,
        decided_by=json.loads(row.decided_by),
        agreed=row.agreed,
    )


def of_conversation(conversation: str) -> sa.ColumnElement[bool]:
    return ledger.c.call.in_(sa.select(calls.c.id).where(calls.c.conversation == conversation))


def erase(connection: sa.Connection, which: sa.ColumnElement[bool], conversation: str | None = None) -> None:
    """Removes the user's name, and those numbers and hashes of personal values that no rule has counted."""
    counted, keyring = pools.counted_paths(connection), keyring_of(connection)
    for call, tool, numbers in connection.execute(
        sa.select(ledger.c.call, ledger.c.tool, ledger.c.numbers).where(which)
    ).all():
        kept = [path_key(keyring, path) for path in counted.get(tool, ())]
        left = json.dumps({path: number for path, number in json.loads(numbers).items() if path in kept})
        _UPDATE.queue(
            connection,
            {"call_id": call, "conversation": conversation, "user_id": None, "numbers": left, "erased": True},
        )
        personal = ledger_keys.c.masked.is_not(None), ledger_keys.c.masked.not_in(kept)
        connection.execute(ledger_keys.delete().where(ledger_keys.c.call == call, *personal))
