"""The list of conversations, and the timeline of one."""

import asyncio
from datetime import datetime
from typing import Annotated, Any, Literal, get_args

from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic import AwareDatetime

from toolrail.agent import Agent
from toolrail.core.vocabulary import RunEnding
from toolrail.errors import NotFoundError
from toolrail.internals import store_of
from toolrail.server.access import Served
from toolrail.server.console import pages, sessions

PAGE = 50

router = APIRouter(dependencies=[Depends(sessions.reviewer)])


@router.get("/conversations")
async def list_conversations(
    request: Request,
    service: Served,
    q: Annotated[str, Query(max_length=200)] = "",
    status: Literal[RunEnding, ""] = "",
    agent: str = "",
    before: AwareDatetime | None = None,
) -> Response:
    search = {"q": q.strip(), "status": status, "agent": agent}
    return await asyncio.to_thread(_list, request, service.some_agents(agent), search, before)


@router.get("/timeline")
async def show_timeline(request: Request, service: Served, conversation: str, agent: str = "") -> Response:
    return await asyncio.to_thread(_timeline, request, service.agent(agent or None), conversation)


def _list(request: Request, agents: list[Agent], search: dict[str, str], before: datetime | None) -> Response:
    found, openings = [], {}
    for agent in agents:
        records = agent.journal.conversations(
            agents=[agent.name],
            status=search["status"] or None,
            containing=search["q"],
            before=before,
            limit=PAGE + 1,
        )
        found += records
        for id, text in store_of(agent).openings([record.id for record in records]).items():
            openings[agent.name, id] = text
    found.sort(key=lambda record: record.created_at, reverse=True)
    return pages.render(
        request,
        "conversations.html",
        found=found[:PAGE],
        openings=openings,
        older=found[PAGE - 1].created_at.isoformat() if len(found) > PAGE else None,
        search=search,
        statuses=get_args(RunEnding),
    )


def _timeline(request: Request, agent: Agent, conversation: str) -> Response:
    def context() -> dict[str, Any]:
        story = store_of(agent).timeline(conversation)
        if story.conversation.agent != agent.name:
            raise NotFoundError(f"{agent.name} has no conversation {conversation!r}.")
        return {"story": story}

    return pages.render_live(request, "timeline.html", pages.marks(agent, [conversation]), context)
