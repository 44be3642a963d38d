"""One spending cap over all the requests of all the runs.

A share of the cap in each run's `Limits` would change how the agent behaves. Here a request reserves the
most that it can cost and waits while that does not fit, so the agent under test notices nothing.
"""

import asyncio
import time
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from toolrail.claude import REQUEST_OVERHEAD, Claude, ModelReply, Prices, RequestFailed, input_bound
from toolrail.claude.client import OnDelta
from toolrail.core.limits import USEFUL_REPLY, Bound, to_nano
from toolrail.errors import SetupError

DEFAULT_CAP = Decimal(5)


class CapReached(Exception):
    """The run cannot go on within the cap, which says nothing about the agent."""


class Purse:
    """Amounts are in billionths of a dollar."""

    def __init__(self, max_usd: float | Decimal | None) -> None:
        self.cap = to_nano(DEFAULT_CAP if max_usd is None else max_usd)
        self._was_asked_for = max_usd is not None
        self.spent = 0
        self._reserved = 0
        self._settled = asyncio.Event()

    def allow_unpriced(self, model: str) -> None:
        """The default cap passes over a model with no price; one that was asked for must hold."""
        if self._was_asked_for:
            raise SetupError(
                f"A spending cap needs the price of {model!r}, and of any fallback. "
                "Give it in Agent(prices=...), or leave the cap out."
            )

    async def reserve(self, bound: Bound, least: int) -> int:
        """Returns the output tokens that are paid for: fewer than asked only if waiting cannot help."""
        while (tokens := bound.affordable(self.cap - self.spent - self._reserved)) < bound.max_tokens:
            if not self._reserved:
                if tokens < least:
                    raise CapReached
                break
            self._settled.clear()
            await self._settled.wait()
        tokens = min(tokens, bound.max_tokens)
        self._reserved += bound.cost(tokens) or 0
        return tokens

    def settle(self, reserved: int, cost: int) -> None:
        self._reserved -= reserved
        self.spent += cost
        self._settled.set()


class Meter(Claude):
    """Stands between one run and the client that all runs share."""

    def __init__(self, claude: Claude, prices: Prices, purse: Purse) -> None:
        super().__init__()
        self._shared, self._prices, self._purse = claude, prices, purse
        self.platform = claude.platform
        self.cost: int | None = 0
        self.waited = 0.0

    async def count(self, request: Mapping[str, Any]) -> int:
        return await self._shared.count(request)

    async def send(self, request: Mapping[str, Any], on_delta: OnDelta | None = None) -> ModelReply:
        bound = self._bound(request)
        if bound is None:
            self.cost = None
            return await self._shared.send(request, on_delta)
        began = time.monotonic()
        thinking = (request.get("thinking") or {}).get("budget_tokens", 0)
        tokens = await self._purse.reserve(bound, least=thinking + USEFUL_REPLY)
        self.waited += time.monotonic() - began
        cost = reserved = bound.cost(tokens) or 0  # a reply that is lost may have been billed in full
        try:
            reply = await self._shared.send({**request, "max_tokens": tokens}, on_delta)
            if reply.has_usage:
                cost = to_nano(
                    self._prices.charge(request["model"], reply, regional=self.platform.regional) or 0
                )
        except (RequestFailed, SetupError) as error:
            cost = reserved if isinstance(error, RequestFailed) and error.lost else 0
            if isinstance(error, RequestFailed) and error.used:
                cost = to_nano(
                    self._prices.cost(request["model"], error.used, regional=self.platform.regional) or 0
                )
            raise
        finally:
            self._purse.settle(reserved, cost)
            self.cost = None if self.cost is None else self.cost + cost
        if tokens < bound.max_tokens and reply.stop_reason == "max_tokens":
            raise CapReached
        return reply

    def _bound(self, request: Mapping[str, Any]) -> Bound | None:
        prefix = [*request.get("tools", ()), *request.get("system", ())]
        tokens = input_bound([prefix, request["messages"], request.get("output_config")]) + REQUEST_OVERHEAD
        marked = [*prefix, *(block for message in request["messages"] for block in message["content"])]
        if ceiling := self._prices.ceiling(
            request["model"], tokens, request, marked, regional=self.platform.regional
        ):
            return Bound(tokens, request["max_tokens"], to_nano(ceiling[0]), to_nano(ceiling[1]))
        self._purse.allow_unpriced(request["model"])
        return None
