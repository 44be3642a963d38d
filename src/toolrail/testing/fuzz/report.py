"""What fuzzing found."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from toolrail.testing.fuzz.probe import Stage


@dataclass(frozen=True, kw_only=True)
class Crash:
    """A fault, with the smallest input that shows it."""

    tool: str
    stage: Stage
    """`check` is a validator, a guard, a rule, an approval predicate or a summary."""
    error: str
    place: str | None
    arguments: Any
    user: str | None
    data: str | None = None
    """`ctx.data`, as JSON."""


@dataclass(frozen=True, kw_only=True)
class Coverage:
    """How far one tool's inputs got."""

    tool: str
    intercepted: bool
    inputs: int
    admitted: int
    """Inputs that passed every check. They reached the tool's own function unless it was intercepted."""
    outcomes: dict[str, int]


@dataclass(frozen=True, kw_only=True)
class Misstep:
    """An odd message that the agent mishandled."""

    case: str
    oddity: str
    message: str
    problem: str
    calls: list[str]
    reply: str


@dataclass(frozen=True, kw_only=True)
class MessageReport:
    planned: int
    judged: int
    """Fewer than planned after an `error`, or if the spending cap was reached."""
    cost: Decimal
    missteps: list[Misstep]
    error: str | None

    @property
    def passed(self) -> bool:
        return self.judged > 0 and not self.missteps and not self.error


@dataclass(frozen=True, kw_only=True)
class FuzzReport:
    seed: int
    tools: list[Coverage]
    crashes: list[Crash]
    messages: MessageReport | None

    @property
    def passed(self) -> bool:
        return not self.crashes and (self.messages is None or self.messages.passed)
