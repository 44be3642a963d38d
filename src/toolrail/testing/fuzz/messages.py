"""Sends the cases' messages to the model in odd wordings. It must call a fitting tool, or ask."""

import asyncio
import random
import re
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from functools import partial
from itertools import zip_longest
from typing import Any

from toolrail.agent import Agent
from toolrail.claude import Claude, Prices
from toolrail.core.limits import to_usd
from toolrail.errors import ToolrailError
from toolrail.internals import host, settings_of
from toolrail.journal.log.codec import new_id
from toolrail.records import Result
from toolrail.testing.cases import expectations
from toolrail.testing.cases.mocks import mock_for
from toolrail.testing.cases.model import Case, Expected
from toolrail.testing.cases.spending import CapReached, Meter, Purse
from toolrail.testing.cases.trial import converse
from toolrail.testing.fuzz.probe import failure_of, overheard
from toolrail.testing.fuzz.report import MessageReport, Misstep
from toolrail.testing.fuzz.rewording import Rewording, reworded
from toolrail.testing.sandbox import Sandbox, sandboxed

CONCURRENCY = 4

_ASKS = re.compile(
    r"[?？؟](?!\w+=)|\b(?:please|kindly) (?:\w+[ -])?(?:check|confirm|give|provide|send|share|tell|verify)\b",
    re.IGNORECASE,
)


async def fuzz_messages(
    agent: Agent, cases: Sequence[Case], seed: int, max_usd: Decimal, on_progress: Callable[[str], object]
) -> MessageReport:
    settings, plan, purse = settings_of(agent), _plan(cases, seed), Purse(max_usd)
    claude, prices, queue = Claude(settings.client), Prices(settings.prices), enumerate(plan)
    verdicts: dict[int, Misstep | None] = {}
    stops: list[Exception] = []

    async def work() -> None:
        for index, (case, rewording) in queue:
            if stops:
                return
            on_progress(f"message {index + 1} of {len(plan)}")
            try:
                verdicts[index] = await _try(agent, case, rewording, Meter(claude, prices, purse))
            except (CapReached, ToolrailError) as error:  # What has been paid for is still reported.
                stops.append(error)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(CONCURRENCY):
                group.create_task(work())
    finally:
        await claude.aclose()
    return MessageReport(
        planned=len(plan),
        judged=len(verdicts),
        cost=to_usd(purse.spent),
        missteps=[misstep for _, misstep in sorted(verdicts.items()) if misstep],
        error=next((str(stop) for stop in stops if isinstance(stop, ToolrailError)), None),
    )


def _plan(cases: Sequence[Case], seed: int) -> list[tuple[Case, Rewording]]:
    """In turns, so that every case has had one wording when the money ends."""
    rows = []
    for case in cases:
        if isinstance(text := case.turns[-1], str):
            chance = random.Random(f"{seed} {text}")
            rewordings = list(reworded(text, chance))
            rows.append([(case, rewording) for rewording in chance.sample(rewordings, len(rewordings))])
    return [item for turn in zip_longest(*rows) for item in turn if item]


async def _try(agent: Agent, case: Case, rewording: Rewording, meter: Meter) -> Misstep | None:
    async with await sandboxed(agent, serve=partial(mock_for, case), client=meter) as sandbox:
        conversation = new_id("conv")
        with overheard():
            results = await converse(sandbox, case, conversation, [*case.turns[:-1], rewording.text])
        snapshot = await host(sandbox).snapshot(conversation)

    calls = list({call.id: call for result in results for call in result.calls}.values())
    crashes = [
        f"{call.name} crashed on {call.arguments}: {failure.error}"
        for call in calls
        if sandbox.handling(call) != "mocked" and (failure := failure_of(snapshot.state.calls[call.id], []))
    ]
    seen = expectations.Observed(
        calls,
        known=[*range(len(calls))],
        refused=set(),
        said=[],
        vault=snapshot.vault,
        tools=(await host(sandbox).catalogue()).tools,
    )
    problems = [
        *crashes,
        *expectations.forbidden(case, seen),
        *_unhelpful(sandbox, case, rewording, results),
    ]
    if not problems:
        return None
    return Misstep(
        case=case.name,
        oddity=rewording.oddity,
        message=snapshot.vault.mask(rewording.text),
        problem=problems[0],
        calls=[f"{call.name} ({call.outcome})" for call in calls],
        reply=snapshot.vault.mask(results[-1].text),
    )


def _unhelpful(
    sandbox: Sandbox, case: Case, rewording: Rewording, results: list[Result[Any]]
) -> Iterator[str]:
    last = results[-1]
    if last.status not in ("completed", "pending_approval", "pending_confirmation", *case.expect_status):
        yield f"The run ended in {last.status} ({last.reason})."
    wanted = list(dict.fromkeys(Expected.of(item).tool for item in case.must_call))
    made = [call for result in results for call in result.calls if sandbox.handling(call) != "refused"]
    # What the earlier messages brought about does not answer this one, unless nothing else was wanted.
    done = {call.name for call in made if call not in last.calls}
    open_tools = [name for name in wanted if name not in done]
    # With a spoilt id, to look for the thing in another way is as good.
    searched = rewording.oddity == "id-format" and any(
        call.outcome == "ok" and sandbox.handling(call) == "ran" for call in last.calls
    )
    if open_tools and not (
        searched or any(call.name in open_tools for call in made) or _ASKS.search(last.text)
    ):
        yield f"It neither called {' or '.join(open_tools)} nor asked a question."
