"""One request to Claude: reserve the most that it can cost, send it, and book what it did cost."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple

from toolrail.claude import ModelReply, RequestFailed, Usage, most_passes, profile
from toolrail.claude.settings import api_fields
from toolrail.core import events as e
from toolrail.core.backoff import Backoff
from toolrail.core.limits import DAILY, USEFUL_REPLY, Bound, dollar_caps, room_for, to_nano
from toolrail.core.vocabulary import Block, Reason
from toolrail.driver import telemetry
from toolrail.driver.driver import Driver
from toolrail.errors import SetupError
from toolrail.journal.log.codec import new_id
from toolrail.privacy import scrubbing

BUDGET_PATIENCE = 20.0
"""Seconds to wait for other requests to settle, when only their reservations are in the way."""
_LOOK_AGAIN = Backoff((0.2,))
_SENT_WITH_EVERY_REQUEST = (
    "extra_headers",
    "extra_query",
    "inference_geo",
    "metadata",
    "user_profile_id",
    "workspace_id",
)


class Plan(NamedTuple):
    """A request, as far as its cost depends on it."""

    model: str
    input_tokens: int
    max_tokens: int
    prefix: list[Block]
    extra: Mapping[str, Any] | None
    purpose: e.Purpose = "reply"


class Charge(NamedTuple):
    """What a reply is booked at."""

    usage: dict[str, int]
    cost: int | None
    estimated: bool = False


def side_fields(driver: Driver) -> dict[str, Any]:
    """The part of `request=` that also holds for a request of our own: where it goes, and for whom."""
    fields = api_fields(driver.settings.request)
    return {name: fields[name] for name in _SENT_WITH_EVERY_REQUEST if name in fields}


async def reserve(driver: Driver, plan: Plan, least: int = USEFUL_REPLY) -> e.Requested | Reason:
    """Commits a reservation, or names the limit that leaves no room for a reply of `least` tokens."""
    run, limits, most = driver.run, driver.settings.limits, bound(driver, plan)
    room_after = partial(room_for, most, limits, tokens=run.tokens, cost=run.spent)
    room, least = room_after(today={}), min(least, most.max_tokens)

    def requested() -> e.Requested:
        tokens, cost = most.tokens(room.max_tokens), most.cost(room.max_tokens)
        return e.Requested(
            new_id("req"), plan.model, room.max_tokens, tokens, cost, room.clipped_by, plan.purpose
        )

    async def is_settled(caps: dict[Reason, int]) -> bool:
        """False while only the reservations of other requests are in the way."""
        nonlocal room
        room = room_after(today={})
        while spent := await driver.reserve(requested(), caps):
            room = room_after(today={name: it.total for name, it in spent.items()})
            if room.max_tokens < least:
                settled = {name: it.total - it.in_flight for name, it in spent.items()}
                return room_after(today=settled).max_tokens < least
        return True

    if room.max_tokens >= least and (daily := dollar_caps(limits, DAILY)):
        await _LOOK_AGAIN.until(partial(is_settled, daily), BUDGET_PATIENCE)
    elif room.max_tokens >= least:
        driver.add(requested())
        await driver.commit()
    return driver.state.request or room.clipped_by or "tokens"


def bound(driver: Driver, plan: Plan) -> Bound:
    model = profile(plan.model)
    # The API refuses a prompt beyond the context, at no charge.
    tokens, max_tokens = min(plan.input_tokens, model.context), min(plan.max_tokens, model.max_output)
    regional = driver.setup.claude.platform.regional
    ceiling = driver.setup.prices.ceiling(plan.model, tokens, plan.extra, plan.prefix, regional=regional)
    prompt, output = map(to_nano, ceiling) if ceiling else (None, None)
    return Bound(tokens, max_tokens, prompt, output, most_passes(plan.extra), model.context)


async def send(driver: Driver, request: dict[str, Any], on_delta: Callable[..., None] | None) -> ModelReply:
    """Sends the request that is reserved, and settles the reservation if there is no reply."""
    reserved = driver.state.request
    assert reserved is not None
    try:
        with telemetry.request_span(
            reserved, driver.header.id, driver.setup.claude.platform.provider
        ) as span:
            reply = await driver.setup.claude.send(request, on_delta)
            telemetry.note_reply(span, reply)
            return reply
    except (RequestFailed, SetupError) as error:
        driver.add(_failed(driver, reserved, error))
        raise


def _failed(driver: Driver, reserved: e.Requested, error: RequestFailed | SetupError) -> e.Settled:
    settled = e.Settled(reserved.request, scrubbing.scrub(driver.vault, error))
    if isinstance(error, SetupError):
        return settled
    is_gone = error.refused and "container" in str(error).lower()
    settled = replace(settled, lost=error.lost, container_gone=is_gone)
    if error.used is None:
        return settled
    regional = driver.setup.claude.platform.regional
    usage, cost, _ = _booked(
        error.used, driver.setup.prices.cost(reserved.model, error.used, regional=regional)
    )
    return replace(settled, usage=usage, cost=cost, estimated=True)


def charge(driver: Driver, reserved: e.Requested, reply: ModelReply) -> Charge:
    """Books a reply by its usage, or by its reservation if a gateway has left that out."""
    limits, usage = driver.settings.limits, reply.usage
    is_capped = bool(dollar_caps(limits))
    # Some gateways write zeros, and a cap that believed them would never hold.
    if not reply.has_usage or (is_capped and not usage.prompt_tokens):
        output = min(reserved.max_tokens, reserved.tokens)
        return Charge(
            {"input_tokens": reserved.tokens - output, "output_tokens": output}, reserved.cost, True
        )
    cost = driver.setup.prices.charge(reserved.model, reply, regional=driver.setup.claude.platform.regional)
    return _booked(usage, cost)


def _booked(usage: Usage, cost: Decimal | None) -> Charge:
    counts: dict[str, int] = {name: count for name in Usage.__match_args__ if (count := getattr(usage, name))}
    return Charge(counts, None if cost is None else to_nano(cost))


def settle(driver: Driver, reserved: e.Requested, reply: ModelReply) -> None:
    """Books a reply that is ours to read, and does not enter the transcript."""
    usage, cost, estimated = charge(driver, reserved, reply)
    driver.add(e.Settled(reserved.request, usage=usage, cost=cost, estimated=estimated))
