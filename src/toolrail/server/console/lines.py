"""A conversation as the chat page shows it: what was said, the calls between, and why a run stopped short."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from toolrail.core import events as e
from toolrail.core.vocabulary import Reason
from toolrail.records import CallRecord, utc
from toolrail.views.messages import Message, messages
from toolrail.views.snapshot import Snapshot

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


@dataclass(frozen=True)
class Said:
    """A message. Claude does not read one that was withdrawn."""

    time: datetime
    message: Message
    is_withdrawn: bool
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


def lines(snapshot: Snapshot, calls: list[CallRecord]) -> list[Said | Called | Stopped]:
    received: dict[str | None, datetime] = {}
    in_hand, withdrawn, stops = None, set(), []
    for _, at, event in snapshot.entries:
        match event:
            case e.Received():
                received[event.message] = utc(at)
            case e.RunStarted():
                in_hand = event.message
            case e.Withdrawn() if "message" in event.sources or event.turn is not None:
                withdrawn.add((in_hand, received.get(in_hand)))
            case e.RunEnded() if event.reason in STOPS:
                stops.append(Stopped(utc(at), STOPS[event.reason]))
    found: list[Said | Called | Stopped] = [
        *(Said(it.time, it, (it.message_id, it.time) in withdrawn) for it in messages(snapshot)),
        *(Called(it.time, it) for it in calls),
        *stops,
    ]
    return sorted(found, key=lambda line: line.time)
