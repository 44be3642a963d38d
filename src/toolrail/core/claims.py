"""What a call asks of the ledger before it starts or waits, and what the ledger finds.

A driver decides what becomes of a call as if nothing stood in its way, and commits that with a `Claim`. The
journal locks, looks, and stores the events only if it finds what the driver assumed. Otherwise the driver
decides again on the `Findings`. So the usual call costs one commit, and no decision rests on a stale count.
"""

import math
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, NamedTuple

from toolrail.core.events import Event
from toolrail.core.vocabulary import Outcome

OWNERS = ("user", "conversation", "agent")
DATA = "data."
"""Before a field of the conversation's `data`, where a rule counts `per` that."""


class Member(NamedTuple):
    """A tool under a rule, and the arguments that the rule reads of it."""

    tool: str
    arguments: tuple[str, ...]


class Pool(NamedTuple):
    """The tools whose calls a `Once` or a `Total` counts together."""

    kind: str
    name: str | None
    per: str | None
    members: frozenset[Member]


RATE = "Rate"


def rate_pool(tool: str) -> Pool:
    """Stands for a tool's rate, so that its calls still count once it has another name."""
    return Pool(RATE, None, None, frozenset([Member(tool, ())]))


class Deployment(NamedTuple):
    """An agent's tools and pools as they are today, with those of the agents that it uses."""

    tools: frozenset[str]
    pools: frozenset[Pool]


class Count(NamedTuple):
    """Asks whether other calls have used more of a rule's bound than leaves `room` for this one."""

    rule: str
    pool: Pool
    arguments: tuple[str, ...]
    window: float | None
    room: Decimal
    numeric: frozenset[str] = frozenset()
    """The paths whose values are numbers, though JSON may hold them as text."""
    share: Decimal | None = None
    """This call's part of a sum. Without one, calls with the same values are counted."""
    money: tuple[str, str] | None = None
    """Such as ("pays", "EUR"), if quotes are summed and not an argument."""


class Excess(NamedTuple):
    """What others have used of a bound that has no room."""

    rule: str
    used: Decimal
    uncertain: Decimal
    """The part of it from calls that reported a failure, and may have acted all the same."""


class Other(NamedTuple):
    """A side effect of the same user, which a call may repeat."""

    call: str
    conversation: str
    tool: str
    outcome: Outcome
    started_at: float | None
    arguments: Any
    """With real values."""
    is_family: bool
    """It belongs to this conversation, or to its parent or a child."""
    is_last: bool = True
    """For one that is done: no other side effect has followed it."""


class Findings(NamedTuple):
    """What stands in a call's way. By default, nothing."""

    pause: str | None = None
    others: tuple[Other, ...] = ()
    excesses: tuple[Excess, ...] = ()
    free_at: float | None = None
    """When its rate next allows it, if not now."""
    answered: tuple[str, ...] = ()
    """The confirmations that it was to replace, and that are no longer open."""
    is_behind: bool = False
    """Nothing is known yet, since a long sum is still being made. Ask again."""


class Claim(NamedTuple):
    """A call, the questions about it, and the events to store if the answers are as `assumed`."""

    call: str
    tool: str
    arguments: Any
    """Redacted."""
    agents: tuple[str, ...]
    """The names of its agent and of that one's parents."""
    deployment: Deployment
    acts: bool
    """It is a side effect. An agent that is used as a tool is none, since only its own calls act."""
    enters: bool = False
    """It gets its entry in the ledger now, or a new one."""
    counts: tuple[Count, ...] = ()
    rate: tuple[int, float] | None = None
    twins_of: Mapping[str, Any] | None = None
    """The real arguments, if other calls with the same ones are to be looked for."""
    running_too: bool = True
    has_family: bool = False
    asked_at: float = math.inf
    """The family's side effects count from the user's last message before this time."""
    replaces: tuple[str, ...] = ()
    """The ids of the confirmations that are closed with the events."""
    assumed: Findings = Findings()
    events: tuple[Event, ...] = ()
