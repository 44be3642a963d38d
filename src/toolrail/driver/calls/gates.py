"""Makes a call wait: for a person, or for an obstacle to pass."""

import time
from collections.abc import Sequence
from dataclasses import replace

from toolrail.core import events as e
from toolrail.core import prompts
from toolrail.core.backoff import Backoff
from toolrail.core.state import Call
from toolrail.core.vocabulary import Gate
from toolrail.driver.calls.arguments import Permit
from toolrail.driver.calls.rules import Broken
from toolrail.driver.driver import Driver
from toolrail.journal.log import approvals
from toolrail.journal.log.codec import new_id
from toolrail.privacy import scrubbing

OBSTACLES = Backoff((2, 8, 32, 128, 512))
"""Seconds that an approved call waits after each obstacle. After the last it goes back to the inbox."""
MAX_SUMMARY = 2_000
CONFIRMATION_SECONDS = 24 * 3600


def at_gate(
    driver: Driver, permit: Permit, gate: Gate, broken: Sequence[Broken], *, replaced: Sequence[str] = ()
) -> e.ApprovalRequested:
    """Asks the user to confirm a call, or a reviewer to approve it."""
    call, tool, checked, key = permit
    summary = scrubbing.scrub_within(driver.vault, tool.summarise(checked.arguments), MAX_SUMMARY)
    seconds = driver.settings.approval_seconds
    if gate == "confirmation":
        id, seconds = new_id("cnf"), min(seconds, CONFIRMATION_SECONDS)
        text = prompts.to_confirm(id, summary, list(replaced))
    else:
        id = new_id("apr")
        text = prompts.pending(id, summary)
    return e.ApprovalRequested(
        *(call.id, id, checked.redacted, checked.digest, tool.fingerprint, summary),
        expires_at=time.time() + seconds,
        text=text,
        cause=causes(broken) or None,
        key=key,
        gate=gate,
        rules=[it.rule.name for it in broken],
        figures={it.rule.name: it.figure for it in broken},
    )


def causes(broken: Sequence[Broken]) -> str:
    return "; ".join(f"{it.rule.name}: {it.detail}" for it in broken)


async def withdraw(driver: Driver, calls: Sequence[Call]) -> list[str]:
    """Closes these calls' confirmations, and returns the ids of those that their user had not answered."""
    asked = {call.approval.approval: call for call in calls if call.approval}
    if asked:
        await driver.commit(lambda connection: approvals.replace(connection, driver.header.id, asked))
        await driver.read_mail()
    return [id for id, call in asked.items() if call.outcome == "replaced"]


def after_obstacle(driver: Driver, call: Call, cause: str) -> e.Postponed | e.ApprovalRequested:
    """For an approved call that cannot run just now."""
    if OBSTACLES.has_step_after(call.setbacks + 1):
        return e.Postponed(call.id, time.time() + OBSTACLES.after(call.setbacks + 1), cause, call.cleared_as)
    return back_to_inbox(driver, call, f"It was {call.cleared_as}, but could not be run. {cause}")


def back_to_inbox(driver: Driver, call: Call, cause: str) -> e.ApprovalRequested:
    """Asks for approval again. It runs none of the application's code, which may be what is failing."""
    assert call.approval is not None
    id = new_id("apr")
    waived = call.agreed["approval"].shown if call.is_approved else None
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
        gate="approval",
        rules=waived.rules if waived else [],
        figures=waived.figures if waived else {},
    )
