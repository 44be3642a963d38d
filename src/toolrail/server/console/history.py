"""The list of conversations, and the timeline of one."""

import asyncio
from datetime import UTC, datetime
from typing import Annotated, Literal, get_args

from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic import AwareDatetime

from toolrail.agent import Agent
from toolrail.core.vocabulary import RunEnding
from toolrail.errors import NotFoundError
from toolrail.internals import store_of
from toolrail.server.access import Served
from toolrail.server.console import pages, sessions
from toolrail.views.moments import FinishedMoment, Moment, TurnMoment

PAGE = 50
MOMENTS = 300
"""A longer timeline is shown so many at a time."""

Wanted = Literal[RunEnding, "unfinished"]

router = APIRouter(dependencies=[Depends(sessions.reviewer)])


@router.get("/conversations")
async def list_conversations(
    request: Request,
    service: Served,
    q: pages.Words = "",
    status: Literal[Wanted, ""] = "",
    agent: str = "",
    before: AwareDatetime | None = None,
) -> Response:
    agents, words = service.some_agents(agent), q.strip()
    return await asyncio.to_thread(_list, request, agents, words, status or None, before or datetime.now(UTC))


@router.get("/timeline")
async def show_timeline(
    request: Request,
    service: Served,
    conversation: str,
    agent: str = "",
    call: str = "",
    part: Annotated[int | None, Query(ge=1)] = None,
) -> Response:
    """Shows the `part` that is asked for, or the one that holds `call`, or else the last."""
    return await asyncio.to_thread(_timeline, request, service.agent(agent or None), conversation, call, part)


def _list(
    request: Request, agents: list[Agent], words: str, status: Wanted | None, before: datetime
) -> Response:
    stores = {agent.name: store_of(agent) for agent in agents}
    is_indexed = not words or all(store.catch_up(pages.INDEXING_SECONDS) for store in stores.values())
    found = [
        row for name, store in stores.items() for row in store.listed(name, status, words, before, PAGE + 1)
    ]
    found.sort(key=lambda row: row.record.created_at, reverse=True)
    live = pages.Live(request, found, is_indexed)
    if live.unchanged:
        return live.unchanged
    shown = found[:PAGE]
    return live.render(
        "conversations.html",
        found=shown,
        excerpts=[stores[row.record.agent].excerpt(row.record.id, words) if words else [] for row in shown],
        is_indexed=is_indexed,
        before=before.isoformat(),
        older=shown[-1].record.created_at.isoformat() if len(found) > PAGE else None,
        search={"q": words, "status": status, "agent": request.query_params.get("agent", "")},
        statuses=get_args(Wanted),
    )


def _timeline(request: Request, agent: Agent, conversation: str, call: str, part: int | None) -> Response:
    store = store_of(agent)
    if agent.journal.conversation(conversation).agent != agent.name:
        raise NotFoundError(f"There is no conversation {conversation!r}.")
    undelivered = agent.journal.deliveries(conversation=conversation, failed=True)
    live = pages.Live(request, store.marks([conversation]), undelivered)
    if live.unchanged:
        return live.unchanged
    story = store_of(agent).timeline(conversation)
    last = max(len(story.moments) - 1, 0) // MOMENTS + 1
    finished_at = {
        it.call.id: index for index, it in enumerate(story.moments) if isinstance(it, FinishedMoment)
    }
    place = finished_at.get(call, _turn_with(story.moments, call))
    part = min(part or (last if place is None else place // MOMENTS + 1), last)
    return live.render(
        "timeline.html",
        story=story,
        undelivered=undelivered,
        standings=store.standings(conversation),
        calls_now={it.id: it for it in story.calls},
        finished_at=finished_at,
        start=(part - 1) * MOMENTS,
        end=part * MOMENTS,
        part=part,
        last_part=last,
    )


def _turn_with(moments: tuple[Moment, ...], call: str) -> int | None:
    for index, moment in enumerate(moments):
        if isinstance(moment, TurnMoment) and any(it.id == call for it in moment.calls):
            return index
    return None
