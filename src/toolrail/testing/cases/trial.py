"""Runs one case once, in a sandbox of its own."""

import re
import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, get_args

from toolrail.agent import Agent
from toolrail.core import events as e
from toolrail.core.limits import to_usd
from toolrail.core.state import Call, State
from toolrail.core.vocabulary import Block
from toolrail.errors import ModelError
from toolrail.internals import host
from toolrail.journal.log.codec import new_id
from toolrail.journal.log.decisions import UserDecision
from toolrail.privacy import placeholders
from toolrail.privacy.vault import Vault
from toolrail.records import CallRecord, Result, Verdict
from toolrail.testing.cases import expectations
from toolrail.testing.cases.mocks import mock_for
from toolrail.testing.cases.model import Case
from toolrail.testing.cases.report import Called, Said, Trial
from toolrail.testing.cases.spending import CapReached, Meter
from toolrail.testing.sandbox import Sandbox, sandboxed
from toolrail.views.results import call_record

MAX_SHOWN = 4_000
"""Characters of one text in a trace."""


async def run_trial(agent: Agent, case: Case, meter: Meter) -> tuple[Trial | None, bool]:
    """The trial, unless the cap cut it short before it had failed; and whether the cap was reached."""
    async with await sandboxed(agent, serve=partial(mock_for, case), client=meter) as sandbox:
        await host(sandbox).open()  # not part of the latency
        conversation, began = new_id("conv"), time.monotonic()
        last, error, capped = None, None, False
        try:
            last = (await converse(sandbox, case, conversation, case.turns))[-1]
        except ModelError as failure:
            error = str(failure)
        except CapReached:
            capped = True
        seconds = time.monotonic() - began - meter.waited
        seen, trace = await _observe(sandbox, conversation)

    trial = partial(Trial, cost=None if meter.cost is None else to_usd(meter.cost), seconds=seconds)
    problems = [
        *expectations.forbidden(case, seen),
        *(expectations.missing(case, seen, last) if last else ()),
    ]
    if problems:
        return trial("failed", list(map(_with_numbered_placeholders, problems)), trace=trace), capped
    if error:
        return trial("error", [error], trace=trace), capped
    return None if capped else trial("passed", [], trace=[]), capped


async def converse(
    sandbox: Sandbox, case: Case, conversation: str, messages: Sequence[Any]
) -> list[Result[Any]]:
    """Plays the case's user: sends the messages, and answers each confirmation as soon as it is asked for."""
    results: list[Result[Any]] = []
    answers = list(case.confirm)
    for message in messages:
        history = None if results else case.history
        results.append(
            await sandbox.run(
                message, user=case.user, conversation=conversation, history=history, data=case.data
            )
        )
        while answers and (asked := results[-1].confirmations):
            answer = sandbox.confirm if answers.pop(0) else sandbox.decline
            results.append(await answer(asked[0].id, user=case.user))
    return results


async def _observe(sandbox: Sandbox, conversation: str) -> tuple[expectations.Observed, list[Said | Called]]:
    """From the journal, which also knows the calls of a run that ended in an error."""
    snapshot = await host(sandbox).snapshot(conversation)
    header, state, vault = snapshot.header, snapshot.state, snapshot.vault
    happened = [entry.event for entry in snapshot.entries]
    calls = {id: call_record(header, call) for id, call in state.calls.items()}
    refused = {id for id, call in calls.items() if sandbox.handling(call) == "refused"}
    said: list[str] = []
    known: list[int] = []
    for event in happened:
        if isinstance(event, e.Received):
            said.append("")
        elif isinstance(event, e.Responded):
            said[-1] += vault.display(event.said) + "\n"
            known += [len(known)] * len(event.calls)
    trace = [step for event in happened for step in _steps(event, sandbox, state, calls, vault)]
    verdicts = [Verdict(**it) for event in happened if isinstance(event, e.Judged) for it in event.verdicts]
    answered = sum(isinstance(it, e.Decided) and it.decision in get_args(UserDecision) for it in happened)
    tools = (await host(sandbox).catalogue()).tools
    # A call that runs again with an earlier one's key moves nothing more.
    quotes = {it.key: it.quote for it in state.calls.values() if it.stage.is_open or it.stage.counts}
    seen = expectations.Observed(
        [*calls.values()],
        known,
        refused,
        said,
        vault,
        tools,
        verdicts,
        answered,
        [it for it in quotes.values() if it],
    )
    return seen, trace


def _with_numbered_placeholders(problem: str) -> str:
    """Each run has placeholders of its own, which would make one problem look like many."""
    numbers: dict[str, int] = {}

    def numbered(match: re.Match[str]) -> str:
        return f"{match[0].rpartition('_')[0]}_{numbers.setdefault(match[0], len(numbers) + 1)}]"

    return placeholders.EXACT.sub(numbered, problem)


def _steps(
    event: e.Event, sandbox: Sandbox, state: State, calls: dict[str, CallRecord], vault: Vault
) -> Iterator[Said | Called]:
    if isinstance(event, e.Received):
        for message in [*event.history, {"role": "user", "content": event.content}]:
            yield Said(message["role"], _cut(" ".join(map(_label, message["content"]))))
    elif isinstance(event, e.Responded):
        if text := event.said.strip():
            yield Said("assistant", _cut(vault.mask(text)))
        for id in event.calls:
            yield _called(state.calls[id], calls[id], sandbox.handling(calls[id]))


def _called(call: Call, record: CallRecord, handling: str) -> Called:
    answer = call.answer or call.finished
    text, cause = (_cut(answer.text), answer.error) if answer else ("", None)
    return Called(record.name, record.arguments, handling, record.outcome, text, cause)


def _label(block: Block) -> str:
    return str(block["text"]) if block["type"] == "text" else f"({block['type']})"


def _cut(text: str) -> str:
    return text if len(text) <= MAX_SHOWN else f"{text[:MAX_SHOWN]}… ({len(text):,} characters)"
