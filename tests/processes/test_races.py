"""Twelve processes want the same thing at the same moment."""

import itertools
import time

from tests.processes.children import context
from tests.processes.shop import PATIENCE, checkpoints
from toolrail import ConflictError
from toolrail.testing import Call

RACERS = 12


def asks_once_for(tool):
    return lambda request: Call(tool, {"order": "A"}) if len(request["messages"]) == 1 else "Done."


def linger_before_commits():
    """Keeps each transaction open long enough for the others to read what it has not yet committed."""
    checkpoints.append(lambda point: point.startswith("before commit") and time.sleep(0.015))


def race(spawn, work, shop, entrants):
    start = context.Barrier(RACERS, timeout=PATIENCE)
    children = [spawn(work, shop, start, entrant) for entrant in entrants]
    return [child.result() for child in children]


async def decide(shop, start, verdict):
    async with shop.agent() as agent:
        (approval,) = agent.journal.approvals()
        linger_before_commits()
        start.wait()
        try:
            result = await getattr(agent, verdict)(approval.id, by=verdict)
        except ConflictError:
            return "conflict"
        return result.calls[0].outcome


async def test_twelve_processes_approve_one_refund_and_it_runs_once(open_shop, spawn):
    shop, fake = open_shop(asks_once_for("refund"))
    async with shop.agent() as agent:
        await agent.run("Refund A", user="ann")

        assert race(spawn, decide, shop, ["approve"] * RACERS) == ["ok"] * RACERS

        assert len(shop.effects("ann", "refund")) == 1
        assert len(fake.requests) == 3  # the call, the wait, and one report
        assert agent.journal.due() == []


async def test_when_six_approve_and_six_deny_one_side_wins_and_the_other_is_told(open_shop, spawn):
    shop, fake = open_shop(asks_once_for("refund"))
    async with shop.agent() as agent:
        await agent.run("Refund A", user="ann")

        answers = race(spawn, decide, shop, ["approve", "deny"] * 6)

        (call,) = agent.journal.calls()
        assert (answers, call.decided_by, len(shop.effects("ann"))) in [
            (["ok", "conflict"] * 6, "approve", 1),
            (["conflict", "denied"] * 6, "deny", 0),
        ]
        assert len(fake.requests) == 3


async def send_email(shop, start, conversation):
    def line_up(ctx, call):  # a guard is the last thing before the rate limit
        linger_before_commits()
        start.wait()

    async with shop.agent(guards=[line_up]) as agent:
        return (await agent.run("Tell the warehouse", user="ann", conversation=conversation)).calls[0].outcome


def test_twelve_processes_race_a_rate_limit_of_three_and_exactly_three_pass(open_shop, spawn):
    shop, _ = open_shop(asks_once_for("email"))

    outcomes = race(spawn, send_email, shop, [f"chat-{number}" for number in range(RACERS)])

    assert sorted(outcomes) == ["ok"] * 3 + ["rate_limited"] * 9
    assert len(shop.effects("ann", "email")) == 3


async def first_message(shop, start, message_id):
    async with shop.agent() as agent:
        start.wait()
        return await agent.run("Tell the warehouse", user="ann", message_id=message_id)


async def test_twelve_processes_create_one_fresh_journal(open_shop, spawn):
    shop, _ = open_shop(asks_once_for("lookup"))

    results = race(spawn, first_message, shop, [None] * RACERS)

    assert [result.status for result in results] == ["completed"] * RACERS
    async with shop.agent() as agent:
        stored = {call.conversation for call in agent.journal.calls(user="ann", outcome="ok")}
    assert len(stored) == RACERS and stored == {result.conversation for result in results}


def test_twelve_processes_deliver_one_message_and_it_is_answered_once(open_shop, spawn):
    shop, fake = open_shop(asks_once_for("email"))

    results = race(spawn, first_message, shop, itertools.repeat("webhook-7", RACERS))

    assert results == [results[0]] * RACERS and results[0].text == "Done."
    assert len(shop.effects("ann", "email")) == 1
    assert len(fake.requests) == 2
