"""The guarded path after a call: check the result, cut it to size and redact it."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from toolrail.config import delegates
from toolrail.config.delegates import is_hand_over
from toolrail.core import events as e
from toolrail.core import prompts
from toolrail.core.limits import fair_share
from toolrail.core.state import Call
from toolrail.driver.calls import gates, recovery
from toolrail.driver.calls.arguments import Permit
from toolrail.driver.calls.quotes import Receipted
from toolrail.driver.driver import Driver
from toolrail.driver.replies import routing
from toolrail.errors import JournalError, ToolError, UncertainError
from toolrail.journal.log.children import child_id
from toolrail.logs import log
from toolrail.privacy import scrubbing
from toolrail.privacy.blocks import redact_blocks
from toolrail.privacy.cutting import off_loop_if_large, redact_whole, redact_within, shortened
from toolrail.privacy.marks import Marked, collect_marked
from toolrail.privacy.vault import Vault
from toolrail.tools import RESULT_LIMIT, TURN_LIMIT, InvalidResult, Output, Tool
from toolrail.tools.deferred import Deferred
from toolrail.tools.execution import ToolEnding

WHOLE_LIMIT = 1_000_000
"""Up to so many characters, a result that is cut for Claude is kept whole for rules and `ctx.calls`."""

_CAUSES = {
    "timeout": "timed out",
    "cancelled": "was interrupted",
    "crashed": "failed after it had started",
    "unavailable": "got no answer",
}


async def finish(call: str, tool: Tool, ending: ToolEnding, vault: Vault) -> e.CallFinished:
    """Like `result_of`, but a large result or error is handled in a thread."""
    outcome = ending.error.args if ending.error else ending.value
    return await off_loop_if_large(outcome, partial(result_of, call, tool, ending, vault))


def result_of(
    call: str, tool: Tool, ending: ToolEnding, vault: Vault, *, late: bool = False
) -> e.CallFinished:
    """The event that records how a call ended, with the text that Claude reads."""
    event = partial(e.CallFinished, call, attempts=ending.attempts, latency_ms=ending.latency_ms, late=late)
    if isinstance(ending.value, Receipted):
        finished = _returned(event, tool, ending.value.value, vault)
        receipt = ending.value.stored(vault, tool)
        return replace(finished, receipt=receipt, receipt_failed=receipt is None)
    if ending.kind == "returned":
        return _returned(event, tool, ending.value, vault)

    error = scrubbing.describe(vault, ending.error) if ending.error else None
    # Only a ToolError's text was written for Claude.
    said = (
        scrubbing.scrub_within(vault, ending.error, RESULT_LIMIT)
        if isinstance(ending.error, ToolError)
        else None
    )
    if ending.error and said is None:
        scrubbing.log_failure(vault, f"{tool.name} ({call}) raised.", ending.error)
    if ending.in_doubt:
        cause = _CAUSES[ending.kind]
        return event("unknown", prompts.unknown(tool.name, cause), error=error or f"It {cause}.")
    match ending.kind:
        case "refused":
            uncertain = isinstance(ending.error, UncertainError) and tool.effect != "read"
            return event(
                "error", said if said and said.strip() else prompts.crashed(tool.name), uncertain=uncertain
            )
        case "unavailable":
            return event("unavailable", prompts.unavailable(tool.name, said), error=error)
        case "timeout":
            return event("timeout", prompts.timed_out(tool.name, tool.timeout))
        case "cancelled":
            return event("cancelled", prompts.CANCELLED)
        case "crashed":
            return event("error", prompts.crashed(tool.name), error=error)


def read_at_once(tool: Tool, work: Callable[[], Any]) -> Any:
    """Runs a tool and checks its result straight away, while rows that load lazily still have a session."""
    value = work()
    if inspect.isawaitable(value):
        return _read_when_done(tool, value)
    if isinstance(value, Receipted):
        return value._replace(value=_checked(tool, value.value))
    return value if isinstance(value, Deferred) else _checked(tool, value)


async def _read_when_done(tool: Tool, pending: Awaitable[Any]) -> Any:
    value = await pending
    return await off_loop_if_large(value, partial(read_at_once, tool, lambda: value))


class _Checked(NamedTuple):
    """A result as JSON, or why it breaks its contract, with the values that are marked as personal."""

    output: Output | Exception
    marked: list[Marked]


def _checked(tool: Tool, value: object) -> _Checked:
    with collect_marked() as marked:
        try:
            return _Checked(tool.check_result(value), marked)
        except Exception as error:  # also in a serialiser or a generator of the user's
            return _Checked(error, marked)


def _returned(event: partial[e.CallFinished], tool: Tool, value: object, vault: Vault) -> e.CallFinished:
    output, marked = value if isinstance(value, _Checked) else _checked(tool, value)
    try:
        if isinstance(output, Exception):
            raise output
        text, is_whole = redact_within(vault, output.data, RESULT_LIMIT, marked)
        whole = None if is_whole else redact_whole(vault, output.data, WHOLE_LIMIT, marked)
        media = redact_blocks(vault, output.media)
    except Exception as error:
        cause = (
            scrubbing.scrub_within(vault, error, scrubbing.MAX_ERROR, marked)
            if isinstance(error, InvalidResult)
            else scrubbing.describe(vault, error)
        )
        log.error("%s broke its contract: %s", tool.name, cause)
        text = prompts.bad_result(tool.name, happened=tool.effect != "read")
        return event("invalid_result", text, error=cause)
    is_json = is_whole and not isinstance(output.data, str)
    return event("ok", text, is_error=False, is_json=is_json, blocks=media, whole=whole)


def answered(turn: list[Call]) -> e.Answered:
    """Small results stay whole; the large ones share what they leave."""
    texts = {call.id: call.answer.text for call in turn if call.answer}
    share = fair_share([len(text) for text in texts.values()], TURN_LIMIT)
    return e.Answered({call: shortened(text, share) for call, text in texts.items() if len(text) > share})


def events_of(
    driver: Driver, permit: Permit, ending: ToolEnding, result: e.CallFinished | None
) -> list[e.Event]:
    """What to record of an ending. `result` is given if it has been worked out already."""
    if isinstance(ending.value, Deferred):
        deferred = recovery.deferred(driver, permit.call, ending)
        if delegates.delegate_of(permit.tool):  # it ends when the child's own calls do
            return [replace(deferred, expires_at=None, child=child_id(driver.header.id, permit.tool.name))]
        return [deferred]
    finished = result or result_of(permit.call.id, permit.tool, ending, driver.vault)
    if permit.tool is driver.catalogue.search and finished.outcome == "ok":
        return routing.found(driver, finished, ending.value)
    if (
        is_hand_over(permit.tool)
        and finished.outcome == "ok"
        and not (driver.state.direct or driver.state.staff)
    ):
        return [e.HandedOver(reason=permit.checked.redacted["reason"]), finished]
    if permit.call.agreed and finished.outcome in ("unavailable", "cancelled"):
        return [gates.after_obstacle(driver, permit.call, finished.error or "It was interrupted.")]
    return [finished]


def child_lost_the_journal(tool: Tool, ending: ToolEnding) -> bool:
    """That is no doubt for a person to settle. The call stays as it is, and the next driver resumes it."""
    return bool(delegates.delegate_of(tool)) and isinstance(ending.error, JournalError)
