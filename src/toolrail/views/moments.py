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
    """A message from the user, from staff, or from the agent that uses this one as a tool."""

    time: datetime
    text: str
    attachments: tuple[str, ...] = ()
    """The types of its other blocks, such as "image"."""
    waiting: bool = False
    """Stored, but no run has taken it up yet."""
    role: Literal["user", "assistant", "staff", "parent"] = "user"
    history: bool = False
    """Given as `history`, and not said in this conversation. Only these have the role "assistant"."""
    by: str | None = None
    """The member of staff who wrote it."""
    message_id: str | None = None
    """Of a message that this conversation received."""
    kind: Literal["message"] = field(default="message", init=False)


@dataclass(frozen=True)
class ReplyMoment:
    """One answered request. Its text is empty if it only asked for calls."""

    time: datetime
    text: str
    thinking: str
    server_tools: tuple[str, ...]
    dropped: bool
    """It was paid for, but its text was not said to the customer."""
    stop_reason: str
    model: str
    usage: Usage
    cost: Decimal | None
    latency_ms: float
    response_id: str
    request_id: str | None
    estimated: bool = False
    """No usage came with it, so `cost` is the most that it could have cost."""
    objection: str | None = None
    """Why a check has dropped it."""
    kind: Literal["reply"] = field(default="reply", init=False)


@dataclass(frozen=True)
class RequestMoment:
    """A request that brought no reply: it failed with `error`, or it routed, summarised or probed."""

    time: datetime
    purpose: Literal["reply", "routing", "compaction", "probe"]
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
class SignedMoment:
    """A reviewer approved, and a `Signoff` needed more."""

    time: datetime
    approval_id: str
    tool: str
    by: str
    missing: str
    """Whose approval was still needed then, in words."""
    kind: Literal["signed"] = field(default="signed", init=False)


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
    conversation: str = ""
    """The one that has the call, which may be that of an agent that is used as a tool."""
    kind: Literal["decided"] = field(default="decided", init=False)


@dataclass(frozen=True)
class FinishedMoment:
    """A call ended after its turn: it had waited for approval, was deferred, or its result came `late`."""

    time: datetime
    call: CallRecord
    late: bool
    by: str | None = None
    """What found it out, such as "verify", if this is not the tool's own result."""
    kind: Literal["finished"] = field(default="finished", init=False)


@dataclass(frozen=True)
class DeferredMoment:
    """A call has started, and its result will come later."""

    time: datetime
    call_id: str
    tool: str
    expires_at: datetime | None
    kind: Literal["deferred"] = field(default="deferred", init=False)


@dataclass(frozen=True)
class ChildMoment:
    """An agent that is used as a tool had a run, in a conversation of its own."""

    time: datetime
    conversation: str
    usage: Usage
    cost: Decimal | None
    kind: Literal["child"] = field(default="child", init=False)


@dataclass(frozen=True)
class NotifiedMoment:
    """The application told Claude of an outside event."""

    time: datetime
    data: Any
    waiting: bool
    kind: Literal["notified"] = field(default="notified", init=False)


@dataclass(frozen=True)
class HandoverMoment:
    """The conversation went to staff, or back to Claude. `by` is None if Claude asked for it."""

    time: datetime
    to: Literal["staff", "claude"]
    by: str | None
    reason: str | None = None
    kind: Literal["handover"] = field(default="handover", init=False)


@dataclass(frozen=True)
class CompactedMoment:
    """What Claude is sent got shorter. `text` says how and why."""

    time: datetime
    text: str
    summary: str | None
    kind: Literal["compacted"] = field(default="compacted", init=False)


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
    | SignedMoment
    | DecidedMoment
    | FinishedMoment
    | DeferredMoment
    | ChildMoment
    | NotifiedMoment
    | HandoverMoment
    | CompactedMoment
    | RoutedMoment
    | NoteMoment
    | EndedMoment
)
