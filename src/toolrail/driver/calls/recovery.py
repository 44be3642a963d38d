"""Calls that do not end in their run: those that a crash cut short, deferred ones, and those in doubt."""

import os
import socket
import time
import weakref
from dataclasses import replace
from typing import Any

from toolrail.config.delegates import delegate_of
from toolrail.core import events as e
from toolrail.core import prompts, values
from toolrail.core.backoff import LOOK_AGAIN, Backoff
from toolrail.core.state import Call
from toolrail.driver.calls import arguments, quotes, results
from toolrail.driver.driver import Driver
from toolrail.errors import ToolError, TransientError
from toolrail.logs import log
from toolrail.privacy import scrubbing
from toolrail.tools import InvalidResult, Output, Tool, to_json
from toolrail.tools.deferred import Deferred
from toolrail.tools.execution import Attempt, ToolEnding, ask
from toolrail.tools.failures import returned_error

MAX_STARTS = 3
"""A call that keeps taking its process down is given up."""
_LATE_GRACE = 1.0  # for a displaced driver to post its result


def may_run_again(driver: Driver, call: Call, tool: Tool | None) -> bool:
    """In a run that must stop, only what a person agreed to may, and an agent, which then stops too."""
    assert call.started is not None
    if tool is None or (driver.must_stop and not (call.agreed or delegate_of(tool))):
        return False
    return tool.effect == call.started.effect != "write" and call.starts < MAX_STARTS


async def give_up(driver: Driver, call: Call) -> None:
    """For a call that another driver started and that must not be started again."""
    assert call.started is not None
    if call.may_have_acted and not _is_dead(driver, call.started):

        async def has_result() -> bool:
            driver.host.shutdown.check()
            await driver.read_mail()
            return call.outcome != "running"

        await LOOK_AGAIN.until(has_result, call.started.deadline + _LATE_GRACE - time.time())
    if call.outcome == "running":
        driver.add(interrupted(call))


def this_process() -> str:
    return f"{os.getpid()}@{socket.gethostname()}"


def _is_dead(driver: Driver, started: e.CallStarted) -> bool:
    """Whether the driver that started a call is known to be gone. Getting its file lock proves that.
    Getting its advisory lock does not, since a restart of the server frees it too."""
    if not (started.locked and driver.host.locks.die_with_process):
        return False
    if not driver.store.is_postgres or started.process == this_process():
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
        text = prompts.unknown(call.tool, "was interrupted")
        return e.CallFinished(
            call.id, "unknown", text, error="Its process stopped before it had a result.", attempts=1
        )
    return e.CallFinished(call.id, "cancelled", prompts.CANCELLED)


VERIFY_AGAIN = Backoff((10, 60, 300, 1800, 7200))
"""Seconds after each time that `verify` could not tell. After the last, only a person can settle it."""
MAX_NOTE = 10_000

abandoned: weakref.WeakValueDictionary[str, Attempt] = weakref.WeakValueDictionary()
"""The attempts that this process has stopped waiting for, by their call's id."""


def deferred(driver: Driver, call: Call, ending: ToolEnding) -> e.CallDeferred:
    promise: Deferred = ending.value
    text = prompts.deferred(scrubbing.scrub_within(driver.vault, promise.note, MAX_NOTE))
    return e.CallDeferred(call.id, text, time.time() + promise.seconds, ending.attempts, ending.latency_ms)


async def wake(driver: Driver, call: Call) -> None:
    """Works on a deferred call, or one in doubt, whose time has come."""
    tool = driver.catalogue.tools.get(call.tool)
    if not call.stage.is_in_doubt:
        await driver.read_mail()
        if call.stage.waits_for == "result":
            driver.add(_timed_out(call))
    elif tool and tool.verify is None:
        driver.add(e.VerifyPlanned(call.id, None))
    elif tool and (finding := await _verify(driver, call, tool)):
        driver.add(replace(finding, by="verify", attempts=1))
    elif VERIFY_AGAIN.has_step_after(call.verifications):
        driver.add(e.VerifyPlanned(call.id, time.time() + VERIFY_AGAIN.after(call.verifications)))
    else:
        driver.add(e.VerifyPlanned(call.id, None))


def _timed_out(call: Call) -> e.CallFinished:
    if not call.may_have_acted:
        return e.CallFinished(call.id, "timeout", prompts.no_result(call.tool))
    text = prompts.unknown(call.tool, "started, but never reported back")
    return e.CallFinished(call.id, "unknown", text, error="Its result did not come in time.")


async def _verify(driver: Driver, call: Call, tool: Tool) -> e.CallFinished | None:
    """Asks the other system. None if that does not tell."""
    assert tool.verify is not None
    if (attempt := abandoned.get(call.id)) and attempt.result is None:
        return None
    try:
        checked = arguments.of_call(driver, tool, call)
    except Exception:  # the tool has changed since
        return None
    if call.digests and checked.digest != call.digests[-1]:
        return None
    await driver.commit()
    try:
        found = await ask(tool.verify, driver.context(call), checked.arguments.values, seconds=tool.timeout)
        is_evidence = await ask(_is_evidence, tool, found, seconds=tool.timeout)  # a lazy query runs only now
    except Exception as error:
        if isinstance(error, ToolError) and not isinstance(error, TransientError):
            said = scrubbing.scrub_within(driver.vault, error, MAX_NOTE)
            return e.CallFinished(call.id, "not_happened", prompts.verified_not_happened(said))
        scrubbing.log_failure(driver.vault, f"verify of {tool.name} ({call.id}) raised.", error)
        return None
    if not is_evidence:
        return None
    if not _has_result(tool):
        return e.CallFinished(call.id, "happened", prompts.VERIFIED, is_error=False)
    found = await quotes.with_receipt(tool, driver.context(call), checked.arguments, found)
    ending = ToolEnding("returned", found, None, in_doubt=False, attempts=1, latency_ms=0)
    finished = await results.finish(call.id, tool, ending, driver.vault)
    return None if finished.is_error else replace(finished, outcome="happened", latency_ms=None)


def _has_result(tool: Tool) -> bool:
    return tool.output_schema != {"type": "null"}


def _is_evidence(tool: Tool, found: Any) -> bool:
    """Only what could be the tool's own result is. A search that finds nothing gives something empty."""
    if found is None or returned_error(found, tool.errors, acts=True):
        return False
    try:
        output = tool.check_result(found) if _has_result(tool) else Output(to_json(found))
    except InvalidResult:
        log.warning("verify of %s gave a %s, which does not fit its result.", tool.name, type(found).__name__)
        return False
    return bool(output.media) or not _is_empty(output.data)


def _is_empty(data: Any) -> bool:
    """True also for a row with a count of 0, or a sum of "0.00"."""
    if isinstance(data, dict | list):
        return all(map(_is_empty, data.values() if isinstance(data, dict) else data))
    return not data or not str(data).strip() or values.exact(data) == 0
