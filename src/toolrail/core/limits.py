"""The limits of a run, and how much of a request they leave room for."""

import math
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

from toolrail.core.vocabulary import Reason

NANO = 10**9
USEFUL_REPLY = 256
"""With room for fewer output tokens than this, a request is not worth its input."""


@dataclass(frozen=True, kw_only=True)
class Limits:
    """What a run may use. All are per run, except for `user_usd_per_day`, which is per user and UTC day."""

    iterations: int = 10
    calls_per_tool: int = 5
    identical_turns: int = 1
    tokens: int = 1_000_000
    usd: float | Decimal | None = None
    user_usd_per_day: float | Decimal | None = None


def to_nano(usd: float | Decimal) -> int:
    return math.ceil(Decimal(str(usd)) * NANO)


def to_usd(nano: int) -> Decimal:
    return Decimal(nano) / NANO


class Bound(NamedTuple):
    """The most that a request can use. The costs are None for a model with no known price."""

    input_tokens: int
    max_tokens: int
    input_cost: int | None
    output_token_cost: int | None

    def cost(self, output_tokens: int) -> int | None:
        if self.input_cost is None or self.output_token_cost is None:
            return None
        return self.input_cost + output_tokens * self.output_token_cost

    def affordable(self, money: int) -> int:
        assert self.input_cost is not None and self.output_token_cost is not None
        if self.output_token_cost == 0:
            return self.max_tokens if money >= self.input_cost else 0
        return (money - self.input_cost) // self.output_token_cost


class Room(NamedTuple):
    """How long a reply may be, and which limit made it shorter."""

    max_tokens: int
    clipped_by: Reason | None
    useful: bool


def room_for(bound: Bound, limits: Limits, *, tokens: int, cost: int, cost_today: int) -> Room:
    """Clips `max_tokens` so that even the longest reply passes no cap, given what is used already."""
    rooms: list[tuple[int, Reason | None]] = [
        (bound.max_tokens, None),
        (limits.tokens - tokens - bound.input_tokens, "tokens"),
    ]
    if limits.usd is not None:
        rooms.append((bound.affordable(to_nano(limits.usd) - cost), "usd"))
    if limits.user_usd_per_day is not None:
        rooms.append((bound.affordable(to_nano(limits.user_usd_per_day) - cost_today), "user_usd_per_day"))
    max_tokens, clipped_by = min(rooms, key=lambda room: room[0])
    return Room(max_tokens, clipped_by, max_tokens >= min(USEFUL_REPLY, bound.max_tokens))


def fair_share(sizes: list[int], total: int) -> int:
    """The largest cap on each size that brings their sum within `total`."""
    for done, size in enumerate(sorted(sizes)):
        share = total // (len(sizes) - done)
        if size > share:
            return share
        total -= size
    return max(sizes, default=0)
