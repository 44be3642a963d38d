"""What people must hear of a conversation's events.

A `Letter` is what the outbox stores, with placeholders. A `Delivery` is a letter as it is sent.
"""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, NamedTuple

from toolrail.core import events as e
from toolrail.core.state import Call, Header, Run, State
from toolrail.core.transcript import text_of
from toolrail.privacy.vault import Vault
from toolrail.records import utc
from toolrail.views import lines
from toolrail.views.lines import Line
from toolrail.views.results import waiting_record

Kind = Literal["reply", "confirmation", "approval", "review", "handover"]

Reword = Callable[[Line], str | None]

FOR_CUSTOMER: tuple[Kind, ...] = ("reply", "confirmation")
FOR_STAFF: tuple[Kind, ...] = ("approval", "review", "handover")

_OUTCOMES = {
    "call_done": "Your request ({}) has been carried out.",
    "call_failed": "Your request ({}) could not be carried out.",
    "call_denied": "Your request ({}) was declined, and has not been carried out.",
    "call_declined": "As you asked, your request ({}) has not been carried out.",
    "call_expired": "Your request ({}) has expired. Ask again if you still want it.",
    "call_in_doubt": "It is not certain whether your request ({}) went through. It is being checked.",
}


@dataclass(frozen=True, kw_only=True)
class Delivery:
    """Something that a customer or the staff must hear."""

    id: str
    """The same in every attempt, so that a receiver can drop a repeat."""
    kind: Kind
    agent: str
    conversation: str
    user: str | None
    time: datetime
    text: str
    message_id: str | None = None
    """The user's message that led to it, if one did."""
    by: str | None = None
    """The member of staff who wrote a reply, or who took the conversation over."""
    handover: Literal["started", "message", "ended"] | None = None
    """What a handover is about: its start, a message from the customer meanwhile, or its end."""
    request_id: str | None = None
    """The id by which a confirmation, an approval or a review is decided."""
    tool: str | None = None
    arguments: Any = None
    expires_at: datetime | None = None
    reminder: bool = False
    """It repeats an approval that is about to expire."""


class Letter(NamedTuple):
    """A delivery as it is stored."""

    key: str
    """Names it within its conversation."""
    kind: Kind
    at: float
    body: dict[str, Any]
    once: bool = False
    """Later events may give the same letter again, and the outbox must then ignore it."""


def delivery_id(header: Header, key: str) -> str:
    return "dlv_" + hashlib.sha256(f"{header.salt}/{header.id}/{key}".encode()).hexdigest()[:25]


def letters(header: Header, state: State, entry: e.Entry) -> Iterator[Letter]:
    """The letters that an event causes. `state` is as that event has left it."""
    event = entry.event
    if isinstance(event, e.Move) and state.calls[event.call].stage.needs_person:
        yield _request(header, state, entry, state.calls[event.call])
    if state.direct:
        return
    match event:
        case e.Responded() if event.keep and event.then != "retry":
            if (text := text_of(event.content)).strip():
                yield _letter(entry, "reply", state.run, text=text)
        case e.Paused():
            yield from _in_claudes_place(state, state.open_run, entry)
        case e.RunEnded():
            assert state.last_run is not None
            yield from _in_claudes_place(state, state.last_run, entry)


def _letter(entry: e.Entry, kind: Kind, run: Run | None, **body: Any) -> Letter:
    message_id = run.message.message if run and run.message else None
    return Letter(f"{entry.seq}/{kind}", kind, entry.at, {"message_id": message_id, **body})


def _request(header: Header, state: State, entry: e.Entry, call: Call) -> Letter:
    """The letter to whoever must decide about a call."""
    waiting = waiting_record(header, call)
    return _letter(
        entry,
        waiting.kind,
        state.run,
        text=waiting.summary,
        request_id=waiting.id,
        tool=waiting.tool,
        arguments=waiting.arguments,
        expires_at=waiting.expires_at and waiting.expires_at.timestamp(),
    )


def _in_claudes_place(state: State, run: Run, entry: e.Entry) -> Iterator[Letter]:
    """Plain lines for a run that stops short: what became of its calls, and why there is no answer."""
    why = lines.stopped(run)
    if why or not text_of(run.reply).strip():
        for call in filter(_is_news, [*run.calls, *state.unreported.values()]):
            if line := _outcome(call):
                yield _line(entry, run, f"{call.id}/{call.outcome}/{call.reviews}", line)
    has_moved_on = run.ended is not None and run.ended.reason in ("cancelled", "interrupted")
    if why and run.message and not has_moved_on:
        yield _line(entry, run, f"{run.id}/{why.kind}", why)


def _is_news(call: Call) -> bool:
    """Whether a customer must hear its outcome: it may have changed something, or they were told to wait."""
    has_outcome = call.stage.is_in_doubt or not call.stage.is_open
    return has_outcome and (call.may_have_acted or call.finished is not call.answer)


def _outcome(call: Call) -> Line | None:
    if call.stage.is_done:
        kind = "call_done"
    elif call.stage.is_in_doubt:
        kind = "call_in_doubt"
    else:
        kind = f"call_{call.outcome}" if call.stage.gated else "call_failed"
    if kind not in _OUTCOMES:
        return None
    summary = call.approval.summary if call.approval else None
    facts = {"tool": call.tool, "arguments": call.arguments, "outcome": call.outcome, "summary": summary}
    return Line(kind, _OUTCOMES[kind].format(call.tool.replace("_", " ")), facts)


def _line(entry: e.Entry, run: Run | None, key: str, line: Line) -> Letter:
    letter = _letter(entry, "reply", run, text=line.text, line=line.kind, facts=dict(line.facts))
    return letter._replace(key=key, once=True)


def filled_in(body: dict[str, Any], kind: Kind, vault: Vault, reword: Reword | None) -> dict[str, Any]:
    """The fields of a `Delivery` that a letter's body gives. Only a confirmation gets the real values."""
    fields = dict(body)
    if "line" in fields:
        fields["text"] = lines.worded(Line(fields.pop("line"), body["text"], fields.pop("facts")), reword)
    if kind == "confirmation":
        fields.update(text=vault.reveal(body["text"]), arguments=vault.reveal(body["arguments"]))
    else:
        fields["text"] = vault.display(fields["text"])
    if body.get("expires_at"):
        fields["expires_at"] = utc(body["expires_at"])
    return fields
