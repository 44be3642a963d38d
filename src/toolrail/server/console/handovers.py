"""The conversations that staff have, and the page on which they take over, reply and hand back."""

import asyncio
from collections.abc import Mapping
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response

from toolrail.agent import Agent
from toolrail.core.lifecycle import STAGES
from toolrail.errors import ConflictError, NotFoundError
from toolrail.internals import store_of
from toolrail.journal.log.codec import new_id
from toolrail.journal.log.handover import Held
from toolrail.journal.store import Store
from toolrail.server.access import Served
from toolrail.server.console import pages, sessions
from toolrail.server.console.lines import Called, Said, lines, waiting
from toolrail.server.problems import Problem

PAGE = 50
LINES = 200

router = APIRouter(dependencies=[Depends(sessions.reviewer)])


@router.get("/handovers")
async def list_handovers(
    request: Request, service: Served, page: Annotated[int, Query(ge=1)] = 1
) -> Response:
    def render() -> Response:
        stores = {name: store_of(agent) for name, agent in service.agents.items()}
        found = [row for name, store in stores.items() for row in store.handovers([name])]
        found.sort(key=lambda row: (row.is_answered, row.since))
        live = pages.Live(request, found)
        if live.unchanged:
            return live.unchanged
        queue = pages.Page(found, page, PAGE)
        texts = [_real_texts(stores[row.agent], row) for row in queue.shown]
        return live.render("handovers.html", queue=queue, texts=texts)

    return await asyncio.to_thread(render)


@router.get("/handover")
async def show_handover(request: Request, service: Served, conversation: str, agent: str = "") -> Response:
    return await asyncio.to_thread(_handover, request, service.agent(agent or None), conversation)


@router.post("/handover")
async def act(request: Request, service: Served, session: sessions.Reviewer) -> Response:
    """Answers once the step is stored. If a colleague was quicker, the page says so and keeps the reply."""
    form = await sessions.checked_form(request, service, session)
    agent, conversation = service.agent(form.get("agent") or None), form.get("conversation", "")
    try:
        match form.get("step"):
            case "take_over":
                await service.take_over(
                    agent, conversation, by=session.name, instead_of=form.get("instead_of")
                )
            case "say":
                text, message_id = form.get("text", ""), form.get("message_id")
                await service.say(agent, conversation, text, by=session.name, message_id=message_id)
            case "hand_back":
                await service.hand_back(agent, conversation, by=session.name)
            case _:
                raise Problem("invalid_request", "The form names no step. Use one of its buttons.")
    except ConflictError:
        response = await asyncio.to_thread(_handover, request, agent, conversation, form)
        response.status_code = 409
        return response
    return pages.redirect(request, "/handover", agent=agent.name, conversation=conversation)


def _real_texts(store: Store, row: Held) -> list[str | None]:
    try:
        texts: list[str | None] = store.vault(row.conversation).reveal([row.last_words, row.reason])
    except NotFoundError:  # it was erased just now
        return [None, None]
    return texts


def _handover(
    request: Request, agent: Agent, conversation: str, refused: Mapping[str, str] | None = None
) -> Response:
    """Real personal values are shown only while staff have the conversation."""
    store = store_of(agent)
    undelivered = agent.journal.deliveries(conversation=conversation, failed=True)
    live = pages.Live(request, store.marks([conversation]), undelivered)
    if live.unchanged:
        return live.unchanged
    snapshot = store.snapshot(conversation, agent.name)
    held, reveal = snapshot.handover, snapshot.header.with_staff
    every = lines(store, snapshot, reveal=reveal)
    calls = [it.call for it in every if isinstance(it, Called)]
    return live.render(
        "handover.html",
        header=snapshot.header,
        holder=held and held.by,
        reason=held and snapshot.vault.reveal(held.reason),
        lines=every,
        start=max(len(every) - LINES, 0),
        writers=[it.message.by for it in every if isinstance(it, Said)],
        open_calls=[it for it in calls if STAGES[it.outcome].is_open],
        waiting={it.call_id: it for it in waiting(store, conversation, reveal=reveal)},
        undelivered=undelivered,
        refused=refused,
        message_id=new_id("msg"),
    )
