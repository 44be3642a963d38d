"""What the overview counts. It reads the log's own rows for a period, so the two cannot disagree."""

import json
from collections import Counter
from datetime import date, datetime
from typing import Any, NamedTuple, get_args

import sqlalchemy as sa

from toolrail.core.events import Paused
from toolrail.core.vocabulary import Outcome
from toolrail.journal.db.tables import approvals, calls, conversations, events, runs, usage
from toolrail.journal.log import codec, totals
from toolrail.journal.log.approvals import FOR_REVIEWERS
from toolrail.journal.log.decisions import ReviewerDecision
from toolrail.journal.log.totals import Total
from toolrail.journal.queries.audit import is_of_agents
from toolrail.journal.queries.decisions import state_now, was_asked
from toolrail.records import utc

DAY = 86_400


class Spend(NamedTuple):
    """What some requests cost, in billionths of a dollar."""

    requests: int = 0
    cost: int = 0
    """With the estimates, and without the requests that have no price."""
    estimated: int = 0
    """Charged for replies that were lost, at the most that each could have cost."""
    unpriced: int = 0
    """Requests to a model with no known price."""
    failed: int = 0
    """Requests that brought no reply."""

    def plus(self, other: "Spend") -> "Spend":
        return Spend(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))


class CallCount(NamedTuple):
    """How many calls of a tool had this outcome, and took this many milliseconds."""

    tool: str
    outcome: Outcome
    latency_ms: int | None
    calls: int


class ListedRun(NamedTuple):
    """A run behind a figure."""

    time: datetime
    """Of its end, or else of its last event."""
    agent: str
    conversation: str
    user: str | None
    status: str
    reason: str | None
    """Why it ended so, or the error that has paused it."""


class Measures(NamedTuple):
    """One agent's activity in a period."""

    spend: dict[date, Spend]
    calls: list[CallCount]
    broken: Counter[tuple[str, str]]
    """Calls that broke a rule, by the rule's name and what it did with them."""
    totals: list[Total]
    unfinished: list[str | None]
    """For each run that is still open, the error that has paused it."""
    waits: list[tuple[str, float | None]]
    """The state of each approval and review, and the seconds until a person decided it."""


def read(connection: sa.Connection, agent: str, since: datetime, until: datetime) -> Measures:
    """`since` and `until` are midnights in UTC."""
    start, end = since.timestamp(), until.timestamp()
    day = sa.func.floor(usage.c.at / sa.literal_column(str(DAY)))
    spend = connection.execute(_spend_by(day, agent, start, end))
    return Measures(
        spend={utc(int(row[0]) * DAY).date(): _spend(row) for row in spend},
        calls=_calls(connection, agent, start, end),
        broken=_broken(connection, agent, start, end),
        totals=[it for it in totals.read(connection, since.date(), [agent]) if it.day < str(until.date())],
        unfinished=[it.reason for it in _unfinished(connection, agent, start, end)],
        waits=_waits(connection, agent, start, end),
    )


def spenders(
    connection: sa.Connection, agent: str, since: datetime, until: datetime, by: str
) -> list[tuple[str, Spend]]:
    """The conversations that had any of one field of `Spend` in the period."""
    query = _spend_by(usage.c.conversation, agent, since.timestamp(), until.timestamp())
    return [(row[0], _spend(row)) for row in connection.execute(query.having(query.selected_columns[by] > 0))]


def listed_runs(
    connection: sa.Connection,
    agent: str,
    since: datetime,
    until: datetime,
    *,
    status: str,
    error: str,
    limit: int,
) -> tuple[int, list[ListedRun]]:
    """How many runs of a period have that status, or any, and the latest of them.

    "paused" are those of the "unfinished" that an error has stopped, which may have to begin with `error`.
    """
    start, end = since.timestamp(), until.timestamp()
    found = _unfinished(connection, agent, start, end) if status in ("", "unfinished", "paused") else []
    if status == "paused":
        found = [it for it in found if it.reason and it.reason.startswith(error)]
    ended = (
        sa.select(runs.c.at, *conversations.c["agent", "id", "user_id"], runs.c.status, runs.c.reason)
        .join_from(runs, conversations, conversations.c.number == runs.c.conversation_number)
        .where(runs.c.agent == agent, runs.c.at >= start, runs.c.at < end)
        .where(runs.c.status == status if status else sa.true())
    )
    total = len(found) + connection.execute(ended.with_only_columns(sa.func.count())).scalar_one()
    rows = connection.execute(ended.order_by(runs.c.at.desc()).limit(limit))
    return total, [*found, *(ListedRun(utc(at), *rest) for at, *rest in rows)]


def _spend_by(key: sa.ColumnElement[Any], agent: str, start: float, end: float) -> sa.Select[Any]:
    sums = {
        "requests": sa.func.count(),
        "cost": sa.func.sum(usage.c.cost),
        "estimated": sa.func.sum(usage.c.cost).filter(usage.c.estimated),
        "unpriced": sa.func.count().filter(usage.c.cost.is_(None)),
        "failed": sa.func.count().filter(usage.c.estimated | (usage.c.tokens == 0)),
    }
    return (
        sa.select(key, *(total.label(name) for name, total in sums.items()))
        .join_from(usage, conversations, conversations.c.id == usage.c.conversation)
        .where(usage.c.at >= start, usage.c.at < end, usage.c.settled, is_of_agents([agent]))
        .group_by(key)
    )


def _spend(row: sa.Row[Any]) -> Spend:
    return Spend(*(int(row._mapping[name] or 0) for name in Spend._fields))


def _calls(connection: sa.Connection, agent: str, start: float, end: float) -> list[CallCount]:
    keys = (calls.c.tool, calls.c.outcome, sa.cast(sa.func.round(calls.c.latency_ms), sa.BigInteger))
    query = sa.select(*keys, sa.func.count()).where(
        calls.c.agent == agent, calls.c.at >= start, calls.c.at < end
    )
    return [CallCount(*row) for row in connection.execute(query.group_by(*keys))]


def _broken(connection: sa.Connection, agent: str, start: float, end: float) -> Counter[tuple[str, str]]:
    query = sa.select(calls.c.verdicts, sa.func.count()).where(calls.c.verdicts.is_not(None))
    query = query.where(calls.c.agent == agent, calls.c.at >= start, calls.c.at < end)
    found = Counter[tuple[str, str]]()
    for verdicts, times in connection.execute(query.group_by(calls.c.verdicts)):
        for key in {(it["rule"], it["result"]) for it in json.loads(verdicts) if it["result"] != "passed"}:
            found[key] += times
    return found


def _unfinished(connection: sa.Connection, agent: str, start: float, end: float) -> list[ListedRun]:
    is_last = (events.c.conversation_number == conversations.c.number) & (events.c.seq == conversations.c.seq)
    query = (
        sa.select(*conversations.c["updated_at", "id", "user_id"], *events.c["version", "kind", "payload"])
        .select_from(conversations.outerjoin(events, is_last & (events.c.kind == Paused.__name__)))
        .where(conversations.c.status.is_(None), is_of_agents([agent]))
        .where(conversations.c.updated_at >= start, conversations.c.updated_at < end)
    )
    return [
        ListedRun(utc(at), agent, id, user, "unfinished", _error_of(*pause))
        for at, id, user, *pause in connection.execute(query)
    ]


def _error_of(version: int, kind: str | None, payload: str | None) -> str | None:
    if kind is None:
        return None
    event = codec.decode(version, kind, payload) if payload else None
    return event.error if isinstance(event, Paused) else "The error has been erased with its conversation."


def _waits(connection: sa.Connection, agent: str, start: float, end: float) -> list[tuple[str, float | None]]:
    is_decided = approvals.c.state.in_(get_args(ReviewerDecision))
    query = (
        sa.select(state_now(), sa.case((is_decided, approvals.c.decided_at - approvals.c.created_at)))
        .join(conversations, conversations.c.id == approvals.c.conversation)
        .where(was_asked(start, end), approvals.c.kind.in_(FOR_REVIEWERS), is_of_agents([agent]))
    )
    return [(state, seconds) for state, seconds in connection.execute(query)]
