"""The events of what Claude is sent, and of its replies."""

from dataclasses import dataclass, field
from typing import Literal

from toolrail.core.transcript import text_of
from toolrail.core.vocabulary import Block, Failure, Reason, Source

RoutedBy = Literal["classifier", "index", "search", "handover", "fallback"]
Purpose = Literal["reply", "routing", "compaction", "probe"]
Shortening = Literal["size", "limit", "too_long", "asked", "media", "refused"]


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
class Requested:
    """A request is about to be sent, and the most that it can use is reserved."""

    request: str
    model: str
    max_tokens: int
    tokens: int
    cost: int | None
    clipped_by: Reason | None = None
    purpose: Purpose = "reply"


@dataclass(frozen=True)
class Settled:
    """A request brought no reply for the transcript. Without `usage`, `lost` charges the reservation."""

    request: str
    error: str | None = None
    lost: bool = False
    usage: dict[str, int] | None = None
    cost: int | None = None
    estimated: bool = False
    """The reply had no usage, so `usage` and `cost` are the reservation."""
    container_gone: bool = False
    """The API no longer has the conversation's container."""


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
    estimated: bool = False
    """The reply had no usage, so `usage` and `cost` are the reservation."""
    context: int | None = None
    """The transcript's tokens with this reply, where `usage` does not add up to them. 0 is unknown."""
    objection: str | None = None
    """Why a check has dropped it."""
    misstates: bool = False
    """It follows a payment, and names amounts but none that moved."""

    @property
    def is_dropped(self) -> bool:
        """Whether its text is void. It may be kept in the transcript all the same, for Claude to correct."""
        return not self.keep or self.then == "retry" or self.failure is not None

    @property
    def said(self) -> str:
        """What it says to the customer, if anything. Every account of a conversation takes that from here."""
        text = "" if self.is_dropped else text_of(self.content)
        return text if text.strip() else ""


@dataclass(frozen=True)
class Withdrawn:
    """Parts that the API has not accepted yet leave the transcript, or a turn that Claude refused does."""

    sources: list[Source]
    turn: int | None = None
    """The part with which the refused turn begins."""
    notice: str | None = None
    """Tells Claude of the calls whose traces have left."""
    keeps_message: bool = False
    """The newest message stays, and only what came before it is taken out."""


@dataclass(frozen=True)
class Compacted:
    """What Claude is sent gets shorter. Numbers are places among the transcript's parts before this event."""

    cause: Shortening
    replaced: dict[str, str] = field(default_factory=dict)
    """A text for each block that gives way: "3.1" is a block of part 3, and "3.1.0" one inside that."""
    dropped: int = 0
    """The parts before this one leave, except for those in `kept`, and `notice` stands in their place."""
    kept: list[int] = field(default_factory=list)
    notice: str | None = None
    summary: str | None = None
    """Claude's summary within the notice. If no new one could be had, it is the last one."""
    summarised: bool = False
    """The summary covers the parts that leave."""


@dataclass(frozen=True)
class Closing:
    """A limit is reached: the next request has tools off, and is the last."""

    reason: Reason
    instruction: str


RequestEvent = Configured | Routed | Requested | Settled | Responded | Withdrawn | Compacted | Closing
