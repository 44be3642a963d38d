"""What the console's lists ask of the journal. Each question is cheap enough to ask again and again."""

import time
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from itertools import islice
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa

from toolrail.core.vocabulary import RunEnding
from toolrail.journal.db.tables import approvals, calls, conversations, events, mailbox, outbox
from toolrail.journal.log.approvals import FOR_REVIEWERS, is_open
from toolrail.journal.log.outbox import is_undelivered
from toolrail.journal.queries import audit, search
from toolrail.journal.queries.search_index import said_in
from toolrail.records import ConversationRecord

STUCK_ATTEMPTS = 3
STUCK_SECONDS = 120
"""A delivery is stuck once it has failed so often, or nobody has tried it for so long."""

Standing = Literal[RunEnding, "unfinished", "decided", "handed_back", "erased"]
"""Where a conversation stands: what is open in it, or else how its last run ended."""

_OPEN: dict[Standing, str] = {
    "needs_review": "review",
    "pending_approval": "approval",
    "pending_confirmation": "confirmation",
}
"""The kind of pending row that gives a conversation each of these standings."""
_IS_UNSENT = outbox.c.due_at.is_not(None) | outbox.c.failed_at.is_not(None)
_TOP = sa.func.coalesce(conversations.c.top, conversations.c.id)
_ITS_CONVERSATION = conversations.c.id == approvals.c.conversation


class Waiting(NamedTuple):
    """An approval or an unknown outcome, as far as sorting and filtering need it."""

    id: str
    kind: str
    created_at: float
    agent: str
    conversation: str
    number: int
    top: str | None
    call: str
    tool: str


class Listed(NamedTuple):
    """A row in the console's list of conversations."""

    record: ConversationRecord
    standings: list[Standing]
    opening: str
    """The redacted text of its first message."""
    is_child: bool


def marks(connection: sa.Connection, ids: Sequence[str]) -> list[tuple[object, ...]]:
    """Something that differs once any of these conversations has changed, or its parent or a child."""
    named = sa.select(_TOP).where(conversations.c.id.in_([id for id in ids if id.isprintable()]))
    tops = list(connection.scalars(named))
    mail = sa.select(sa.func.count()).where(mailbox.c.conversation == conversations.c.id).scalar_subquery()
    unsent = sa.select(sa.func.count()).where(outbox.c.conversation == conversations.c.id, _IS_UNSENT)
    query = sa.select(*conversations.c["id", "seq", "erased_at"], mail, unsent.scalar_subquery())
    query = query.where(conversations.c.id.in_(tops) | conversations.c.top.in_(tops))
    return sorted(map(tuple, connection.execute(query)))


def waiting(connection: sa.Connection, agent: str) -> list[Waiting]:
    """All that waits for a reviewer."""
    return [Waiting(*row) for row in connection.execute(_requests(agent).where(is_open()))]


def requests(connection: sa.Connection, agent: str, ids: Sequence[str]) -> list[Waiting]:
    """Those of these approvals and reviews that are the agent's, whether or not they still wait."""
    named = approvals.c.id.in_([id for id in ids if id.isprintable()])
    return [Waiting(*row) for row in connection.execute(_requests(agent).where(named))]


def _requests(agent: str) -> sa.Select[*tuple[Any, ...]]:
    owner = conversations.c["agent", "id", "number", "top"]
    return (
        sa.select(*approvals.c["id", "kind", "created_at"], *owner, *approvals.c["call", "tool"])
        .join(conversations, _ITS_CONVERSATION)
        .where(approvals.c.kind.in_(FOR_REVIEWERS), audit.is_of_agents([agent]))
    )


def users_of(connection: sa.Connection, ids: Sequence[str]) -> dict[str, str | None]:
    """By conversation."""
    query = sa.select(conversations.c.id, conversations.c.user_id).where(conversations.c.id.in_(ids))
    return {row.id: row.user_id for row in connection.execute(query)}


def narrowed(connection: sa.Connection, items: Sequence[Waiting], words: str) -> list[Waiting]:
    """Those that `words` names by an id, or whose conversation it finds, or else the customer's own."""
    tops = sa.select(conversations.c.id, conversations.c.number)
    tops = tops.where(conversations.c.id.in_({it.top for it in items if it.top}))
    number_of: dict[str | None, int] = {row.id: row.number for row in connection.execute(tops)}
    numbers = [*(item.number for item in items), *number_of.values()]
    found = search.holding(connection, words, min(numbers, default=0), max(numbers, default=0))
    return [
        it
        for it in items
        if found & {it.number, number_of.get(it.top)} or words in (it.id, it.call, it.conversation, it.top)
    ]


def listed(
    connection: sa.Connection, agent: str, standing: Standing | None, words: str, before: datetime, limit: int
) -> list[Listed]:
    """An agent's conversations, newest first. Only a search also finds those between two agents."""
    query = audit.FAMILIES.where(audit.began_before(before))
    if standing is None and not words:
        query = query.where(conversations.c.agent == agent)
    else:
        query = query.where(audit.is_of_agents([agent]), *_standing_at(standing))
    if words:
        return _described(connection, list(islice(search.matching(connection, query, words), limit)))
    return _newest(connection, query, limit)


def chats(
    connection: sa.Connection, agent: str, user: str | None, prefix: str | None, limit: int
) -> list[Listed]:
    """An agent's newest conversations with a user, and those whose id begins with `prefix`."""
    query = audit.FAMILIES.where(audit.is_of_agents([agent]), conversations.c.erased_at.is_(None))
    found = (
        []
        if user is None
        else _newest(connection, query.where(*audit.is_of_user(conversations, user)), limit)
    )
    if prefix is not None:
        ids = sa.select(conversations.c.id).where(conversations.c.id.between(f"{prefix}0", f"{prefix}g"))
        newest = connection.scalars(ids.order_by(conversations.c.id.desc()).limit(4 * limit))
        own = [id for id in newest if id.startswith(prefix) and id not in (it.record.id for it in found)]
        found += _newest(connection, query.where(conversations.c.id.in_(own)), limit)
    return found


def standings(connection: sa.Connection, conversation: str) -> list[Standing]:
    rows = connection.execute(sa.select(conversations).where(conversations.c.id == conversation)).all()
    return _standings(connection, rows)[conversation]


def openings(connection: sa.Connection, ids: Sequence[str]) -> dict[str, str]:
    """The redacted text of each conversation's first message."""
    query = (
        sa.select(conversations.c.id, events.c.version, events.c.kind, events.c.payload)
        .join(events, events.c.conversation_number == conversations.c.number)
        .where(conversations.c.id.in_(ids), events.c.seq == 1, events.c.payload.is_not(None))
    )
    return {id: " ".join(said_in(*stored)) for id, *stored in connection.execute(query).all()}


def open_work(connection: sa.Connection, agent: str) -> Counter[str]:
    """Counts what is open elsewhere: "handovers", "deferred" calls, "undelivered" and "stuck" deliveries."""
    is_late = outbox.c.due_at < time.time() - STUCK_SECONDS
    is_stuck = is_late | (outbox.c.attempts >= STUCK_ATTEMPTS) | outbox.c.failed_at.is_not(None)
    undelivered = outbox.select().where(outbox.c.agent == agent, is_undelivered())
    is_kept = conversations.c.erased_at.is_(None)
    rows = {
        "handovers": conversations.select().where(
            conversations.c.staff_since > 0, is_kept, audit.is_of_agents([agent])
        ),
        "deferred": calls.select().where(
            calls.c.outcome == "deferred", audit.IS_NOT_OK, calls.c.agent.concat("") == agent
        ),
        "undelivered": undelivered,
        "stuck": undelivered.where(is_stuck),
    }
    counts = [
        query.with_only_columns(sa.func.count(), maintain_column_froms=True).scalar_subquery()
        for query in rows.values()
    ]
    return Counter(dict(zip(rows, connection.execute(sa.select(*counts)).one(), strict=True)))


def _standing_at(standing: Standing | None) -> list[sa.ColumnElement[bool]]:
    if standing is None:
        return []
    with_open = (
        sa.select(_TOP)
        .join_from(approvals, conversations, _ITS_CONVERSATION)
        .where(is_open())
        .correlate(None)
    )
    if standing in _OPEN:
        return [conversations.c.id.in_(with_open.where(approvals.c.kind == _OPEN[standing]))]
    is_kept = conversations.c.erased_at.is_(None)
    if standing == "with_staff":
        return [is_kept, conversations.c.staff_since > 0]
    if standing == "unfinished":
        return [is_kept, conversations.c.status.is_(None), conversations.c.staff_since.is_(None)]
    if standing == "completed":
        is_closed = conversations.c.id.not_in(with_open) & conversations.c.staff_since.is_(None)
        return [is_kept, conversations.c.status == standing, is_closed]
    return [is_kept, conversations.c.status == standing, audit.IS_NOT_COMPLETED]


def _newest(connection: sa.Connection, query: sa.Select[Any], limit: int) -> list[Listed]:
    rows = connection.execute(
        query.where(audit.IS_TOP).order_by(conversations.c.created_at.desc()).limit(limit)
    )
    return _described(connection, rows.all())


def _described(connection: sa.Connection, rows: Sequence[Any]) -> list[Listed]:
    standing, opening = _standings(connection, rows), openings(connection, [row.id for row in rows])
    return [
        Listed(audit.conversation(row), standing[row.id], opening.get(row.id, ""), row.top is not None)
        for row in rows
    ]


def _standings(connection: sa.Connection, rows: Sequence[Any]) -> dict[str, list[Standing]]:
    """What waits in a child also counts for the user's own conversation."""
    ids = [row.id for row in rows]
    family = sa.select(conversations.c.id).where(conversations.c.id.in_(ids) | conversations.c.top.in_(ids))
    query = sa.select(conversations.c.id, _TOP, approvals.c.kind, is_open()).join_from(
        approvals, conversations, _ITS_CONVERSATION
    )
    asked = connection.execute(query.where(approvals.c.conversation.in_(family.correlate(None))))
    pending = {(owner, kind) for id, top, kind, is_pending in asked if is_pending for owner in (id, top)}
    return {row.id: _standings_of(row, pending) for row in rows}


def _standings_of(row: Any, pending: set[tuple[str, str]]) -> list[Standing]:
    if row.erased_at is not None:
        return ["erased"]
    open_now = [standing for standing, kind in _OPEN.items() if (row.id, kind) in pending]
    if row.staff_since is not None:
        return [*open_now, "with_staff"]
    if row.status == "completed":
        return open_now or ["completed"]
    if row.status == "with_staff":
        return open_now or ["handed_back"]
    if row.status in _OPEN:
        return open_now or ["decided"]
    return [*open_now, row.status or "unfinished"]
