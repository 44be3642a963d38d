"""Spend is worked out here from what the API was asked for and reported, not from the journal."""

import asyncio
import signal
import time
from decimal import Decimal

import pytest

from tests.processes import story
from tests.processes.children import context
from tests.processes.shop import PATIENCE, checkpoints
from toolrail import Limits, Price
from toolrail.testing import Call, Fault, Reply

INPUT, OUTPUT, MAX_TOKENS = 1, 100, 1_000  # a full reply costs $0.10
PRICES = {"claude-sonnet-5-6": Price(INPUT, OUTPUT, INPUT, INPUT, INPUT)}


def spendthrift(request):
    """Never stops calling, and uses all the room that it is given."""
    call = Call("lookup", {"order": str(len(request["messages"]))})
    return Reply(call, usage={"output_tokens": request["max_tokens"]})


def spent(fake):
    """A reply that nobody read to its end is billed in full."""
    prompts = sum(count for u in fake.usages for kind, count in u.items() if kind.endswith("input_tokens"))
    replies = sum(request["max_tokens"] for request in fake.requests)
    return Decimal(prompts * INPUT + replies * OUTPUT) / 10**6


def capped(shop, **caps):
    limits = Limits(iterations=100, calls_per_tool=100, **caps)
    return shop.agent(limits=limits, prices=PRICES, max_tokens=MAX_TOKENS)


async def spend(shop, conversation, caps, start=None):
    async with capped(shop, **caps) as agent:
        agent.journal.due()  # connects
        checkpoints.append(lambda point: point.startswith("before commit") and time.sleep(0.015))
        if start:
            start.wait()
        run = asyncio.create_task(agent.run(conversation, user="ann", conversation=conversation))
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, run.cancel)
        await asyncio.wait([run])
        return "cancelled" if run.cancelled() else run.result().reason


@pytest.mark.long
async def test_a_runs_dollar_cap_holds_across_a_kill(open_shop, spawn):
    def model(request):
        if len(fake.requests) != 2:
            return spendthrift(request)
        shop.signal("stalled")
        return Fault.stall(spendthrift(request))

    shop, fake = open_shop(model)
    child = spawn(spend, shop, "chat", {"usd": 0.35})
    shop.wait_for("stalled")
    child.send(signal.SIGKILL)
    assert child.was_killed()

    async with capped(shop, usd=0.35) as agent:
        result = await agent.resume("chat")

    assert (result.status, result.reason) == ("limit_reached", "usd")
    assert len(fake.requests) == 4 and fake.requests[-1]["max_tokens"] < MAX_TOKENS
    assert Decimal("0.33") < spent(fake) <= result.cost <= Decimal("0.35")


@pytest.mark.parametrize(
    ("fate", "cap"),
    [
        (signal.SIGKILL, "user_usd_per_day"),
        (signal.SIGKILL, "usd_per_day"),
        (signal.SIGTERM, "user_usd_per_day"),
    ],
)
async def test_eight_processes_never_pass_a_daily_budget(open_shop, spawn, fate, cap):
    def model(request):
        if len(fake.requests) > 1:
            shop.signal("racing")
            return spendthrift(request)
        shop.signal("stalled")
        return Fault.stall(spendthrift(request))

    shop, fake = open_shop(model)
    caps, start = {cap: 0.55}, context.Barrier(7, timeout=PATIENCE)
    victim = spawn(spend, shop, "victim", caps)
    shop.wait_for("stalled")
    others = [spawn(spend, shop, f"chat-{number}", caps, start) for number in range(7)]
    shop.wait_for("racing")
    victim.send(fate)

    async with capped(shop, **caps) as agent:
        if fate == signal.SIGKILL:
            assert victim.was_killed()
            assert (await agent.resume("victim")).reason == cap
        else:
            assert victim.result() == "cancelled"
        assert [child.result() for child in others] == [cap] * 7
        booked = sum(conversation.cost or 0 for conversation in agent.journal.conversations(user="ann"))
        assert Decimal("0.50") < spent(fake) <= booked <= Decimal("0.55")
        assert story.reservations(agent) == []
        assert agent.journal.due() == []
