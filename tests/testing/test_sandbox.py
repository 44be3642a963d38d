import time

import pytest

from tests.testing.cases.shop import LOOKUP, REFUND, TICKET, TOOLS, agent_with, stepping
from toolrail import Agent, Limits, ToolError
from toolrail.rules import Total
from toolrail.testing import Call, FakeClaude
from toolrail.testing.sandbox import Mock, sandboxed


async def test_reads_run_and_all_else_is_mocked_intercepted_or_gated():
    calls = [LOOKUP, TICKET, Call("send_email", {"to": "x"}), REFUND, Call("lookup_order", {"order_id": "?"})]
    mocks = {"send_email": lambda ctx, arguments: None}
    sandbox = await sandboxed(
        agent_with(stepping(calls)), serve=lambda tool: tool.name in mocks and Mock(mocks[tool.name])
    )
    result = await sandbox.run("Hi")
    assert [(sandbox.handling(call), call.outcome) for call in result.calls] == [
        ("ran", "ok"),
        ("intercepted", "ok"),
        ("mocked", "ok"),
        ("gated", "pending_approval"),
        ("refused", "invalid_arguments"),
    ]
    assert result.calls[1].output == {"status": "ok"}  # though the tool promises an int


async def test_an_approved_call_is_intercepted_too():
    sandbox = await sandboxed(agent_with(stepping(REFUND)))
    pending = await sandbox.run("Refund it")
    [call] = (await sandbox.approve(pending.approvals[0].id, by="ops")).calls
    assert (sandbox.handling(call), call.outcome) == ("intercepted", "ok")


async def test_the_application_hears_and_stores_nothing(tmp_path):
    heard = []
    agent = agent_with(stepping(REFUND), db=tmp_path / "live.db", on_event=heard.append)
    for sandbox in (await sandboxed(agent), await sandboxed(agent, db=tmp_path / "other.db")):
        assert (await sandbox.run("Refund it")).status == "pending_approval"
    assert heard == [] and list(tmp_path.iterdir()) == []


async def test_claude_is_sent_what_the_real_agent_would_send():
    fake = FakeClaude(stepping())
    agent = agent_with(fake, system="Be brief.", request={"metadata": {"user_id": "u"}})
    await agent.run("Hi")
    await (await sandboxed(agent)).run("Hi")
    assert fake.requests[0] == fake.requests[1]


async def test_guards_budgets_and_output_contracts_stay_in_force():
    def guard(ctx, call):
        if call.name == "send_email":
            raise ToolError("No.")

    calls = [LOOKUP, Call("lookup_order", {"order_id": "ORD-2"}), Call("send_email", {"to": "x"}), TICKET]
    agent = agent_with(stepping(calls), guards=[guard], limits=Limits(calls_per_tool=1))
    sandbox = await sandboxed(agent, serve=lambda tool: tool.effect != "read" and Mock(lambda ctx, _: "text"))
    outcomes = [call.outcome for call in (await sandbox.run("Hi")).calls]
    assert outcomes == ["ok", "budget_exceeded", "vetoed", "invalid_result"]


async def test_a_rate_limit_holds_in_one_sandbox_and_not_across_two():
    agent = agent_with(stepping(TICKET))
    first, second = await sandboxed(agent), await sandboxed(agent)
    results = [await sandbox.run("Hi", user="u") for sandbox in (first, first, second)]
    assert [result.calls[0].outcome for result in results] == ["ok", "rate_limited", "ok"]


async def test_tools_of_a_source_are_intercepted_and_the_source_stays_open():
    class Source:
        closed = False

        async def tools(self):
            return [TOOLS["create_ticket"]]

        async def aclose(self):
            self.closed = True

    source = Source()
    async with await sandboxed(agent_with(stepping(TICKET)), tools=[source]) as sandbox:
        [call] = (await sandbox.run("Hi")).calls
    assert (sandbox.handling(call), call.outcome, source.closed) == ("intercepted", "ok", False)


@pytest.mark.parametrize("nest", [lambda fields: fields, lambda fields: {"extra_body": fields}])
async def test_remote_servers_and_containers_are_not_sent(nest):
    search = {"type": "web_search_20250305", "name": "web_search"}
    remote = {
        "mcp_servers": [{"type": "url", "name": "crm", "url": "http://127.0.0.1:9"}],
        "container": "c_1",
    }
    tools = [
        search,
        {"type": "mcp_toolset", "mcp_server_name": "crm"},
        {"type": "pay_20270101", "name": "pay"},
    ]
    fake = FakeClaude(["Hello."], check=False)
    sandbox = await sandboxed(agent_with(fake, tools=tools, request=nest(remote)))
    await sandbox.run("Hi")
    [sent] = fake.requests
    assert [tool["name"] for tool in sent["tools"]] == ["web_search"]
    assert not sent.keys() & remote.keys()
    assert sandbox.left_out == ["crm", "pay"]


async def test_nothing_is_verified_delivered_or_done_by_another_agent(monkeypatch):
    reached, clerk = [], FakeClaude([REFUND])
    billing = Agent("billing", tools=[TOOLS["create_refund"]], client=clerk.client()).as_tool("Bills.")
    ticket = TOOLS["create_ticket"].replace(verify=lambda ctx, arguments: reached.append("verify"))
    agent = agent_with(
        stepping([Call("billing", {"message": "Refund"}), TICKET]),
        tools=[billing.replace(effect="read"), ticket],
        rules=[Total("amount", at_most=1)],
        deliver=[reached.append],
    )
    sandbox = await sandboxed(
        agent, serve=lambda tool: tool.name == ticket.name and Mock(lambda ctx, a: 1 / 0)
    )
    result = await sandbox.run("Hi")
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 3600)
    await sandbox.resume_due()
    await sandbox.deliver_due()
    assert [(sandbox.handling(call), call.outcome) for call in result.calls] == [
        ("intercepted", "ok"),
        ("mocked", "unknown"),
    ]
    assert (reached, clerk.requests) == ([], [])
