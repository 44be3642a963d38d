"""The application's tools and its guard. They act on the ledger, and fail as the story says."""

import asyncio
import copy
from typing import NamedTuple

from tests.simulation import watch
from tests.simulation.faults import next_of
from tests.simulation.ledger import Attempt
from tests.simulation.machine import is_dead
from tests.simulation.policy import CHARGES_PER_HOUR, FEE, PAID, REVIEWED_ABOVE, TIMEOUT
from toolrail import Context, ToolError, TransientError, tool


class Deps(NamedTuple):
    """What the tools get as `ctx.deps`."""

    world: object
    session: int | None = None


class Conduct(NamedTuple):
    """How one attempt goes: it takes some seconds, acts or does not, and returns or raises."""

    seconds: float = 0.05
    acts: bool = True
    raises: type[Exception] | None = None
    stoppable: bool = True
    """False for one that goes on when it is cancelled, as a thread does."""


CONDUCTS = {
    "works": Conduct(),
    "takes 3 s": Conduct(seconds=3),
    "takes 8 s": Conduct(seconds=8),
    "hangs": Conduct(seconds=10 * TIMEOUT),
    "finishes late": Conduct(seconds=2 * TIMEOUT, stoppable=False),
    "is busy": Conduct(acts=False, raises=TransientError),
    "refuses": Conduct(acts=False, raises=ToolError),
    "times out": Conduct(acts=False, raises=TimeoutError),
    "acts and times out": Conduct(raises=TimeoutError),
    "acts and crashes": Conduct(raises=KeyError),
}
_ENDINGS = {None: "returned", ToolError: "refused", TransientError: "unavailable"}


async def attempt(ctx, name, arguments, *, honours_key=False):
    """Makes one attempt at the bank. A bank that honours keys acts once for each."""
    world = ctx.deps.world
    if is_dead():
        raise asyncio.CancelledError
    made = Attempt(name, ctx.idempotency_key, world.chat_of(ctx), copy.deepcopy(arguments))
    watch.attempt_begins(world, made, ctx.deps.session)
    world.ledger.attempts.append(made)
    conduct = CONDUCTS[next_of(world.faults.tools[name], "works")]
    try:
        await _take_time(conduct)
    except asyncio.CancelledError:
        made.ending = "killed" if is_dead() else "cancelled"
        watch.attempt_is_cancelled(world, made)
        raise
    is_known = honours_key and any(other.acted for other in world.ledger.attempts_at(made.key))
    world.faults.pass_point()
    made.acted = conduct.acts and not is_known and not is_dead()
    if made.acted and name == "lock":
        world.ledger.locks[made.chat] = arguments["on"]
    world.faults.pass_point()
    made.ending = "killed" if is_dead() else _ENDINGS.get(conduct.raises, "raised")
    if conduct.raises:
        raise conduct.raises("the bank said no")
    return f"{name} went through"


async def _take_time(conduct):
    passing = asyncio.ensure_future(asyncio.sleep(conduct.seconds))
    try:
        await asyncio.shield(passing)
    except asyncio.CancelledError:
        if conduct.stoppable or is_dead():
            passing.cancel()
            raise
        await passing


@tool(effect="read")
async def lookup(order: str) -> dict:
    """Finds an order."""
    return {"order": order, "paid": PAID[order], "email": "ann@example.com"}


@tool(effect="write", timeout=TIMEOUT, approval=lambda ctx, arguments: arguments["euros"] > REVIEWED_ABOVE)
async def refund(ctx: Context, order: str, euros: int) -> str:
    """Pays money back."""
    return await attempt(ctx, "refund", {"order": order, "euros": euros})


@tool(effect="write", timeout=TIMEOUT, approval=True)
async def payout(ctx: Context, cents: list[int]) -> str:
    """Pays these amounts and a fee, which it carelessly adds to the list that it was given."""
    cents.append(FEE)
    return await attempt(ctx, "payout", {"cents": cents[:-1]})


@tool(effect="write", timeout=TIMEOUT, rate=f"{CHARGES_PER_HOUR}/hour")
async def charge(ctx: Context, order: str) -> str:
    """Charges the card."""
    return await attempt(ctx, "charge", {"order": order})


@tool(effect="idempotent", timeout=TIMEOUT)
async def credit(ctx: Context, order: str) -> str:
    """Credits the account, once for each key."""
    return await attempt(ctx, "credit", {"order": order}, honours_key=True)


@tool(effect="idempotent", timeout=TIMEOUT)
async def lock(ctx: Context, on: bool) -> str:
    """Locks or unlocks the card."""
    return await attempt(ctx, "lock", {"on": on})


TOOLS = {it.name: it for it in (lookup, refund, payout, charge, credit, lock)}


async def within_what_was_paid(ctx, call):
    """The guard. For an order on which nothing was paid, its answer is 0."""
    world = ctx.deps.world
    if next_of(world.faults.guard):
        world.ledger.guard_answers[call.id] = "down"
        raise ConnectionError("the order database is down")
    answer = True
    if call.name == "refund":
        paid = PAID[call.arguments["order"]]
        answer = paid and call.arguments["euros"] <= paid
    world.ledger.guard_answers[call.id] = "allowed" if answer else "vetoed"
    return answer
