"""The page of plots."""

import asyncio
from datetime import UTC, date, datetime, timedelta
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response

from toolrail.agent import Agent, runtime_of
from toolrail.journal import totals
from toolrail.server.access import Served
from toolrail.server.console import pages, sessions
from toolrail.server.console.figures import figures

router = APIRouter(dependencies=[Depends(sessions.reviewer)])


@router.get("/overview")
async def show_overview(
    request: Request, service: Served, days: Annotated[int, Query(ge=1, le=90)] = 14, agent: str = ""
) -> Response:
    since = datetime.now(UTC).date() - timedelta(days - 1)
    found = [
        total for one in service.some_agents(agent) for total in await asyncio.to_thread(_read, one, since)
    ]
    return pages.render(request, "overview.html", figures=figures(found, since, days), days=days, agent=agent)


def _read(agent: Agent, since: date) -> list[totals.Total]:
    with runtime_of(agent).database.reading() as connection:
        return totals.read(connection, since, [agent.name])
