"""Keeps a side effect from being asked for twice."""

from itertools import dropwhile
from typing import Any

from toolrail.core import events as e
from toolrail.core import prompts
from toolrail.core.state import Call, Run, State


def is_blocked(state: State, tool: str) -> bool:
    return any(call.tool == tool and call.stage.is_in_doubt for call in state.held.values())


def twin(state: State, call: Call, digest: str) -> Call | None:
    """An earlier call with the same arguments that still stands: one of this run, or one that is held."""
    held = (other for other in state.held.values() if digest in other.digests)
    earlier = next(held, None) or call.run.by_digest.get(digest)
    if earlier is None:
        return None
    # Only the user can ask again for what expired; Claude alone would renew it for ever.
    is_renewal = earlier.outcome == "expired" and call.run.message is None
    return earlier if earlier.stage.stands or is_renewal else None


def key_of_failed_repeat(call: Call, digest: str) -> str | None:
    """A repeat that failed does not undo the first call, so another try needs that call's key too."""
    failed = call.run.by_digest.get(digest)
    return failed.first_key if failed else None


def may_be_undone(earlier: Call, call: Call) -> bool:
    """Whether another side effect came between a call that was carried out and its repeat."""
    if not earlier.stage.is_done or earlier.edited:
        return False
    calls = [*call.run.earlier_calls, *call.run.calls]
    between = dropwhile(lambda other: other is not earlier, calls)
    return any(it is not earlier and it.may_have_acted and it.stage.acted != "no" for it in between)


def replaced_by(state: State, call: Call) -> list[Call]:
    """The open confirmations that a changed request in a later message of the user's takes the place of."""
    asked_in = call.run.users_message
    if asked_in is None or state.direct:
        return []
    earlier = (it for it in state.held.values() if it.tool == call.tool and it.run.users_message != asked_in)
    return [it for it in earlier if it.stage.waits_for == "confirmation" and not _is_repeated(it, call.run)]


def _is_repeated(earlier: Call, run: Run) -> bool:
    return any(call.finished and call.finished.same_as == earlier.id for call in run.calls)


def duplicate(earlier: Call, call: Call, arguments: Any) -> e.CallFinished:
    """Answers a call with the outcome of its twin."""
    text = outcome_text(earlier)
    if not earlier.stage.is_open:
        edited = earlier.arguments if earlier.edited else None
        text = prompts.repeat_of(text, edited=edited, stale=may_be_undone(earlier, call))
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
    if call.outcome == "declined":
        return prompts.USER_DECLINED
    if call.outcome == "replaced":
        return prompts.REPLACED
    if call.outcome == "expired":
        return prompts.expired()
    if call.finished:
        return call.finished.text
    if call.deferred:
        return call.deferred.text
    assert call.approval is not None
    return call.approval.text


def notice(call: Call) -> str:
    text = outcome_text(call)
    return prompts.notice(
        call.tool, call.arguments, call.outcome, text, approved=call.is_approved, edited=call.edited
    )
