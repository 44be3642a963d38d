"""What people must hear of a conversation's events.

A `Letter` is what the outbox stores, with placeholders. A `Delivery` is a letter as it is sent.
"""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, NamedTuple

from toolrail.core import events as e
from toolrail.core.quotations import files_of, with_quotations
from toolrail.core.state import Call, Header, Run, State
from toolrail.core.transcript import text_of
from toolrail.privacy.vault import Vault
from toolrail.records import utc
from toolrail.views import lines
from toolrail.views.lines import Line, Reword
from toolrail.views.results import waiting_record

Kind = Literal["reply", "confirmation", "approval", "review", "handover"]

FOR_CUSTOMER: tuple[Kind, ...] = ("reply", "confirmation")
FOR_STAFF: tuple[Kind, ...] = ("approval", "review", "handover")

_OUTCOMES = {
    "call_done": "Your request ({}) has been carried out.",
    "call_failed": "Your request ({}) could not be carried out.",
    "call_denied": "Your request ({}) was declined, and has not been carried out.",
    "call_declined": "As you asked, your request ({}) has not been carried out.",
    "call_expired": "Your request ({}) has expired. Ask again if you still want it.",
    "call_answered": "There is news about your request ({}). Please ask about it later.",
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
    run = state.last_run if isinstance(event, e.RunEnded) else state.run
    stops = isinstance(event, e.Paused | e.RunEnded)
    if run and stops and (lines.stopped(run) or not text_of(run.reply).strip()):
        yield from _outcomes(entry, run, [*run.calls, *state.unreported.values()])
    elif state.staff and isinstance(event, e.Move | e.HandedOver):
        yield from _outcomes(entry, None, state.unreported.values())
    if header.parent is None:  # what a child says is for its parent
        yield from _dialogue(state, run, entry)


def _dialogue(state: State, run: Run | None, entry: e.Entry) -> Iterator[Letter]:
    match event := entry.event:
        case e.Responded() if event.said:
            yield _letter(entry, "reply", run, text=event.said)
        case e.StaffSaid():
            yield _letter(entry, "reply", None, text=event.text, by=event.by)
        case e.HandedOver():
            yield _letter(entry, "handover", run, handover="started", text=event.reason or "", by=event.by)
        case e.HandedBack():
            yield _letter(entry, "handover", None, handover="ended", text="", by=event.by)
        case e.RunEnded(reason="cancelled" | "interrupted"):
            pass  # its sender has moved on
        case e.Paused() | e.RunEnded() if run and run.message and run.has_sender:
            if state.staff and run.ended and not run.opened:
                yield _letter(entry, "handover", run, handover="message", text=_as_text(run.message))
            elif why := lines.stopped(run):
                yield _line(entry, run, f"{run.id}/{why.kind}", why)


def _as_text(message: e.Received) -> str:
    files = [f"[{kind}]" for kind in files_of(message.content)]
    return " ".join([*files, with_quotations(message.content)]).strip()


def _letter(entry: e.Entry, kind: Kind, run: Run | None, **body: Any) -> Letter:
    message_id = run.message.message if run and run.message and run.has_sender else None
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


def _outcomes(entry: e.Entry, run: Run | None, calls: Iterable[Call]) -> Iterator[Letter]:
    """Plain lines about calls on which Claude cannot report."""
    for call in filter(_is_news, calls):
        if line := _outcome(call):
            yield _line(entry, run, f"{call.id}/{call.outcome}/{call.reviews}", line)


def _is_news(call: Call) -> bool:
    """Whether a customer must hear its outcome: it may have changed something, or they were told to wait."""
    has_outcome = call.stage.is_in_doubt or not call.stage.is_open
    return has_outcome and (call.may_have_acted or call.finished is not call.answer)


def _outcome(call: Call) -> Line | None:
    if call.deferred and call.deferred.child:  # an agent has answered, which may have been a no
        kind = "call_answered"
    elif call.stage.is_done:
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
        fields["text"] = vault.display_markdown(fields["text"])
    if body.get("expires_at"):
        fields["expires_at"] = utc(body["expires_at"])
    return fields
