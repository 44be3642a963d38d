"""What a timeline is made of. Match on the class, or on `kind`.

Personal data appears as placeholders. Every text may come from a user, a tool or Claude: escape it.
Costs are in dollars, and None where the model has no known price.
"""

from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Any, Literal

from toolrail.claude import Usage
from toolrail.core.events import RoutedBy
from toolrail.core.vocabulary import Decision, Reason, Status
from toolrail.records import Approval, CallRecord, Verdict


@dataclass(frozen=True)
class MessageMoment:
    """A user's message."""

    time: datetime
    text: str
    attachments: tuple[str, ...] = ()
    """The types of its other blocks, such as "image"."""
    waiting: bool = False
    """Stored, but no run has taken it up yet."""
    role: Literal["user", "assistant"] = "user"
    history: bool = False
    """Given as `history`, and not said in this conversation. Only these have the role "assistant"."""
    kind: Literal["message"] = field(default="message", init=False)


@dataclass(frozen=True)
class ReplyMoment:
    """One answered request. Its text is empty if it only asked for calls."""

    time: datetime
    text: str
    thinking: str
    server_tools: tuple[str, ...]
    dropped: bool
    """It was paid for, but neither kept nor acted on."""
    stop_reason: str
    model: str
    usage: Usage
    cost: Decimal | None
    latency_ms: float
    response_id: str
    request_id: str | None
    estimated: bool = False
    """No usage came with it, so `cost` is the most that it could have cost."""
    kind: Literal["reply"] = field(default="reply", init=False)


@dataclass(frozen=True)
class RequestMoment:
    """A request that brought no reply: it failed with `error`, or it routed, or summarised earlier turns."""

    time: datetime
    purpose: Literal["reply", "routing", "compaction"]
    model: str
    error: str | None
    retried: bool
    usage: Usage
    cost: Decimal | None
    """A lost response is charged at the most that it could have cost."""
    estimated: bool = False
    kind: Literal["request"] = field(default="request", init=False)


@dataclass(frozen=True)
class TurnMoment:
    """The calls that one reply asked for together, as they stood when Claude was answered."""

    time: datetime
    calls: tuple[CallRecord, ...]
    kind: Literal["turn"] = field(default="turn", init=False)


@dataclass(frozen=True)
class JudgedMoment:
    """What the rules said of a call."""

    time: datetime
    call_id: str
    tool: str
    verdicts: tuple[Verdict, ...]
    kind: Literal["judged"] = field(default="judged", init=False)


@dataclass(frozen=True)
class AskedMoment:
    """A person was asked to confirm, to approve or to review. `approval` is as it stands now."""

    time: datetime
    approval: Approval
    kind: Literal["asked"] = field(default="asked", init=False)


@dataclass(frozen=True)
class DecidedMoment:
    """A person, or the clock, decided a confirmation, an approval or a review."""

    time: datetime
    approval_id: str
    call_id: str
    tool: str
    decision: Decision
    by: str | None
    reason: str | None
    arguments: Any
    """The reviewer's own, or None."""
    waiting: bool
    """Stored, but not carried out yet."""
    subject: str = ""
    """The summary of what was decided, which tells one call of a tool from another."""
    kind: Literal["decided"] = field(default="decided", init=False)


@dataclass(frozen=True)
class FinishedMoment:
    """A call ended after its turn: it had waited for approval, or its result came `late`."""

    time: datetime
    call: CallRecord
    late: bool
    kind: Literal["finished"] = field(default="finished", init=False)


@dataclass(frozen=True)
class RoutedMoment:
    """The router chose a model and tools."""

    time: datetime
    by: RoutedBy
    model: str
    tools: tuple[str, ...]
    groups: tuple[str, ...]
    kind: Literal["routed"] = field(default="routed", init=False)


@dataclass(frozen=True)
class NoteMoment:
    """Something that toolrail did, in a sentence."""

    time: datetime
    text: str
    kind: Literal["note"] = field(default="note", init=False)


@dataclass(frozen=True)
class EndedMoment:
    """The end of a run, with its totals. `status` is None if it ended in `error`."""

    time: datetime
    status: Status | None
    reason: Reason | None
    error: str | None
    usage: Usage
    cost: Decimal | None
    kind: Literal["ended"] = field(default="ended", init=False)


Moment = (
    MessageMoment
    | ReplyMoment
    | RequestMoment
    | TurnMoment
    | JudgedMoment
    | AskedMoment
    | DecidedMoment
    | FinishedMoment
    | RoutedMoment
    | NoteMoment
    | EndedMoment
)
