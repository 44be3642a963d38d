"""Makes a call wait: for a person, or for an obstacle to pass."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from toolrail.core import events as e
from toolrail.core import prompts, signoffs, values
from toolrail.core.backoff import Backoff
from toolrail.core.state import Agreement, Call
from toolrail.core.vocabulary import Gate
from toolrail.driver.calls.arguments import Permit
from toolrail.driver.calls.rules import Broken
from toolrail.driver.driver import Driver
from toolrail.journal.log.codec import new_id
from toolrail.money import from_stored, summary_of

OBSTACLES = Backoff((2, 8, 32, 128, 512))
"""Seconds that an approved call waits after each obstacle. After the last it goes back to the inbox."""
PAUSED_SECONDS = 600
"""Lifting a pause wakes the calls that wait for it. This is for when that is cut short."""
CONFIRMATION_SECONDS = 24 * 3600


def has_agreement(permit: Permit, gate: Gate, broken: Sequence[Broken]) -> bool:
    """A yes binds the tool, its arguments, its quote, and the broken rules with their figures."""
    given = _agreement_to_call(permit, gate)
    if given is None or not all(_goes_no_further(permit, each, given.shown) for each in broken):
        return False
    return not signoffs.missing(_signoffs(broken), given.signed_by)


def _agreement_to_call(permit: Permit, gate: Gate) -> Agreement | None:
    given = permit.call.agreed.get(gate)
    if given is None or (given.digest, given.shown.fingerprint) != (
        permit.checked.digest,
        permit.tool.fingerprint,
    ):
        return None
    if permit.tool.quote is None:
        return given
    # A reviewer has not seen the quote for their own edit, so their yes only covers one for no more money.
    return given if given.quote == permit.quote and not _is_dearer(given.quote, given.shown.quote) else None


def _is_dearer(quote: e.StoredQuote | None, shown: e.StoredQuote | None) -> bool:
    new, old = (from_stored(it) for it in (quote, shown))
    if new is None or old is None:
        return new is not old
    pairs = (new.pays, old.pays), (new.charges, old.charges)
    return any(now and (not then or now.currency != then.currency or now > then) for now, then in pairs)


def _goes_no_further(permit: Permit, broken: Broken, shown: e.ApprovalRequested) -> bool:
    if broken.rule.name not in shown.rules:
        return False
    figure = shown.figures.get(broken.rule.name)
    if isinstance(figure, float) and isinstance(broken.figure, float):
        return broken.figure <= figure
    if shown.digest == permit.checked.digest:
        return figure in (None, broken.figure)
    # The rule does not say how far a reviewer's edit goes, so any number that it raises may go further.
    return not values.is_raised(shown.arguments, permit.checked.redacted)


def _signoffs(broken: Sequence[Broken]) -> list[dict[str, Any]]:
    return [it.signoff for it in broken if it.signoff]


def at_gate(
    driver: Driver, permit: Permit, gate: Gate, broken: Sequence[Broken], *, replaced: Sequence[str] = ()
) -> e.ApprovalRequested:
    """Asks the user to confirm a call, or a reviewer to approve it."""
    call, tool, checked, key, quote = permit
    summary = summary_of(tool.name, checked.redacted, quote)
    earlier = call.agreed[gate].shown.quote if gate in call.agreed and tool.quote else None
    if earlier == quote:
        earlier = None
    if earlier:
        summary = f"{summary}. This has changed from: {from_stored(earlier)}"
    # Whoever has approved these very arguments and this quote need not do so again.
    given = _agreement_to_call(permit, gate)
    is_short = given and signoffs.missing(_signoffs(broken), given.signed_by)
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
        quote=quote,
        earlier_quote=earlier,
        signoffs=_signoffs(broken),
        signed_by=list(given.signed_by) if given and is_short else [],
    )


def causes(broken: Sequence[Broken]) -> str:
    return "; ".join(f"{it.rule.name}: {it.detail}" for it in broken)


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
    summary = summary_of(call.tool, call.arguments, call.quote)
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
        quote=call.quote,
        earlier_quote=None,
        signoffs=waived.signoffs if waived else [],
        signed_by=[],
    )
