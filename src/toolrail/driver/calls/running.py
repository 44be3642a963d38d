"""Starts calls, waits for them, and records how they ended."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from toolrail import events
from toolrail.config import delegates
from toolrail.config.delegates import is_hand_over
from toolrail.core import events as e
from toolrail.core import prompts
from toolrail.core.state import Call
from toolrail.display import clean_text
from toolrail.driver import telemetry
from toolrail.driver.calls import admission, claims, quotes, recovery, results
from toolrail.driver.calls.admission import Candidate
from toolrail.driver.calls.arguments import Permit
from toolrail.driver.driver import Driver
from toolrail.tools import Tool
from toolrail.tools.deferred import Deferred
from toolrail.tools.execution import Execution, ToolEnding

SLOW_AFTER = 2.0
CANCEL_PATIENCE = 5.0
"""Seconds that a cancel waits for a side effect. One that takes longer goes on, and its result comes late."""
_SHARED_COMMIT = 0.005  # results that come within this many seconds are stored together


async def work(driver: Driver, calls: list[Call]) -> None:
    """Runs the next write alone, or all the calls before it together."""
    batch: list[Candidate] = []
    for call in calls:
        if not call.is_ready(time.time()):  # mail that was read meanwhile has ended it
            continue
        tool = driver.catalogue.tools.get(call.tool)
        alone = _runs_alone(driver, tool)
        if alone and batch:
            break
        if call.stage.is_held and not call.stage.is_yet_to_start:
            await recovery.wake(driver, call)
            continue
        if call.outcome == "running" and not recovery.may_run_again(driver, call, tool):
            await recovery.give_up(driver, call)
            continue
        verdict = await admission.admit(driver, call, batch)
        if isinstance(verdict, admission.NotYet):
            break
        if not isinstance(verdict, Candidate):
            driver.add(verdict)
            _trace_unstarted(call)
            continue
        batch.append(verdict)
        if alone:
            break
    acts = any(it.tool.effect != "read" for it in batch)
    with driver.host.shutdown.acting() if acts else contextlib.nullcontext():
        await _run_together(driver, batch, acts=acts)
    if any(it.call.stage.waits_for == "result" for it in batch):
        await driver.commit()
        await driver.read_mail()  # a result may have come before its tool returned


def _runs_alone(driver: Driver, tool: Tool | None) -> bool:
    """A write does, and so do a handover and an agent, which gets all that is left of the run's caps.

    So does any side effect that takes the context of `deps` along.
    """
    if not driver.settings.parallel_calls or is_hand_over(tool) or delegates.delegate_of(tool):
        return True
    if tool is None or tool.effect == "read":
        return False
    return tool.effect == "write" or driver.deps().context is not None


def _trace_unstarted(call: Call) -> None:
    with telemetry.call_span(call) as span:
        telemetry.note_call(
            span, call, call.finished or e.CallFinished(call.id, call.outcome, "", is_error=False)
        )


async def _run_together(driver: Driver, batch: list[Candidate], *, acts: bool) -> None:
    executions = {it.call: _execution(driver, it) for it in batch}
    tasks: set[asyncio.Task[list[e.Event]]] = set()
    starts = {it.call: it.call.starts for it in batch}
    try:
        await claims.settle(driver, batch)
        started = [it.permit for it in batch if it.call.starts > starts[it.call]]
        for call in (call for call, before in starts.items() if call.starts == before):
            _trace_unstarted(call)
        if driver.must_stop:  # that commit may have brought the news, and only what was agreed to goes on
            stopped = [permit.call for permit in started if not (permit.call.agreed or starts[permit.call])]
            driver.add(*(e.CallFinished(call.id, "cancelled", prompts.CANCELLED) for call in stopped))
        started = [permit for permit in started if permit.call.stage.is_in_hand]
        tasks = {asyncio.create_task(_execute(driver, p, executions[p.call])) for p in started}
        while tasks:
            done, tasks = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            if tasks:
                more, tasks = await asyncio.wait(tasks, timeout=_SHARED_COMMIT)
                done |= more
            for task in done:
                driver.add(*(event for event in task.result() if _is_awaited(driver, event)))
            if tasks or acts:
                await driver.commit()
    except BaseException as error:
        for_good = isinstance(error, asyncio.CancelledError) and driver.cancel_ends_run
        driver.cancelled = for_good
        if acts and tasks and isinstance(error, asyncio.CancelledError):
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.wait(tasks, timeout=CANCEL_PATIENCE)
        for task in tasks:
            task.cancel()
        for it in batch:
            if it.call.outcome == "running" and it.call.starts > starts[it.call]:
                _stop(driver, it.permit, executions[it.call], for_good=for_good)
        raise


def _is_awaited(driver: Driver, event: e.Event) -> bool:
    """False if the call's result came by mail while its tool was still running."""
    return not isinstance(event, e.Move) or driver.state.calls[event.call].stage.is_in_hand


def _stop(driver: Driver, permit: Permit, execution: Execution, *, for_good: bool) -> None:
    """If the run is to be resumed, what may safely run again is left as it is."""
    ending = execution.stop("cancelled")
    if results.child_lost_the_journal(permit.tool, ending):
        return
    _remember(permit.call, execution)
    if for_good and ending.kind == "cancelled" and ending.in_doubt and delegates.delegate_of(permit.tool):
        # Only the child's own calls can be in doubt. It stops at its next step, and says what it has done.
        ending = ending._replace(kind="returned", value=Deferred("The agent was told to stop."))
    if ending.kind != "cancelled" or permit.tool.effect == "write" or for_good:
        driver.add(*results.events_of(driver, permit, ending, None))


def _execution(driver: Driver, candidate: Candidate) -> Execution:
    call, tool = candidate.call, candidate.tool
    loop = asyncio.get_running_loop()

    def show(text: str) -> None:
        if call.outcome == "running":
            driver.listeners.emit(events.Progress(call.id, tool.name, driver.vault.mask(text)))

    def progress(text: str) -> None:
        if driver.listeners:
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(show, clean_text(str(text)))

    def late(ending: ToolEnding) -> None:
        if not isinstance(ending.value, Deferred):  # which leaves it in doubt until the result comes
            driver.host.deliver(
                driver.header.id, partial(results.result_of, call.id, tool, ending, late=True)
            )

    async def prepare() -> Callable[[], Any]:
        await driver.prepare_deps()
        ctx = driver.context(call, progress=progress)
        work = quotes.receipted(tool, ctx, candidate.checked.arguments, loop)
        if tool.effect != "read" and (context := driver.deps().take()):
            return context.left_after(partial(results.read_at_once, tool, work), is_async=tool.is_async)
        return work

    return Execution(tool, prepare, in_doubt=call.may_have_acted, on_late=late)


async def _execute(driver: Driver, permit: Permit, execution: Execution) -> list[e.Event]:
    call, tool = permit.call, permit.tool
    slow = events.CallSlow(call.id, tool.name, tool.slow_message or f"Still working on {tool.name}…")
    timer = asyncio.get_running_loop().call_later(SLOW_AFTER, driver.listeners.emit, slow)
    with telemetry.call_span(call) as span:
        try:
            if delegates.delegate_of(tool):
                delegates.ask_child.set(partial(_ask_child, driver, call))
            ending = await execution.run()
            if ending.error and results.child_lost_the_journal(tool, ending):
                raise ending.error
            _remember(call, execution)
            is_deferred = isinstance(ending.value, Deferred)
            finished = None if is_deferred else await results.finish(call.id, tool, ending, driver.vault)
            new = results.events_of(driver, permit, ending, finished)
        finally:
            timer.cancel()
        if isinstance(new[-1], e.CallFinished):
            telemetry.note_call(span, call, new[-1])
    return new


async def _ask_child(driver: Driver, call: Call) -> Deferred:
    """The child's answer always comes by mail, also when it is there at once."""
    return Deferred(await driver.host.ask_child(driver, call))


def _remember(call: Call, execution: Execution) -> None:
    if execution.attempt:
        recovery.abandoned[call.id] = execution.attempt
