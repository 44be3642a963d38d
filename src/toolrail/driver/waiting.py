"""Makes a call wait: for a person, or for an obstacle to pass."""

import time
from dataclasses import replace

from toolrail.core import events as e
from toolrail.core import prompts
from toolrail.core.state import Call
from toolrail.driver.arguments import Checked
from toolrail.driver.driver import Driver
from toolrail.journal.codec import new_id
from toolrail.privacy import scrubbing
from toolrail.tools import Tool, cap

PAUSES = (2, 8, 32, 128, 512)
"""Seconds that an approved call waits after each obstacle. After the last it goes back to the inbox."""
MAX_SUMMARY = 2_000


def for_reviewer(
    driver: Driver, call: Call, tool: Tool, checked: Checked, *, cause: str | None, key: str | None
) -> e.ApprovalRequested:
    id = new_id("apr")
    summary = cap(scrubbing.scrub(driver.vault, tool.summarise(checked.arguments)), MAX_SUMMARY)
    return e.ApprovalRequested(
        call.id,
        id,
        checked.redacted,
        checked.digest,
        tool.fingerprint,
        summary,
        expires_at=time.time() + driver.settings.approval_seconds,
        text=prompts.pending(id, summary),
        cause=cause,
        key=key,
    )


def after_obstacle(driver: Driver, call: Call, cause: str) -> e.Postponed | e.ApprovalRequested:
    """For an approved call that cannot run just now."""
    if call.setbacks < len(PAUSES):
        return e.Postponed(call.id, time.time() + PAUSES[call.setbacks], cause)
    return back_to_inbox(driver, call, f"It was approved, but could not be run. {cause}")


def back_to_inbox(driver: Driver, call: Call, cause: str) -> e.ApprovalRequested:
    """Asks for approval again. It runs none of the application's code, which may be what is failing."""
    assert call.approval is not None
    id = new_id("apr")
    summary = f"{call.tool}, with a reviewer's arguments" if call.edited else call.approval.summary
    return replace(
        call.approval,
        approval=id,
        arguments=call.arguments,
        digest=call.digests[-1],
        summary=summary,
        expires_at=time.time() + driver.settings.approval_seconds,
        text=prompts.pending(id, summary),
        cause=cause,
    )
