"""Queries on the audit log and the list of conversations."""

import json
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import islice
from typing import Any, TypedDict

import sqlalchemy as sa

from toolrail.core.events import CallFinished
from toolrail.core.limits import to_usd
from toolrail.core.vocabulary import Outcome
from toolrail.journal import codec, search
from toolrail.journal.conversations import account_name
from toolrail.journal.tables import accounts, calls, conversations, events, usage
from toolrail.records import CallRecord, ConversationRecord, Verdict, output_of, utc

# SQLite takes a partial index only if the query repeats its condition, with no parameter in it.
_IS_NOT_OK = calls.c.outcome != sa.literal_column("'ok'")
_IS_NOT_COMPLETED = conversations.c.status != sa.literal_column("'completed'")
_CALLS = (
    sa.select(
        calls,
        conversations.c.user_id,
        events.c.version,
        events.c.kind,
        events.c.payload.label("finished"),
    )
    .join(conversations, conversations.c.id == calls.c.conversation)
    .outerjoin(
        events,
        sa.and_(events.c.conversation_number == conversations.c.number, events.c.seq == calls.c.finished_seq),
    )
)


class CallFilter(TypedDict, total=False):
    """The filters of the audit log."""

    agents: Sequence[str] | None
    user: str | None
    conversation: str | None
    tool: str | None
    outcome: Outcome | None
    since: datetime | None
    until: datetime | None


def _conditions(wanted: CallFilter, start: float = 0) -> list[sa.ColumnElement[bool]]:
    if unknown := wanted.keys() - CallFilter.__optional_keys__:
        raise TypeError(f"The audit log has no filter named {min(unknown)!r}.")
    found = _owned_by(calls, wanted.get("agents"), wanted.get("user"))
    found += _narrowed(wanted)
    if since := wanted.get("since"):
        start = max(start, since.timestamp())
    # Exactly one lower bound: SQLite seeks by only one, and with none its newer versions sort the whole log.
    found.append(calls.c.at >= start)
    if until := wanted.get("until"):
        found.append(calls.c.at < until.timestamp())
    return found


def _narrowed(wanted: CallFilter) -> list[sa.ColumnElement[bool]]:
    """With no statistics, SQLite thinks every index as good as the next. So it is shown only the best."""
    equal = {
        key: value for key in ("conversation", "tool", "outcome") if (value := wanted.get(key)) is not None
    }
    if "conversation" in equal or wanted.get("user") is not None:
        hidden = {"tool": calls.c.tool.concat(""), "outcome": calls.c.outcome.concat("")}
        return [hidden.get(key, calls.c[key]) == value for key, value in equal.items()]
    found = [calls.c[key] == value for key, value in equal.items()]
    if equal.get("outcome", "ok") != "ok":
        found.append(_IS_NOT_OK)
    elif "tool" not in equal and len(agents := wanted.get("agents") or ()) == 1:
        found.append(calls.c.agent == agents[0])
    return found


def _owned_by(
    table: sa.Table, agents: Sequence[str] | None, user: str | None
) -> list[sa.ColumnElement[bool]]:
    found: list[sa.ColumnElement[bool]] = []
    if agents is not None:
        # Hidden from the planner in a query on calls, which have better indexes of their own.
        agent = conversations.c.agent if table is conversations else conversations.c.agent.concat("")
        found.append(agent.in_(agents))
    if user is not None:
        account = sa.select(accounts.c.id).where(accounts.c.name == account_name(user)).scalar_subquery()
        found += [table.c.account == account, conversations.c.user_id == user]
    return found


def latest_calls(connection: sa.Connection, wanted: CallFilter, limit: int) -> list[CallRecord]:
    query = _CALLS.where(*_conditions(wanted)).order_by(calls.c.at.desc(), calls.c.id.desc())
    return [_call(row) for row in reversed(connection.execute(query.limit(limit)).all())]


def calls_after(
    connection: sa.Connection, wanted: CallFilter, after: tuple[float, str], limit: int
) -> list[tuple[float, CallRecord]]:
    at, id = after
    query = _CALLS.where(*_conditions(wanted, at), sa.or_(calls.c.at > at, calls.c.id > id))
    return [
        (row.at, _call(row))
        for row in connection.execute(query.order_by(calls.c.at, calls.c.id).limit(limit))
    ]


def changed_calls(connection: sa.Connection, wanted: CallFilter, since: float) -> list[CallRecord]:
    query = _CALLS.where(*_conditions(wanted), calls.c.updated_at >= since)
    return [_call(row) for row in connection.execute(query.order_by(calls.c.updated_at, calls.c.id))]


def _call(row: sa.Row[Any]) -> CallRecord:
    finished = codec.decode(row.version, row.kind, row.finished) if row.finished else None
    assert finished is None or isinstance(finished, CallFinished)
    return CallRecord(
        id=row.id,
        time=utc(row.at),
        agent=row.agent,
        user=row.user_id,
        conversation=row.conversation,
        name=row.tool,
        arguments=json.loads(row.payload or "null"),
        outcome=row.outcome,
        output=output_of(finished),
        error=json.loads(row.obstacle or "null") or (finished.cause if finished else None),
        attempts=row.attempts,
        latency_ms=row.latency_ms,
        decided_by=row.decided_by,
        resolved_by=row.resolved_by,
        response_id=row.response_id,
        request_id=row.request_id,
        verdicts=tuple(Verdict(**it) for it in json.loads(row.verdicts or "[]")),
    )


def latest_conversations(
    connection: sa.Connection,
    *,
    id: str | None = None,
    agents: Sequence[str] | None = None,
    user: str | None = None,
    status: str | None = None,
    consented: bool = False,
    containing: str | None = None,
    before: datetime | None = None,
    limit: int | None = None,
) -> list[ConversationRecord]:
    spent = usage.c.conversation == conversations.c.id
    query = sa.select(
        conversations,
        sa.select(sa.func.sum(usage.c.cost)).where(spent, usage.c.settled).scalar_subquery().label("cost"),
        # A count, because PostgreSQL would answer EXISTS by hashing the whole table.
        sa.select(sa.func.count()).where(spent, usage.c.cost.is_(None)).scalar_subquery().label("unpriced"),
    ).where(*_owned_by(conversations, agents, user))
    equal = {
        conversations.c.id: id,
        conversations.c.status: status,
        conversations.c.consent: consented or None,
    }
    query = query.where(*(column == value for column, value in equal.items() if value is not None))
    if user is None and status not in (None, "completed"):
        query = query.where(_IS_NOT_COMPLETED)
    if before is not None:
        query = query.where(conversations.c.created_at < before.timestamp() - 1e-6)
    rows: Iterable[sa.Row[Any]]
    if containing:
        rows = islice(search.matching(connection, query, containing), limit)
    else:
        rows = connection.execute(query.order_by(conversations.c.created_at.desc()).limit(limit))
    return [
        ConversationRecord(
            id=row.id,
            agent=row.agent,
            user=row.user_id,
            status=row.status,
            consent=row.consent,
            erased=row.erased_at is not None,
            created_at=utc(row.created_at),
            updated_at=utc(row.updated_at),
            cost=None if row.unpriced else to_usd(int(row.cost or 0)),
        )
        for row in rows
    ]
