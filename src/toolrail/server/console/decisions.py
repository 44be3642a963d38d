"""What reviewers have decided, by reviewer and day."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import Annotated, Literal, get_args

from fastapi import APIRouter, Depends, Query, Request, Response

from toolrail.agent import Agent
from toolrail.errors import AccessError, JournalError, NotFoundError
from toolrail.internals import store_of
from toolrail.journal.log.decisions import ReviewerDecision
from toolrail.journal.queries.decisions import Decision
from toolrail.records import Approval
from toolrail.server.access import Served
from toolrail.server.console import cards, overview, pages, sessions
from toolrail.server.console.figures import Period

PAGE = 50
DAYS = 7

Verdict = Literal[ReviewerDecision, "signed"]

router = APIRouter(dependencies=[Depends(sessions.reviewer)])


@dataclass
class Work:
    """One reviewer's decisions on one day."""

    decisions: list[Decision] = field(default_factory=list)

    def count(self, *verdicts: str) -> int:
        return sum(it.verdict in verdicts for it in self.decisions)

    @property
    def approved(self) -> list[Decision]:
        """A call that came back and was approved again is there once."""
        return list({it.call: it for it in self.decisions if it.verdict in ("approved", "signed")}.values())


@router.get("/decisions")
async def show_decisions(
    request: Request,
    service: Served,
    first: overview.Day | None = None,
    last: overview.Day | None = None,
    agent: str = "",
    reviewer: pages.Words = "",
    verdict: Literal[Verdict, "expired", ""] = "",
    asked: bool = False,
    page: Annotated[int, Query(ge=1)] = 1,
) -> Response:
    """Its days are the reader's own. With `asked` they are the requests' days in UTC, as in the overview."""
    zone = UTC if asked else pages.zone_of(request)
    period = await overview.period_of(first, last or datetime.now(zone).date(), DAYS)

    def render(agents: list[Agent]) -> Response:
        verdicts = [verdict] if verdict else get_args(Verdict)
        everyone = [it for each in agents for it in _read(each, period, zone, verdicts, asked=asked)]
        found = sorted(
            (it for it in everyone if reviewer in ("", it.by)), key=lambda it: it[:2], reverse=True
        )
        days = defaultdict[tuple[date, str], Work](Work)
        for it in found:
            if it.by and not asked:
                days[it.time.astimezone(zone).date(), it.by].decisions.append(it)
        listed = pages.Page(found, page, PAGE)
        return pages.render(
            request,
            "decisions.html",
            listed=listed,
            requests=[_request(service.agent(it.agent), it) for it in listed.shown],
            title_of=cards.title_of,
            days=days,
            reviewers=sorted({it.by for it in everyone if it.by} | {reviewer} - {""}),
            verdicts=[*get_args(Verdict), *(["expired"] if asked else [])],
            period=period,
            search={"agent": agent, "reviewer": reviewer, "verdict": verdict, "asked": asked},
        )

    return await asyncio.to_thread(render, service.some_agents(agent))


def _read(
    agent: Agent, period: Period, zone: tzinfo, verdicts: Sequence[str], *, asked: bool
) -> list[Decision]:
    since, until = (datetime.combine(day, time(), zone) for day in (period.first, period.last + timedelta(1)))
    store = store_of(agent)
    return (store.decisions_of_requests if asked else store.decisions_made)(
        agent.name, since, until, verdicts
    )


def _request(agent: Agent, decision: Decision) -> Approval | None:
    """With real values. None if its conversation is erased or damaged."""
    try:
        return store_of(agent).with_values(agent.journal.approval(decision.id))
    except (AccessError, NotFoundError, JournalError):
        return None
