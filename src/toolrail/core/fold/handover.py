"""Folds a handover, and keeps what is said meanwhile for Claude.

After the hand-back, Claude's next run begins with a recap: the lines in `unheard`, and the files in `unseen`.
What the user wrote after staff's last word is `unanswered`. That leaves the recap and becomes a message
again, so it is answered as any other is: by whoever drives next, also on a worker or after a crash.
"""

import re
from typing import Any

from toolrail.core import events as e
from toolrail.core.state import Run, State
from toolrail.core.transcript import attachments_of, text_of
from toolrail.core.vocabulary import Block

LINES_KEPT = 100
LINE_LENGTH = 2_000
_NEAR = 100
_OPEN_END = re.compile(r"(?:\[\w{0,42}|[0-9.,]+)\Z", re.ASCII)
FILES_KEPT = 20
UNANSWERED_KEPT = 10
"""Earlier ones stay in the recap."""


def apply(state: State, event: e.HandoverEvent) -> None:
    match event:
        case e.HandedOver():
            state.staff = event
            if state.run and event.by is None:
                state.run.handed_over = True
            _note(state, {"event": "handed over", "by": event.by or "you", "reason": event.reason})
        case e.StaffSaid():
            state.staff_messages = dict(
                [*state.staff_messages.items(), (event.message, event.text)][-LINES_KEPT:]
            )
            _answer_open_messages(state)
            _leave_to_recap(state, len(state.unanswered))
            _note(state, {"from": "staff", "name": event.by, "text": _cut(event.text)})
        case e.HandedBack():
            state.staff = None
            if event.message:
                _ask_again(state, event.message)
            _leave_to_recap(state, len(state.unanswered))
            _note(state, {"event": "handed back", "by": event.by})


def end_run(state: State, run: Run, ended: e.RunEnded) -> None:
    """Keeps the message of a run that ends while staff have the conversation, unless Claude answered it."""
    message = run.message
    if message is None or message.direct:
        return
    if message.message in state.answered_by_staff:
        state.answered_by_staff.remove(message.message)
    elif state.staff and message.outside:
        if not run.opened:
            _note(state, {"from": "application", "data": message.outside["data"]})
    elif state.staff and not run.ending and ended.reason != "cancelled":
        _keep(state, [] if run.opened else message.content)


def _answer_open_messages(state: State) -> None:
    """Staff read a message as soon as it is posted, so their reply may come before a driver has got to it."""
    for message in state.open_messages:
        if message.message not in state.answered_by_staff:
            state.answered_by_staff.add(message.message)
            is_read = state.run and state.run.message is message and state.run.opened
            _keep(state, [] if is_read else message.content)


def _keep(state: State, content: list[Block]) -> None:
    if content:
        files = attachments_of(content)
        _note(state, {"from": "user", "text": _cut(text_of(content)), "attachments": files})
    state.unanswered.append(content)
    _leave_to_recap(state, max(len(state.unanswered) - UNANSWERED_KEPT, 0))


def _leave_to_recap(state: State, count: int) -> None:
    """The oldest unanswered messages become history. The recap has their texts already."""
    files = [block for content in state.unanswered[:count] for block in content if block["type"] != "text"]
    state.unseen = [*state.unseen, *files][-FILES_KEPT:]
    del state.unanswered[:count]


def _ask_again(state: State, id: str) -> None:
    unread = [content for content in state.unanswered if content]
    places = [index for index, line in enumerate(state.unheard) if line.get("from") == "user"]
    for index in places[::-1][: len(unread)]:
        del state.unheard[index]
    state.unanswered = []
    state.waiting[id] = e.Received(id, [block for content in unread for block in content], handed_back=True)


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
