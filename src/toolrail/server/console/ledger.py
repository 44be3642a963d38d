"""The ledger's page, with a period's sums and entries, and its export."""

import asyncio
import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Annotated, Literal, get_args

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import StreamingResponse

from toolrail.internals import store_of
from toolrail.journal.ledger import sums
from toolrail.journal.ledger.entries import LedgerFilter
from toolrail.journal.store import Store
from toolrail.records import ReceiptState
from toolrail.server.access import Served
from toolrail.server.console import overview, pages, sessions
from toolrail.server.console.figures import Period
from toolrail.server.problems import Problem
from toolrail.server.service import Service
from toolrail.views.spreadsheets import ledger_csv

_LINES_AT_ONCE = 1000

router = APIRouter(dependencies=[Depends(sessions.reviewer_or_auditor)])


@dataclass
class Search:
    """The page's filters, besides its period."""

    agent: str = ""
    tool: pages.Words = ""
    user: pages.Words = ""
    reviewer: pages.Words = ""
    state: Literal[ReceiptState, ""] = ""
    currency: pages.Words = ""
    approved: Literal["yes", "no", ""] = ""


def _questions(service: Service, period: Period, search: Search) -> list[tuple[Store, LedgerFilter]]:
    """One for each journal."""
    if not (search.tool + search.user + search.reviewer + search.currency).isprintable():
        raise Problem("invalid_request", "A filter holds only printable characters.")
    wanted = LedgerFilter(
        since=period.since,
        until=period.until,
        tool=search.tool.strip() or None,
        user=search.user.strip() or None,
        decided_by=search.reviewer.strip() or None,
        state=search.state or None,
        currency=search.currency,
        approved=search.approved == "yes" if search.approved else None,
    )
    agents = service.some_agents(search.agent)
    stores = {store_of(it).address: store_of(it) for it in agents}
    return [
        (store, {**wanted, "agents": [it.name for it in agents if store_of(it).address == address]})
        for address, store in stores.items()
    ]


@router.get("/ledger")
async def show_ledger(
    request: Request,
    service: Served,
    period: overview.Asked,
    search: Annotated[Search, Depends()],
    page: Annotated[int, Query(ge=1, le=overview.MAX_PAGES)] = 1,
) -> Response:
    def render() -> Response:
        questions, size = _questions(service, period, search), overview.PAGE
        found = [it for store, wanted in questions for it in store.newest_entries(wanted, page * size + 1)]
        found.sort(key=lambda it: (it.time, it.call_id), reverse=True)
        return pages.render(
            request,
            "ledger.html",
            sums=sums.merged(it for store, wanted in questions for it in store.ledger_sums(wanted)),
            entries=found[(page - 1) * size : page * size],
            has_more=len(found) > page * size,
            page=page,
            last_page=overview.MAX_PAGES,
            period=period,
            search=vars(search),
            states=get_args(ReceiptState),
        )

    return await asyncio.to_thread(render)


@router.get("/ledger.csv")
async def export_ledger(
    service: Served, period: overview.Asked, search: Annotated[Search, Depends()]
) -> Response:
    each = [store.journal.iter_ledger(**wanted) for store, wanted in _questions(service, period, search)]
    lines = ledger_csv(heapq.merge(*each, key=lambda it: it.time))

    def chunks() -> Iterator[str]:
        while chunk := "".join(islice(lines, _LINES_AT_ONCE)):
            yield chunk

    name = f'attachment; filename="ledger-{period.first}-to-{period.last}.csv"'
    return StreamingResponse(chunks(), media_type="text/csv", headers={"content-disposition": name})
