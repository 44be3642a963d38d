"""Draws a story from a seed, plays it, and shrinks one that fails."""

import asyncio
from dataclasses import replace

from tests.simulation import judge, model, policy
from tests.simulation.ledger import user_of
from tests.simulation.machine import run_virtually
from tests.simulation.operations import (
    customers,
    finance,
    operators,
    records,
    reviewers,
    staff,
    troubles,  # noqa: F401
    webhooks,  # noqa: F401
)
from tests.simulation.steps import OPERATIONS, Chance, without
from tests.simulation.world import World
from toolrail.journal.db.database import Database

ROUNDS_TO_SETTLE = 12
PAIRS = [
    (records.restore, records.back_up),
    (operators.pause, operators.unpause),
    (finance.change_price, customers.confirm),
    (finance.change_price, reviewers.approve),
]
"""A story that has the first needs the second."""


def draw(seed):
    """Each story leaves some operations out, so that the rest meet more often."""
    chance = Chance(seed)
    share = 0.5 if chance.priced else 0.65
    used = [it for _, it in sorted(OPERATIONS.items()) if it is customers.send or chance.random() < share]
    if not chance.priced:
        used = [it for it in used if it.act.__module__ != finance.__name__]
    for first, second in PAIRS:
        used += [second] if first in used and second not in used else []
    drawn = chance.choices(used, [it.weight for it in used], k=chance.randint(10, 36))
    return [replace(finance.set_up.draw(chance), then=None), *(operation.draw(chance) for operation in drawn)]


def play(story, db):
    """Plays a story on an emptied journal, and returns its ledger."""
    _empty(db)
    return run_virtually(lambda: _play(story, db))


async def _play(story, db):
    world = World(db)
    try:
        with world.faults.in_the_journal():
            for step in story:
                await _take(world, step)
            await _settle(world)
            await _say_hello(world)
            await _use_up_the_quotas(world)
            await _settle(world)
            await _take(world, operators.sweep())
            judge.review(world)
    finally:
        await world.aclose()
    return world.ledger


async def _take(world, step):
    task = step.operation.act(world, **step.arguments)
    if task and step.operation is records.restore:  # nothing else may use the journal meanwhile
        await task
    elif task and step.then is not None:
        await asyncio.sleep(step.then)
    elif task and step.operation is operators.wait:
        await task
    elif task:
        await world.wait_for([task])


async def _settle(world):
    """The faults stop, every tool is back, and the staff work until nothing waits."""
    world.faults.stop()
    await world.wait_for(world.callers())
    if world.ledger.pauses:
        await _take(world, operators.unpause())
    await asyncio.sleep(600)
    if world.release.without or any(host.release != world.release for host in world.hosts.values()):
        world.ledger.releases.append(replace(world.release, without=None))
        for host in list(world.hosts):
            await _take(world, operators.restart(host=host))
    for number in range(ROUNDS_TO_SETTLE):
        await _take(world, operators.sweep())
        for _ in reviewers.inbox(world, "review"):
            await _take(world, reviewers.resolve())
        for _ in reviewers.inbox(world, "approval"):
            await _take(
                world, reviewers.approve(by=policy.SIGNERS[number]) if number < 3 else reviewers.deny()
            )
        for _ in world.journal.confirmations():
            await _take(world, customers.confirm(agrees=number < 3))
        if not any(call.outcome in judge.OPEN for call in world.journal.calls()):
            return
        await asyncio.sleep(3600)


async def _say_hello(world):
    await asyncio.sleep(policy.DAY)  # for a fresh budget
    world.ledger.closing_from = len(world.ledger.messages)
    await _take(world, operators.sweep())
    for chat in world.chats():
        if _may_be_with_staff(world, chat):
            await _take(world, staff.hand_back(chat=chat))
        result = await customers.send.act(world, chat)
        is_answered = result and model.answered(result.text) == world.ledger.messages[-1].number
        world.ledger.expect(is_answered, "hello is answered", f"{chat} gave {result}")


def _may_be_with_staff(world, chat):
    return any(it.conversation == chat and it.kind == "handover" for it in world.ledger.deliveries)


async def _use_up_the_quotas(world):
    """What the bank has not given out under `Total` and `Once` must still be there to be had."""
    calls = {call.id: call for call in world.journal.calls()} | world.ledger.erased_calls
    tried = {(user_of(it.conversation), it.name) for it in calls.values()}
    for user in sorted(user for user, tool in tried if tool == "voucher"):
        given = [it.arguments["euros"] for it in world.ledger.effects("voucher") if user_of(it.chat) == user]
        if left := policy.VOUCHER_EUROS - sum(given):
            await _expect(world, f"{user}-last", ["lookup A", f"voucher A {left}"], "ok")
    if any(tool == "reship" for _, tool in tried):
        for order in sorted({"A", "B"} - {it.arguments["order"] for it in world.ledger.effects("reship")}):
            await _expect(world, f"newcomer-{order}", [f"reship {order}"], "pending_confirmation")


async def _expect(world, chat, asks, outcome):
    result = await customers.send.act(world, chat, asks)
    outcomes = [call.outcome for call in result.calls] if result else []
    world.ledger.expect(outcomes[-1:] == [outcome], "no claim leaks", f"{asks} gave {outcomes}")


def _empty(db):
    database = Database(db, create=True)
    records.replace_rows(database, {})
    database.close()


def shrink(story, promise, db):
    """The shortest and plainest story found that breaks the same promise."""

    def still_fails(candidate):
        return any(it.promise == promise for it in play(candidate, db).violations)

    while True:
        before = story
        for count in (4, 1):
            for index in reversed(range(0, len(story), count)):
                if still_fails(shorter := without(story, index, count)):
                    story = shorter
        for index in range(len(story)):
            while plainer := next(filter(still_fails, _with_simpler_step(story, index)), None):
                story = plainer
        if story == before:
            return story


def _with_simpler_step(story, index):
    return ([*story[:index], step, *story[index + 1 :]] for step in story[index].simpler())


def check(seed, db):
    """Plays a seed's story. If it fails, so does this, with the seed and the shrunk story."""
    story = draw(seed)
    try:
        violations = play(story, db).violations
    except Exception as error:
        error.add_note(f"Seed {seed}: {story}")
        raise
    if violations:
        promise = violations[0].promise
        story = shrink(story, promise, db)
        violation = next(it for it in play(story, db).violations if it.promise == promise)
        steps = "".join(f"    {step},\n" for step in story)
        raise AssertionError(f"Seed {seed} breaks a promise. {violation}\n[\n{steps}]")
