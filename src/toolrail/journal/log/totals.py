"""Daily sums of runs and their tokens, added to as each run ends. Calls and spend have rows of their own."""

import time
from collections import Counter
from datetime import UTC, date, datetime
from typing import Literal, NamedTuple, get_args

import sqlalchemy as sa

from toolrail.core.state import Header, Run
from toolrail.journal.db.database import upsert
from toolrail.journal.db.statements import Statement
from toolrail.journal.db.tables import runs, totals

Metric = Literal["runs", "tokens"]

_LIST = Statement(runs.insert())


class Total(NamedTuple):
    """One day's sum.

    | metric | subject | label              |
    | runs   | status  | reason             |
    | tokens |         | a field of `Usage` |
    """

    day: str
    metric: Metric
    subject: str
    label: str
    value: int


def _sums(run: Run) -> Counter[tuple[Metric, str, str]]:
    assert run.ended is not None
    sums: Counter[tuple[Metric, str, str]] = Counter()
    sums["runs", run.status or "failed", run.ended.reason or ""] = 1
    for kind, tokens in (run.usage - run.children.usage).items():  # a child's own runs count the rest
        sums["tokens", "", kind] = tokens
    return sums


def add(connection: sa.Connection, header: Header, ended: list[Run]) -> None:
    """Also lists the runs, so that a figure can lead to them."""
    agent, now = header.agent, time.time()
    for run in ended:
        ending = {"status": run.status or "failed", "reason": run.ended and run.ended.reason}
        _LIST.queue(connection, {"agent": agent, "at": now, "conversation_number": header.number, **ending})
    sums = sum(map(_sums, ended), Counter[tuple[Metric, str, str]]())
    day = datetime.fromtimestamp(now, UTC).date().isoformat()
    # In one order, or two transactions could wait for each other's rows.
    rows = [
        {"day": day, "agent": agent, "metric": metric, "subject": subject, "label": label, "value": value}
        for (metric, subject, label), value in sorted(sums.items())
    ]
    insert = upsert(connection, totals)
    increase = {"value": totals.c.value + insert.excluded.value}
    connection.execute(insert.on_conflict_do_update(index_elements=totals.primary_key, set_=increase), rows)


def read(connection: sa.Connection, since: date, agents: list[str] | None) -> list[Total]:
    keys = (totals.c.day, totals.c.metric, totals.c.subject, totals.c.label)
    query = sa.select(*keys, sa.func.sum(totals.c.value)).where(totals.c.day >= since.isoformat())
    query = query.where(totals.c.metric.in_(get_args(Metric)))  # an earlier release kept others too
    if agents is not None:
        query = query.where(totals.c.agent.in_(agents))
    rows = connection.execute(query.group_by(*keys).order_by(*keys))
    return [Total(day, metric, subject, label, int(value)) for day, metric, subject, label, value in rows]
