"""Daily sums, added to as each run ends."""

import math
from collections import Counter
from datetime import UTC, date, datetime
from typing import Literal, NamedTuple

import sqlalchemy as sa

from toolrail.core.state import Run
from toolrail.journal.database import upsert
from toolrail.journal.tables import totals

Metric = Literal["runs", "cost", "tokens", "calls", "latency"]


class Total(NamedTuple):
    """
    | metric  | subject | label                                     | value                   |
    | runs    | status  | reason                                    | runs                    |
    | cost    |         |                                           | billionths of a dollar  |
    | tokens  |         | a field of `Usage`                        | tokens                  |
    | calls   | tool    | outcome                                   | calls                   |
    | latency | tool    | an upper bound in ms: a power of two      | calls                   |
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
    sums["cost", "", ""] = run.spent
    for kind, tokens in run.usage.items():
        sums["tokens", "", kind] = tokens
    for call in run.calls:
        # A call that is held now is counted by the run that concludes it. An invented name stays erasable.
        if not call.stage.is_yet_to_start and not call.resolution:
            sums["calls", "" if call.outcome == "unknown_tool" else call.shown_name, call.outcome] += 1
            if call.finished and call.finished.latency_ms is not None:
                bound = 2 ** math.ceil(math.log2(max(call.finished.latency_ms, 1)))
                sums["latency", call.shown_name, str(bound)] += 1
    return sums


def add(connection: sa.Connection, agent: str, runs: list[Run]) -> None:
    sums = sum(map(_sums, runs), Counter[tuple[Metric, str, str]]())
    day = datetime.now(UTC).date().isoformat()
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
    if agents is not None:
        query = query.where(totals.c.agent.in_(agents))
    rows = connection.execute(query.group_by(*keys).order_by(*keys))
    return [Total(day, metric, subject, label, int(value)) for day, metric, subject, label, value in rows]
