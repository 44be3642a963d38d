"""One request to Claude: reserve the most that it can cost, send it, and stream what comes."""

import asyncio
import time
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa

from toolrail import events
from toolrail.claude import ModelReply, RequestFailed, Usage, profile
from toolrail.core import events as e
from toolrail.core.limits import Bound, Room, room_for, to_nano
from toolrail.core.vocabulary import TOOL_NAME, Block, Reason
from toolrail.driver import telemetry
from toolrail.driver.driver import Driver
from toolrail.errors import SetupError
from toolrail.journal import accounts
from toolrail.journal.codec import new_id
from toolrail.privacy import scrubbing
from toolrail.privacy.stream import StreamFilter

BUDGET_PATIENCE = 20.0
"""Seconds to wait for a user's other requests to settle, when only their reservations are in the way."""


class Plan(NamedTuple):
    """A request, as far as its cost depends on it."""

    model: str
    input_tokens: int
    max_tokens: int
    prefix: list[Block]
    purpose: Literal["reply", "routing"] = "reply"


async def reserve(driver: Driver, plan: Plan) -> e.Requested | Reason:
    """Commits a reservation, or names the limit that leaves no room for one."""
    run, limits, bound = driver.run, driver.settings.limits, _bound(driver, plan)
    used = {"tokens": run.tokens, "cost": run.spent}
    room = room_for(bound, limits, **used, cost_today=0)
    worth_waiting = False

    def requested(room: Room) -> e.Requested:
        tokens, cost = bound.input_tokens + room.max_tokens, bound.cost(room.max_tokens)
        return e.Requested(
            new_id("req"), plan.model, room.max_tokens, tokens, cost, room.clipped_by, plan.purpose
        )

    def claim(connection: sa.Connection) -> e.Requested | None:
        nonlocal room, worth_waiting
        spend = accounts.spend_today(connection, driver.writer.header.account, time.time())
        room = room_for(bound, limits, **used, cost_today=spend.total)
        worth_waiting = room_for(bound, limits, **used, cost_today=spend.total - spend.in_flight).useful
        return requested(room) if room.useful else None

    if room.useful and limits.user_usd_per_day is None:
        driver.add(requested(room))
        await driver.commit()
    elif room.useful:
        deadline = time.monotonic() + BUDGET_PATIENCE
        await driver.commit(claim)
        while not room.useful and worth_waiting and time.monotonic() < deadline:
            await asyncio.sleep(0.2)
            await driver.commit(claim)
    return driver.state.request or room.clipped_by or "tokens"


def _bound(driver: Driver, plan: Plan) -> Bound:
    model = profile(plan.model)
    # The API refuses a prompt beyond the context, at no charge.
    tokens, max_tokens = min(plan.input_tokens, model.context), min(plan.max_tokens, model.max_output)
    ceiling = driver.prices.ceiling(plan.model, tokens, driver.settings.request, plan.prefix)
    if ceiling is None:
        return Bound(tokens, max_tokens, None, None)
    return Bound(tokens, max_tokens, to_nano(ceiling[0]), to_nano(ceiling[1]))


async def send(driver: Driver, request: dict[str, Any], on_delta: Callable[..., None] | None) -> ModelReply:
    """Settles the reservation if there is no reply."""
    reserved = driver.state.request
    assert reserved is not None
    try:
        with telemetry.request_span(reserved.model, reserved.max_tokens, driver.conversation) as span:
            reply = await driver.claude.send(request, on_delta)
            telemetry.note_reply(span, reply)
            return reply
    except (RequestFailed, SetupError) as error:
        lost = isinstance(error, RequestFailed) and error.lost
        driver.add(e.Settled(reserved.request, scrubbing.scrub(driver.vault, error), lost=lost))
        raise


def charge(driver: Driver, model: str, usage: Usage) -> tuple[dict[str, int], int | None]:
    cost = driver.prices.cost(model, usage)
    counts: dict[str, int] = {name: count for name in Usage.__match_args__ if (count := getattr(usage, name))}
    return counts, None if cost is None else to_nano(cost)


class Screen:
    """Filters one reply's deltas on their way to the listeners."""

    def __init__(self, driver: Driver) -> None:
        self._vault, self._emit = driver.vault, driver.listeners.emit
        self._filter: StreamFilter | None = None
        self._showing: tuple[str, str] | None = None
        self._characters = 0
        self._shown = False

    def feed(self, kind: str, text: str, tool: str | None) -> None:
        # One value can run across text blocks, as citations split them anywhere.
        if kind == "block_end" and self._showing == ("text", ""):
            return
        showing = (kind, tool if tool and TOOL_NAME.fullmatch(tool) else "")
        if showing != self._showing:
            self.flush()
            if kind == "block_end":
                return
            self._showing = showing
            self._filter = self._vault.stream("mask" if kind == "arguments" else "display")
        assert self._filter is not None
        self._show(self._filter.feed(text))

    def flush(self) -> None:
        if self._filter:
            self._show(self._filter.flush())
        self._filter = self._showing = None

    def discard(self) -> None:
        if self._shown:
            self._emit(events.Discard(self._characters))

    def _show(self, text: str) -> None:
        if not text or self._showing is None:
            return
        self._shown = True
        match self._showing:
            case "text", _:
                self._characters += len(text)
                self._emit(events.TextDelta(text))
            case "thinking", _:
                self._emit(events.ThinkingDelta(text))
            case _, tool:
                self._emit(events.ArgumentsDelta(tool, text))
