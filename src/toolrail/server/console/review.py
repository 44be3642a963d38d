"""The inbox, the page of one approval, and the form that decides it."""

import asyncio
import bisect
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import Annotated, Any, Literal, get_args

from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic import BaseModel, Field

from toolrail.agent import Agent
from toolrail.errors import ConflictError
from toolrail.internals import store_of
from toolrail.journal.log.decisions import ReviewerDecision
from toolrail.journal.queries.activity import Waiting
from toolrail.journal.queries.decisions import Decision
from toolrail.records import Approval, utc
from toolrail.server.access import Served
from toolrail.server.console import cards, edits, pages, sessions, wording
from toolrail.server.problems import Problem
from toolrail.server.service import Service

PAGE = 20
ROWS = 50
"""On a page of the compact list."""
PAGES_KEPT = 3
"""A page that stays open grows to so many times its size, with the cards that have been decided meanwhile."""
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
    view: Literal["", "list"] = ""
    first: date | None = None
    last: date | None = None
    """The days, in UTC, on which it was asked for."""
    after: str = ""
    """The request that the page follows. Unlike a page's number, that holds while others are decided."""

    def admit(self, it: Waiting) -> bool:
        is_of_kind = (
            self.kind in ("", it.kind) and self.tool in ("", it.tool) and self.agent in ("", it.agent)
        )
        return is_of_kind and (self.first or date.min) <= utc(it.created_at).date() <= (self.last or date.max)

    def place_of(self, it: Waiting) -> tuple[bool, float, str]:
        """Unknown outcomes come first, since money may have moved."""
        return it.kind != "review", -it.created_at if self.order == "newest" else it.created_at, it.id


@dataclass
class Queue:
    """What waits, and the page of it that was asked for."""

    everything: list[Waiting]
    matches: list[Waiting]
    start: int
    size: int
    is_indexed: bool

    @property
    def page(self) -> list[Waiting]:
        return self.matches[self.start : self.start + self.size]

    def after(self, start: int) -> str:
        """The `after` of the page that begins there."""
        return self.matches[start - 1].id if start > 0 else ""


@router.get("/")
async def show_inbox(request: Request, service: Served, filters: Annotated[Filters, Query()]) -> Response:
    agents = service.some_agents(filters.agent)
    queue = await asyncio.to_thread(_queue, service.some_agents(None), filters)
    shown = _kept_and_new(request.headers.get("toolrail-shown", "").split(","), queue)
    found = await asyncio.to_thread(find, agents, shown)
    recent = await asyncio.to_thread(_recent, agents)
    marks = await asyncio.to_thread(marks_of, found)
    elsewhere = await asyncio.to_thread(_open_elsewhere, agents)
    waiting = [it.id for it in queue.everything], len(queue.matches), queue.is_indexed
    live = pages.Live(request, waiting, shown, marks, recent, elsewhere)
    if live.unchanged:
        return live.unchanged
    return await asyncio.to_thread(
        live.render,
        "inbox.html",
        cards=await cards_of(found, whole=not filters.view),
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
    live = pages.Live(request, approval.state, await asyncio.to_thread(marks_of, found))
    return live.unchanged or live.render("approval.html", cards=await cards_of(found), typed={}, mistake=None)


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
        status, mistake = 400, {"text": str(error), "advice": error.advice}
    except Problem as problem:
        status, mistake = problem.status, {"text": problem.message, "advice": {}}
    else:
        return pages.redirect(request, sessions.own_page(form.get("then", ""), "/"))
    shown = await cards_of([(agent, approval.id, approval.conversation)])
    return pages.render(request, "approval.html", status, cards=shown, typed=form, mistake=mistake)


async def _decide(
    service: Service,
    agent: Agent,
    approval: Approval,
    verdict: ReviewerDecision,
    by: str,
    form: Mapping[str, str],
) -> None:
    fields, arguments = [], None
    if verdict == "approved":
        [card] = await cards_of([(agent, approval.id, approval.conversation)])
        if approval.state == "pending" and form.get("shape", card.shape) != card.shape:
            cause = card.damage or "The tool has changed since this page was loaded."
            raise Problem(
                "invalid_request", f"Nothing is decided. {cause} Reload the page, and check the values."
            )
        fields = card.fields
        arguments = edits.edited(fields, form)
    reason = form.get("reason", "").strip() or None
    try:
        await record(service, approval, verdict, by=by, reason=reason, arguments=arguments)
    except Problem as problem:
        refusal = wording.cause(problem.message)
        raise edits.located(refusal, fields, form) or Problem(
            problem.type, refusal.replace("`", "")
        ) from None


async def record(
    service: Service,
    approval: Approval,
    verdict: ReviewerDecision,
    *,
    by: str,
    reason: str | None,
    arguments: Mapping[str, Any] | None = None,
) -> None:
    """Raises unless the decision that stands afterwards is this very one."""
    try:
        await service.decide(approval.id, verdict, by=by, reason=reason, arguments=arguments)
        is_accepted = True
    except ConflictError:
        is_accepted = False
    # The journal takes the same verdict again without complaint, even from someone else.
    agent, stored = await service.approval(approval.id)
    is_own = cards.is_decided_by(stored, by, verdict)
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
    matches = sorted(filter(filters.admit, matches), key=filters.place_of)
    previous = [it for agent in agents for it in store_of(agent).requests(agent.name, [filters.after])]
    start = bisect.bisect(matches, filters.place_of(previous[0]), key=filters.place_of) if previous else 0
    return Queue(sorted(everything), matches, start, ROWS if filters.view else PAGE, is_indexed)


def _kept_and_new(shown: Sequence[str], queue: Queue) -> list[str]:
    """The ids on a page that stays open. Those that it has keep their places, and new ones follow them.

    If that makes too many, the first of the decided ones go, and then those that now belong to another page.
    """
    most, due = PAGES_KEPT * queue.size, [it.id for it in queue.page]
    ids = list(dict.fromkeys([*filter(None, shown[:most]), *due]))
    waiting = {it.id for it in queue.everything}
    spare = sorted((id for id in ids if id not in due), key=waiting.__contains__)
    gone = spare[: max(len(ids) - most, 0)]
    return [id for id in ids if id not in gone]


Found = list[tuple[Agent, str, str]]
"""For each card: its agent, its approval's id and its conversation."""


def find(agents: Sequence[Agent], ids: Sequence[str]) -> Found:
    """Leaves out an id that is none of these agents' approvals and reviews. It blocks."""
    known = {
        it.id: (agent, it.id, it.conversation)
        for agent in agents
        for it in store_of(agent).requests(agent.name, ids)
    }
    return [known[id] for id in ids if id in known]


def marks_of(found: Found) -> list[object]:
    """Something that differs once any of their cards would. It blocks."""
    agents = dict.fromkeys(agent for agent, _, _ in found)
    return [store_of(agent).marks([id for owner, _, id in found if owner is agent]) for agent in agents]


async def cards_of(found: Found, *, whole: bool = True) -> list[cards.Card]:
    schemas = {agent: await cards.schemas_of(agent) for agent in {agent for agent, _, _ in found if whole}}
    return await asyncio.to_thread(
        lambda: [cards.card(agent, id, schemas.get(agent)) for agent, id, _ in found]
    )


def _open_elsewhere(agents: Sequence[Agent]) -> Counter[str]:
    found = sum((store_of(agent).open_work(agent.name) for agent in agents), Counter[str]())
    if not found.pop("stuck", 0):  # every delivery is on its way for a moment
        del found["undelivered"]
    return found


def _recent(agents: Sequence[Agent]) -> list[Decision]:
    now, verdicts = datetime.now(UTC), get_args(ReviewerDecision)
    hour = now - timedelta(hours=1), now + timedelta(hours=1)  # another host's clock may be ahead
    found = [it for agent in agents for it in store_of(agent).decisions_made(agent.name, *hour, verdicts)]
    return sorted(found, key=lambda it: it.time, reverse=True)[:RECENT]
