"""An `approval=` function runs as a guard does: off the event loop, or awaited."""

import asyncio
import threading

from tests.agents import eventually, outcomes
from toolrail import tool
from toolrail.testing import Call


def refund_with(approval):
    @tool(effect="write", approval=approval)
    def refund(euros: int) -> str:
        return "Refunded."

    return refund


async def test_a_slow_one_holds_up_no_other_conversation(scripted):
    asked, answer = threading.Event(), threading.Event()

    def slow(ctx, arguments):
        asked.set()
        return answer.wait(60)

    agent, _ = scripted([Call("refund", {"euros": 5}), "Hello.", "It waits."], refund_with(slow))
    first = asyncio.create_task(agent.run("Refund me"))
    await eventually(asked.is_set)
    assert (await agent.run("Hi")).text == "Hello."
    answer.set()
    assert outcomes(await first) == ["pending_approval"]


async def test_an_async_one_is_awaited(scripted):
    async def is_large(ctx, arguments):
        await asyncio.sleep(0)
        return arguments["euros"] > 100

    calls = [Call("refund", {"euros": euros}) for euros in (5, 500)]
    agent, _ = scripted([*calls, "Done."], refund_with(is_large))
    assert outcomes(await agent.run("Refund me")) == ["ok", "pending_approval"]
