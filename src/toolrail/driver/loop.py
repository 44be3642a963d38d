"""The loop: decide the next step from the state, take it, and commit before anything acts.

Steps add events to the writer, which folds them into the state at once and stores them at the next
commit. Every step that reaches outside, to Claude or to a tool, commits first.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from dataclasses import replace
from functools import partial
from typing import assert_never

from toolrail.claude import can_force
from toolrail.config import delegates
from toolrail.core import events as e
from toolrail.core import prompts, repeats
from toolrail.core.limits import Limits, to_usd
from toolrail.core.state import Run
from toolrail.core.steps import Answer, Ask, Begin, Open, Record, Step, Work, end, needs_deps, next_step
from toolrail.driver import precedence, telemetry
from toolrail.driver.calls import gates, recovery, results, running
from toolrail.driver.conversation import HookError
from toolrail.driver.driver import Driver, TakenOver
from toolrail.driver.replies import asking, compaction, routing
from toolrail.errors import JournalError, ModelError
from toolrail.journal.log.codec import new_id
from toolrail.privacy.vault import Vault
from toolrail.views import lines


async def drive(driver: Driver) -> bool:
    """Takes steps until the driver's goal is reached, or none is left. False if it must step aside."""
    try:
        try:
            finished = await _take_runs(driver)
        except JournalError:
            raise
        except BaseException as error:
            _leave_in_order(driver, cancelled=isinstance(error, asyncio.CancelledError))
            if isinstance(error, ModelError) and (run := driver.state.run):
                error.notice = lines.notice(
                    driver.state, run, driver.header, driver.settings.lines, driver.vault.display
                )
            await driver.commit()
            raise
        await driver.commit()
    except JournalError:
        _save_what_happened(driver)
        raise
    return finished


async def _take_runs(driver: Driver) -> bool:
    state, goal = driver.state, driver.goal
    _settle_open_request(driver)
    if goal.resume or goal.call:  # the caller asks for another try at what an obstacle holds up
        stuck = [call for call in state.held.values() if call.obstacle]
        driver.add(*(e.Postponed(call.id, 0, outcome=call.outcome) for call in stuck))
    inherited = state.run
    while not goal.is_reached(state, time.time()):
        step = _upcoming(driver, inherited)
        if step is None:
            break
        if isinstance(step, Begin):
            # A caller who waits for the lock runs its own work. If there is no other, it must go first.
            step = await precedence.without_others_work(driver, step)
            if step is None:
                return False
        try:
            await _take_run(driver, step, inherited)
        except (ModelError, HookError):
            if not _can_go_past_pause(driver, inherited):
                raise
    if goal.compact and state.run is None and not state.staff:
        await _compact(driver)
    return True


def _can_go_past_pause(driver: Driver, inherited: Run | None) -> bool:
    """Whether the run that an error has just paused is someone else's, and gives way to what is behind it."""
    if not precedence.is_overtaken(driver, None, time.time()):
        return False
    # Calls that it must finish first would only meet the same error again.
    return not isinstance(_upcoming(driver, inherited), Work)


async def _compact(driver: Driver) -> None:
    """In a run of its own, since its request is paid for under the caps."""
    driver.add(e.RunStarted(new_id("run"), None, []))
    with contextlib.suppress(TakenOver):
        await compaction.compact(driver)
    driver.add(end(driver.state, None))


def _upcoming(driver: Driver, inherited: Run | None) -> Step | None:
    now = time.time()
    overtaken = precedence.is_overtaken(driver, inherited, now)
    if not overtaken and precedence.stays_paused(driver):
        return None
    return next_step(driver.state, driver.settings.limits, now, overtaken=overtaken)


async def _take_run(driver: Driver, first: Step, inherited: Run | None) -> None:
    """Begins a run or takes up the open one, and goes on until it ends or pauses."""
    provider = driver.setup.claude.platform.provider
    with telemetry.run_span(driver.settings.name, driver.header.id, provider) as span:
        driver.host.shutdown.check()
        step: Step | None = first
        if isinstance(first, Begin):
            await _take(driver, first)
            step = _upcoming(driver, inherited)
        try:
            async with driver.leaving_deps(), _within_parents_caps(driver):
                await _take_steps(driver, step, inherited)
        except HookError as error:
            cleared = [call for call in driver.run.work if call.stage.waits_for == "turn"]
            driver.add(*(gates.after_obstacle(driver, call, str(error)) for call in cleared))
            driver.add(e.Paused(str(error)))
            raise
        run = driver.state.run or driver.state.last_run  # one that was paused may still be open
        span.set_attribute("toolrail.status", (run and run.status) or "failed")


async def _take_steps(driver: Driver, step: Step | None, inherited: Run | None) -> None:
    has_tried_deps = False
    while step:
        driver.host.shutdown.check()
        # A factory that fails should do so before Claude is paid, and not only at the first call.
        if isinstance(step, Work) or (needs_deps(step) and not has_tried_deps):
            await driver.prepare_deps()
            has_tried_deps = True
        with contextlib.suppress(TakenOver):  # the next step ends the run
            await _take(driver, step)
        if driver.state.run is None:
            return
        step = _upcoming(driver, inherited)


@contextlib.asynccontextmanager
async def _within_parents_caps(driver: Driver) -> AsyncIterator[None]:
    settings, message = driver.settings, driver.run.message
    if message and (left := message.delegated):
        caps = Limits(
            tokens=max(left["tokens"], 1), usd=None if left["cost"] is None else to_usd(left["cost"])
        )
        driver.settings = replace(settings, limits=delegates.within(settings.limits, caps))
    try:
        yield
    finally:
        driver.settings = settings


async def _take(driver: Driver, step: Step) -> None:
    match step:
        case Begin():
            driver.add(e.RunStarted(new_id("run"), step.message, [*step.calls, *step.unanswered]))
        case Work():
            await running.work(driver, step.calls)
        case Answer():
            driver.add(results.answered(step.calls))
        case Open() if pause := _pause_on_message(driver):
            driver.add(e.HandedOver(reason=pause))
        case Open():
            await _open(driver, step)
        case Ask():
            await asking.ask(driver)
        case Record():
            driver.add(*step.events)
        case _:
            assert_never(step)


def _pause_on_message(driver: Driver) -> str | None:
    """A paused agent's messages go to staff."""
    is_from_user = driver.run.users_message is not None and driver.header.parent is None
    return driver.writer.pauses.on([driver.settings.name]) if is_from_user else None


async def _open(driver: Driver, step: Open) -> None:
    """Claude hears what became of earlier calls, then the message, then how it is to be answered."""
    run, state = driver.run, driver.state
    briefing = None if step.overtaken else await driver.briefing()
    instructions = await routing.route(driver)
    model, _ = routing.tier(driver)
    if run.choice and run.choice["type"] != "none" and not can_force(model, driver.settings.request):
        instructions.append(prompts.must_call(run.choice))
    if run.message and run.message.output and not run.message.output_enforced:
        instructions.append(prompts.answer_as(run.message.output))
    # Whoever cancelled a message knows that, and their next one says what they want.
    is_unanswered = run.message is not None and run.message.handed_back
    has_new_words = run.has_sender or bool(is_unanswered and run.message and run.message.content)
    tools_off = state.abandoned is not None and not has_new_words
    if tools_off or state.abandoned == "halfway":
        instructions.append(prompts.ABANDONED)
    reported = state.unreported.values()
    recap = prompts.recap(state.unheard, has_files=bool(state.unseen), is_unanswered=is_unanswered)
    opened = e.Opened(
        {call.id: repeats.notice(call) for call in reported},
        instructions,
        tools_off=tools_off,
        briefing=None if briefing == state.briefing else briefing,
        recap=recap if state.unheard else None,
        recap_files=bool(state.unseen),
        attached=[call.id for call in reported if call.media],
    )
    driver.add(opened)


def _settle_open_request(driver: Driver) -> None:
    """Nobody read the response, and it may have been billed in full."""
    if request := driver.state.request:
        driver.add(e.Settled(request.request, "The response was not read to its end.", lost=True))


def _leave_in_order(driver: Driver, *, cancelled: bool) -> None:
    """After a cancel by the message's sender, every call has a result and the run is over."""
    _settle_open_request(driver)
    if cancelled and driver.cancel_ends_run:
        run = driver.run
        driver.add(*(recovery.interrupted(c) for c in run.work if c.stage.is_in_hand))
        if run.turn:
            driver.add(results.answered(run.turn))
        driver.add(replace(end(driver.state, "cancelled"), abandoned="cancelled" if run.opened else None))


def _save_what_happened(driver: Driver) -> None:
    """This driver can store nothing more, but the result of a side effect must not be lost with it."""

    def with_secrets(result: e.CallFinished, vault: Vault) -> e.CallFinished:
        vault.unsaved += driver.vault.unsaved
        return replace(result, late=True)

    unsaved = [event for _, _, event in driver.writer.uncommitted if isinstance(event, e.CallFinished)]
    for result in unsaved:
        if result.attempts and driver.state.calls[result.call].may_have_acted:
            driver.host.deliver(driver.header.id, partial(with_secrets, result))
