"""Folds a handover, and keeps what is said meanwhile for Claude."""

import re
from typing import Any

from toolrail.core import events as e
from toolrail.core.state import State
from toolrail.core.transcript import attachments_of, text_of

LINES_KEPT = 100
LINE_LENGTH = 2_000
_NEAR = 100
_OPEN_END = re.compile(r"(?:\[\w{0,42}|[0-9.,]+)\Z", re.ASCII)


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
    """At a space if one is near, since many scripts have none. It splits no placeholder."""
    if len(text) <= LINE_LENGTH:
        return text
    start, end = text[: LINE_LENGTH - _NEAR], text[LINE_LENGTH - _NEAR : LINE_LENGTH]
    return start + (end.rpartition(" ")[0] if " " in end else _OPEN_END.sub("", end)) + " (cut)"
