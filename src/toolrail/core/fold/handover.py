"""Folds a handover, and keeps what is said meanwhile for Claude."""

from typing import Any

from toolrail.core import events as e
from toolrail.core.state import State
from toolrail.core.transcript import attachments_of, text_of

LINES_KEPT = 100
LINE_LENGTH = 2_000


def apply(state: State, event: e.HandoverEvent) -> None:
    match event:
        case e.HandedOver():
            state.staff = event
            _note(state, {"event": "handed over", "by": event.by or "you", "reason": event.reason})
        case e.StaffSaid():
            state.staff_messages = dict(
                [*state.staff_messages.items(), (event.message, event.text)][-LINES_KEPT:]
            )
            _note(state, {"from": "staff", "name": event.by, "text": _cut(event.text)})
        case e.HandedBack():
            state.staff = None
            _note(state, {"event": "handed back", "by": event.by})


def note_unanswered(state: State, message: e.Received) -> None:
    if message.outside:
        _note(state, {"from": "application", "data": message.outside["data"]})
    else:
        files = attachments_of(message.content)
        _note(state, {"from": "user", "text": _cut(text_of(message.content)), "attachments": files})


def _note(state: State, line: dict[str, Any]) -> None:
    state.unheard.append({key: value for key, value in line.items() if value})
    if len(state.unheard) > LINES_KEPT:
        state.unheard[:2] = [{"event": "earlier messages are left out"}]


def _cut(text: str) -> str:
    """At a space, so that no placeholder is split."""
    return text if len(text) <= LINE_LENGTH else text[:LINE_LENGTH].rpartition(" ")[0] + " (cut)"
