"""The limits of a run, and how much of a request they leave room for."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

from toolrail.core.vocabulary import Reason

NANO = 10**9
USEFUL_REPLY = 256
"""With room for fewer output tokens than this, a request is not worth its input."""


@dataclass(frozen=True, kw_only=True)
class Limits:
    """What a run may use. The last two are for a UTC day: of each user, and of all users together."""

    iterations: int = 10
    calls_per_tool: int = 5
    identical_turns: int = 1
    tokens: int = 1_000_000
    usd: float | Decimal | None = None
    user_usd_per_day: float | Decimal | None = None
    usd_per_day: float | Decimal | None = None


DAILY: tuple[Reason, ...] = ("user_usd_per_day", "usd_per_day")
IN_DOLLARS: tuple[Reason, ...] = ("usd", *DAILY)


def dollar_caps(limits: Limits, names: Iterable[Reason] = IN_DOLLARS) -> dict[Reason, int]:
    """Those that are set."""
    return {name: to_nano(cap) for name in names if (cap := getattr(limits, name)) is not None}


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
    passes: int = 1
    """How often the prompt can be read and answered. The costs allow for that already."""
    window: float = math.inf
    """The model's context, which a prompt and its reply cannot pass together."""

    def tokens(self, output_tokens: int) -> int:
        return self.passes * int(min(self.input_tokens + output_tokens, self.window))

    def within(self, tokens: int) -> int:
        """The longest reply with which the request uses at most so many tokens."""
        if self.tokens(self.max_tokens) <= tokens:
            return self.max_tokens
        return tokens // self.passes - self.input_tokens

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


def room_for(bound: Bound, limits: Limits, *, tokens: int, cost: int, today: Mapping[Reason, int]) -> Room:
    """Clips `max_tokens` so that even the longest reply passes no cap, given what is used already."""
    rooms: list[tuple[int, Reason | None]] = [
        (bound.max_tokens, None),
        (bound.within(limits.tokens - tokens), "tokens"),
    ]
    spent = {"usd": cost, **today}
    rooms += [(bound.affordable(cap - spent.get(name, 0)), name) for name, cap in dollar_caps(limits).items()]
    return Room(*min(rooms, key=lambda room: room[0]))


class Allowance(NamedTuple):
    """The largest prompt that the cap on tokens, and the caps on dollars, can pay for, in tokens."""

    by_tokens: float
    by_dollars: float


def allowance(bound: Bound, limits: Limits, *, tokens: int, cost: int) -> Allowance:
    """How large a prompt at this bound's prices may be, given what the run has used.

    What others have used of the day does not count: that passes, and a compaction is for good.
    """
    by_tokens = (limits.tokens - tokens) // bound.passes - USEFUL_REPLY
    caps = dollar_caps(limits).values()
    if not caps or not bound.input_cost:
        return Allowance(by_tokens, math.inf)
    money = min(caps) - cost - USEFUL_REPLY * (bound.output_token_cost or 0)
    return Allowance(by_tokens, money * bound.input_tokens / bound.input_cost)


def fair_share(sizes: list[int], total: int) -> int:
    """The largest cap on each size that brings their sum within `total`."""
    for done, size in enumerate(sorted(sizes)):
        share = total // (len(sizes) - done)
        if size > share:
            return share
        total -= size
    return max(sizes, default=0)
