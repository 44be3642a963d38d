"""Turns the way in which a tool ended into the events that record it."""

from dataclasses import replace

from toolrail.config import delegates
from toolrail.config.handover import is_hand_over
from toolrail.core import events as e
from toolrail.driver import later, results, routing, waiting
from toolrail.driver.arguments import Permit
from toolrail.driver.driver import Driver
from toolrail.errors import JournalError
from toolrail.journal.children import child_id
from toolrail.tools import Tool
from toolrail.tools.deferred import Deferred
from toolrail.tools.execution import ToolEnding


def events_of(
    driver: Driver, permit: Permit, ending: ToolEnding, finished: e.CallFinished | None
) -> list[e.Event]:
    """What to record of an ending. `finished` is its result, if that has been worked out already."""
    if isinstance(ending.value, Deferred):
        deferred = later.deferred(driver, permit.call, ending)
        if delegates.delegate_of(permit.tool):  # it ends when the child's own calls do
            return [replace(deferred, expires_at=None, child=child_id(driver.conversation, permit.tool.name))]
        return [deferred]
    finished = finished or results.finished(permit.call.id, permit.tool, ending, driver.vault)
    if permit.tool is driver.catalogue.search and finished.outcome == "ok":
        return routing.found(driver, finished, ending.value)
    if (
        is_hand_over(permit.tool)
        and finished.outcome == "ok"
        and not (driver.state.direct or driver.state.staff)
    ):
        return [e.HandedOver(reason=permit.checked.redacted["reason"]), finished]
    if permit.call.agreed and finished.outcome in ("unavailable", "cancelled"):
        return [waiting.after_obstacle(driver, permit.call, finished.error or "It was interrupted.")]
    return [finished]


def child_lost_the_journal(tool: Tool, ending: ToolEnding) -> bool:
    """That is no doubt for a person to settle. The call stays as it is, and the next driver resumes it."""
    return bool(delegates.delegate_of(tool)) and isinstance(ending.error, JournalError)
