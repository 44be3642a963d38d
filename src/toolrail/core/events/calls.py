"""The events of calls."""

from dataclasses import dataclass, field
from typing import Any

from toolrail.core.vocabulary import Block, Decision, Gate, Outcome, Reason

StoredQuote = dict[str, Any]
"""The redacted `text` of a quote, and its `pays` and `charges`, such as "89.90 EUR" or None."""


@dataclass(frozen=True)
class ApprovalRequested:
    """A call waits for its user or for a reviewer. Claude reads `text` meanwhile."""

    call: str
    approval: str
    arguments: Any
    digest: str
    fingerprint: str
    summary: str
    expires_at: float
    text: str
    cause: str | None = None
    """Why it waits, if its tool does not simply ask for that."""
    key: str | None = None
    gate: Gate = "approval"
    rules: list[str] = field(default_factory=list)
    """The broken rules that `cause` tells of. Whoever agrees lets the call past these."""
    figures: dict[str, float | str] = field(default_factory=dict)
    """What was shown of each: a number if the rule measures how far a call goes, and else its words."""
    quote: StoredQuote | None = None
    earlier_quote: StoredQuote | None = None
    """The one that was agreed to before, if it has changed since."""
    signoffs: list[dict[str, Any]] = field(default_factory=list)
    """Each has the `count` of reviewers who must approve, and may have the names that they must be `by`."""
    signed_by: list[str] = field(default_factory=list)
    """Those who have approved these very arguments and this quote before."""

    @property
    def outcome(self) -> Outcome:
        return "pending_approval" if self.gate == "approval" else "pending_confirmation"


@dataclass(frozen=True)
class Judged:
    """What the rules say of a call. Each verdict has `rule`, `result` and `detail`."""

    call: str
    verdicts: list[dict[str, Any]]


@dataclass(frozen=True)
class Decided:
    """A person's word, or the clock's, on a confirmation, an approval or an unknown outcome."""

    call: str
    approval: str
    decision: Decision
    by: str | None = None
    reason: str | None = None
    input: Any = None
    """A reviewer's own arguments; `arguments` and `digest` are those once validated."""
    arguments: Any = None
    digest: str | None = None
    quote: StoredQuote | None = None
    """For those arguments."""
    signed_by: list[str] = field(default_factory=list)
    """All whose approval counted, if that took more than `by`."""
    elsewhere: bool = False
    """The request that has replaced it was made in another conversation."""

    @property
    def outcome(self) -> Outcome:
        return self.decision


@dataclass(frozen=True)
class Signed:
    """A reviewer has approved, and that is not enough yet."""

    call: str
    approval: str
    by: str


@dataclass(frozen=True)
class Postponed:
    """An approved call waits for its rate limit, or for the obstacle that `cause` names to pass."""

    call: str
    until: float
    cause: str | None = None
    outcome: Outcome = "approved"
    paused: bool = False
    """The obstacle is a pause, which may last as long as it likes."""


@dataclass(frozen=True)
class CallStarted:
    """A tool is about to run.

    `locked` (its driver holds a lock that dies with it) and `process` help a successor to tell if it is dead.
    """

    call: str
    arguments: Any
    digest: str
    effect: str
    deadline: float
    locked: bool
    process: str | None = None
    rated: bool = False
    """Its tool has a rate limit."""
    key: str | None = None
    """The idempotency key of an earlier call that this one runs again. Otherwise its own id is its key."""
    untrusted: bool = False
    quote: StoredQuote | None = None
    delegates: bool = False
    """Its tool is an agent."""

    @property
    def outcome(self) -> Outcome:
        return "running"


@dataclass(frozen=True)
class CallDeferred:
    """A tool has started its work, and its result will come by mail. Claude reads `text` meanwhile."""

    call: str
    text: str
    expires_at: float | None
    attempts: int
    latency_ms: float
    child: str | None = None
    """The conversation that owes the result, if the tool is an agent."""

    @property
    def outcome(self) -> Outcome:
        return "deferred"


@dataclass(frozen=True)
class VerifyPlanned:
    """When `verify` is next asked about a call in doubt. None leaves it to a person alone."""

    call: str
    at: float | None


@dataclass(frozen=True)
class ChildReported:
    """Where an agent that is used as a tool stands, and what its latest `run` has used so far."""

    child: str
    run: str
    usage: dict[str, int]
    tokens: int
    cost: int | None
    awaits: Reason | None = None
    untrusted: list[str] = field(default_factory=list)
    gated: list[str] = field(default_factory=list)
    receipts: list[dict[str, Any]] = field(default_factory=list)
    """The side effects that the run has touched, as `core/receipts.py` gives them."""


@dataclass(frozen=True)
class CallFinished:
    """A call has ended or was refused. Claude reads `text` and `blocks`; `error` is the cause, for people."""

    call: str
    outcome: Outcome
    text: str
    is_error: bool = True
    is_json: bool = False
    blocks: list[Block] = field(default_factory=list)
    arguments: Any = None
    error: str | None = None
    attempts: int = 0
    latency_ms: float | None = None
    same_as: str | None = None
    under_way: bool = False
    """The call that it repeats is in another conversation, and is not finished."""
    late: bool = False
    by: str | None = None
    """What found out how a call in doubt had ended, if it was not the tool's own result."""
    receipt: StoredQuote | None = None
    """What really happened, if its tool has a `receipt`."""
    receipt_failed: bool = False
    quote: StoredQuote | None = None
    """The one that it was judged by, if a check refused it after its quote."""
    acts: bool = False
    """It was to be a side effect. Only set if it never started."""
    uncertain: bool = False
    """A server that is not trusted reported the error, so the call may have acted all the same."""
    whole: str | None = None
    """If `text` was cut, the redacted result as JSON, for rules. Only the log has it, and no state."""

    @property
    def cause(self) -> str | None:
        return self.error or (self.text if self.is_error else None)


@dataclass(frozen=True)
class Reread:
    """A read was run again for the checks on a `call` that has waited. Only the log shows it."""

    call: str
    id: str
    tool: str
    arguments: Any
    outcome: Outcome
    text: str
    is_json: bool = False
    error: str | None = None
    attempts: int = 0
    latency_ms: float | None = None
    whole: str | None = None

    @classmethod
    def of(cls, call: str, tool: str, arguments: Any, read: CallFinished) -> "Reread":
        result = read.outcome, read.text, read.is_json, read.cause, read.attempts, read.latency_ms
        return cls(call, read.call, tool, arguments, *result, read.whole)

    @property
    def cause(self) -> str | None:
        return self.error


@dataclass(frozen=True)
class Answered:
    """The turn's results enter the transcript; `shortened` replaces those that the turn's cap cut."""

    shortened: dict[str, str] = field(default_factory=dict)


Move = ApprovalRequested | Decided | Postponed | CallStarted | CallDeferred | CallFinished
"""An event that gives its call a new `outcome`."""

CallEvent = Move | Judged | Signed | Reread | VerifyPlanned | ChildReported | Answered
