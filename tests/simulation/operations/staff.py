"""What staff do who take a conversation over."""

import contextlib

from tests.simulation.operations.choices import HOSTS, a_chat
from tests.simulation.steps import operation
from toolrail import ConflictError, NotFoundError


def _unless_refused():
    """The chat may not exist yet, or may not be with staff."""
    return contextlib.suppress(ConflictError, NotFoundError)


@operation(1, chat=a_chat, host=HOSTS)
def take_over(world, chat="ann-1", host=0):
    async def work(agent):
        with _unless_refused(), world.ledger.staff.may_take(chat) as taken:
            await agent.take_over(chat, by="omar")
            taken()

    return world.call(host, chat, work)


@operation(1, chat=a_chat, host=HOSTS, number=[0, 1])
def say(world, chat="ann-1", host=0, number=0):
    """Staff write to the customer. The same number again is a repeat."""
    text = f"Omar here, with line {number}."

    async def work(agent):
        with _unless_refused():
            await agent.say(chat, text, by="omar", message_id=f"staff-{number}")
            world.ledger.returned.append((chat, text))

    return world.call(host, chat, work)


@operation(1.5, chat=a_chat, host=HOSTS)
def hand_back(world, chat="ann-1", host=0):
    async def work(agent):
        with _unless_refused(), world.ledger.staff.handing_back(chat):
            await agent.hand_back(chat, by="omar")

    return world.call(host, chat, work)
