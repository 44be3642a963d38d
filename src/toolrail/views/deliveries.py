"""What people must hear of a conversation's events.

A `Letter` is what the outbox stores, with placeholders. A `Delivery` is a letter as it is sent.
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, NamedTuple

from toolrail.core import events as e
from toolrail.core import receipts
from toolrail.core.limits import to_usd
from toolrail.core.quotations import files_of, with_quotations
from toolrail.core.receipts import Told
from toolrail.core.state import Call, Header, Run, State
from toolrail.core.transcript import text_of
from toolrail.money import Quote, from_stored, money_in_words
from toolrail.privacy.vault import Vault
from toolrail.records import Receipt, utc
from toolrail.views import lines
from toolrail.views.lines import Line, Reword
from toolrail.views.results import waiting_record

Kind = Literal["reply", "confirmation", "approval", "review", "handover", "alert"]

FOR_CUSTOMER: tuple[Kind, ...] = ("reply", "confirmation")
FOR_STAFF: tuple[Kind, ...] = ("approval", "review", "handover", "alert")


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
    quote: Quote | None = None
    earlier_quote: Quote | None = None
    """The one that was agreed to before, if it has changed since."""
    receipts: Sequence[Receipt] = ()
    """Plain text to show beside a reply. Where Claude has said nothing, `text` is the one receipt's."""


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
    """An outcome has one id, whether a child tells of it or its parent."""
    scope = header.top_id if key.startswith("call_") else header.id
    return "dlv_" + hashlib.sha256(f"{header.salt}/{scope}/{key}".encode()).hexdigest()[:25]


def letters(header: Header, state: State, entry: e.Entry) -> Iterator[Letter]:
    """The letters that an event causes. `state` is as that event has left it."""
    event = entry.event
    if isinstance(event, e.Move) and state.calls[event.call].stage.needs_person:
        yield _request(header, state, entry, state.calls[event.call])
    if isinstance(event, e.CallFinished) and (text := about_receipt(state, event)):
        yield _letter(entry, "alert", None, text=text, tool=state.calls[event.call].tool)
    if state.direct:
        return
    run = state.last_run if isinstance(event, e.RunEnded) else state.run
    stops = isinstance(event, e.Paused | e.RunEnded)
    if run and stops and (lines.stopped(run) or not text_of(run.reply).strip()):
        yield from _outcomes(
            entry, run, receipts.of_run(state, run), [*run.calls, *state.unreported.values()]
        )
    elif state.staff and isinstance(event, e.Move | e.HandedOver):
        yield from _outcomes(entry, None, [], state.unreported.values())
    if header.parent is None:  # what a child says is for its parent
        yield from _dialogue(state, run, entry)


def _dialogue(state: State, run: Run | None, entry: e.Entry) -> Iterator[Letter]:
    match event := entry.event:
        case e.Responded() if event.said:
            is_last = run and event.then == "end" and not (event.reason or run.closing)
            touched = receipts.of_run(state, run) if run and is_last else []
            touched = [it for it in touched if it["outcome"] != "pending_confirmation"]  # it had its letter
            yield _letter(entry, "reply", run, text=event.said, receipts=touched)
        case e.StaffSaid():
            yield _letter(entry, "reply", None, text=event.text, by=event.by)
        case e.HandedOver():
            yield _letter(entry, "handover", run, handover="started", text=event.reason or "", by=event.by)
        case e.HandedBack():
            yield _letter(entry, "handover", None, handover="ended", text="", by=event.by)
        case e.RunEnded(reason="cancelled" | "interrupted"):
            pass  # its sender has moved on
        case e.RunEnded() if run and run.message and run.message.handed_back:
            if not state.staff and (why := lines.stopped(run)):
                yield _line(entry, run, f"{run.id}/{why.kind}", why)
        case e.Paused() | e.RunEnded() if run and run.message and run.has_sender:
            if state.staff and run.ended and not run.opened:
                yield _letter(entry, "handover", run, handover="message", text=_as_text(run.message))
            if why := lines.stopped(run, receipts.of_run(state, run)):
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
        quote=call.quote,
        earlier_quote=call.approval.earlier_quote if call.approval and waiting.earlier_quote else None,
        expires_at=waiting.expires_at and waiting.expires_at.timestamp(),
    )


def near_ceiling(header: Header, spent: int, ceiling: int, now: float) -> Letter:
    text = (
        f"{header.agent} has spent ${to_usd(spent):.2f} of its ${to_usd(ceiling):.2f} for today. "
        "At that ceiling it answers nobody until midnight UTC."
    )
    return Letter(f"ceiling/{utc(now).date()}", "alert", now, {"text": text})


def about_receipt(state: State, event: e.CallFinished) -> str | None:
    """What staff must hear if a call has moved other money than was agreed, or may have."""
    call = state.calls[event.call]
    if event.receipt_failed:
        return f"The receipt of call {call.id} of {call.tool} failed. Check its money in the ledger."
    if event.receipt and call.quote and receipts.differs(event.receipt, call.quote):
        agreed, moved = map(money_in_words, (call.quote, event.receipt))
        return f"Call {call.id} of {call.tool} {moved} by its receipt, but its quote said that it {agreed}."
    return None


def _outcomes(
    entry: e.Entry, run: Run | None, touched: list[Told], calls: Iterable[Call]
) -> Iterator[Letter]:
    """Each receipt on its own, for when Claude cannot report. A confirmation has had its own letter."""
    by_call = {told["call"]: told for told in touched}
    for call in calls:
        if call.deferred and call.deferred.child and not call.stage.is_open and not touched:
            yield _line(entry, run, _key(receipts.told(call)), lines.about_answer(receipts.told(call)))
        elif call.run is not run and receipts.is_worth_telling(call):
            by_call[call.id] = receipts.told(call)
    for told in by_call.values():
        if told["outcome"] != "pending_confirmation":
            letter = _letter(entry, "reply", run, text="", receipts=[told])
            yield letter._replace(key=_key(told), once=True)


def outcome_key(call: str, outcome: str, reviews: int) -> str:
    return f"{call}/{outcome}/{reviews}"


def _key(told: Told) -> str:
    return outcome_key(told["call"], told["outcome"], told["reviews"])


def _line(entry: e.Entry, run: Run | None, key: str, line: Line) -> Letter:
    letter = _letter(entry, "reply", run, text=line.text, line=line.kind, facts=dict(line.facts))
    return letter._replace(key=key, once=True)


def filled_in(
    body: dict[str, Any], kind: Kind, vault: Vault, reword: Reword | None, header: Header
) -> dict[str, Any]:
    """The fields of a `Delivery` that a letter's body gives. Only a confirmation gets the real values."""
    fields = dict(body)
    if "line" in fields:
        fields["text"] = lines.worded(
            Line(fields.pop("line"), body["text"], fields.pop("facts")), reword, header
        )
    if "receipts" in fields:
        fields["receipts"] = [lines.receipt(it, header, reword, vault.display) for it in body["receipts"]]
    for name in ("quote", "earlier_quote"):
        fields[name] = from_stored(body.get(name), vault.reveal if kind == "confirmation" else vault.display)
    if kind == "confirmation":
        fields.update(text=vault.reveal(body["text"]), arguments=vault.reveal(body["arguments"]))
    elif fields.get("receipts") and not body["text"]:
        fields["text"] = fields["receipts"][0].text
    else:
        fields["text"] = vault.display_markdown(fields["text"])
    if body.get("expires_at"):
        fields["expires_at"] = utc(body["expires_at"])
    return fields
