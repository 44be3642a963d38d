"""The page that pauses a tool or an agent, and what every other page shows of that."""

import asyncio

from fastapi import APIRouter, Depends, Request, Response

from toolrail.internals import catalogue_of, store_of
from toolrail.server import pauses
from toolrail.server.access import Served
from toolrail.server.console import pages, sessions
from toolrail.server.problems import Problem

router = APIRouter(dependencies=[Depends(sessions.reviewer)])


@router.get("/pauses")
async def show_pauses(request: Request, service: Served) -> Response:
    catalogues = [await catalogue_of(agent) for agent in service.agents.values()]
    tools = sorted({tool.name for it in catalogues for tool in it.routable})
    return pages.render(request, "pauses.html", tools=tools, is_limited=service.is_limited)


@router.post("/pauses")
async def change_pauses(request: Request, service: Served, session: sessions.Reviewer) -> Response:
    """Adds a pause, or with `lift` lifts just the one that is named."""
    form = await sessions.checked_form(request, service, session)
    tool, agent, reason = (form.get(name, "").strip() or None for name in ("tool", "agent", "reason"))
    if "lift" not in form:
        await asyncio.to_thread(pauses.pause, service, tool, agent, session.name, reason)
    elif service.is_limited and agent not in service.agents:
        raise Problem("forbidden", "This pause also covers agents that are not yours.")
    else:
        for each in service.some_agents(agent if service.is_limited else None):
            await asyncio.to_thread(store_of(each).lift_pause, tool, agent, by=session.name)
    return pages.redirect(request, "/pauses")
