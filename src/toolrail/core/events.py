"""Everything that can happen to a conversation. This file is the journal's stored format.

Fields hold plain JSON. A field may be added if it has a default, but none is renamed or removed.
A change that older code would misread raises `VERSION`. Money is in billionths of a dollar.
"""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, get_args

from toolrail.core.vocabulary import Block, Decision, Failure, Outcome, Reason, Source

VERSION = 1

RoutedBy = Literal["classifier", "index", "search", "handover", "fallback"]


@dataclass(frozen=True)
class Received:
    """A user's message, or in `direct` a call that no model asked for (`id`, `tool`, `input`)."""

    message: str
    content: list[Block] = field(default_factory=list)
    history: list[Block] = field(default_factory=list)
    tool_choice: Block | None = None
    output: Block | None = None
    output_enforced: bool = False
    direct: Block | None = None


@dataclass(frozen=True)
class RunStarted:
    """A run begins. Its `calls` come from earlier runs: this one executes or reports them."""

    run: str
    message: str | None
    calls: list[str]


@dataclass(frozen=True)
class Configured:
    """The system prompt and the tool definitions from here on, by hash.

    What was bound to the earlier ones is dropped: thinking, and references to deferred tools. Under a
    router, `loaded` names the tools that are not deferred.
    """

    definitions: str
    loaded: list[str] | None = None


@dataclass(frozen=True)
class Routed:
    """The model for this run's next requests, and the tools that are on offer from here on."""

    by: RoutedBy
    model: str
    effort: str | None
    tools: list[str]
    deferred: bool
    groups: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Opened:
    """The run's notes (by call id) and its message enter the transcript."""

    notes: dict[str, str]
    instructions: list[str]


@dataclass(frozen=True)
class Requested:
    """A request is about to be sent, and the most that it can use is reserved."""

    request: str
    model: str
    max_tokens: int
    tokens: int
    cost: int | None
    clipped_by: Reason | None = None
    purpose: Literal["reply", "routing"] = "reply"


@dataclass(frozen=True)
class Settled:
    """A request brought no reply for the transcript. Without `usage`, `lost` charges the reservation."""

    request: str
    error: str | None = None
    lost: bool = False
    usage: dict[str, int] | None = None
    cost: int | None = None


@dataclass(frozen=True)
class Responded:
    """Claude's reply, verbatim, with our reaction to it. `calls` holds an id for each `tool_use` block."""

    request: str
    response_id: str
    request_id: str | None
    stop_reason: str
    content: list[Block]
    usage: dict[str, int]
    cost: int | None
    keep: bool
    then: Literal["continue", "retry", "grow", "end"]
    reason: Reason | None = None
    failure: Failure | None = None
    instruction: str | None = None
    calls: list[str] = field(default_factory=list)
    malformed: list[str] = field(default_factory=list)
    stop_details: Block | None = None
    container: str | None = None


@dataclass(frozen=True)
class Withdrawn:
    """Parts that the API has not accepted yet leave the transcript."""

    sources: list[Source]


@dataclass(frozen=True)
class Closing:
    """A limit is reached: the next request has tools off, and is the last."""

    reason: Reason
    instruction: str


@dataclass(frozen=True)
class ApprovalRequested:
    """A call waits for a reviewer. Claude reads `text` meanwhile."""

    call: str
    approval: str
    arguments: Any
    digest: str
    fingerprint: str
    summary: str
    expires_at: float
    text: str

    @property
    def outcome(self) -> Outcome:
        return "pending_approval"


@dataclass(frozen=True)
class Decided:
    """A person's word, or the clock's, on an approval or an unknown outcome."""

    call: str
    approval: str
    decision: Decision
    by: str | None = None
    reason: str | None = None
    input: Any = None
    """A reviewer's own arguments; `arguments` and `digest` are those once validated."""
    arguments: Any = None
    digest: str | None = None

    @property
    def outcome(self) -> Outcome:
        return self.decision


@dataclass(frozen=True)
class Postponed:
    """An approved call met its rate limit."""

    call: str
    until: float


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

    @property
    def outcome(self) -> Outcome:
        return "running"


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
    late: bool = False

    @property
    def cause(self) -> str | None:
        return self.error or (self.text if self.is_error else None)


@dataclass(frozen=True)
class Answered:
    """The turn's results enter the transcript; `shortened` replaces those that the turn's cap cut."""

    shortened: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Paused:
    """The API cannot be used just now. The run stays open."""

    error: str


@dataclass(frozen=True)
class RunEnded:
    """A run is over: completed, cut short for a `reason`, or with a `failure`."""

    run: str
    reason: Reason | None = None
    failure: Failure | None = None
    error: str | None = None


Move = ApprovalRequested | Decided | CallStarted | CallFinished
"""An event that gives its call a new `outcome`."""

Event = (
    Received
    | RunStarted
    | Configured
    | Routed
    | Opened
    | Requested
    | Settled
    | Responded
    | Withdrawn
    | Closing
    | ApprovalRequested
    | Decided
    | Postponed
    | CallStarted
    | CallFinished
    | Answered
    | Paused
    | RunEnded
)

KINDS: dict[str, type[Event]] = {kind.__name__: kind for kind in get_args(Event)}


class Entry(NamedTuple):
    """An event in its place."""

    seq: int
    at: float
    event: Event
