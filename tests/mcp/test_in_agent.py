import json

import pytest

from toolrail import Agent
from toolrail.testing import Call, FakeClaude


async def run(shop, *calls, message="Go"):
    claude = FakeClaude([*calls, "Done."])
    async with Agent("ops", tools=[shop.server], client=claude.client(), db=":memory:") as agent:
        result = await agent.run(message)
    assert claude.refused == []
    return result, claude


async def test_a_write_lost_with_its_server_goes_to_review_and_the_next_call_works(sample):
    shop = sample()
    result, _ = await run(shop, Call("shop__exit"), Call("shop__search"))
    assert result.status == "needs_review"
    assert [call.outcome for call in result.calls] == ["unknown", "ok"]
    assert shop.calls == ["exit", "search"]


async def test_a_read_lost_with_its_server_is_retried(sample):
    shop = sample(options={"exit": {"effect": "read", "attempts": 2}})
    result, _ = await run(shop, Call("shop__exit"))
    assert result.status == "completed"
    assert shop.calls == ["exit", "exit"]


async def test_a_write_whose_result_breaks_its_schema_needs_no_review(shop):
    result, _ = await run(shop, Call("shop__total", {"structuredContent": {"total": "three"}}))
    assert (result.status, result.calls[0].outcome) == ("completed", "invalid_result")


@pytest.mark.parametrize("real_values", [False, True])
async def test_personal_data_reaches_a_server_only_when_allowed(sample, real_values):
    shop = sample(options={"search": {"real_values": True}} if real_values else {})

    def search_for_the_placeholder(request):
        placeholder = request["messages"][0]["content"][0]["text"]
        return Call("shop__search", {"note": placeholder})

    result, claude = await run(shop, search_for_the_placeholder, message="erika@example.org")
    if real_values:
        assert shop.log.with_suffix(".arguments").read_text() == "{'note': 'erika@example.org'}"
    else:
        assert (result.calls[0].outcome, shop.calls) == ("invalid_arguments", [])
    assert "erika@example.org" not in json.dumps(claude.requests)
