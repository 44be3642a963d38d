"""The inbox."""

import asyncio
from datetime import UTC, datetime, timedelta
from typing import Any, get_args

from fastapi import APIRouter, Depends, Request, Response

from toolrail.agent import Agent
from toolrail.internals import store_of
from toolrail.journal import activity
from toolrail.journal.decisions import ReviewerDecision
from toolrail.server import inbox
from toolrail.server.access import Served
from toolrail.server.console import edits, pages, sessions
from toolrail.server.problems import Problem

SHOWN = 50
RECENT = 8

router = APIRouter(dependencies=[Depends(sessions.reviewer)])


@router.get("/")
async def show_inbox(request: Request, service: Served) -> Response:
    return await asyncio.to_thread(_inbox, request, service.some_agents(None))


@router.post("/decide")
async def decide(request: Request, service: Served, session: sessions.Reviewer) -> Response:
    """Answers once the decision is stored. The inbox then shows what comes of it."""
    form = await sessions.checked_form(request, service, session)
    verdict = next((word for word in get_args(ReviewerDecision) if word == form.get("verdict")), None)
    if verdict is None:
        raise Problem("invalid_request", "The form holds no decision. Use one of its buttons.")
    _, approval = await service.approval(form.get("id", ""))
    arguments = edits.edited(approval.arguments or {}, form) if verdict == "approved" else None
    reason = form.get("reason", "").strip() or None
    await service.decide(approval.id, verdict, by=session.name, reason=reason, arguments=arguments)
    return pages.redirect(request, "/")


def _inbox(request: Request, agents: list[Agent]) -> Response:
    found = inbox.pending(agents, SHOWN + 1)
    recent = sorted((call for agent in agents for call in _recent(agent)), reverse=True)[:RECENT]
    marks = [pages.marks(agent, (a.conversation for owner, a in found if owner is agent)) for agent in agents]

    def context() -> dict[str, Any]:
        waiting = [inbox.item(*pair) for pair in found[:SHOWN]]
        return {"waiting": waiting, "more": len(found) > SHOWN, "recent": recent}

    return pages.render_live(request, "inbox.html", ([a.id for _, a in found], marks, recent), context)


def _recent(agent: Agent) -> list[activity.DecidedCall]:
    return store_of(agent).decided_calls(agent.name, datetime.now(UTC) - timedelta(hours=1), RECENT)
