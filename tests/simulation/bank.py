"""The system behind the tools. It acts on the ledger, and fails as the story says."""

import asyncio
import copy
from typing import NamedTuple

from tests.simulation import watch
from tests.simulation.faults import next_of
from tests.simulation.ledger import Attempt
from tests.simulation.machine import is_dead
from tests.simulation.policy import TIMEOUT
from toolrail import ToolError, TransientError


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
    "finishes late": Conduct(seconds=1.5 * TIMEOUT, stoppable=False),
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
    made = Attempt(name, ctx.idempotency_key, ctx.data["chat"], copy.deepcopy(arguments))
    watch.attempt_begins(world, made, ctx.deps.session)
    world.ledger.attempts.append(made)
    conduct = CONDUCTS[next_of(world.faults.bank, "works")]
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
