"""What other systems tell the application."""

import contextlib

from tests.simulation.operations.choices import HOSTS, WHICH, a_chat, pick, rarely
from tests.simulation.steps import operation
from toolrail import AccessError, ConflictError, NotFoundError


@operation(3, which=WHICH, host=HOSTS, fails=rarely)
def report_export(world, which=0, host=0, fails=False):
    """The bank says how a deferred call has ended. It may say so again, but never changes its mind."""
    ledger = world.ledger
    jobs = [it for it in ledger.attempts if it.defers and not it.is_forgotten and (it.acted or it.report)]
    job = pick(jobs, which)
    if job is None:
        return None
    if job.report is None:
        job.acted = not fails or job.key in ledger.looked_up
        job.report = {"result": "the link"} if job.acted else {"error": "It has failed."}

    async def work(agent):
        try:
            result = await agent.complete(job.key, **job.report)
        except ConflictError:
            if job.key not in ledger.looked_up:
                raise
        except AccessError:
            if job.key not in ledger.erased_calls:
                raise
        else:
            job.is_reported = True
            return result
        return None

    return world.call(host, job.chat, work)


@operation(1, chat=a_chat, host=HOSTS, number=[0, 0, 1])
def notify(world, chat="ann-1", host=0, number=0):
    """An outside event arrives. One with the same number is a repeat."""

    async def work(agent):
        with contextlib.suppress(NotFoundError):
            await agent.notify(chat, {"parcel": number}, message_id=f"event-{number}")

    return world.call(host, chat, work)
