"""Queries on the audit log and the list of conversations."""

import json
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import islice
from typing import Any, TypedDict

import sqlalchemy as sa

from toolrail.core.events import CallFinished, Reread
from toolrail.core.limits import to_usd
from toolrail.core.vocabulary import Outcome
from toolrail.journal.db.tables import calls, conversations, events, usage
from toolrail.journal.log import codec
from toolrail.journal.log.conversations import account_of
from toolrail.journal.queries import search
from toolrail.records import CallRecord, ConversationRecord, Verdict, output_of, utc
from toolrail.views.damage import naming_damage

# SQLite takes a partial index only if the query repeats its condition, with no parameter in it.
IS_NOT_OK = calls.c.outcome != sa.literal_column("'ok'")
IS_NOT_COMPLETED = conversations.c.status != sa.literal_column("'completed'")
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

_CHILD = conversations.alias("child")


def _with_cost(*, of_children: bool) -> sa.Select[Any]:
    def total(figure: sa.ColumnElement[Any], where: sa.ColumnElement[bool]) -> sa.ColumnElement[Any]:
        rows = sa.select(sa.func.coalesce(figure, 0)).select_from(usage).where(where)
        own = rows.where(usage.c.conversation == conversations.c.id).scalar_subquery()
        below = rows.join(_CHILD, _CHILD.c.id == usage.c.conversation).where(
            _CHILD.c.top == conversations.c.id
        )
        return own + below.scalar_subquery() if of_children else own

    return sa.select(
        conversations,
        total(sa.func.sum(usage.c.cost), usage.c.settled).label("cost"),
        # A count, because PostgreSQL would answer EXISTS by hashing the whole table.
        total(sa.func.count(), usage.c.cost.is_(None)).label("unpriced"),
    )


_CONVERSATIONS = _with_cost(of_children=False)
FAMILIES = _with_cost(of_children=True)
"""Conversations whose cost includes that of the agents that they used as tools."""
IS_TOP = conversations.c.top.is_(None)
"""It is a user's own conversation, and not one between two agents."""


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
    found = _narrowed(wanted)
    if (user := wanted.get("user")) is not None:
        found += is_of_user(calls, user)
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
    agents = wanted.get("agents")
    of_agents = [] if agents is None else [is_of_agents(agents)]
    if "conversation" in equal or wanted.get("user") is not None:
        hidden = {"tool": calls.c.tool.concat(""), "outcome": calls.c.outcome.concat("")}
        return [hidden.get(key, calls.c[key]) == value for key, value in equal.items()] + of_agents
    found = [calls.c[key] == value for key, value in equal.items()]
    if equal.get("outcome", "ok") != "ok":
        found.append(IS_NOT_OK)
    elif "tool" not in equal and agents and len(agents) == 1:
        of_agents = [calls.c.agent == agents[0]]  # with both, PostgreSQL expects too few rows
    return found + of_agents


def is_of_agents(agents: Sequence[str]) -> sa.ColumnElement[bool]:
    """Hidden from the planner, for a query that has a better index than the one on the agent."""
    return conversations.c.agent.concat("").in_(agents)


def is_of_user(table: sa.Table, user: str) -> list[sa.ColumnElement[bool]]:
    return [table.c.account == account_of(user), conversations.c.user_id == user]


def began_before(time: datetime) -> sa.ColumnElement[bool]:
    """A record's time is rounded to a microsecond, and must not find the same record again."""
    return conversations.c.created_at < time.timestamp() - 1e-6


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
        for row in connection.execute(query.order_by(calls.c.at, calls.c.id).limit(limit)).all()
    ]


def calls_by_id(connection: sa.Connection, ids: Sequence[str]) -> list[CallRecord]:
    query = _CALLS.where(calls.c.id.in_(ids)).order_by(calls.c.at, calls.c.id)
    return [_call(row) for row in connection.execute(query).all()]


def changed_calls(connection: sa.Connection, wanted: CallFilter, since: float) -> list[CallRecord]:
    query = _CALLS.where(*_conditions(wanted), calls.c.updated_at >= since)
    return [_call(row) for row in connection.execute(query.order_by(calls.c.updated_at, calls.c.id)).all()]


def page_of_calls(
    connection: sa.Connection,
    wanted: CallFilter,
    outcomes: Sequence[Outcome] | None,
    verdict: tuple[str, str] | None,
    *,
    slowest_first: bool,
    limit: int,
) -> tuple[int, list[CallRecord]]:
    """How many calls match, and the newest or the slowest of them. `verdict` is a rule and its result."""
    conditions = _conditions(wanted)
    if outcomes is not None:
        conditions.append(calls.c.outcome.concat("").in_(outcomes))
    if verdict is not None:
        stored = codec.dumps({"rule": verdict[0], "result": verdict[1]}).removesuffix("}")
        conditions.append(calls.c.verdicts.contains(stored, autoescape=True))
    order = calls.c.latency_ms.desc().nulls_last() if slowest_first else calls.c.at.desc()
    ids = (
        sa.select(calls.c.id)
        .join(conversations, conversations.c.id == calls.c.conversation)
        .where(*conditions)
    )
    total = connection.execute(ids.with_only_columns(sa.func.count())).scalar_one()
    first = list(connection.scalars(ids.order_by(order, calls.c.id).limit(limit)))
    rows = connection.execute(_CALLS.where(calls.c.id.in_(first)).order_by(order, calls.c.id)).all()
    return total, [_call(row) for row in rows]


def whole_result(connection: sa.Connection, call: str) -> str | None:
    """The JSON of a result that was cut for Claude, if it was kept."""
    row = connection.execute(_CALLS.where(calls.c.id == call)).first()
    if row is None or not row.finished:
        return None
    with naming_damage(row.conversation):
        finished = codec.decode(row.version, row.kind, row.finished)
    return finished.whole if isinstance(finished, CallFinished | Reread) else None


def _call(row: sa.Row[Any]) -> CallRecord:
    with naming_damage(row.conversation):
        return _decoded_call(row)


def _decoded_call(row: sa.Row[Any]) -> CallRecord:
    finished = codec.decode(row.version, row.kind, row.finished) if row.finished else None
    assert finished is None or isinstance(finished, CallFinished | Reread)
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
    query = _CONVERSATIONS if user is None else _CONVERSATIONS.where(*is_of_user(conversations, user))
    if agents is not None:
        has_better_index = user is not None or containing or status not in (None, "completed")
        is_indexed = len(agents) == 1 and not has_better_index
        query = query.where(conversations.c.agent == agents[0] if is_indexed else is_of_agents(agents))
    equal = {
        conversations.c.id: id,
        conversations.c.status: status,
        conversations.c.consent: consented or None,
    }
    query = query.where(*(column == value for column, value in equal.items() if value is not None))
    if user is None and status not in (None, "completed"):
        query = query.where(IS_NOT_COMPLETED)
    if before is not None:
        query = query.where(began_before(before))
    rows: Iterable[sa.Row[Any]]
    if containing:
        rows = islice(search.matching(connection, query, containing), limit)
    else:
        rows = connection.execute(query.order_by(conversations.c.created_at.desc()).limit(limit))
    return [conversation(row) for row in rows]


def conversation(row: sa.Row[Any]) -> ConversationRecord:
    """From a row of `_CONVERSATIONS` or `FAMILIES`."""
    return ConversationRecord(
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
