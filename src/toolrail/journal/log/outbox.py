"""The outbox: one row for each delivery and destination, from its cause until it has arrived.

| A row with | Is |
|---|---|
| `due_at` | waiting: for its first attempt, for its next, or as a reminder for its time |
| `failed_at` | given up, until someone sends it again |
| neither | the receipt for a letter that must be sent only once |
"""

import json
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa

from toolrail.core import events as e
from toolrail.core.state import Header, State
from toolrail.errors import NotFoundError
from toolrail.journal.db.statements import Statement
from toolrail.journal.db.tables import outbox
from toolrail.journal.log import codec
from toolrail.records import utc
from toolrail.views.deliveries import Kind, Letter, delivery_id, letters

_REMINDER = "reminder"


def _in_line(now: float | sa.BindParameter[float]) -> sa.ColumnElement[bool]:
    """Only a reminder waits for a clock, so processes whose clocks differ still agree on the order."""
    is_its_time = sa.or_(outbox.c.kind != _REMINDER, outbox.c.due_at <= now, outbox.c.attempts > 0)
    return sa.and_(outbox.c.due_at > 0, is_its_time)


_INSERT = Statement(outbox.insert())
_ROWS = sa.select(*outbox.c["due_at", "number", "id", "kind", "created_at", "attempts", "payload"])
_NEXT = Statement(
    _ROWS.where(outbox.c.conversation == sa.bindparam("conversation"))
    .where(outbox.c.destination == sa.bindparam("destination"), _in_line(sa.bindparam("now")))
    .order_by(outbox.c.number)
    .limit(1)
)
# The id as well, since SQLite gives an erased row's number to the next one.
_THE_ROW = (outbox.c.number == sa.bindparam("row_number"), outbox.c.id == sa.bindparam("row_id"))
_UPDATE = outbox.update().where(*_THE_ROW)
_DELETE = Statement(outbox.delete().where(*_THE_ROW))


class Address(NamedTuple):
    """What the journal knows of a destination."""

    name: str
    kinds: Collection[Kind]
    remind: float | None = None
    """How many seconds before an approval expires it wants to hear of it again."""


class Lane(NamedTuple):
    """The deliveries of one conversation to one destination. They are sent one at a time, in order."""

    conversation: str
    destination: str


class Row(NamedTuple):
    """A delivery that waits to be sent."""

    number: int
    id: str
    kind: Kind
    created_at: float
    attempts: int
    body: dict[str, Any]
    source: str
    """The conversation that it comes from: its lane's own, or that of an agent which is a tool there."""
    once: bool
    sent: list[str]
    """The parts of it that have arrived."""


@dataclass(frozen=True, kw_only=True)
class Undelivered:
    """A delivery that has not reached one of its destinations. It holds none of what was said."""

    id: str
    kind: Kind
    agent: str
    conversation: str
    destination: str
    state: Literal["waiting", "failed"]
    created_at: datetime
    attempts: int
    next_attempt_at: datetime | None
    error: str | None


class Outgoing:
    """Collects the letters of a writer's events, and stores them in the transaction of those events."""

    def __init__(self, header: Header, addresses: Sequence[Address], send: Callable[[Lane], object]) -> None:
        self._header, self._addresses, self._send = header, addresses, send
        self._conversation = header.top_id
        self._letters: list[Letter] = []
        self._lanes: set[Lane] = set()

    def collect(self, state: State, entry: e.Entry) -> None:
        self._letters += letters(self._header, state, entry)

    def add(self, letter: Letter) -> None:
        self._letters.append(letter)

    def store(self, connection: sa.Connection) -> None:
        for letter in self._letters:
            id = delivery_id(self._header, letter.key)
            if letter.once and connection.scalar(sa.select(sa.exists().where(*self._rows_of(id)))):
                continue
            for address in self._addresses:
                if letter.kind in address.kinds:
                    self._insert(connection, address, letter, id)
        self._letters.clear()

    def committed(self) -> None:
        """Starts sending what was stored, and does not wait for it."""
        while self._lanes:
            self._send(self._lanes.pop())

    def _rows_of(self, id: str) -> tuple[sa.ColumnElement[bool], ...]:
        return outbox.c.conversation == self._conversation, outbox.c.id == id

    def _insert(self, connection: sa.Connection, address: Address, letter: Letter, id: str) -> None:
        lane = Lane(self._conversation, address.name)
        row = {
            **lane._asdict(),
            "id": id,
            "agent": self._header.agent,
            "kind": letter.kind,
            "created_at": letter.at,
            "due_at": letter.at,
            "attempts": 0,
            "payload": _payload(letter.body, self._header.id, once=letter.once),
        }
        _INSERT.queue(connection, row)
        self._lanes.add(lane)
        if address.remind and letter.kind == "approval":
            expires_at = letter.body["expires_at"]
            reminder = {
                "id": delivery_id(self._header, f"{letter.key}/{_REMINDER}"),
                "kind": _REMINDER,
                "due_at": expires_at - min(address.remind, (expires_at - letter.at) / 2),
                "payload": _payload({**letter.body, "reminder": True}, self._header.id),
            }
            _INSERT.queue(connection, row | reminder)


def _payload(body: dict[str, Any], source: str, *, once: bool = False, sent: Sequence[str] = ()) -> str:
    return codec.dumps({"body": body, "source": source, "once": once, "sent": sent})


def due_lanes(connection: sa.Connection, agent: str, destination: str, *, hurry: bool) -> list[Lane]:
    """The lanes with something to send, oldest first. With `hurry`, also those that wait for a retry."""
    now = time.time()
    query = sa.select(outbox.c.conversation).where(
        outbox.c.agent == agent, outbox.c.destination == destination, _in_line(now)
    )
    if not hurry:
        other = outbox.alias()
        backing_off = sa.exists().where(
            other.c.conversation == outbox.c.conversation,
            other.c.destination == destination,
            other.c.number <= outbox.c.number,
            other.c.attempts > 0,
            other.c.due_at > now,
        )
        query = query.where(~backing_off)
    query = query.group_by(outbox.c.conversation).order_by(sa.func.min(outbox.c.number))
    return [Lane(conversation, destination) for conversation in connection.scalars(query)]


def next_in(connection: sa.Connection, lane: Lane, hurry: bool) -> Row | None:
    """The first delivery of a lane, unless it waits for a retry and there is no `hurry`."""
    now = time.time()
    for due_at, *stored in _NEXT.run(connection, {**lane._asdict(), "now": now}).fetchall():
        row = _row(*stored)
        if hurry or not row.attempts or due_at <= now:
            return row
    return None


def _row(number: int, id: str, kind: str, created_at: float, attempts: int, payload: str) -> Row:
    return Row(number, id, _kind(kind), created_at, attempts, **json.loads(payload))


def _kind(stored: Any) -> Any:
    return "approval" if stored == _REMINDER else stored


def _key(row: Row) -> dict[str, object]:
    return {"row_number": row.number, "row_id": row.id}


def note_parts(connection: sa.Connection, row: Row) -> None:
    connection.execute(
        _UPDATE, {**_key(row), "payload": _payload(row.body, row.source, once=row.once, sent=row.sent)}
    )


def note_arrival(connection: sa.Connection, row: Row) -> None:
    if row.once:
        receipt = {"due_at": None, "failed_at": None, "error": None, "payload": "{}"}
        connection.execute(_UPDATE, {**_key(row), **receipt})
    else:
        _DELETE.queue(connection, _key(row))


def note_failure(connection: sa.Connection, row: Row, error: str, retry_in: float | None) -> None:
    """Without `retry_in` the delivery is given up, and its lane moves on."""
    now = time.time()
    when = {"due_at": None, "failed_at": now} if retry_in is None else {"due_at": now + retry_in}
    connection.execute(_UPDATE, {**_key(row), "attempts": row.attempts + 1, "error": error, **when})


def undelivered(
    connection: sa.Connection,
    agents: Sequence[str] | None,
    conversation: str | None,
    failed: bool,
    limit: int | None,
) -> list[Undelivered]:
    """What has not arrived, oldest first. With `failed`, only what was given up."""
    query = sa.select(*(column for column in outbox.c if column is not outbox.c.payload))
    query = query.where(outbox.c.failed_at.is_not(None) if failed else is_undelivered())
    if agents is not None:
        query = query.where(outbox.c.agent.in_(agents))
    if conversation is not None:
        query = query.where(_equals(outbox.c.conversation, conversation))
    return [_record(row) for row in connection.execute(query.order_by(outbox.c.number).limit(limit))]


def waiting_since(agent: str, now: float) -> sa.Select[Any]:
    """A query for the times since when deliveries wait. A reminder is written long before its time."""
    since = sa.case((outbox.c.kind == _REMINDER, outbox.c.due_at), else_=outbox.c.created_at)
    return sa.select(since).where(outbox.c.agent == agent, _in_line(now))


def has_undelivered(connection: sa.Connection, conversation: str) -> bool:
    waits = sa.exists().where(outbox.c.conversation == conversation, is_undelivered())
    return bool(connection.scalar(sa.select(waits)))


def is_undelivered() -> sa.ColumnElement[bool]:
    return sa.or_(outbox.c.failed_at.is_not(None), _in_line(time.time()))


def _equals(column: sa.Column[str], value: str) -> sa.ColumnElement[bool]:
    """PostgreSQL refuses to compare with a NUL, which no id holds."""
    return column == value if value.isprintable() else sa.false()


def _record(row: sa.Row[Any]) -> Undelivered:
    return Undelivered(
        id=row.id,
        kind=_kind(row.kind),
        agent=row.agent,
        conversation=row.conversation,
        destination=row.destination,
        state="waiting" if row.failed_at is None else "failed",
        created_at=utc(row.created_at),
        attempts=row.attempts,
        next_attempt_at=None if row.due_at is None else utc(row.due_at),
        error=row.error,
    )


def send_again(connection: sa.Connection, id: str | None, destination: str | None) -> int:
    """Makes a delivery due now, with all its attempts ahead of it; with no `id`, every undelivered one."""
    update = outbox.update().where(_matching(id, destination))
    changed = connection.execute(update.values(due_at=time.time(), failed_at=None, attempts=0)).rowcount
    if id is not None and not changed:
        raise _not_found(id)
    return changed


def discard(connection: sa.Connection, id: str, destination: str | None) -> int:
    """Takes a delivery out of the outbox without sending it."""
    query = _ROWS.where(_matching(id, destination))
    rows = connection.execute(query.with_for_update()).all()
    if not rows:
        raise _not_found(id)
    for _, *stored in rows:
        # The row stays, so that nobody takes the delivery for one that has arrived.
        gone = {"due_at": None, "failed_at": None, "error": "It was discarded.", "payload": "{}"}
        connection.execute(_UPDATE, {**_key(_row(*stored)), **gone})
    return len(rows)


def _matching(id: str | None, destination: str | None) -> sa.ColumnElement[bool]:
    conditions = [is_undelivered()]
    if id is not None:
        conditions.append(_equals(outbox.c.id, id))
    if destination is not None:
        conditions.append(_equals(outbox.c.destination, destination))
    return sa.and_(*conditions)


def _not_found(id: str) -> NotFoundError:
    return NotFoundError(f"No delivery {id!r} is in the outbox. It may have arrived by now.")
