"""The life of a call: every outcome, what it means, and which may follow it.

A call starts as `queued`. It stays open while it waits for something, and is closed after that. Only a
contradiction reopens it: a late result that disagrees with a person's finding makes it `unknown` again.
A restore can make any open call `unknown`, since the journal has forgotten what became of it.

The rest of toolrail asks this table what an outcome means, so a new outcome is a new row here.
"""

from collections.abc import Callable
from typing import Final, Literal, NamedTuple

from toolrail.core.vocabulary import Outcome


class Stage(NamedTuple):
    """What an outcome says about its call."""

    waits_for: Literal["driver", "tool", "turn", "confirmation", "approval", "result", "review"] | None = None
    acted: Literal["no", "maybe", "yes"] = "no"
    """Whether its side effect has happened, if it has one."""
    stands: bool = False
    """The same call again is answered from this one, and is not run."""
    fault: Literal["claude", "upstream", "tool"] | None = None
    """Who is to blame, if it failed."""
    tried: bool = False
    """The tool was asked, and its run no longer waits for it."""
    gated: bool = False
    """It stands at a confirmation or an approval, or ended there."""
    is_with_reviewers: bool = False
    """It waits for them, or they have approved it."""
    moves: tuple[Outcome, ...] = ()
    """The outcomes that may follow."""

    @property
    def is_open(self) -> bool:
        return self.waits_for is not None

    @property
    def is_in_hand(self) -> bool:
        """The run that asked for it cannot go on without it."""
        return self.waits_for in ("driver", "tool")

    @property
    def is_held(self) -> bool:
        """It stays open while the conversation goes on."""
        return self.is_open and not self.is_in_hand

    @property
    def is_yet_to_start(self) -> bool:
        return self.is_open and self.acted == "no"

    @property
    def needs_person(self) -> bool:
        return self.waits_for in ("confirmation", "approval", "review")

    @property
    def is_at_gate(self) -> bool:
        """It waits for someone to agree, until that expires."""
        return self.needs_person and self.is_yet_to_start

    @property
    def is_in_doubt(self) -> bool:
        return self.waits_for == "review"

    @property
    def is_done(self) -> bool:
        return self.acted == "yes"

    @property
    def counts(self) -> bool:
        """It holds its share under `Once` and `Total`. While only its customer is asked, it holds none."""
        return self.acted != "no" or self.is_with_reviewers

    @property
    def succeeded(self) -> bool:
        return self.is_done and self.fault is None

    @property
    def failed(self) -> bool:
        """The tool was asked, and gave no usable result."""
        return self.tried and not self.succeeded and self.waits_for != "result"


_AT_A_START: Final = (
    "running",
    "pending_confirmation",
    "pending_approval",
    "invalid_arguments",
    "vetoed",
    "error",
)
_WHEN_ASKED: Final = ("not_offered", "duplicate", "budget_exceeded", "rate_limited", "not_run", "cancelled")
_FROM_THE_TOOL: Final = ("ok", "error", "unavailable", "invalid_result", "unknown")

STAGES: dict[Outcome, Stage] = {
    # Open.
    "queued": Stage("driver", moves=(*_AT_A_START, *_WHEN_ASKED, "unknown_tool", "blocked")),
    "pending_confirmation": Stage(
        "confirmation", stands=True, gated=True, moves=("confirmed", "declined", "replaced", "expired")
    ),
    # A reviewer's edit is confirmed after its approval. If it must then wait, it does so as approved.
    "confirmed": Stage(
        "turn", stands=True, gated=True, moves=(*_AT_A_START, "confirmed", "approved", "unknown_tool")
    ),
    "pending_approval": Stage(
        "approval",
        stands=True,
        gated=True,
        is_with_reviewers=True,
        moves=("approved", "denied", "expired", "happened"),
    ),
    "approved": Stage(
        "turn",
        stands=True,
        gated=True,
        is_with_reviewers=True,
        moves=(*_AT_A_START, "approved", "unknown_tool"),
    ),
    "running": Stage(
        "tool",
        "maybe",
        moves=(*_AT_A_START, *_FROM_THE_TOOL, "timeout", "cancelled", "confirmed", "approved", "deferred"),
    ),
    "deferred": Stage(
        "result", "maybe", stands=True, tried=True, moves=(*_FROM_THE_TOOL, "timeout", "deferred")
    ),
    "unknown": Stage("review", "maybe", tried=True, moves=(*_FROM_THE_TOOL, "happened", "not_happened")),
    # The tool was started.
    "ok": Stage(acted="yes", stands=True, tried=True, moves=("unknown",)),
    "invalid_result": Stage(acted="yes", stands=True, fault="tool", tried=True, moves=("unknown",)),
    "error": Stage(fault="claude", tried=True, moves=("unknown",)),
    "unavailable": Stage(fault="upstream", tried=True, moves=("unknown",)),
    "timeout": Stage(fault="upstream", tried=True),
    # A person, or `verify`, found out what it did.
    "happened": Stage(acted="yes", stands=True, moves=("unknown",)),
    "not_happened": Stage(moves=("unknown",)),
    # It was not started, or it was a read that nobody waited for.
    "unknown_tool": Stage(fault="claude"),
    "not_offered": Stage(fault="claude"),
    "invalid_arguments": Stage(fault="claude"),
    "vetoed": Stage(),
    "blocked": Stage(),
    "duplicate": Stage(),
    "budget_exceeded": Stage(),
    "rate_limited": Stage(),
    "declined": Stage(stands=True, gated=True),
    "replaced": Stage(gated=True),
    "denied": Stage(stands=True, gated=True),
    "expired": Stage(gated=True),
    "cancelled": Stage(),
    "not_run": Stage(),
}


def outcomes(test: Callable[[Stage], object]) -> tuple[Outcome, ...]:
    """The outcomes whose stage passes a test, for a query or a legend."""
    return tuple(outcome for outcome, stage in STAGES.items() if test(stage))


def may_move(before: Outcome, after: Outcome) -> bool:
    stage = STAGES[before]
    return after in stage.moves or (after == "unknown" and stage.is_open)
