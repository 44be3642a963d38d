"""What `Agent.stream` yields and `on_event` receives. Match on the class, or on `kind`.

Text and thinking are filtered for display. Everything about calls carries placeholders.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

from toolrail.records import Approval, CallRecord, Result

__all__ = [
    "ApprovalRequested",
    "ArgumentsDelta",
    "CallFinished",
    "CallSlow",
    "CallStarted",
    "ConfirmationRequested",
    "Discard",
    "Done",
    "Event",
    "Progress",
    "TextDelta",
    "ThinkingDelta",
]


@dataclass(frozen=True)
class TextDelta:
    """A piece of Claude's text."""

    text: str
    kind: Literal["text"] = field(default="text", init=False)


@dataclass(frozen=True)
class ThinkingDelta:
    """A piece of Claude's thinking."""

    text: str
    kind: Literal["thinking"] = field(default="thinking", init=False)


@dataclass(frozen=True)
class ArgumentsDelta:
    """A piece of a call's JSON, for display only: it is unchecked, and the call may never run."""

    name: str
    text: str
    kind: Literal["arguments"] = field(default="arguments", init=False)


@dataclass(frozen=True)
class Discard:
    """The reply that was streaming is void. `characters` is how much of the text so far belongs to it."""

    characters: int
    kind: Literal["discard"] = field(default="discard", init=False)


@dataclass(frozen=True)
class CallStarted:
    """A tool has begun to run."""

    call_id: str
    name: str
    arguments: Any
    kind: Literal["call_started"] = field(default="call_started", init=False)


@dataclass(frozen=True)
class Progress:
    """From `ctx.progress` inside a tool."""

    call_id: str
    name: str
    text: str
    kind: Literal["progress"] = field(default="progress", init=False)


@dataclass(frozen=True)
class CallSlow:
    """A status line for a call that has taken two seconds: the tool's `slow_message`."""

    call_id: str
    name: str
    text: str
    kind: Literal["call_slow"] = field(default="call_slow", init=False)


@dataclass(frozen=True)
class CallFinished:
    """Also for a call that was refused, and so never started."""

    call: CallRecord
    kind: Literal["call_finished"] = field(default="call_finished", init=False)


@dataclass(frozen=True)
class ApprovalRequested:
    """A person is needed: to approve a call, or to review an unknown outcome. It is stored by now."""

    approval: Approval
    kind: Literal["approval_requested"] = field(default="approval_requested", init=False)


@dataclass(frozen=True)
class ConfirmationRequested:
    """The user must confirm a call. Unlike the other events it has real values, to show to that user."""

    confirmation: Approval
    kind: Literal["confirmation_requested"] = field(default="confirmation_requested", init=False)


@dataclass(frozen=True)
class Done:
    """The run is over."""

    result: Result[Any]
    kind: Literal["done"] = field(default="done", init=False)


Event = (
    TextDelta
    | ThinkingDelta
    | ArgumentsDelta
    | Discard
    | CallStarted
    | Progress
    | CallSlow
    | CallFinished
    | ApprovalRequested
    | ConfirmationRequested
    | Done
)
