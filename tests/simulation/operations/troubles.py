"""What goes wrong. Most of it is only set up here, and strikes in the steps that follow."""

from tests.simulation import bank, model
from tests.simulation.operations.choices import HOSTS, some_of
from tests.simulation.steps import operation

MAX_FAILED_DELIVERIES = 12
"""In a row. After twenty a delivery is given up, and order is no longer promised."""


@operation(2, after=range(16))
def crash(world, after=0):
    world.faults.plan(after, world.faults.kill_this_process)


@operation(1, host=HOSTS)
def pull_the_plug(world, host=0):
    world.host(host).kill()


@operation(2, after=range(16), seconds=[0.0005, 2, 60])
def journal_outage(world, after=0, seconds=2):
    world.faults.plan(after, lambda: world.faults.take_journal_down(seconds))


@operation(1.5, after=[0, 0, 1, 2])
def api_outage(world, after=0):
    """The API is overloaded for longer than toolrail retries."""
    world.faults.api.extend([None] * after + ["overloaded"] * 5)


@operation(1.5, after=[0, 0, 1, 2], faults=some_of(model.API_FAULTS))
def api_trouble(world, after=0, faults=("overloaded",)):
    world.faults.api.extend([None] * after + list(faults))


@operation(1.5, times=[1, 1, 2, 7])
def guard_outage(world, times=1):
    world.faults.guard.extend(["down"] * times)


@operation(5, conduct=some_of(bank.CONDUCTS))
def bank_trouble(world, conduct=("is busy",)):
    world.faults.bank.extend(conduct)


@operation(0.7)
def bank_loses_an_answer(world):
    """The bank acts but its answer is lost, and it refuses the retry as a duplicate."""
    world.faults.bank.extend(["acts and times out", "refuses"])


@operation(0.7, fault=["rolls back", "loses its answer"])
def commit_fails(world, fault="rolls back"):
    """This only strikes where `deps` is a transaction."""
    world.faults.commit.append(fault)


@operation(0.5, times=[1, 2, 7])
def verify_outage(world, times=1):
    world.faults.verify.extend(["down"] * times)


@operation(1.5, faults=some_of(["is down", "is down", "loses its answer", "hangs"]))
def receiver_trouble(world, faults=("is down",)):
    if world.faults.deliveries_failed + len(faults) <= MAX_FAILED_DELIVERIES:
        world.faults.deliveries_failed += len(faults)
        world.faults.receiver.extend(faults)


@operation(1)
def photos_go_bad(world):
    """The photos that customers have sent so far can no longer be downloaded."""
    world.claude.gone.update(message.photo for message in world.ledger.messages)
