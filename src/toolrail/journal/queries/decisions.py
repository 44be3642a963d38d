"""What reviewers have decided. It reads only columns that erasure leaves, apart from the user's id."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple, get_args, get_type_hints

import sqlalchemy as sa

from toolrail.journal.db.tables import approvals, calls, conversations, ledger, signatures
from toolrail.journal.log.approvals import FOR_REVIEWERS, is_open
from toolrail.journal.queries.audit import is_of_agents
from toolrail.money import Money
from toolrail.records import Approval, utc


class Decision(NamedTuple):
    """One reviewer's word on one request."""

    time: datetime
    id: str
    """The approval's or the review's."""
    by: str | None
    verdict: str
    """The request's state, or "signed" for an approval that was not enough by itself."""
    agent: str
    user: str | None
    call: str
    tool: str
    outcome: str
    pays: Money | None
    charges: Money | None
    """The call's money as it stands in the ledger."""


def made(
    connection: sa.Connection, agent: str, since: datetime, until: datetime, verdicts: Sequence[str]
) -> list[Decision]:
    """The decisions of a period, in no order."""
    start, end = since.timestamp(), until.timestamp()
    last = _rows(agent, approvals.c.decided_at, approvals.c.decided_by, approvals.c.state).where(
        approvals.c.decided_at >= start,
        approvals.c.decided_at < end,
        approvals.c.decided_by.is_not(None),
        approvals.c.state.concat("").in_(verdicts),
    )
    found = _read(connection, last)
    if "signed" in verdicts:
        signed = _rows(agent, signatures.c.at, signatures.c.signed_by, sa.literal("signed"))
        signed = signed.join(signatures, signatures.c.approval == approvals.c.id)
        found += _read(connection, signed.where(signatures.c.at >= start, signatures.c.at < end))
    return found


def of_requests(
    connection: sa.Connection, agent: str, since: datetime, until: datetime, verdicts: Sequence[str]
) -> list[Decision]:
    """How the requests of a period have ended, as the overview counts them."""
    state = state_now()
    ended = _rows(
        agent, sa.func.coalesce(*approvals.c["decided_at", "expires_at"]), approvals.c.decided_by, state
    )
    return _read(
        connection, ended.where(was_asked(since.timestamp(), until.timestamp()), state.in_(verdicts))
    )


def state_now() -> sa.ColumnElement[str]:
    """A request has expired from its time on, though its row only says so after the next sweep."""
    return sa.case(((approvals.c.state == "pending") & ~is_open(), "expired"), else_=approvals.c.state)


def was_asked(start: float, end: float) -> sa.ColumnElement[bool]:
    # Naming every state lets the index on state and time serve.
    is_any = approvals.c.state.in_(get_args(get_type_hints(Approval)["state"]))
    return is_any & (approvals.c.created_at >= start) & (approvals.c.created_at < end)


def _rows(
    agent: str, at: sa.ColumnElement[Any], by: sa.ColumnElement[Any], verdict: sa.ColumnElement[Any]
) -> sa.Select[*tuple[Any, ...]]:
    about = (
        *conversations.c["agent", "user_id"],
        *calls.c["id", "tool", "outcome"],
        *ledger.c["pays", "charges"],
    )
    return (
        sa.select(at, approvals.c.id, by, verdict, *about)
        .select_from(approvals)
        .join(conversations, conversations.c.id == approvals.c.conversation)
        .join(calls, calls.c.id == approvals.c.call)
        .outerjoin(ledger, ledger.c.call == approvals.c.call)
        .where(approvals.c.kind.in_(FOR_REVIEWERS), is_of_agents([agent]))
    )


def _read(connection: sa.Connection, query: sa.Select[*tuple[Any, ...]]) -> list[Decision]:
    return [
        Decision._make((utc(at), *rest, pays and Money.parse(pays), charges and Money.parse(charges)))
        for at, *rest, pays, charges in connection.execute(query)
    ]
