"""The page of figures, and the lists of calls and of spend that stand behind them."""

import asyncio
import functools
from datetime import UTC, date, datetime, timedelta
from typing import Annotated, Literal, get_args

from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic import AwareDatetime

from toolrail.agent import Agent
from toolrail.core.vocabulary import Outcome, RunEnding
from toolrail.internals import store_of
from toolrail.journal.queries.audit import CallFilter
from toolrail.journal.queries.measures import ListedRun, Spend
from toolrail.records import CallRecord
from toolrail.server.access import Served
from toolrail.server.console import pages, sessions
from toolrail.server.console.figures import FAILURES, RAN, Period, figures
from toolrail.server.problems import Problem

PAGE = 50
MAX_PAGES = 40
MAX_DAYS = 3660

_GROUPS = {"ran": RAN, "failed": FAILURES}

RunStatus = Literal[RunEnding, "unfinished", "paused"]
Day = Annotated[date, Query(ge=date(2000, 1, 1), le=date(2999, 1, 1))]
Length = Annotated[int, Query(ge=1, le=MAX_DAYS)]

router = APIRouter(dependencies=[Depends(sessions.reviewer)])
for_auditors_too = APIRouter(dependencies=[Depends(sessions.reviewer_or_auditor)])


async def period_of(first: Day | None = None, last: Day | None = None, days: Length = 14) -> Period:
    last = last or datetime.now(UTC).date()
    period = Period(first or last - timedelta(days - 1), last)
    if not 1 <= period.length <= MAX_DAYS:
        raise Problem(
            "invalid_request", f"A period ends on or after its first day, and has at most {MAX_DAYS:,} days."
        )
    return period


Asked = Annotated[Period, Depends(period_of)]


@for_auditors_too.get("/overview")
async def show_overview(request: Request, service: Served, period: Asked, agent: str = "") -> Response:
    def render() -> Response:
        measured = [
            store_of(it).measures(it.name, period.since, period.until) for it in service.some_agents(agent)
        ]
        return pages.render(
            request, "overview.html", figures=figures(measured, period), period=period, agent=agent
        )

    return await asyncio.to_thread(render)


@router.get("/spend")
async def show_spend(
    request: Request,
    service: Served,
    period: Asked,
    agent: str = "",
    by: Literal["cost", "requests", "estimated", "unpriced", "failed"] = "cost",
    page: Annotated[int, Query(ge=1)] = 1,
) -> Response:
    def render() -> Response:
        found = [
            (it.name, conversation, spend)
            for it in service.some_agents(agent)
            for conversation, spend in store_of(it).spenders(it.name, period.since, period.until, by)
        ]
        found.sort(key=lambda row: (getattr(row[2], by), row[1]), reverse=True)
        whole = functools.reduce(Spend.plus, (spend for _, _, spend in found), Spend())
        shown = pages.Page(found, page, PAGE)
        return pages.render(
            request, "spend.html", found=shown, whole=whole, period=period, agent=agent, by=by
        )

    return await asyncio.to_thread(render)


@router.get("/runs")
async def show_runs(
    request: Request,
    service: Served,
    period: Asked,
    agent: str = "",
    status: Literal[RunStatus, ""] = "",
    error: pages.Words = "",
    page: Annotated[int, Query(ge=1, le=MAX_PAGES)] = 1,
) -> Response:
    def render(agents: list[Agent]) -> Response:
        total, found = 0, list[ListedRun]()
        for it in agents:
            count, runs = store_of(it).runs(
                it.name, period.since, period.until, status=status, error=error, limit=page * PAGE
            )
            total, found = total + count, found + runs
        shown = sorted(found, key=lambda it: it.time, reverse=True)[(page - 1) * PAGE : page * PAGE]
        return pages.render(
            request,
            "runs.html",
            found=shown,
            openings={it.name: store_of(it).openings([run.conversation for run in shown]) for it in agents},
            total=total,
            period=period,
            search={"agent": agent, "status": status, "error": error},
            statuses=get_args(RunStatus),
            page=page,
            last_page=_last_page(total),
            most=MAX_PAGES * PAGE,
        )

    return await asyncio.to_thread(render, service.some_agents(agent))


@router.get("/calls")
async def show_calls(
    request: Request,
    service: Served,
    period: Asked,
    agent: str = "",
    tool: pages.Words = "",
    user: pages.Words = "",
    outcome: Literal[Outcome, "ran", "failed", ""] = "",
    rule: Annotated[str, Query(max_length=1000)] = "",
    result: Literal["refuse", "approval", "confirm", "log"] = "refuse",
    order: Literal["", "slowest"] = "",
    page: Annotated[int, Query(ge=1, le=MAX_PAGES)] = 1,
    before: AwareDatetime | None = None,
) -> Response:
    if not (tool + user + rule).isprintable():
        raise Problem("invalid_request", "A filter holds only printable characters.")
    before = before or datetime.now(UTC)
    wanted = CallFilter(
        since=period.since, until=min(period.until, before), tool=tool or None, user=user or None
    )
    if outcome in get_args(Outcome):
        wanted["outcome"] = outcome  # type: ignore[typeddict-item]

    def render(agents: list[Agent]) -> Response:
        total, found = 0, list[CallRecord]()
        for it in agents:
            count, calls = store_of(it).page_of_calls(
                {**wanted, "agents": [it.name]},
                _GROUPS.get(outcome),
                (rule, result) if rule else None,
                slowest_first=bool(order),
                limit=page * PAGE,
            )
            total, found = total + count, found + calls
        found.sort(key=lambda it: it.latency_ms or 0 if order else it.time.timestamp(), reverse=True)
        shown = found[(page - 1) * PAGE : page * PAGE]
        live = pages.Live(request, total, shown)
        return live.unchanged or live.render(
            "calls.html",
            found=shown,
            total=total,
            period=period,
            verdict={"rule": rule, "result": result} if rule else {},
            search={"agent": agent, "tool": tool, "user": user, "outcome": outcome, "order": order},
            outcomes=[*_GROUPS, *get_args(Outcome)],
            before=before.isoformat(),
            page=page,
            last_page=_last_page(total),
            most=MAX_PAGES * PAGE,
        )

    return await asyncio.to_thread(render, service.some_agents(agent))


def _last_page(total: int) -> int:
    return min(max(total - 1, 0) // PAGE + 1, MAX_PAGES)
