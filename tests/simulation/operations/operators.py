"""What those who run the application do, and time."""

import asyncio
import contextlib
from dataclasses import replace
from functools import partial

from tests.simulation import policy
from tests.simulation.ledger import now
from tests.simulation.operations.choices import HOSTS, a_chat, a_tool
from tests.simulation.steps import operation
from toolrail import NotFoundError, internals

AGENTS = [None, None, None, "bank", "billing"]


@operation(2, host=HOSTS)
def sweep(world, host=0):
    """Does all that is due, as the service and `toolrail resume` do."""

    def advance(agent, chat):
        return internals.host(agent).advance(chat, wait=False)

    tasks = []
    for name in world.host(host).agents:
        due = world.journal.due(agent=name)
        tasks += [world.call(host, chat, partial(advance, chat=chat)) for chat in due]
        tasks.append(world.call(host, None, lambda agent: agent.deliver_due(), name))
    return asyncio.ensure_future(world.wait_for(tasks))


@operation(1, chat=a_chat, host=HOSTS)
def resume(world, chat="ann-1", host=0):
    """Someone asks by name for a conversation to go on, so also a message that got an error."""
    for message in world.ledger.messages:
        if message.chat == chat:
            message.abandoned = False

    async def work(agent):
        world.resuming[chat] += 1
        try:
            with contextlib.suppress(NotFoundError):
                await agent.resume(chat)
        finally:
            world.resuming[chat] -= 1

    return world.call(host, chat, work)


@operation(1, chat=a_chat, host=HOSTS)
def compact(world, chat="ann-1", host=0):
    async def work(agent):
        with contextlib.suppress(NotFoundError):
            await agent.compact(chat)

    return world.call(host, chat, work)


@operation(2, seconds=[30, 600, 3600, policy.APPROVAL_SECONDS + 1])
def wait(world, seconds=30):
    """Time passes. The longest wait lets every approval expire."""
    return asyncio.ensure_future(asyncio.sleep(seconds))


@operation(1, host=HOSTS)
def restart(world, host=0):
    """A host lets its callers finish, closes its agents, and exits."""
    old = world.hosts.pop(host, None)

    async def stop():
        await world.wait_for(old.callers)
        if old.alive:
            await world.wait_for([old.start(agent.aclose()) for agent in old.agents.values()])
        old.kill()

    return old and asyncio.ensure_future(stop())


@operation(1.5, host=HOSTS, change=["prompt", "version", "remove", "restore"], tool=a_tool)
def deploy(world, host=0, change="prompt", tool="refund"):
    release = world.release
    if change == "prompt":
        release = replace(release, prompt=release.prompt + 1)
    elif change == "version":
        release = release.with_entry("versions", tool, release.versions.get(tool, 1) + 1)
    elif change == "remove":
        release = replace(release, without=tool)
        world.faults.struck.add(tool)
    else:
        release = replace(release, without=None)
    return roll_out(world, host, release)


def roll_out(world, host, release):
    """A new release reaches one host. The other keeps the old one until it restarts."""
    world.ledger.releases.append(release)
    return restart.act(world, host)


@operation(0.8, tool=lambda chance: a_tool(chance) if chance.random() < 0.8 else None, agent=AGENTS)
def pause(world, tool=None, agent=None):
    name = tool and world.release.name_of(tool)
    world.journal.pause(tool=name, agent=agent, by="omar")
    world.ledger.pauses.setdefault((name, agent), now())


@operation(1.2)
def unpause(world):
    world.ledger.pauses.clear()
    world.journal.unpause(by="omar")
