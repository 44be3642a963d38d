"""Starts calls, waits for them, and records how they ended."""

import asyncio
import contextlib
import os
import socket
import time
from functools import partial

import sqlalchemy as sa

from toolrail import events
from toolrail.core import events as e
from toolrail.core import words
from toolrail.core.state import Call
from toolrail.journal import accounts
from toolrail.runtime import admission, outcomes, routes, telemetry
from toolrail.runtime.admission import Permit
from toolrail.runtime.conversation import Conversation
from toolrail.tools import Tool, clean_text
from toolrail.tools.execution import Ending, Execution

SLOW_AFTER = 2.0
MAX_STARTS = 3
"""A call that keeps taking its process down is given up."""
_SHARED_COMMIT = 0.005  # results that come within this many seconds are stored together
_LATE_GRACE = 1.0  # for a displaced driver to post its result


async def work(conversation: Conversation, calls: list[Call]) -> None:
    """Runs the next write alone, or all the calls before it together."""
    batch: list[Permit] = []
    for call in calls:
        tool = conversation.catalogue.tools.get(call.tool)
        alone = tool is not None and tool.effect == "write"
        if alone and batch:
            break
        if call.outcome == "running" and not _may_run_again(call, tool):
            await _give_up(conversation, call)
            continue
        verdict = await admission.admit(conversation, call, batch)
        if verdict is None:
            break
        if not isinstance(verdict, Permit):
            _record_unstarted(conversation, call, verdict)
            continue
        batch.append(verdict)
        if alone:
            break
    acts = any(permit.tool.effect != "read" for permit in batch)
    with conversation.shutdown.acting() if acts else contextlib.nullcontext():
        await _run_together(conversation, batch, acts=acts)


def _may_run_again(call: Call, tool: Tool | None) -> bool:
    assert call.started is not None
    return tool is not None and tool.effect == call.started.effect != "write" and call.starts < MAX_STARTS


def _record_unstarted(
    conversation: Conversation, call: Call, event: e.CallFinished | e.ApprovalRequested
) -> None:
    with telemetry.call_span(call) as span:
        conversation.add(event)
        telemetry.note_call(
            span, call, call.finished or e.CallFinished(call.id, call.outcome, "", is_error=False)
        )


async def _give_up(conversation: Conversation, call: Call) -> None:
    """For a call that another driver started and that must not be started again."""
    assert call.started is not None
    if call.may_have_acted and not _is_dead(conversation, call.started):
        while call.outcome == "running" and time.time() < call.started.deadline + _LATE_GRACE:
            conversation.shutdown.check()
            await asyncio.sleep(0.2)
            await conversation.read_mail()
    if call.outcome == "running":
        conversation.add(interrupted(call))


def _process() -> str:
    return f"{os.getpid()}@{socket.gethostname()}"


def _is_dead(conversation: Conversation, started: e.CallStarted) -> bool:
    """Whether the driver that started a call is known to be gone. Getting its file lock proves that.
    Getting its advisory lock does not, since a restart of the server frees it too."""
    if not (started.locked and conversation.locked):
        return False
    if not conversation.session.database.postgres or started.process == _process():
        return True
    pid, _, host = (started.process or "").partition("@")
    if host == socket.gethostname():
        try:
            os.kill(int(pid), 0)
        except OSError as error:
            return isinstance(error, ProcessLookupError)
    return False


def interrupted(call: Call) -> e.CallFinished:
    if call.may_have_acted:
        text = words.unknown(call.tool, "was interrupted")
        return e.CallFinished(
            call.id, "unknown", text, error="Its process stopped before it had a result.", attempts=1
        )
    return e.CallFinished(call.id, "cancelled", words.CANCELLED)


async def _run_together(conversation: Conversation, batch: list[Permit], *, acts: bool) -> None:
    executions = {permit.call: _execution(conversation, permit) for permit in batch}
    tasks: set[asyncio.Task[list[e.Event]]] = set()
    starts = {permit.call: permit.call.starts for permit in batch}
    try:
        for permit in batch:
            await _start(conversation, permit)
        started = [permit for permit in batch if permit.call.starts > starts[permit.call]]
        if started:
            await conversation.commit()
        tasks = {asyncio.create_task(_execute(conversation, p, executions[p.call])) for p in started}
        while tasks:
            done, tasks = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            if tasks:
                more, tasks = await asyncio.wait(tasks, timeout=_SHARED_COMMIT)
                done |= more
            for task in done:
                conversation.add(*task.result())
            if tasks or acts:
                await conversation.commit()
    except BaseException as error:
        for_good = isinstance(error, asyncio.CancelledError) and conversation.cancel_ends_run
        for task in tasks:
            task.cancel()
        for permit in batch:
            if permit.call.outcome == "running" and permit.call.starts > starts[permit.call]:
                _stop(conversation, permit, executions[permit.call], for_good=for_good)
        raise


def _stop(conversation: Conversation, permit: Permit, execution: Execution, *, for_good: bool) -> None:
    """If the run is to be resumed, what may safely run again is left as it is."""
    ending = execution.stop("cancelled")
    if ending.kind != "cancelled" or permit.tool.effect == "write" or for_good:
        conversation.add(*_events(conversation, permit, ending))


async def _start(conversation: Conversation, permit: Permit) -> None:
    """Takes a rate-limit slot in the transaction that records the start."""
    call, tool, checked = permit

    def started(now: float) -> e.CallStarted:
        return e.CallStarted(
            call.id,
            checked.redacted,
            checked.digest,
            tool.effect,
            deadline=round(now + tool.timeout, 3),
            locked=conversation.locked,
            process=None if tool.effect == "read" else _process(),
            rated=tool.rate is not None,
        )

    def claim(connection: sa.Connection) -> e.Event:
        assert tool.rate is not None
        now = time.time()
        account = conversation.session.header.account
        free_at = accounts.next_slot(connection, account, tool.name, tool.rate.count, tool.rate.seconds, now)
        if free_at <= now:
            return started(time.time())
        if call.outcome == "approved":
            return e.Postponed(call.id, free_at)
        text = words.rate_limited(tool.name, str(tool.rate), free_at - now)
        return e.CallFinished(call.id, "rate_limited", text, arguments=checked.redacted)

    if tool.rate is None or call.outcome == "running":
        conversation.add(started(time.time()))
    else:
        await conversation.commit(claim)


def _execution(conversation: Conversation, permit: Permit) -> Execution:
    call, tool, checked = permit
    loop = asyncio.get_running_loop()

    def show(text: str) -> None:
        if call.outcome == "running":
            conversation.listeners.emit(events.Progress(call.id, tool.name, conversation.vault.mask(text)))

    def progress(text: str) -> None:
        if conversation.listeners:
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(show, clean_text(str(text)))

    def late(ending: Ending) -> None:
        conversation.deliver(partial(outcomes.finished, call.id, tool, ending, late=True))

    bound = tool.bind(admission.context(conversation, call, progress=progress), checked.arguments)
    return Execution(tool, bound, in_doubt=call.may_have_acted, on_late=late)


async def _execute(conversation: Conversation, permit: Permit, execution: Execution) -> list[e.Event]:
    call, tool, _ = permit
    slow = events.CallSlow(call.id, tool.name, tool.slow_message or f"Still working on {tool.name}…")
    timer = asyncio.get_running_loop().call_later(SLOW_AFTER, conversation.listeners.emit, slow)
    with telemetry.call_span(call) as span:
        try:
            new = _events(conversation, permit, await execution.run())
        finally:
            timer.cancel()
        assert isinstance(new[-1], e.CallFinished)
        telemetry.note_call(span, call, new[-1])
    return new


def _events(conversation: Conversation, permit: Permit, ending: Ending) -> list[e.Event]:
    finished = outcomes.finished(permit.call.id, permit.tool, ending, conversation.vault)
    if permit.tool is conversation.catalogue.search and finished.outcome == "ok":
        return routes.found(conversation, finished, ending.value)
    return [finished]
