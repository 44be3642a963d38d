"""A conversation as the chat and handover pages show it: messages, calls, and why a run stopped short."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal

from toolrail.core import events as e
from toolrail.core.vocabulary import Reason
from toolrail.journal.store import Store
from toolrail.records import Approval, CallRecord, Receipt, utc
from toolrail.views.messages import Message, messages
from toolrail.views.snapshot import Snapshot

Fate = Literal["withdrawn", "unanswered"]
"""Of a message that Claude has not worked on: it was refused or too dear, or given up after an outage."""

_CUT = "The reply was cut short"
_LIMIT = "The run stopped at its limit"
STOPS: dict[Reason, str] = {
    "refusal": "Claude refused to answer this.",
    "max_tokens": f"{_CUT}: it reached the length limit.",
    "context_window": f"{_CUT}: the conversation fills the model's context.",
    "unknown_stop_reason": f"{_CUT}, and the API gave no known reason.",
    "empty_reply": "Claude's reply was empty.",
    "schema_enforcement_failed": "Claude's reply did not have the required form.",
    "cancelled": "The run was cancelled before it had finished.",
    "interrupted": "The run was interrupted before it had finished.",
    "iterations": f"{_LIMIT} of steps.",
    "identical_turns": "The run was stopped, because Claude kept repeating the same calls.",
    "tokens": f"{_LIMIT} of tokens.",
    "usd": f"{_LIMIT} of spending.",
    "user_usd_per_day": "This user has reached the daily limit of spending.",
}
"""Any other reason is a call that waits, and that call's own line says so."""
_RESULT_WITHHELD = "Claude could not be given the last result. What is shown above as done has been done."


@dataclass(frozen=True)
class Said:
    """A message, and its fate if Claude will not read it."""

    time: datetime
    message: Message
    fate: Fate | None
    kind: Literal["said"] = "said"


@dataclass(frozen=True)
class Called:
    """A call, as it stands now."""

    time: datetime
    call: CallRecord
    kind: Literal["called"] = "called"


@dataclass(frozen=True)
class Stopped:
    """Why a run ended without a whole answer."""

    time: datetime
    text: str
    kind: Literal["stopped"] = "stopped"


@dataclass(frozen=True)
class Receipted:
    """What the customer is told of a side effect."""

    time: datetime
    receipt: Receipt
    kind: Literal["receipt"] = "receipt"


def lines(store: Store, snapshot: Snapshot, *, reveal: bool = False) -> list[Said | Called | Stopped]:
    """In order, with the calls of agents that were used as tools. `reveal` gives real values."""
    fates, stops = _setbacks(snapshot)
    # A message that was given up and then sent again is shown once, where it came last.
    said = {(it.role, it.id): it for it in messages(snapshot, reveal=reveal)}
    found: list[Said | Called | Stopped] = [
        *(Said(it.time, it, fates.get(it.message_id or "")) for it in said.values()),
        *(Called(it.time, it) for it in _calls(store, snapshot, reveal=reveal)),
        *stops,
    ]
    return sorted(found, key=lambda line: line.time)


def waiting(store: Store, conversation: str, *, reveal: bool = False) -> list[Approval]:
    """What waits for a reviewer, and for the customer, who always sees real values."""
    return [
        *store.journal.approvals(conversation=conversation, reveal=reveal),
        *store.journal.confirmations(conversation=conversation),
    ]


def _calls(store: Store, snapshot: Snapshot, *, reveal: bool) -> list[CallRecord]:
    found = []
    for member in store.family(snapshot.header.id):
        calls = store.journal.calls(conversation=member.id)
        if reveal and calls:
            real = store.vault(member.id).reveal
            calls = [
                replace(it, arguments=real(it.arguments), output=real(it.output), error=real(it.error))
                for it in calls
            ]
        found += calls
    return found


def _setbacks(snapshot: Snapshot) -> tuple[dict[str, Fate], list[Stopped]]:
    """The messages that were withdrawn before Claude had worked on them, and the runs that stopped short."""
    fates: dict[str, Fate] = {}
    stops: list[Stopped] = []
    in_hand: list[str] = []
    unread: list[str] = []  # given to Claude, who has not replied since
    for _, at, event in [*snapshot.entries, *snapshot.mail]:
        match event:
            case e.Received():
                fates.pop(event.message, None)
            case e.RunStarted():
                in_hand = [event.message] if event.message else []
            case e.Opened():
                unread += in_hand
            case e.Responded() if event.reason != "refusal":
                unread = []
            case e.Withdrawn() if "message" in event.sources or event.turn is not None:
                if not unread and "result" in event.sources:
                    stops.append(Stopped(utc(at), _RESULT_WITHHELD))
                staying = unread[-1:] if event.keeps_message else []
                fates.update((id, "withdrawn") for id in unread if id not in staying)
                unread = staying
            case e.RunEnded(abandoned="withdrawn"):
                fates.update((id, "unanswered") for id in in_hand)
            case e.RunEnded() if event.reason in STOPS:
                stops.append(Stopped(utc(at), STOPS[event.reason]))
    return fates, stops
