"""The events of a conversation that staff have taken over."""

from dataclasses import dataclass


@dataclass(frozen=True)
class HandedOver:
    """Staff answer from here on. `by` is who took it over, and None if Claude asked for that."""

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


HandoverEvent = HandedOver | StaffSaid | HandedBack
