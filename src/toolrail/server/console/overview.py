"""The page of plots."""

import asyncio
from datetime import UTC, datetime, timedelta
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response

from toolrail.internals import store_of
from toolrail.server.access import Served
from toolrail.server.console import pages, sessions
from toolrail.server.console.figures import figures

router = APIRouter(dependencies=[Depends(sessions.reviewer)])


@router.get("/overview")
async def show_overview(
    request: Request, service: Served, days: Annotated[int, Query(ge=1, le=90)] = 14, agent: str = ""
) -> Response:
    since = datetime.now(UTC).date() - timedelta(days - 1)
    found = []
    for one in service.some_agents(agent):
        found += await asyncio.to_thread(store_of(one).totals, since, one.name)
    return pages.render(request, "overview.html", figures=figures(found, since, days), days=days, agent=agent)
