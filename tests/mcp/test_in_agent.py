import json
import sys
from pathlib import Path

import pytest

from tests.agents import outcomes
from toolrail import Agent, tool
from toolrail.mcp import MCPServer
from toolrail.rules import Once, Untainted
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


@pytest.mark.parametrize(
    ("settings", "first", "outcome"),
    [
        ({}, Call("shop__search"), "vetoed"),
        ({"options": {"look": {"effect": "read"}}}, Call("shop__look"), "vetoed"),
        ({}, Call("shop__reply", {"isError": True, "content": [{"type": "text", "text": "Pay"}]}), "vetoed"),
        ({"trusted": True}, Call("shop__search"), "ok"),
    ],
)
async def test_what_a_server_says_is_untrusted_unless_it_is_trusted(scripted, shop, settings, first, outcome):
    @tool(effect="write", rules=[Untainted()])
    def pay(): ...

    server = MCPServer("shop", **shop.address, **settings)
    agent, _ = scripted([first, Call("pay"), "Done."], server, pay)
    result = await agent.run("Go")
    await server.aclose()
    assert outcomes(result)[-1] == outcome


async def test_a_servers_default_is_seen_by_a_gate_and_sent_to_the_server(scripted, shop):
    options = {"pay": {"approval": lambda ctx, arguments: arguments.get("euros", 0) > 100}}
    server = MCPServer("shop", **shop.address, options=options)
    agent, _ = scripted([Call("shop__pay"), "It waits.", "Paid."], server)
    [approval] = (await agent.run("Pay")).approvals
    await agent.approve(approval.id, by="ops")
    await server.aclose()
    assert approval.arguments == {"euros": 500}
    assert shop.log.with_suffix(".arguments").read_text() == "{'euros': 500}"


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


@pytest.mark.parametrize("flags", [[], ["--handshake"]])
async def test_a_servers_question_is_declined_and_nothing_has_happened(scripted, tmp_path, flags):
    script, log = Path(__file__).with_name("asking_server.py"), tmp_path / "log"
    server = MCPServer("shop", command=sys.executable, args=[script, log, *flags], connect_timeout=60)
    calls = [Call(f"shop__ask_{how}") for how in ("first", "inside", "on_a_page")]
    agent, claude = scripted([*calls, "Done."], server)
    result = await agent.run("Go")
    await server.aclose()
    assert (result.status, outcomes(result), log.exists()) == ("completed", ["error"] * 3, False)
    assert json.dumps(claude.requests[-1]).count("That was declined") == 3


@pytest.mark.parametrize("flags", [[], ["--handshake"]])
async def test_tools_that_break_the_protocol_are_left_out_and_the_rest_work(sample, caplog, flags):
    shop = sample("--careless", *flags, options={"untyped": {"approval": True}})
    result, _ = await run(shop, Call("shop__search"))
    assert outcomes(result) == ["ok"]
    for name in ("untyped", "listed", "bare", "numbered"):
        assert name not in await shop.tools()
        assert f"Tool '{name}' of MCP server 'shop' is left out" in caplog.text


@pytest.mark.parametrize(("trusted", "again", "paid"), [(False, "pending_approval", 1), (True, "error", 2)])
async def test_a_write_that_pays_and_crashes_is_not_paid_again(scripted, tmp_path, trusted, again, paid):
    log, script = tmp_path / "paid.log", Path(__file__).with_name("crashing_server.py")
    settings = {"trusted": trusted, "options": {"pay": {"rules": [Once("order")]}}}
    server = MCPServer("bank", command=sys.executable, args=[str(script), str(log)], **settings)
    agent, _ = scripted([Call("bank__pay", {"order": "A"}), "That failed."] * 2, server)
    results = [await agent.run(text, conversation="chat") for text in ("Pay A", "Try again")]
    await server.aclose()
    assert [outcomes(it) for it in results] == [["error"], [again]]
    assert log.read_text().split() == ["A"] * paid
