"""`GET /metrics`, in Prometheus's format.

Every figure is read from the journal when it is asked for, so it covers all processes and workers, and every
host gives the same. All are gauges, since a call's outcome can change. Labels hold only names from the
operator's code and from ours: never an id, or text from a user or from Claude.
"""

import asyncio
import time
from collections.abc import Iterator, Sequence

from fastapi import APIRouter, Depends, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, Gauge, generate_latest

from toolrail.agent import Agent
from toolrail.core.limits import to_usd
from toolrail.internals import settings_of, store_of
from toolrail.server import access
from toolrail.server.access import Served
from toolrail.server.console.figures import Durations

PATH = "/metrics"

# Each gauge's labels, which follow `agent`, and its help.
_GAUGES = {
    "waiting": ("kind", "Things that wait."),
    "oldest_waiting_seconds": ("kind", "How long the oldest of them has waited."),
    "recent_calls": ("tool outcome", "Calls that came to this outcome in the last 15 minutes."),
    "recent_latency_median_seconds": ("tool outcome", "The median latency of those that ran."),
    "recent_latency_p95_seconds": ("tool outcome", "The 95th percentile of their latency."),
    "recent_requests": ("result", "Requests to Claude in the last 15 minutes."),
    "stalled_runs": (
        "cause",
        "Runs that an error of the API stopped in the last 15 minutes, and that still stand.",
    ),
    "spent_today_usd": ("", "Spent on Claude since midnight UTC, with what is reserved."),
    "ceiling_usd": ("", "The agent's usd_per_day."),
    "money_today": ("tool state direction currency", "Paid or charged by side effects since midnight UTC."),
    "paused": ("tool", "1 while a tool is paused. With no tool, it is about the whole agent."),
}

router = APIRouter(dependencies=[Depends(access.auditor)], include_in_schema=False)


@router.get(PATH)
async def read_metrics(service: Served) -> Response:
    text = await asyncio.to_thread(_exposition, service.some_agents(None))
    return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)


def _exposition(agents: Sequence[Agent]) -> bytes:
    registry = CollectorRegistry()
    gauges = {
        name: Gauge(name, help, ["agent", *labels.split()], namespace="toolrail", registry=registry)
        for name, (labels, help) in _GAUGES.items()
    }
    for agent in agents:
        for name, labels, value in _samples(agent):
            gauges[name].labels(agent.name, *labels).set(value)
    return generate_latest(registry)


def _samples(agent: Agent) -> Iterator[tuple[str, Sequence[str], float]]:
    now = time.time()
    found = store_of(agent).metrics(agent.name, now)
    for kind, (size, since) in found.waiting.items():
        yield "waiting", [kind], size
        yield "oldest_waiting_seconds", [kind], 0 if since is None else round(max(now - since, 0), 3)
    for labels, calls in found.calls.items():
        yield "recent_calls", labels, calls.total()
        if ran := Durations({ms: times for ms, times in calls.items() if ms is not None}):
            yield "recent_latency_median_seconds", labels, ran.median / 1000
            yield "recent_latency_p95_seconds", labels, ran.p95 / 1000
    for result, requests in found.requests.items():
        yield "recent_requests", [result], requests
    for cause, runs in found.stalled.items():
        yield "stalled_runs", [cause], runs
    yield "spent_today_usd", [], float(to_usd(found.spent))
    if (ceiling := settings_of(agent).limits.usd_per_day) is not None:
        yield "ceiling_usd", [], float(ceiling)
    for kinds, amount in found.money.items():
        yield "money_today", kinds, float(amount)
    paused = {it.tool or "" for it in agent.journal.pauses() if it.agent in (None, agent.name)}
    for tool in sorted(paused | {""}):
        yield "paused", [tool], tool in paused
