"""The loop: decide the next step from the state, take it, and commit before anything acts.

Steps add events to the session, which folds them into the state at once and stores them at the next
commit. Every step that reaches outside, to Claude or to a tool, commits first.
"""

import asyncio
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import assert_never

from toolrail.claude import can_force
from toolrail.core import events as e
from toolrail.core import repeats, words
from toolrail.core.decide import Answer, Ask, Begin, Open, Record, Step, Work, decide, end
from toolrail.core.state import State
from toolrail.errors import JournalError
from toolrail.journal.codec import new_id
from toolrail.privacy.vault import Vault
from toolrail.runtime import calls, outcomes, replies, routes, telemetry
from toolrail.runtime.conversation import Conversation


async def drive(conversation: Conversation, until: Callable[[State], bool]) -> None:
    """Takes steps until there are none, or `until` holds."""
    try:
        try:
            await _take_steps(conversation, until)
        except JournalError:
            raise
        except BaseException as error:
            _leave_in_order(conversation, cancelled=isinstance(error, asyncio.CancelledError))
            await conversation.commit()
            raise
        await conversation.commit()
    except JournalError:
        _save_what_happened(conversation)
        raise


async def _take_steps(conversation: Conversation, until: Callable[[State], bool]) -> None:
    state, limits = conversation.state, conversation.settings.limits
    _settle_open_request(conversation)
    inherited = state.run

    def next_step() -> Step | None:
        overtaken = state.run is inherited and bool(state.waiting)
        return decide(state, limits, time.time(), overtaken=overtaken)

    while not until(state) and (step := next_step()):
        with telemetry.run_span(conversation.settings.name, conversation.id) as span:
            while step:
                conversation.shutdown.check()
                await _take(conversation, step)
                step = next_step() if state.run else None
            assert state.last_run is not None
            span.set_attribute("toolrail.status", state.last_run.status or "failed")


async def _take(conversation: Conversation, step: Step) -> None:
    match step:
        case Begin():
            conversation.add(e.RunStarted(new_id("run"), step.message, step.calls))
        case Work():
            await calls.work(conversation, step.calls)
        case Answer():
            conversation.add(outcomes.answered(step.calls))
        case Open():
            await _open(conversation)
        case Ask():
            await replies.ask(conversation)
        case Record():
            conversation.add(*step.events)
        case _:
            assert_never(step)


async def _open(conversation: Conversation) -> None:
    """Claude hears what became of earlier calls, then the message, then how it is to be answered."""
    run = conversation.run
    instructions = await routes.route(conversation)
    model, _ = routes.tier(conversation)
    if run.choice and run.choice["type"] != "none" and not can_force(model, conversation.settings.request):
        instructions.append(words.must_call(run.choice))
    if run.message and run.message.output and not run.message.output_enforced:
        instructions.append(words.answer_as(run.message.output))
    notes = {id: repeats.notice(call) for id, call in conversation.state.unreported.items()}
    conversation.add(e.Opened(notes, instructions))


def _settle_open_request(conversation: Conversation) -> None:
    """Nobody read the response, and it may have been billed in full."""
    if request := conversation.state.request:
        conversation.add(e.Settled(request.request, "The response was not read to its end.", lost=True))


def _leave_in_order(conversation: Conversation, *, cancelled: bool) -> None:
    """After a cancel by the message's sender, every call has a result and the run is over."""
    _settle_open_request(conversation)
    if cancelled and conversation.cancel_ends_run:
        run = conversation.run
        conversation.add(*(calls.interrupted(c) for c in run.work if c.outcome in ("queued", "running")))
        if run.turn:
            conversation.add(outcomes.answered(run.turn))
        conversation.add(end(conversation.state, "cancelled"))


def _save_what_happened(conversation: Conversation) -> None:
    """This session can store nothing more, but the result of a side effect must not be lost with it."""

    def with_secrets(result: e.CallFinished, vault: Vault) -> e.CallFinished:
        vault.unsaved += conversation.vault.unsaved
        return replace(result, late=True)

    for _, _, event in conversation.session.uncommitted:
        if (
            isinstance(event, e.CallFinished)
            and event.attempts
            and conversation.state.calls[event.call].may_have_acted
        ):
            conversation.deliver(partial(with_secrets, event))
