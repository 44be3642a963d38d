"""The conversations that staff have, and the page on which they take over, reply and hand back."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response

from toolrail.internals import store_of
from toolrail.journal.log.codec import new_id
from toolrail.server.access import Served
from toolrail.server.console import pages, sessions
from toolrail.server.problems import Problem
from toolrail.views.messages import messages

PAGE = 50
MESSAGES = 100

router = APIRouter(dependencies=[Depends(sessions.reviewer)])


@router.get("/handovers")
async def list_handovers(
    request: Request, service: Served, page: Annotated[int, Query(ge=1)] = 1
) -> Response:
    def render() -> Response:
        found = [row for agent in service.agents.values() for row in store_of(agent).handovers(agent.name)]
        found.sort(key=lambda row: (row.is_answered, row.since))
        live = pages.Live(request, found)
        return live.unchanged or live.render("handovers.html", queue=pages.Page(found, page, PAGE))

    return await asyncio.to_thread(render)


@router.get("/handover")
async def show_handover(request: Request, service: Served, conversation: str, agent: str = "") -> Response:
    """Real personal values are shown only while staff have the conversation."""
    owner = service.agent(agent or None)

    def render() -> Response:
        undelivered = owner.journal.deliveries(conversation=conversation, failed=True)
        live = pages.Live(request, store_of(owner).marks([conversation]), undelivered)
        if live.unchanged:
            return live.unchanged
        snapshot = store_of(owner).snapshot(conversation, owner.name)
        said = list(messages(snapshot, reveal=snapshot.header.with_staff))
        last = snapshot.handover
        return live.render(
            "handover.html",
            header=snapshot.header,
            by=last.by if last else None,
            reason=last.reason if last else None,
            said=said,
            start=max(len(said) - MESSAGES, 0),
            waiting=owner.journal.approvals(conversation=conversation),
            undelivered=undelivered,
            message_id=new_id("msg"),
        )

    return await asyncio.to_thread(render)


@router.post("/handover")
async def act(request: Request, service: Served, session: sessions.Reviewer) -> Response:
    """Answers once the step is stored."""
    form = await sessions.checked_form(request, service, session)
    agent, conversation = service.agent(form.get("agent") or None), form.get("conversation", "")
    match form.get("step"):
        case "take_over":
            await service.take_over(agent, conversation, by=session.name)
        case "say":
            text, message_id = form.get("text", ""), form.get("message_id")
            await service.say(agent, conversation, text, by=session.name, message_id=message_id)
        case "hand_back":
            await service.hand_back(agent, conversation, by=session.name)
        case _:
            raise Problem("invalid_request", "The form names no step. Use one of its buttons.")
    return pages.redirect(request, "/handover", agent=agent.name, conversation=conversation)
