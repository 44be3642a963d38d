"""The destination of the application's deliveries."""

import asyncio

from tests.simulation.faults import next_of
from tests.simulation.machine import is_dead


async def receive(world, delivery):
    await asyncio.sleep(0.02)
    world.faults.pass_point()
    fault = "is down" if is_dead() else next_of(world.faults.receiver)
    if fault == "hangs":
        await asyncio.Event().wait()
    if fault != "is down":
        world.ledger.deliveries.append(delivery)
    if fault:
        raise ConnectionError(f"the receiver {fault}")
