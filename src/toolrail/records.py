"""What callers get back: a run's result, and the records of calls, approvals and conversations."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, Generic, Literal, TypeVar

from toolrail.claude import Usage
from toolrail.core.events import CallFinished, Reread
from toolrail.core.lifecycle import STAGES
from toolrail.core.vocabulary import Decision, Outcome, Reason, RunEnding, Status
from toolrail.money import Money, Quote

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """What one rule said of a call. If it was broken, `result` is the rule's `otherwise`."""

    rule: str
    result: Literal["passed", "refuse", "approval", "confirm", "log"]
    detail: str | None


@dataclass(frozen=True, kw_only=True)
class CallRecord:
    """A row of the audit log. Personal data appears as placeholders."""

    id: str
    time: datetime
    agent: str
    user: str | None
    conversation: str
    name: str
    arguments: Any
    outcome: Outcome
    output: Any
    error: str | None
    attempts: int
    latency_ms: float | None
    decided_by: str | None
    resolved_by: str | None
    response_id: str | None
    request_id: str | None
    verdicts: tuple[Verdict, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Approval:
    """A call that waits for a person: to confirm or approve it, or to review an unknown outcome."""

    id: str
    kind: Literal["confirmation", "approval", "review"]
    state: Literal["pending", Decision, "settled"]
    call_id: str
    conversation: str
    agent: str
    user: str | None
    tool: str
    arguments: Any
    summary: str
    created_at: datetime
    expires_at: datetime | None
    decided_by: str | None = None
    reason: str | None = None
    cause: str | None = None
    """The rule or the obstacle that sent it here, if it was not the tool's own `approval`."""
    quote: Quote | None = None
    earlier_quote: Quote | None = None
    """The one that was agreed to before, if it has changed since."""
    signed_by: tuple[str, ...] = ()
    """The reviewers who have approved so far."""
    missing: str | None = None
    """Whose approval a `Signoff` still needs, in words."""


ReceiptState = Literal["done", "waiting", "in_doubt", "not_done"]


@dataclass(frozen=True, kw_only=True)
class Receipt:
    """Where a side effect stands, for the customer. Its money has moved only if it is `done`."""

    call_id: str
    tool: str
    state: ReceiptState
    text: str
    pays: Money | None = None
    charges: Money | None = None


@dataclass(frozen=True, kw_only=True)
class LedgerEntry:
    """A side effect that has started, or that was recorded."""

    call_id: str
    time: datetime
    """Of its effect: when it started, or when a deferred call's result came."""
    agent: str
    user: str | None
    conversation: str | None
    """None if it was recorded."""
    tool: str
    state: ReceiptState
    pays: Money | None
    charges: Money | None
    confirmed: bool
    decided_by: list[str]
    agreed: str | None = None
    """The money of its quote, in words, if its receipt has given other money."""


@dataclass(frozen=True, kw_only=True)
class Pause:
    """A stop on a tool, on an agent, or with neither on all."""

    tool: str | None
    agent: str | None
    by: str
    reason: str | None
    time: datetime
    lifted_at: datetime | None = None
    lifted_by: str | None = None
    lifted_reason: str | None = None


@dataclass(frozen=True, kw_only=True)
class ConversationRecord:
    """A row in the list of conversations."""

    id: str
    agent: str
    user: str | None
    status: RunEnding | None
    """Of its last run; None while one is open."""
    consent: bool
    erased: bool
    created_at: datetime
    updated_at: datetime
    cost: Decimal | None


@dataclass(frozen=True, kw_only=True)
class Result(Generic[T]):
    """What one run did and said."""

    status: Status
    reason: Reason | None
    text: str
    output: T | None
    calls: list[CallRecord]
    approvals: list[Approval]
    """All that are pending in the conversation, from this run or an earlier one."""
    usage: Usage
    cost: Decimal | None
    """In dollars; None if a model with no known price took part."""
    conversation: str
    replies: list[str] = field(default_factory=list)
    """All that Claude said in this run, also before its calls. `text` is the last of them."""
    confirmations: list[Approval] = field(default_factory=list)
    """All that the user is asked to confirm in the conversation, with real values."""
    notice: str | None = None
    """What the customer must read beside `text`: the receipts that it may not cover, and why it stopped."""
    receipts: list[Receipt] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Message:
    """One thing that was said in a conversation."""

    id: str
    role: Literal["user", "assistant", "staff"]
    text: str
    time: datetime
    message_id: str | None = None
    """Of a user's message."""
    attachments: tuple[str, ...] = ()
    """The types of its other blocks, such as "image"."""
    by: str | None = None
    """The member of staff who wrote it."""


def utc(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def state_of(outcome: Outcome, *, uncertain: bool) -> ReceiptState:
    stage = STAGES[outcome]
    if stage.is_in_doubt or uncertain:
        return "in_doubt"
    if stage.is_open:
        return "waiting"
    return "done" if stage.is_done else "not_done"


def revealed(approval: Approval, reveal: Callable[[Any], Any]) -> Approval:
    """The same, with the real values in place of placeholders."""
    quote, earlier = (
        it and replace(it, text=reveal(it.text)) for it in (approval.quote, approval.earlier_quote)
    )
    shown = {"arguments": reveal(approval.arguments), "summary": reveal(approval.summary)}
    return replace(approval, **shown, quote=quote, earlier_quote=earlier)


def output_of(finished: CallFinished | Reread | None) -> Any:
    if finished is None or not STAGES[finished.outcome].succeeded:
        return None
    return json.loads(finished.text) if finished.is_json else finished.text
