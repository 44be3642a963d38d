"""Deciding several approvals at once: their sum first, then each by itself, and then what came of each."""

import asyncio
import hashlib
from collections import defaultdict
from collections.abc import Sequence
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query, Request, Response

from toolrail.errors import ToolrailError
from toolrail.server.access import Served
from toolrail.server.console import pages, review, sessions
from toolrail.server.console.cards import Card, is_decided_by
from toolrail.server.problems import Problem, problem_of
from toolrail.server.service import Service

MOST = review.PAGES_KEPT * review.ROWS
LIST = "/?view=list"

Verdict = Literal["approved", "denied"]

router = APIRouter(dependencies=[Depends(sessions.reviewer)])


@router.get("/several")
async def show_sum(
    request: Request,
    service: Served,
    verdict: Verdict,
    id: Annotated[list[str] | None, Query()] = None,
    then: str = "",
) -> Response:
    chosen = await review.cards_of(await _find(service, id or []), whole=False)
    waiting = [it for it in chosen if it.is_waiting and it.approval.kind == "approval" and not it.damage]
    context = {"verdict": verdict, "then": sessions.own_page(then, LIST), "seen": _seen}
    return pages.render(
        request, "several.html", cards=waiting, left_out=len(chosen) - len(waiting), **context
    )


@router.post("/several")
async def decide_each(request: Request, service: Served, session: sessions.Reviewer) -> Response:
    """One that cannot be decided holds up none of the others."""
    form = await sessions.checked_form(request, service, session)
    if form.get("verdict") not in ("approved", "denied"):
        raise Problem("invalid_request", "The form holds no decision. Use its button.")
    verdict: Verdict = "approved" if form["verdict"] == "approved" else "denied"
    seen = {name.removeprefix("seen-"): mark for name, mark in form.items() if name.startswith("seen-")}
    found, refusals = await _find(service, list(seen)), []
    for one in found:
        [card] = await review.cards_of([one], whole=False)
        try:
            if card.is_waiting and _seen(card) != seen[card.approval.id]:
                raise Problem("conflict", "Nothing is decided, since the customer has just written.")
            reason = form.get("reason", "").strip() or None
            await review.record(service, card.approval, verdict, by=session.name, reason=reason)
        except (Problem, ToolrailError) as error:
            refusals.append((card, problem_of(error).message))
    then = sessions.own_page(form.get("then", ""), LIST)
    return await _outcome(request, found, verdict, session.name, refusals, then)


@router.get("/several/decided")
async def show_outcome(
    request: Request, service: Served, session: sessions.Reviewer, verdict: Verdict, ids: str = ""
) -> Response:
    return await _outcome(request, await _find(service, ids.split()), verdict, session.name, [], LIST)


async def _find(service: Service, ids: Sequence[str]) -> review.Found:
    if len(ids) > MOST:
        raise Problem("invalid_request", f"At most {MOST} requests are decided at once.")
    return await asyncio.to_thread(review.find, service.some_agents(None), list(dict.fromkeys(ids)))


def _seen(card: Card) -> str:
    """A request's values and quote never change while it waits, but its customer may write."""
    said = card.customers_latest
    return hashlib.sha256(ascii(said and said.id).encode()).hexdigest()[:16]


async def _outcome(
    request: Request,
    found: review.Found,
    verdict: Verdict,
    by: str,
    refusals: list[tuple[Card, str]],
    then: str,
) -> Response:
    live = pages.Live(request, await asyncio.to_thread(review.marks_of, found))
    if live.unchanged:
        return live.unchanged
    groups = defaultdict[str, list[Card]](list)
    for card in await review.cards_of(found, whole=False):
        groups[_group(card, verdict, by)].append(card)
    ids = " ".join(id for _, id, _ in found)
    return live.render(
        "several_decided.html", groups=groups, refusals=refusals, verdict=verdict, ids=ids, then=then
    )


def _group(card: Card, verdict: Verdict, by: str) -> Literal["doubt", "failed", "open", "done"]:
    if not is_decided_by(card.approval, by, verdict):
        return "failed"
    if card.stage is None:  # it needs further reviewers, or has been erased
        return "open"
    if verdict == "denied" or card.stage.is_done:
        return "done"
    if card.stage.is_in_doubt:
        return "doubt"
    has_come_back = card.stage.waits_for == "approval"
    return "open" if card.stage.is_open and not has_come_back else "failed"
