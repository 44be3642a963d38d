"""`Limits.usd_per_day` holds for all users of an agent together."""

import time
from decimal import Decimal

from toolrail import Agent, Limits
from toolrail.testing import Call, FakeClaude


def wordy(request):
    is_parent = any(tool["name"] == "billing" for tool in request.get("tools", ()))
    is_first = len(request["messages"]) == 1
    return Call("billing", {"message": "Help"}) if is_parent and is_first else "word " * 200


async def test_users_and_children_share_the_ceiling_and_staff_are_told_once_before(scripted, db, monkeypatch):
    monkeypatch.setattr("toolrail.journal.log.spending._MANY", 1)
    heard, clock = [], [time.time() // 86_400 * 86_400]
    monkeypatch.setattr(time, "time", lambda: clock[0])
    child = Agent("billing", max_tokens=512).as_tool("Helps.")
    settings = {"limits": Limits(usd_per_day=0.1), "max_tokens": 512, "deliver": [heard.append]}
    agent, _ = scripted(FakeClaude(wordy), child, db=db, **settings)
    results, told_at = [], None
    while not results or results[-1].status == "completed":
        clock[0] += 60
        results.append(await agent.run("Hello", user=f"user-{len(results)}"))
        await agent.deliver_due()
        told_at = told_at or (any(it.kind == "alert" for it in heard) and len(results))
    assert (results[-1].reason, told_at < len(results)) == ("usd_per_day", True)
    assert Decimal("0.09") < sum(it.cost for it in results) <= Decimal("0.1")
    [alert] = [it.text for it in heard if it.kind == "alert"]
    assert "of its $0.10 for today" in alert
    async with agent.replace(name="sales") as other:
        assert (await other.run("Hello")).status == "completed"
    clock[0] += 86_400
    assert (await agent.run("Hello")).status == "completed"
