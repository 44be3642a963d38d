"""The system behind the tools. It acts on the ledger, and fails as the story says."""

import asyncio
import contextlib
import copy
from typing import NamedTuple

from tests.simulation import watch
from tests.simulation.faults import next_of
from tests.simulation.ledger import Attempt, Request
from tests.simulation.machine import is_dead
from tests.simulation.policy import TIMEOUT
from toolrail import ToolError, TransientError


class Deps(NamedTuple):
    """What the tools get as `ctx.deps`."""

    world: object
    release: object
    session: int | None = None
    staged: list | None = None
    """In a transaction, the attempts that will act when it commits."""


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


@contextlib.asynccontextmanager
async def transaction(deps):
    world, staged = deps.world, []
    yield deps._replace(staged=staged)
    if staged:
        fault = next_of(world.faults.commit)
        world.faults.pass_point()
        for made in staged if fault != "rolls back" else ():
            _act(world, made)
        world.faults.pass_point()
        if fault:
            raise ConnectionError(f"the commit {fault}")


def request_of(ctx, name, arguments, money, kind=Request):
    arguments = {name: list(it) if isinstance(it, tuple) else it for name, it in arguments.items()}
    return kind(
        name, ctx.idempotency_key, ctx.data["chat"], copy.deepcopy(arguments), money, ctx.deps.release
    )


async def attempt(ctx, name, arguments, *, money=None, honours_key=False, defers=False):
    """Makes one attempt at the bank. A bank that honours keys acts once for each."""
    world = ctx.deps.world
    if is_dead():
        raise asyncio.CancelledError
    made = request_of(ctx, name, arguments, money, Attempt)
    made.defers = defers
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
    if conduct.acts and not is_known:
        if ctx.deps.staged is None:
            _act(world, made)
        else:
            ctx.deps.staged.append(made)
    world.faults.pass_point()
    made.ending = "killed" if is_dead() else _ENDINGS.get(conduct.raises, "raised")
    if conduct.raises:
        raise conduct.raises("the bank said no")
    return f"{name} went through"


def _act(world, made):
    made.acted = not is_dead()
    if made.acted and made.tool == "lock":
        world.ledger.locks[made.chat] = made.arguments["on"]


async def _take_time(conduct):
    passing = asyncio.ensure_future(asyncio.sleep(conduct.seconds))
    try:
        await asyncio.shield(passing)
    except asyncio.CancelledError:
        if conduct.stoppable or is_dead():
            passing.cancel()
            raise
        await passing
