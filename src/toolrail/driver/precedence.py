"""Decides whose work a driver takes up. `runtime/drivers.py` explains the protocol that this is part of."""

from toolrail.core.goals import has_newer_work
from toolrail.core.state import Run
from toolrail.core.steps import Begin
from toolrail.driver.driver import Driver


def reservation(conversation: str | None, id: str) -> str:
    """The name of the lock that a waiting caller holds on its message, or on the call that it approved.

    No conversation's id has a line break, so this is never the name of a conversation's own lock.
    """
    return f"\n{conversation or ''}\n{id}"


async def without_others_work(driver: Driver, step: Begin) -> Begin | None:
    """Leaves out what a waiting caller will run itself, with its own `deps`. None if nothing is left."""
    calls = [id for id in step.calls if not await _is_reserved_call(driver, id)]
    message = step.message
    if message and await _is_reserved_message(driver, message):
        message = None
    if not calls and not message:
        return None
    return Begin(message, calls, step.unanswered)


async def _is_reserved_message(driver: Driver, id: str) -> bool:
    if id == driver.goal.message:
        return False
    return await driver.host.locks.is_taken(reservation(driver.header.id, id))


async def _is_reserved_call(driver: Driver, id: str) -> bool:
    call = driver.state.calls[id]
    if id == driver.goal.call or call.stage.waits_for != "turn" or call.approval is None:
        return False
    # A caller reserves the id that it was given, which is the call's or its approval's.
    for name in (id, call.approval.approval):
        if await driver.host.locks.is_taken(reservation(None, name)):
            return True
    return False


def is_overtaken(driver: Driver, inherited: Run | None, now: float) -> bool:
    """Whether the open run must end early. `inherited` is the run that was open when the driver came."""
    state, run = driver.state, driver.state.run
    if run is None:
        return False
    if driver.must_stop:
        return True
    if run.paused:  # its own sender has come to try again, and anyone else must not be held up
        return not driver.is_callers_run and has_newer_work(state, now)
    lost_its_driver = run is inherited
    return lost_its_driver and bool(state.waiting)


def stays_paused(driver: Driver) -> bool:
    """A message whose sender saw an error goes on only if that sender asks, since they may have moved on."""
    run = driver.state.run
    if run is None or run.paused is None or not run.has_sender:
        return False
    return not (driver.is_callers_run or driver.goal.resume)
