"""Turns stored events into the public ones, for a driver and for whoever follows it from afar."""

from collections.abc import Iterator

from toolrail import events
from toolrail.core import events as e
from toolrail.core.lifecycle import STAGES
from toolrail.core.state import Header, State
from toolrail.privacy.vault import Vault
from toolrail.views.results import call_record, confirmation_record, copied, waiting_record


def announcements(header: Header, state: State, vault: Vault, event: e.Event) -> Iterator[events.Event]:
    """What listeners hear of an event that is folded into `state`. Text is not included."""
    if not isinstance(event, e.Move):
        return
    call = state.calls[event.call]
    if isinstance(event, e.CallStarted):
        yield events.CallStarted(call.id, call.tool, copied(call.arguments))
    elif not STAGES[event.outcome].is_yet_to_start:
        yield events.CallFinished(call_record(header, call))
    still_waits = call.outcome == event.outcome and (event is call.approval or event is call.finished)
    if still_waits and call.stage.waits_for == "confirmation":
        yield events.ConfirmationRequested(confirmation_record(header, call, vault))
    elif still_waits and call.stage.needs_person:
        yield events.ApprovalRequested(waiting_record(header, call))
