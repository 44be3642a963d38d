"""The deliveries that have not arrived, and the form that sends them again."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response

from toolrail.internals import store_of
from toolrail.journal.log.outbox import Undelivered
from toolrail.server.access import Served
from toolrail.server.console import pages, sessions
from toolrail.server.problems import Problem
from toolrail.server.service import Service

PAGE = 50

router = APIRouter(dependencies=[Depends(sessions.reviewer)])


@router.get("/deliveries")
async def list_deliveries(
    request: Request, service: Served, conversation: str = "", page: Annotated[int, Query(ge=1)] = 1
) -> Response:
    def render() -> Response:
        found = _undelivered(service, conversation or None)
        live = pages.Live(request, found)
        if live.unchanged:
            return live.unchanged
        queue = pages.Page(found, page, PAGE)
        users = {
            name: store_of(agent).users_of([it.conversation for it in queue.shown])
            for name, agent in service.agents.items()
        }
        return live.render("deliveries.html", queue=queue, users=users, conversation=conversation)

    return await asyncio.to_thread(render)


@router.post("/deliveries")
async def send_again(request: Request, service: Served, session: sessions.Reviewer) -> Response:
    """Sends one delivery again, or with `all` every one that has not arrived."""
    form = await sessions.checked_form(request, service, session)
    conversation = form.get("conversation") or None
    found = await asyncio.to_thread(_undelivered, service, conversation)
    if "all" in form:
        chosen = found
    elif not (
        chosen := [it for it in found if (it.id, it.destination) == (form.get("id"), form.get("destination"))]
    ):
        raise Problem("not_found", "This delivery no longer waits. It may have arrived by now.")
    for it in chosen:
        await asyncio.to_thread(service.agent(it.agent).journal.resend, it.id, destination=it.destination)
    return pages.redirect(request, "/deliveries", conversation=conversation)


def _undelivered(service: Service, conversation: str | None) -> list[Undelivered]:
    """Those that were given up come first, and then the oldest."""
    found = [
        it
        for name, agent in service.agents.items()
        for it in agent.journal.deliveries(agents=[name], conversation=conversation)
    ]
    return sorted(found, key=lambda it: (it.state != "failed", it.created_at))
