"""What a reviewer reads around one call. It takes as long in an old conversation as in a new one.

Nothing is folded. A moment's place among the events is found by bisection, and a few events are read on
either side of it, with only the personal values that they mention.
"""

import bisect
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import sqlalchemy as sa

from toolrail.core import events as e
from toolrail.core.state import Header
from toolrail.journal.db.statements import Statement
from toolrail.journal.db.tables import approvals, calls, events, ledger, outbox
from toolrail.journal.log import codec, conversations
from toolrail.journal.log.snapshots import NewVault
from toolrail.journal.queries import audit
from toolrail.money import Money, stored_money
from toolrail.privacy.vault import Vault
from toolrail.records import Approval, CallRecord, Message, revealed
from toolrail.views.damage import naming_damage
from toolrail.views.deliveries import delivery_id, outcome_key
from toolrail.views.messages import messages
from toolrail.views.snapshot import Snapshot

EVENTS_BEFORE = 24
"""So many messages, replies and starts of runs are read before a call."""
LOOKUPS = 6
NEARBY = 200
"""How many events back a lookup is looked for, and how many on Claude's report."""

Record = TypeVar("Record", Approval, CallRecord, e.ApprovalRequested)

_ROUNDING = 1e-6
"""A record's time is rounded to a microsecond."""
_ANSWERS = (e.Responded, e.StaffSaid)
_SEQ = events.c.seq
# Other events may have come by mail, and then keep the time at which they were posted.
_IS_IN_ORDER = sa.or_(*(events.c.kind == kind.__name__ for kind in (e.RunStarted, e.Responded)))
_NEXT_TIME = Statement(
    sa.select(events.c.at)
    .where(events.c.conversation_number == sa.bindparam("number"), sa.bindparam("seq") <= _SEQ, _IS_IN_ORDER)
    .order_by(_SEQ)
    .limit(1)
)


class Dialogue(NamedTuple):
    """The messages that Claude knew when it made a call, and those that it did not, with real values."""

    before: list[Message]
    """Only the last few."""
    since: list[Message]
    """With those that were written while Claude was still replying."""
    has_gap: bool = False
    """Some of `since` are left out."""


class Amounts(NamedTuple):
    """A call's money as it stands in the ledger: that of its receipt, or else of its quote."""

    pays: Money | None
    charges: Money | None


class Background(NamedTuple):
    """A call as it stands, and what led to it, with real values."""

    header: Header
    call: CallRecord
    lookups: list[CallRecord]
    """The last reads before it, oldest first."""
    request: e.ApprovalRequested | None
    """What the reviewer was asked, before any edit."""
    is_confirmed: bool
    """The customer has confirmed it, with the values that it had then."""
    amounts: dict[str, Amounts]
    """By call: its own and those of the `others` that were asked for, if they have any."""


class Report(NamedTuple):
    """What the customer has been told of a call's outcome."""

    reply: Message | None
    """Claude's first, once it knew."""
    has_line: bool
    """A plain line was sent, since Claude could not report."""
    is_undelivered: bool


def dialogue(
    connection: sa.Connection, new_vault: NewVault, approval: Approval, most_since: int | None = None
) -> Dialogue:
    """An agent that is used as a tool never hears the customer, so its calls get the top conversation's."""
    top = conversations.find(connection, approval.conversation)
    asked = connection.execute(sa.select(calls.c.at).where(calls.c.id == approval.call_id)).scalar_one()
    if top.top is not None:
        top = conversations.find(connection, top.top)
        leading = sa.select(sa.func.max(calls.c.at)).where(
            calls.c.conversation == top.id, calls.c.at <= asked
        )
        asked = connection.scalar(leading) or asked
    place = _place(connection, top, asked)
    mail = conversations.mail(connection, top.id)  # first, or what is taken in meanwhile would be missed
    early = _latest(connection, top, (e.Received, e.RunStarted, *_ANSWERS), place >= _SEQ, EVENTS_BEFORE)
    # The customer's are read apart, so that no number of answers hides them.
    late = [_latest(connection, top, kinds, place < _SEQ, most_since) for kinds in ((e.Received,), _ANSWERS)]
    started = {it.event.message for it in early if isinstance(it.event, e.RunStarted)}
    unread = [it for it in early if isinstance(it.event, e.Received) and it.event.message not in started]
    known = [it for it in early if it not in unread]
    news = [*unread, *sorted([*late[0], *late[1]]), *mail]
    vault = _vault(connection, new_vault, top, [known, news])
    before = _said(top, vault, known)
    since = [said for said in _said(top, vault, news) if said.id not in {it.id for it in before}]
    return Dialogue(before, since, has_gap=any(len(it) == most_since for it in late))


def with_values(connection: sa.Connection, new_vault: NewVault, approval: Approval) -> Approval:
    """The same approval, with real values in all of its texts."""
    header = conversations.find(connection, approval.conversation)
    reveal = _vault(connection, new_vault, header, approval).reveal
    return _revealed(revealed(approval, reveal), reveal, "reason", "cause")


def background(
    connection: sa.Connection, new_vault: NewVault, approval: Approval, others: Sequence[str]
) -> Background:
    header = conversations.find(connection, approval.conversation)
    [call] = audit.calls_by_id(connection, [approval.call_id])
    place = _place(connection, header, call.time.timestamp() + _ROUNDING)
    started = _latest(connection, header, (e.CallStarted,), _SEQ.between(place - NEARBY, place), 2 * LOOKUPS)
    reads = [it.call for _, _, it in started if isinstance(it, e.CallStarted) and it.effect == "read"]
    lookups = audit.calls_by_id(connection, reads[-LOOKUPS:])
    request = _request(connection, header, approval, place) if approval.state == "approved" else None
    confirmed = sa.exists().where(approvals.c.call == call.id, approvals.c.state.concat("") == "confirmed")
    reveal = _vault(connection, new_vault, header, [call, lookups, request]).reveal
    call, *lookups = (_revealed(it, reveal, "arguments", "output", "error") for it in (call, *lookups))
    request = request and _revealed(request, reveal, "arguments", "summary", "quote")
    is_confirmed = bool(connection.scalar(sa.select(confirmed)))
    return Background(header, call, lookups, request, is_confirmed, _amounts(connection, [call.id, *others]))


def report(connection: sa.Connection, new_vault: NewVault, approval: Approval) -> Report:
    """For a call that has been decided, and has an outcome."""
    header = conversations.find(connection, approval.conversation)
    top = conversations.find(connection, header.top_id)
    asked = sa.select(approvals.c.kind, approvals.c.decided_at).where(approvals.c.call == approval.call_id)
    kinds, times = zip(*connection.execute(asked).all(), strict=True)
    decided_at = max(filter(None, times), default=math.inf)
    call = connection.execute(sa.select(calls).where(calls.c.id == approval.call_id)).one()
    reply = _first_reply(connection, new_vault, top, _heard_at(connection, header, call, decided_at))
    line = delivery_id(header, outcome_key(call.id, call.outcome, kinds.count("review")))
    is_reply = (outbox.c.conversation == top.id) & (outbox.c.kind == "reply")
    since = reply.time.timestamp() - _ROUNDING if reply else math.inf
    sent = connection.execute(
        sa.select(*outbox.c["id", "due_at", "error"]).where(
            is_reply, (outbox.c.id == line) | outbox.c.created_at.between(since, since + 2 * _ROUNDING)
        )
    ).all()
    return Report(reply, any(it.id == line for it in sent), any(it.due_at or it.error for it in sent))


def _amounts(connection: sa.Connection, ids: Sequence[str]) -> dict[str, Amounts]:
    rows = connection.execute(sa.select(*ledger.c["call", "pays", "charges"]).where(ledger.c.call.in_(ids)))
    return {id: Amounts._make(map(stored_money, sums)) for id, *sums in rows if any(sums)}


def _heard_at(connection: sa.Connection, header: Header, call: Any, decided_at: float) -> float | None:
    """When Claude was given the notice of a call's outcome."""
    after = max(_place(connection, header, decided_at), call.finished_seq or 0)
    mentions = (after < _SEQ) & events.c.payload.contains(f'"{call.id}"', autoescape=True)
    return next((it.at for it in _first(connection, header, (e.Opened,), mentions, 1)), None)


def _first_reply(
    connection: sa.Connection, new_vault: NewVault, top: Header, at: float | None
) -> Message | None:
    if at is None:
        return None
    place = _place(connection, top, at)
    replies = _first(connection, top, (e.Responded,), _SEQ.between(place + 1, place + NEARBY), LOOKUPS)
    return next(iter(_said(top, _vault(connection, new_vault, top, replies), replies)), None)


def _request(
    connection: sa.Connection, header: Header, approval: Approval, place: int
) -> e.ApprovalRequested | None:
    mentions = (place < _SEQ) & events.c.payload.contains(f'"approval":"{approval.id}"', autoescape=True)
    found = _first(connection, header, (e.ApprovalRequested,), mentions, 1)
    return next((it.event for it in found if isinstance(it.event, e.ApprovalRequested)), None)


def _place(connection: sa.Connection, header: Header, at: float) -> int:
    """The `seq` of the last reply, or start of a run, up to that time."""

    def next_time(seq: int) -> float:
        rows = _NEXT_TIME.run(connection, {"number": header.number, "seq": seq}).fetchall()
        return rows[0][0] if rows else math.inf

    return bisect.bisect_right(range(1, header.seq + 1), at, key=next_time)


Kinds = Sequence[type[e.Event]]


def _latest(
    connection: sa.Connection, header: Header, kinds: Kinds, where: sa.ColumnElement[bool], limit: int | None
) -> list[e.Entry]:
    return _entries(connection, header, _events(header, kinds, where).order_by(_SEQ.desc()).limit(limit))[
        ::-1
    ]


def _first(
    connection: sa.Connection, header: Header, kinds: Kinds, where: sa.ColumnElement[bool], limit: int
) -> list[e.Entry]:
    return _entries(connection, header, _events(header, kinds, where).order_by(_SEQ).limit(limit))


def _events(header: Header, kinds: Kinds, where: sa.ColumnElement[bool]) -> sa.Select[*tuple[Any, ...]]:
    return sa.select(*events.c["seq", "at", "version", "kind", "payload"]).where(
        events.c.conversation_number == header.number,
        events.c.kind.in_([kind.__name__ for kind in kinds]),
        events.c.payload.is_not(None),
        where,
    )


def _entries(connection: sa.Connection, header: Header, query: sa.Select[*tuple[Any, ...]]) -> list[e.Entry]:
    rows = connection.execute(query).all()
    with naming_damage(header.id):
        return [e.Entry(seq, at, codec.decode(*stored)) for seq, at, *stored in rows]


def _said(header: Header, vault: Vault, entries: list[e.Entry]) -> list[Message]:
    """Each once, though a message may be in the mailbox twice, or there and among the events."""
    found: dict[str, Message] = {}
    for said in messages(Snapshot(header, vault, entries), reveal=True):
        found.setdefault(said.id, said)
    return list(found.values())


def _vault(connection: sa.Connection, new_vault: NewVault, header: Header, shown: object) -> Vault:
    return conversations.load_vault_for(connection, header.id, shown, new_vault(header))


def _revealed(record: Record, reveal: Callable[[Any], Any], *names: str) -> Record:
    return replace(record, **{name: reveal(getattr(record, name)) for name in names})
