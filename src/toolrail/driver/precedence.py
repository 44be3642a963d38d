"""Decides whose work a driver takes up, when several callers want one conversation."""

from toolrail.core.state import Run, State
from toolrail.core.steps import Begin
from toolrail.driver.driver import Driver


def reservation(conversation: str | None, id: str) -> str:
    """The name of the lock that a waiting caller holds on its message, or on the call that it approved."""
    return f"\n{conversation or ''}\n{id}"


async def without_others_work(driver: Driver, step: Begin) -> Begin | None:
    """Leaves out what a waiting caller will run itself, with its own `deps`. None if nothing is left."""
    calls = [id for id in step.calls if not await _is_reserved_call(driver, id)]
    message = step.message
    if message not in (None, driver.errand.message) and await _is_reserved_message(driver, str(message)):
        message = None
    return Begin(message, calls, step.unanswered) if calls or message else None


async def _is_reserved_message(driver: Driver, id: str) -> bool:
    return await driver.host.locks.is_taken(reservation(driver.header.id, id))


async def _is_reserved_call(driver: Driver, id: str) -> bool:
    call = driver.state.calls[id]
    if id == driver.errand.call or call.stage.waits_for != "turn" or call.approval is None:
        return False
    return any(
        [await driver.host.locks.is_taken(reservation(None, it)) for it in (id, call.approval.approval)]
    )


def is_overtaken(driver: Driver, inherited: Run | None, now: float) -> bool:
    """Whether the open run gives way. `inherited` is the run that was open when the driver came."""
    state, run = driver.state, driver.state.run
    if run is None:
        return False
    if driver.must_stop:
        return True
    if run.paused is None:
        return run is inherited and bool(state.waiting)
    return not driver.is_callers_run and has_newer_work(state, now)


def has_newer_work(state: State, now: float) -> bool:
    """Whether something waits behind the open run."""
    return bool(state.waiting or state.ready(now) or (state.unreported and state.open_run.has_sender))


def stays_paused(driver: Driver) -> bool:
    """A message whose sender saw an error goes on only if that sender asks, since they may have moved on."""
    run = driver.state.run
    if run is None or run.paused is None or not run.has_sender:
        return False
    return not (driver.is_callers_run or driver.errand.resume)
