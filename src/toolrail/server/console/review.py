"""The inbox, the page of one approval, and the form that decides it."""

import asyncio
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal, get_args

from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic import BaseModel, Field

from toolrail.agent import Agent
from toolrail.errors import ConflictError
from toolrail.internals import store_of
from toolrail.journal.log.decisions import ReviewerDecision
from toolrail.journal.queries.activity import DecidedCall, Waiting
from toolrail.records import Approval
from toolrail.server.access import Served
from toolrail.server.console import cards, edits, pages, sessions, wording
from toolrail.server.problems import Problem
from toolrail.server.service import Service

PAGE = 20
MAX_CARDS = 60
"""On a page that stays open, with those that have been decided meanwhile."""
RECENT = 8
IDLE_INDEXING_SECONDS = 0.05
"""An open inbox keeps the search index up to date, a little each time that it asks for news."""

router = APIRouter(dependencies=[Depends(sessions.reviewer)])


class Filters(BaseModel):
    """What the inbox is narrowed to."""

    q: str = Field("", max_length=200)
    kind: Literal["", "approval", "review"] = ""
    tool: str = ""
    agent: str = ""
    order: Literal["", "newest"] = ""
    page: int = Field(1, ge=1)


@dataclass
class Queue:
    """What waits, and the page of it that was asked for."""

    everything: list[Waiting]
    matches: pages.Page[Waiting]
    """Unknown outcomes come first, since money may have moved."""
    is_indexed: bool


@router.get("/")
async def show_inbox(request: Request, service: Served, filters: Annotated[Filters, Query()]) -> Response:
    agents = service.some_agents(filters.agent)
    queue = await asyncio.to_thread(_queue, service.some_agents(None), filters)
    # An open page names the cards that it has. They keep their places, and new ones follow them.
    shown = [id for id in request.headers.get("toolrail-shown", "").split(",")[:MAX_CARDS] if id]
    ids = list(dict.fromkeys([*shown, *(item.id for item in queue.matches.shown)]))[:MAX_CARDS]
    found = await asyncio.to_thread(_approvals, agents, ids, queue.everything)
    recent = await asyncio.to_thread(_recent, agents)
    marks = await asyncio.to_thread(_marks, found)
    elsewhere = await asyncio.to_thread(_open_elsewhere, agents)
    live = pages.Live(
        request,
        [it.id for it in queue.everything],
        len(queue.matches.rows),
        queue.is_indexed,
        ids,
        marks,
        recent,
        elsewhere,
    )
    if live.unchanged:
        return live.unchanged
    return await asyncio.to_thread(
        live.render,
        "inbox.html",
        cards=await _cards(found),
        queue=queue,
        filters=filters,
        recent=recent,
        elsewhere=elsewhere,
        typed={},
        mistake=None,
    )


@router.get("/approvals/{id}")
async def show_approval(request: Request, service: Served, id: str) -> Response:
    """`id` may also be a call's, which leads to its latest approval or review."""
    agent, approval = await service.approval(id)
    if approval.id != id:
        return pages.redirect(request, f"/approvals/{approval.id}")
    found = [(agent, approval.id, approval.conversation)]
    live = pages.Live(request, approval.state, await asyncio.to_thread(_marks, found))
    return live.unchanged or live.render("approval.html", cards=await _cards(found), typed={}, mistake=None)


@router.post("/decide")
async def decide(request: Request, service: Served, session: sessions.Reviewer) -> Response:
    """Answers once the decision is stored. The card then shows what comes of it."""
    form = await sessions.checked_form(request, service, session)
    verdict = next((word for word in get_args(ReviewerDecision) if word == form.get("verdict")), None)
    if verdict is None:
        raise Problem("invalid_request", "The form holds no decision. Use one of its buttons.")
    agent, approval = await service.approval(form.get("id", ""))
    try:
        await _decide(service, agent, approval, verdict, session.name, form)
    except edits.Mistake as error:
        status, mistake = 400, {"text": str(error), "name": error.name}
    except Problem as problem:
        status, mistake = problem.status, {"text": problem.message, "name": ""}
    else:
        return pages.redirect(request, sessions.own_page(form.get("then", ""), "/"))
    shown = await _cards([(agent, approval.id, approval.conversation)])
    return pages.render(request, "approval.html", status, cards=shown, typed=form, mistake=mistake)


async def _decide(
    service: Service,
    agent: Agent,
    approval: Approval,
    verdict: ReviewerDecision,
    by: str,
    form: Mapping[str, str],
) -> None:
    """Raises unless the decision that stands afterwards is this very one."""
    fields, arguments = [], None
    if verdict == "approved":
        [card] = await _cards([(agent, approval.id, approval.conversation)])
        if approval.state == "pending" and form.get("shape", card.shape) != card.shape:
            cause = card.damage or "The tool has changed since this page was loaded."
            raise Problem(
                "invalid_request", f"Nothing is decided. {cause} Reload the page, and check the values."
            )
        fields = card.fields
        arguments = edits.edited(fields, form)
    reason = form.get("reason", "").strip() or None
    try:
        await service.decide(approval.id, verdict, by=by, reason=reason, arguments=arguments)
        is_accepted = True
    except ConflictError:
        is_accepted = False
    except Problem as problem:
        raise Problem(problem.type, edits.plainly(problem.message, fields)) from None
    # The journal takes the same verdict again without complaint, even from someone else.
    _, stored = await service.approval(approval.id)
    is_own = stored.decided_by == by and stored.state == verdict
    if is_own and approval.state == "pending" and is_accepted:
        return
    is_repeat = is_own and (is_accepted or arguments is None)
    if is_repeat and reason == await asyncio.to_thread(_reason, agent, stored):
        return
    first = f"{stored.decided_by} had already decided this: " if stored.decided_by else "It no longer waits: "
    raise Problem(
        "conflict", f"Your decision was not recorded. {first}{wording.label(stored.state).lower()}."
    )


def _reason(agent: Agent, approval: Approval) -> Any:
    return store_of(agent).vault(approval.conversation).reveal(approval.reason)


def _queue(agents: Sequence[Agent], filters: Filters) -> Queue:
    everything, matches, is_indexed = [], [], True
    words = filters.q.strip()
    for agent in agents:
        store = store_of(agent)
        everything += (items := store.waiting(agent.name))
        is_indexed &= store.catch_up(pages.INDEXING_SECONDS if words else IDLE_INDEXING_SECONDS) or not words
        matches += store.narrowed(items, words) if words else items
    matches = [
        it
        for it in matches
        if filters.kind in ("", it.kind) and filters.tool in ("", it.tool) and filters.agent in ("", it.agent)
    ]
    direction = -1 if filters.order == "newest" else 1
    matches.sort(key=lambda it: (it.kind != "review", direction * it.created_at, it.id))
    return Queue(sorted(everything), pages.Page(matches, filters.page, PAGE), is_indexed)


Found = list[tuple[Agent, str, str]]
"""For each card: its agent, its approval's id and its conversation."""


def _approvals(agents: Sequence[Agent], ids: Sequence[str], waiting: Sequence[Waiting]) -> Found:
    known = {(it.agent, it.id): it.conversation for it in waiting}
    pending = {it.id for it in waiting}
    for agent in agents:
        for id, conversation in store_of(agent).conversations_of(
            agent.name, [id for id in ids if id not in pending]
        ):
            known[agent.name, id] = conversation
    return [(agent, id, known[agent.name, id]) for id in ids for agent in agents if (agent.name, id) in known]


def _marks(found: Found) -> list[object]:
    agents = dict.fromkeys(agent for agent, _, _ in found)
    return [store_of(agent).marks([id for owner, _, id in found if owner is agent]) for agent in agents]


async def _cards(found: Found) -> list[cards.Card]:
    schemas = {agent: await cards.schemas_of(agent) for agent in {agent for agent, _, _ in found}}

    def read() -> list[cards.Card]:
        return [
            cards.card(agent, agent.journal.approval(id, reveal=True), schemas[agent])
            for agent, id, _ in found
        ]

    return await asyncio.to_thread(read)


def _open_elsewhere(agents: Sequence[Agent]) -> Counter[str]:
    return sum((store_of(agent).open_work(agent.name) for agent in agents), Counter[str]())


def _recent(agents: Sequence[Agent]) -> list[DecidedCall]:
    since = datetime.now(UTC) - timedelta(hours=1)
    calls = [call for agent in agents for call in store_of(agent).decided_calls(agent.name, since, RECENT)]
    return sorted(calls, reverse=True)[:RECENT]
