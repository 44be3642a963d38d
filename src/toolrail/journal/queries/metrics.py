"""What a monitor asks of the journal, every few seconds.

Each query reads only what is open, the last minutes, or today, by an index. So none grows with the journal.
"""

from collections import Counter
from decimal import Decimal
from typing import Any, NamedTuple

import sqlalchemy as sa

from toolrail.core.events import Paused
from toolrail.journal.db import tables as t
from toolrail.journal.ledger import entries
from toolrail.journal.log import approvals, codec, outbox, spending
from toolrail.journal.queries.audit import IS_NOT_OK, is_of_agents
from toolrail.money import Money
from toolrail.records import state_of, utc

RECENT_SECONDS = 900

_UNCHECKED = ("queued", "unknown_tool", "not_run", "cancelled")
"""With these outcomes a tool's name may be whatever Claude wrote."""


class Backlog(NamedTuple):
    """How many things of one kind wait, and since when the oldest has."""

    size: int
    since: float | None


class Metrics(NamedTuple):
    """One agent just now."""

    waiting: dict[str, Backlog]
    calls: dict[tuple[str, str], Counter[int | None]]
    """Recent calls by tool and outcome: how many took so many milliseconds, or None if they did not run."""
    requests: dict[str, int]
    """Recent requests to Claude, "ok" and "failed"."""
    stalled: Counter[str]
    """Runs that an error of the API has paused recently, and that still stand, by its cause."""
    spent: int
    """Today, in billionths of a dollar, with what is reserved."""
    money: dict[tuple[str, str, str, str], Decimal]
    """Today's side effects, by tool, state, "pays" or "charges", and currency."""


def read(connection: sa.Connection, agent: str, now: float) -> Metrics:
    recent, midnight = now - RECENT_SECONDS, now - now % spending.DAY
    usage = sa.select().select_from(t.usage).where(_agent_of(t.usage) == agent)
    has_failed = t.usage.c.estimated | (t.usage.c.tokens == 0)
    counts = usage.add_columns(sa.func.count(), sa.func.count().filter(has_failed))
    requests, failed = connection.execute(counts.where(t.usage.c.at >= recent, t.usage.c.settled)).one()
    return Metrics(
        waiting={kind: _backlog(connection, times) for kind, times in _waiting(agent, now).items()},
        calls=_calls(connection, agent, recent),
        requests={"ok": requests - failed, "failed": failed},
        stalled=_stalled(connection, agent, recent),
        spent=spending.of_agent(connection, agent, now, is_locked=False).total,
        money=_money(connection, agent, midnight),
    )


def _agent_of(table: sa.Table) -> sa.ScalarSelect[str]:
    """It is looked up for each row. For a join, PostgreSQL would read all conversations."""
    return (
        sa.select(t.conversations.c.agent)
        .where(t.conversations.c.id == table.c.conversation)
        .scalar_subquery()
    )


def _waiting(agent: str, now: float) -> dict[str, sa.Select[Any]]:
    """For each kind of thing that waits, a query for the times since when they do."""
    chats, is_its = t.conversations, is_of_agents([agent])
    asked = sa.select(t.approvals.c.created_at).join(chats, chats.c.id == t.approvals.c.conversation)
    asked = asked.where(approvals.is_open(), is_its)
    calls = sa.select(t.calls.c.updated_at).where(IS_NOT_OK, t.calls.c.agent.concat("") == agent)
    decided = sa.select(sa.func.max(t.approvals.c.decided_at)).where(t.approvals.c.call == t.calls.c.id)
    # A driver at work keeps its conversation due, but also keeps changing it.
    moved = sa.case((chats.c.due_at > chats.c.updated_at, chats.c.due_at), else_=chats.c.updated_at)
    due = sa.union_all(
        sa.select(chats.c.id, moved.label("since")).where(chats.c.due_at <= now, is_its),
        sa.select(t.mailbox.c.conversation, t.mailbox.c.at).where(_agent_of(t.mailbox) == agent),
    ).subquery()
    return {
        "approval": asked.where(t.approvals.c.kind == "approval"),
        "confirmation": asked.where(t.approvals.c.kind == "confirmation"),
        "doubt": asked.where(t.approvals.c.kind == "review"),
        "approved_call": calls.with_only_columns(decided.scalar_subquery()).where(
            t.calls.c.outcome == "approved"
        ),
        "deferred_call": calls.where(t.calls.c.outcome == "deferred"),
        "handover": sa.select(chats.c.staff_since).where(chats.c.staff_since > 0, is_its),
        "delivery": outbox.waiting_since(agent, now),
        "failed_delivery": sa.select(t.outbox.c.failed_at).where(
            t.outbox.c.agent == agent, t.outbox.c.due_at.is_(None), t.outbox.c.failed_at > 0
        ),
        "due_work": sa.select(sa.func.min(due.c.since)).group_by(due.c.id),
    }


def _backlog(connection: sa.Connection, times: sa.Select[Any]) -> Backlog:
    [time] = times.subquery().c
    return Backlog(*connection.execute(sa.select(sa.func.count(), sa.func.min(time))).one())


def _calls(connection: sa.Connection, agent: str, since: float) -> dict[tuple[str, str], Counter[int | None]]:
    columns = t.calls.c
    keys = (
        columns.tool,
        columns.outcome,
        columns.attempts,
        sa.cast(sa.func.round(columns.latency_ms), sa.BigInteger),
    )
    query = sa.select(*keys, sa.func.count()).where(
        columns.updated_at >= since, columns.agent.concat("") == agent
    )
    found: dict[tuple[str, str], Counter[int | None]] = {}
    for tool, outcome, attempts, latency, calls in connection.execute(query.group_by(*keys)):
        name = "" if outcome in _UNCHECKED and not attempts else tool
        found.setdefault((name, outcome), Counter())[latency if attempts else None] += calls
    return found


def _stalled(connection: sa.Connection, agent: str, since: float) -> Counter[str]:
    chats = t.conversations
    is_last = (t.events.c.conversation_number == chats.c.number) & (t.events.c.seq == chats.c.seq)
    is_paused = is_last & (t.events.c.kind == Paused.__name__)
    query = sa.select(t.events.c.version, t.events.c.kind, t.events.c.payload)
    query = query.select_from(
        chats.outerjoin(t.events, is_paused)
    )  # outer, so that SQLite starts from `chats`
    query = query.where(chats.c.status.is_(None), chats.c.updated_at >= since, is_of_agents([agent]))
    last = [codec.decode(*row) for row in connection.execute(query) if row.payload]
    return Counter(event.cause or "other" for event in last if isinstance(event, Paused))


def _money(connection: sa.Connection, agent: str, since: float) -> dict[tuple[str, str, str, str], Decimal]:
    ledger = t.ledger.c
    call = sa.select(t.calls.c.outcome).where(t.calls.c.id == ledger.call).scalar_subquery()
    today = sa.select(ledger.tool, call.label("outcome"), ledger.uncertain, ledger.pays, ledger.charges)
    wanted = entries.matching(connection, {"since": utc(since), "agents": [agent]})
    rows = today.where(*wanted, ledger.pays.is_not(None) | ledger.charges.is_not(None)).subquery()
    query = sa.select(rows, sa.func.count()).group_by(*rows.c)
    found: dict[tuple[str, str, str, str], Decimal] = {}
    for tool, outcome, uncertain, pays, charges, times in connection.execute(query):
        state = state_of(outcome or "happened", uncertain=uncertain)  # one that was recorded has no call
        for direction, written in {"pays": pays, "charges": charges}.items():
            if written:
                money = Money.parse(written)
                key = (tool, state, direction, money.currency)
                found[key] = found.get(key, 0) + money.amount * times
    return found
