"""Turns what others posted to a conversation into its events.

Only the driver appends events. Messages, decisions and late results wait in a mailbox, and by the time
they are read the conversation may have moved on.
"""

from dataclasses import replace

from toolrail.core import events as e
from toolrail.core import prompts, receipts
from toolrail.core.lifecycle import STAGES
from toolrail.core.state import Call, State


def accept(state: State, posted: e.Event) -> e.Event | None:
    """The event to record for a piece of mail, or None if it says nothing new."""
    match posted:
        case e.Received():
            return None if state.received(posted.message) else posted
        case e.Decided(decision="happened" | "not_happened") if state.calls[posted.call].reviews:
            return _second_opinion(state.calls[posted.call], posted, happened=posted.decision == "happened")
        case e.Decided() | e.Signed():
            call = state.calls[posted.call]
            is_awaited = call.stage.is_at_gate and call.approval and call.approval.approval == posted.approval
            return posted if is_awaited else None
        case e.CallFinished():
            if posted.call not in state.calls:
                return None
            call = state.calls[posted.call]
            is_restored = posted.outcome == "unknown" and call.stage.is_yet_to_start
            if is_restored or call.stage.waits_for in ("tool", "result"):
                return posted
            if posted.outcome == "unknown" or not call.reviews:
                return None
            return _second_opinion(call, posted, happened=STAGES[posted.outcome].is_done)
        case e.CallDeferred():  # a child says how far it has come
            call = state.calls[posted.call]
            is_awaited = call.stage.waits_for == "result"
            return replace(call.deferred, text=posted.text) if is_awaited and call.deferred else None
        case e.Postponed():  # someone asks for a call that met an obstacle to be tried again now
            call = state.calls[posted.call]
            return posted if call.obstacle and call.outcome == posted.outcome else None
        case e.StaffSaid():
            return None if posted.message in state.staff_messages else posted
        case e.HandedOver():
            return None if state.staff and state.staff.by == posted.by else posted
        case e.HandedBack() if state.staff:
            # A message that is still open gets its own run, in which Claude reads the others too.
            is_asked = any(it.message not in state.answered_by_staff for it in state.open_messages)
            return posted if state.unanswered and not is_asked else replace(posted, message=None)
        case e.HandedBack():
            return None
        case e.ChildReported():
            return None if state.children.get(posted.child) == posted else posted
        case _:
            return posted


def subject(posted: e.Event) -> str | None:
    """The id of the message or the call that a piece of mail is about."""
    if isinstance(posted, e.Received):
        return posted.message
    return posted.call if isinstance(posted, e.Move | e.Signed) else None


def _second_opinion(call: Call, posted: e.Decided | e.CallFinished, *, happened: bool) -> e.Event | None:
    """The first word on an unknown outcome settles it. One that disagrees, also on the money, reopens it."""
    if call.stage.is_in_doubt:
        return posted
    receipt = posted.receipt if isinstance(posted, e.CallFinished) else None
    if happened == call.stage.is_done and not (receipt and receipts.differs(receipt, call.receipt)):
        return None
    late = posted if isinstance(posted, e.CallFinished) else call.finished
    assert late is not None
    return e.CallFinished(
        call.id,
        "unknown",
        prompts.unknown(call.tool, "gave a late result that contradicts a person's finding"),
        error=f"A late result contradicts the reviewer. The tool ended with '{late.outcome}': {late.text}",
        attempts=late.attempts,
        latency_ms=late.latency_ms,
        late=True,
        receipt=late.receipt,
    )
