"""Calls that end after their run: a deferred one that times out, and one in doubt that `verify` settles."""

import time
import weakref
from dataclasses import replace
from typing import Any

from toolrail.core import events as e
from toolrail.core import prompts
from toolrail.core.state import Call
from toolrail.driver import arguments, results
from toolrail.driver.driver import Driver
from toolrail.errors import ToolError, TransientError
from toolrail.logs import log
from toolrail.privacy import scrubbing
from toolrail.rules import amounts
from toolrail.tools import InvalidResult, Output, Tool, to_json
from toolrail.tools.deferred import Deferred
from toolrail.tools.execution import Attempt, ToolEnding, ask

PAUSES = (10, 60, 300, 1800, 7200)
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
    else:
        pauses = PAUSES[call.verifications - 1 :]
        driver.add(e.VerifyPlanned(call.id, time.time() + pauses[0] if pauses else None))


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
        checked = arguments.of_call(driver.scene, tool, call)
    except Exception:  # the tool has changed since
        return None
    if checked.digest != call.digests[-1]:
        return None
    await driver.commit()
    try:
        found = await ask(
            tool.verify, driver.scene.context(call), checked.arguments.values, seconds=tool.timeout
        )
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
    ending = ToolEnding("returned", found, None, in_doubt=False, attempts=1, latency_ms=0)
    finished = await results.finish(call.id, tool, ending, driver.vault)
    return None if finished.is_error else replace(finished, outcome="happened", latency_ms=None)


def _has_result(tool: Tool) -> bool:
    return tool.output_schema != {"type": "null"}


def _is_evidence(tool: Tool, found: Any) -> bool:
    """Only what could be the tool's own result is. A search that finds nothing gives something empty."""
    if found is None:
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
    return not data or not str(data).strip() or amounts.exact(data) == 0
