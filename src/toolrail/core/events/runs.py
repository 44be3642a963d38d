"""The events of messages and runs."""

from dataclasses import dataclass, field
from typing import Literal

from toolrail.core.vocabulary import Block, Cause, Failure, Reason


@dataclass(frozen=True)
class Received:
    """A user's message, or something that takes a message's place and gets a run of its own."""

    message: str
    content: list[Block] = field(default_factory=list)
    history: list[Block] = field(default_factory=list)
    tool_choice: Block | None = None
    output: Block | None = None
    output_enforced: bool = False
    direct: Block | None = None
    """A call that no model asked for: `id`, `tool` and `input`."""
    outside: Block | None = None
    """An event that the application tells of: its `data`, and the `notice` that Claude reads."""
    delegated: Block | None = None
    """It comes from another agent's call: the `tokens` and `cost` that are left, what is `untrusted` or
    `gated`, that agent's `run`, the user's `message`, and the time at which the task was `asked_at`."""
    handed_back: bool = False
    """It stands for what staff left unanswered, and holds those messages that Claude has not read."""
    originals: list[str] = field(default_factory=list)
    """Digests of its images as they were sent. An older event has none, and holds the images unchanged."""

    @property
    def is_from_user(self) -> bool:
        """A user hears of an error, and decides whether to try again. Anything else is retried by itself."""
        return self.outside is None and self.delegated is None and not self.handed_back


@dataclass(frozen=True)
class RunStarted:
    """A run begins. Its `calls` come from earlier runs: this one executes or reports them."""

    run: str
    message: str | None
    calls: list[str]


@dataclass(frozen=True)
class Opened:
    """The run's notes (by call id) and its message enter the transcript."""

    notes: dict[str, str]
    instructions: list[str]
    tools_off: bool = False
    briefing: str | None = None
    recap: str | None = None
    """What was said while staff had the conversation."""
    attached: list[str] = field(default_factory=list)
    """The calls whose images and documents go with their notes."""
    recap_files: bool = False
    """What the user attached while staff had the conversation goes with the recap."""


@dataclass(frozen=True)
class Paused:
    """The API cannot be used just now. The run stays open."""

    error: str
    cause: Cause | None = None


@dataclass(frozen=True)
class RunEnded:
    """A run is over: completed, cut short for a `reason`, or with a `failure`."""

    run: str
    reason: Reason | None = None
    failure: Failure | None = None
    error: str | None = None
    cause: Cause | None = None
    """Of the `ModelError` that it ended in."""
    abandoned: Literal["withdrawn", "halfway", "cancelled"] | None = None
    """Its sender cancelled it, or saw an error and moved on. A withdrawn message may be sent again."""


RunEvent = Received | RunStarted | Opened | Paused | RunEnded


@dataclass(frozen=True)
class HandedOver:
    """Staff answer from here on. `by` is its one holder, and None if Claude asked for staff."""

    by: str | None = None
    reason: str | None = None


@dataclass(frozen=True)
class StaffSaid:
    """A member of staff writes to the customer."""

    message: str
    by: str
    text: str


@dataclass(frozen=True)
class HandedBack:
    """Claude answers again."""

    by: str
    message: str | None = None
    """If the user waits for an answer, the id of the message that gives Claude a run for it."""


HandoverEvent = HandedOver | StaffSaid | HandedBack
