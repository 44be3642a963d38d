"""Keeps a side effect from being asked for twice."""

from typing import Any

from toolrail.core import events as e
from toolrail.core import prompts
from toolrail.core.state import Call, State


def is_blocked(state: State, tool: str) -> bool:
    return any(call.tool == tool and call.stage.is_in_doubt for call in state.held.values())


def repeat(state: State, call: Call, digest: str, arguments: Any) -> e.CallFinished | None:
    """The answer to a call that is the same as one of this run, or as one that awaits approval."""
    held = (other for other in state.held.values() if digest in other.digests)
    earlier = next(held, None) or call.run.by_digest.get(digest)
    if earlier is None:
        return None
    # Only the user can ask again for what expired; Claude alone would renew it for ever.
    if not earlier.stage.stands and not (earlier.outcome == "expired" and call.run.message is None):
        return None
    text = outcome_text(earlier)
    if not earlier.stage.is_open:
        text = prompts.repeat_of(text, edited=earlier.arguments if earlier.edited else None)
    failed = not (earlier.stage.is_open or earlier.stage.succeeded)
    return e.CallFinished(
        call.id, "duplicate", text, is_error=failed, arguments=arguments, same_as=earlier.id
    )


def outcome_text(call: Call) -> str:
    """Where the call stands now, in words for Claude."""
    if call.resolution and call.outcome in ("happened", "not_happened"):
        return prompts.resolved(happened=call.outcome == "happened", note=call.resolution.reason)
    if call.decision and call.outcome == "denied":
        return prompts.declined(call.decision.reason)
    if call.outcome == "expired":
        return prompts.expired()
    if call.finished:
        return call.finished.text
    assert call.approval is not None
    return call.approval.text


def notice(call: Call) -> str:
    approved = call.decision is not None and call.decision.decision == "approved"
    text = outcome_text(call)
    return prompts.notice(
        call.tool, call.arguments, call.outcome, text, approved=approved, edited=call.edited
    )
