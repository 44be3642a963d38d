"""What is known about a conversation after some events. `fold.py` builds it."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from toolrail.core.events import (
    ApprovalRequested,
    CallFinished,
    CallStarted,
    Decided,
    Received,
    Requested,
    Routed,
    RunEnded,
)
from toolrail.core.transcript import Transcript
from toolrail.core.vocabulary import STATUS_OF, Block, Outcome, Reason, Status

TOOL_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")


@dataclass(slots=True, eq=False)
class Call:
    id: str
    tool: str
    input: Any
    """As Claude wrote it; None if that was not valid JSON."""
    run: "Run"
    """The latest run that it took part in."""
    at: float
    tool_use_id: str | None = None
    response_id: str | None = None
    request_id: str | None = None
    outcome: Outcome = "queued"
    arguments: Any = None
    """Validated if it got that far, and redacted."""
    digests: tuple[str, ...] = ()
    """Of the validated arguments: as first asked for, then as edited."""
    approval: ApprovalRequested | None = None
    decision: Decided | None = None
    held_at: float = 0
    not_before: float = 0
    started: CallStarted | None = None
    started_at: float | None = None
    starts: int = 0
    finished: CallFinished | None = None
    finished_seq: int | None = None
    reviews: int = 0
    resolution: Decided | None = None
    answer: CallFinished | None = None
    """Its one `tool_result`. Whatever happens after that is reported in a notice."""

    @property
    def shown_name(self) -> str:
        """An invented name could hold anything."""
        return self.tool if TOOL_NAME.fullmatch(self.tool) else ""

    @property
    def attempts(self) -> int:
        """Each start that a crash cut short counts as one."""
        return max(self.starts - 1, 0) + self.finished.attempts if self.finished else self.starts

    @property
    def edited(self) -> bool:
        return self.decision is not None and self.decision.digest is not None

    @property
    def may_have_acted(self) -> bool:
        return self.started is not None and self.started.effect != "read"

    @property
    def uses_slot(self) -> bool:
        """A side effect always does, so that a rate that is added later counts it."""
        return self.may_have_acted or (self.started is not None and self.started.rated)

    @property
    def review(self) -> str:
        return f"{self.id}-{self.reviews}"


@dataclass(slots=True, eq=False)
class Run:
    id: str
    message: Received | None
    calls: list[Call] = field(default_factory=list)
    work: list[Call] = field(default_factory=list)
    """The calls in hand: approved ones from earlier runs, then each turn's."""
    turn: list[Call] = field(default_factory=list)
    """The calls of the last reply, until their results are in the transcript."""
    previous_turn: list[Call] = field(default_factory=list)
    identical_turns: int = 0
    failing_turns: int = 0
    by_digest: dict[str, Call] = field(default_factory=dict)
    charged: Counter[str] = field(default_factory=Counter)
    opened: bool = False
    route: Routed | None = None
    iterations: int = 0
    retries: int = 0
    """Replies in a row that had to be asked for again."""
    room: int = 1
    """A multiple of `max_tokens`, raised after a reply was cut."""
    choice: Block | None = None
    """The `tool_choice` that no reply has met yet."""
    closing: Reason | None = None
    ending: RunEnded | None = None
    paused: str | None = None
    ended: RunEnded | None = None
    container: str | None = None
    """Of server-side code execution. It expires, so it is not carried into later runs."""
    reply: list[Block] = field(default_factory=list)
    usage: Counter[str] = field(default_factory=Counter)
    tokens: int = 0
    spent: int = 0
    unpriced: bool = False

    @property
    def cost(self) -> int | None:
        return None if self.unpriced else self.spent

    @property
    def status(self) -> Status | None:
        """None while it is open, and if it ended in an error."""
        if self.ended is None or self.ended.failure:
            return None
        return STATUS_OF[self.ended.reason] if self.ended.reason else "completed"


class Measured(NamedTuple):
    """The size that the API last reported for the accepted transcript."""

    model: str
    definitions: str | None
    tokens: int


@dataclass(slots=True, eq=False)
class State:
    seq: int = 0
    transcript: Transcript = field(default_factory=Transcript)
    definitions: str | None = None
    loaded: list[str] | None = None
    measured: Measured | None = None
    route: Routed | None = None
    waiting: dict[str, Received] = field(default_factory=dict)
    runs_by_message: dict[str, Run] = field(default_factory=dict)
    run: Run | None = None
    last_run: Run | None = None
    request: Requested | None = None
    direct: bool = False
    """Its calls come from a client, not from Claude, so there is nobody to report to."""
    calls: dict[str, Call] = field(default_factory=dict)
    held: dict[str, Call] = field(default_factory=dict)
    """Calls that wait for a person or for their turn: pending, approved or unknown."""
    unreported: dict[str, Call] = field(default_factory=dict)

    def knows(self, message: str) -> bool:
        return message in self.waiting or message in self.runs_by_message

    def approved(self, now: float) -> list[Call]:
        return [call for call in self.held.values() if call.outcome == "approved" and call.not_before <= now]

    def due_at(self, now: float) -> float | None:
        """When this conversation next needs a driver, even if nobody writes to it."""
        if self.run is None:
            urgent = bool(self.unreported)
        else:
            # Whoever sent the message saw the error, and may have started again elsewhere.
            urgent = self.run.paused is None or self.run.message is None
        if urgent or self.waiting:
            return now
        times = [
            call.not_before if call.outcome == "approved" else call.approval.expires_at
            for call in self.held.values()
            if call.approval and call.outcome != "unknown"
        ]
        return min(times, default=None)
