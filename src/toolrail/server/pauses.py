"""Pauses, as far as a token's agents go, and their routes."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass

from fastapi import APIRouter, Depends, Request, Response

from toolrail.internals import store_of
from toolrail.journal import Journal
from toolrail.records import Pause
from toolrail.server import access, shapes
from toolrail.server.access import Reviewer, Served
from toolrail.server.api import FAILURES, takes
from toolrail.server.bodies import json_response, read_json
from toolrail.server.problems import callers_input
from toolrail.server.service import Service

router = APIRouter(
    prefix="/v1", tags=["reviewer"], dependencies=[Depends(access.reviewer)], responses=FAILURES
)


@dataclass(frozen=True)
class Pauses:
    """Those in force, oldest first."""

    pauses: list[Pause]


def in_force(service: Service) -> list[Pause]:
    """A token that is limited to some agents does not see those of others."""
    found = (it for journal, _ in scopes(service, None) for it in journal.pauses())
    return list(
        dict.fromkeys(it for it in found if not service.is_limited or it.agent in (None, *service.agents))
    )


def scopes(service: Service, agent: str | None) -> Iterator[tuple[Journal, str | None]]:
    """Where to pause, and for which agent. "Everything" is only its own agents to a limited token."""
    if agent or service.is_limited:
        yield from ((it.journal, it.name) for it in service.some_agents(agent))
    else:
        yield from {store_of(it).address: (it.journal, None) for it in service.agents.values()}.values()


def pause(service: Service, tool: str | None, agent: str | None, by: str, reason: str | None) -> None:
    with callers_input():
        for journal, name in scopes(service, agent):
            journal.pause(tool=tool, agent=name, by=by, reason=reason)


@router.get("/pauses", response_model=Pauses)
async def list_pauses(service: Served) -> Response:
    """What is paused just now."""
    return json_response(Pauses(await asyncio.to_thread(in_force, service)))


@router.post("/pause", response_model=Pauses, openapi_extra=takes(shapes.Pause))
async def add_pause(request: Request, service: Served, reviewer: Reviewer) -> Response:
    """Stops a tool, an agent, or with neither all. No call of theirs starts once this has answered."""
    body = await read_json(request, shapes.Pause, service.options.max_body)
    await asyncio.to_thread(pause, service, body.tool, body.agent, reviewer.name, body.reason)
    return await list_pauses(service)


@router.post("/unpause", response_model=Pauses, openapi_extra=takes(shapes.Pause))
async def lift_pauses(request: Request, service: Served, reviewer: Reviewer) -> Response:
    """Lifts the pauses of a tool or an agent, or with neither all. The calls that waited then run."""
    body = await read_json(request, shapes.Pause, service.options.max_body)
    with callers_input():
        for journal, name in scopes(service, body.agent):
            await asyncio.to_thread(
                journal.unpause, tool=body.tool, agent=name, by=reviewer.name, reason=body.reason
            )
    return await list_pauses(service)
