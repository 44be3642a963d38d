"""What is known about a conversation after some events. `fold.py` builds it."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from toolrail.core.events import (
    ApprovalRequested,
    CallDeferred,
    CallFinished,
    CallStarted,
    ChildReported,
    Decided,
    HandedOver,
    Paused,
    Received,
    Requested,
    Routed,
    RunEnded,
    StoredQuote,
)
from toolrail.core.lifecycle import STAGES, Stage
from toolrail.core.transcript import Transcript
from toolrail.core.vocabulary import STATUS_OF, TOOL_NAME, Block, Gate, Outcome, Reason, Status


class Header(NamedTuple):
    """Whose a conversation is, and how far it has been written."""

    id: str
    number: int
    agent: str
    account: str
    user: str | None
    salt: str
    epoch: int
    """Raised by each driver that takes the conversation, so that earlier ones can commit no more."""
    seq: int
    secrets: int
    """The number of the last batch of personal values that was stored."""
    with_staff: bool = False
    data: str | None = None
    """The application's JSON."""
    channel: str | None = None
    parent: str | None = None
    """The conversation whose agent uses this one's as a tool."""
    top: str | None = None
    """The first of its parents, which is the one that the user has."""
    delegate: str | None = None
    """The names of the tools that lead from the top agent to this one, with a slash between them."""

    @property
    def top_id(self) -> str:
        """The conversation that the user has. It is another one if this agent is used as a tool."""
        return self.top or self.id


class Agreement(NamedTuple):
    """What a user or a reviewer said yes to."""

    digest: str
    """Of the arguments, which a reviewer may have edited."""
    shown: ApprovalRequested
    quote: StoredQuote | None = None
    """The one that was shown, or that of a reviewer's own arguments."""
    signed_by: tuple[str, ...] = ()


@dataclass(slots=True, eq=False)
class Call:
    """One use of a tool that Claude or an MCP client asked for."""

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
    verdicts: list[dict[str, Any]] = field(default_factory=list)
    approval: ApprovalRequested | None = None
    """The latest request for a confirmation or an approval."""
    decision: Decided | None = None
    """The reviewer's, or whatever else ended it at a gate."""
    agreed: dict[Gate, Agreement] = field(default_factory=dict)
    signed_by: list[str] = field(default_factory=list)
    """The reviewers who have approved the latest request so far."""
    quote: StoredQuote | None = None
    held_at: float = 0
    counts_since: float | None = None
    """When it first held a share under `Once` and `Total`."""
    not_before: float = 0
    obstacle: str | None = None
    """What keeps it from running, although it is approved."""
    setbacks: int = 0
    """The obstacles that it has met since it was approved."""
    first_key: str | None = None
    started: CallStarted | None = None
    started_at: float | None = None
    starts: int = 0
    finished: CallFinished | None = None
    finished_at: float | None = None
    finished_seq: int | None = None
    deferred: CallDeferred | None = None
    reviews: int = 0
    verify_at: float | None = None
    verifications: int = 0
    resolution: Decided | None = None
    answer: CallFinished | None = None
    """Its one `tool_result`. Whatever happens after that is reported in a notice."""

    @property
    def stage(self) -> Stage:
        return STAGES[self.outcome]

    @property
    def shown_name(self) -> str:
        """The tool's name for logs. It is empty if Claude invented one that no tool could have."""
        return self.tool if TOOL_NAME.fullmatch(self.tool) else ""

    @property
    def attempts(self) -> int:
        """How often the tool was tried. Each start that a crash cut short counts as one."""
        ending = self.deferred or self.finished
        return max(self.starts - 1, 0) + ending.attempts if ending else self.starts

    @property
    def key(self) -> str:
        """Its idempotency key. An id is minted once and stored before anything runs, so that will do."""
        return self.first_key or self.id

    @property
    def cause(self) -> str | None:
        return self.finished.cause if self.finished else self.obstacle

    @property
    def resolved_by(self) -> str | None:
        settled = self.resolution or self.finished
        return settled.by if settled else None

    @property
    def media(self) -> list[Block]:
        return self.finished.blocks if self.finished and self.outcome == "ok" else []

    @property
    def is_approved(self) -> bool:
        return "approval" in self.agreed

    @property
    def cleared_as(self) -> Outcome:
        """Its outcome while it waits for its turn."""
        return "approved" if self.is_approved else "confirmed"

    @property
    def edited(self) -> bool:
        return self.decision is not None and self.decision.digest is not None

    @property
    def may_have_acted(self) -> bool:
        """After a restore, even a call that is not known to have started may have."""
        return self.reviews > 0 or (self.started is not None and self.started.effect != "read")

    @property
    def is_effect(self) -> bool:
        """Whether it is a side effect of its own that has started, or that staff have carried out by hand."""
        if self.started is None:
            return self.resolution is not None or self.may_have_acted
        is_agent = self.started.delegates or bool(self.deferred and self.deferred.child)
        return self.may_have_acted and not is_agent

    @property
    def is_uncertain(self) -> bool:
        return self.outcome == "error" and self.finished is not None and self.finished.uncertain

    @property
    def receipt(self) -> StoredQuote | None:
        """What it has done, or else what it is to do."""
        return (self.finished and self.finished.receipt) or self.quote

    @property
    def review(self) -> str:
        """The id of its latest review."""
        return f"{self.id}-{self.reviews}"

    @property
    def wakes_at(self) -> float | None:
        """When a held call needs a driver, even if nobody acts."""
        if self.stage.waits_for == "turn":
            return self.not_before
        if self.stage.is_at_gate and self.approval:
            return self.approval.expires_at
        if self.stage.waits_for == "result" and self.deferred:
            return self.deferred.expires_at
        return self.verify_at if self.stage.is_in_doubt else None

    def is_ready(self, now: float) -> bool:
        """Whether a driver should work on it now."""
        if self.stage.is_at_gate:  # an expiry is a decision, which comes by mail
            return False
        return self.stage.is_in_hand or (self.wakes_at is not None and self.wakes_at <= now)


@dataclass(slots=True)
class Bill:
    """What agents that were used as tools have used, and the side effects that they have touched."""

    usage: Counter[str] = field(default_factory=Counter)
    tokens: int = 0
    spent: int = 0
    unpriced: bool = False
    receipts: dict[str, dict[str, Any]] = field(default_factory=dict)


@dataclass(slots=True, eq=False)
class Run:
    """The work on one message, or on what became due without one."""

    id: str
    message: Received | None
    at: float
    calls: list[Call] = field(default_factory=list)
    earlier_calls: list[Call] = field(default_factory=list)
    """In a child, those that it has made before for the same run of its parent."""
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
    handed_over: bool = False
    """Claude or a pause has given the conversation to staff in this run."""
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
    paused: Paused | None = None
    ended: RunEnded | None = None
    reply: list[Block] = field(default_factory=list)
    said: list[str] = field(default_factory=list)
    """The text of each reply, unless that was dropped."""
    objection: str | None = None
    """Why a check has dropped its latest reply."""
    misstatements: int = 0
    """The replies that named amounts, and none that moved."""
    usage: Counter[str] = field(default_factory=Counter)
    tokens: int = 0
    spent: int = 0
    unpriced: bool = False
    children: Bill = field(default_factory=Bill)
    """The part of all that which agents that it used as tools have used."""
    inherited: Bill = field(default_factory=Bill)
    """What they used before it, under caps of their own. It is added at the end, so it stops no reply."""
    answers: dict[str, list[Call]] = field(default_factory=dict)
    """The calls of a parent conversation that it has the last word on, with all that each led to."""
    updates: list[str] = field(default_factory=list)
    """Those that it has worked for, and that still wait."""

    @property
    def has_sender(self) -> bool:
        return self.message is not None and self.message.is_from_user

    @property
    def users_message(self) -> str | None:
        """The id of the user's message that it works on, also where a parent has passed that on as a task."""
        if self.message and self.message.delegated:
            return self.message.delegated.get("message")
        return self.message.message if self.message and not self.message.outside else None

    @property
    def asked_at(self) -> float:
        """When a parent asked for the task that it works on. Infinite if it works on no task."""
        task = (self.message and self.message.delegated) or {}
        return float(task.get("asked_at", math.inf))

    @property
    def cost(self) -> int | None:
        return None if self.unpriced else self.spent

    @property
    def status(self) -> Status | None:
        """None while it is open, and if it ended in an error."""
        if self.ended is None or self.ended.failure:
            return None
        return STATUS_OF[self.ended.reason] if self.ended.reason else "completed"


@dataclass(slots=True, eq=False)
class State:
    """All that a driver knows about a conversation."""

    seq: int = 0
    transcript: Transcript = field(default_factory=Transcript)
    definitions: str | None = None
    loaded: list[str] | None = None
    route: Routed | None = None
    waiting: dict[str, Received] = field(default_factory=dict)
    runs_by_message: dict[str, Run] = field(default_factory=dict)
    run: Run | None = None
    last_run: Run | None = None
    last_answer: Run | None = None
    """The last run that had a message or calls. One that only compacts has nothing to tell."""
    request: Requested | None = None
    direct: bool = False
    """Its calls come from a client, not from Claude, so there is nobody to report to."""
    calls: dict[str, Call] = field(default_factory=dict)
    held: dict[str, Call] = field(default_factory=dict)
    """Calls that wait for a person or for their turn: pending, approved or unknown."""
    unreported: dict[str, Call] = field(default_factory=dict)
    gated: set[str] = field(default_factory=set)
    """Tools that need approval for every call, since a reviewer did not let one through as it was."""
    abandoned: Literal["halfway", "cancelled"] | None = None
    """The transcript ends in work on a message whose sender has moved on."""
    has_quotes: bool = False
    """Some call has had a quote or a receipt."""
    heard_from: set[str] = field(default_factory=set)
    """The tools whose results have entered the conversation."""
    tainted_by: set[str] = field(default_factory=set)
    """Those of them that were untrusted."""
    children: dict[str, ChildReported] = field(default_factory=dict)
    """The last report of each."""
    unbilled: Bill = field(default_factory=Bill)
    """What they used between two runs. The next one is charged with it."""
    owed: dict[str, list[Call]] = field(default_factory=dict)
    """For each call of a parent that still needs its answer, the calls here that it has led to."""
    staff: HandedOver | None = None
    """Set while staff have the conversation."""
    staff_messages: dict[str, str] = field(default_factory=dict)
    """The latest texts from staff, by their ids."""
    unheard: list[dict[str, Any]] = field(default_factory=list)
    """What has been said with staff since Claude was last asked."""
    unseen: list[Block] = field(default_factory=list)
    """What the user has attached to that."""
    unanswered: list[list[Block]] = field(default_factory=list)
    """The user's messages since staff last wrote. One that Claude had read before is empty here."""
    answered_by_staff: set[str] = field(default_factory=set)
    """The messages that staff wrote after, and whose runs have not ended. Claude does not answer them."""
    briefing: str | None = None
    """The last one that Claude was given."""
    checkpoint_seq: int = 0
    whole_since: float = 0
    """A checkpoint has left out calls and runs from before this time."""
    forgotten_effects: int = 0

    @property
    def open_run(self) -> Run:
        assert self.run is not None
        return self.run

    @property
    def to_report(self) -> list[str]:
        """The calls that Claude should hear of now. With staff they wait until it is handed back."""
        return [] if self.staff else list(self.unreported)

    @property
    def open_messages(self) -> list[Received]:
        """The user's messages whose runs have not ended, oldest first."""
        every = [self.run and self.run.message, *self.waiting.values()]
        return [it for it in every if it and not (it.direct or it.outside or it.delegated)]

    def is_left_to_staff(self, run: Run) -> bool:
        """Whether a run gets no answer from Claude, as staff have the conversation or have answered it."""
        is_answered = run.message is not None and run.message.message in self.answered_by_staff
        return not run.ending and (self.staff is not None or (is_answered and not run.opened))

    def received(self, message: str) -> Received | None:
        run = self.runs_by_message.get(message)
        return run.message if run else self.waiting.get(message)

    def original(self, call: Call) -> Call:
        """The call that a duplicate repeats, or else the call itself."""
        same_as = call.finished and call.finished.same_as
        return self.calls.get(same_as, call) if same_as else call

    def ready(self, now: float) -> list[Call]:
        """The held calls whose time has come: to run, to time out, or to be verified."""
        return [call for call in self.held.values() if call.is_ready(now)]

    @property
    def due_at(self) -> float | None:
        """When this conversation next needs a driver, even if nobody writes to it.

        It is 0 if a driver is needed now, so that a reader whose clock is behind also finds it due.
        """
        if self.run is None:
            urgent = bool(self.to_report)
        else:
            # Whoever sent the message saw the error, and may have started again elsewhere.
            urgent = self.run.paused is None or not self.run.has_sender or bool(self.unreported or self.staff)
        if urgent or self.waiting:
            return 0.0
        return min((at for call in self.held.values() if (at := call.wakes_at) is not None), default=None)
