import json

import pytest

from tests.agents import assert_each_extends_the_last, last_texts, outcomes, results
from tests.database import database_of
from toolrail import Agent, Limits, SetupError, tool
from toolrail.core.events import Routed
from toolrail.journal.log import conversations
from toolrail.routing import ClassifierRouter, LocalRouter, ToolIndex
from toolrail.testing import Call, FakeClaude, Fault, Reply

PURPOSES = {
    "track_parcel": ("orders", "Tracks a parcel in delivery."),
    "get_invoice": ("billing", "Fetches an invoice."),
    "reset_password": ("account", "Resets a forgotten password."),
    "opening_hours": (None, "Gives the opening hours."),
}
TOOLS = [
    tool(effect="read", name=n, group=g, description=d)(lambda: "fine") for n, (g, d) in PURPOSES.items()
]
SYSTEM = "Be helpful. " * 300  # long enough to be cached
FAST, STRONG = "claude-haiku-5-5", "claude-opus-5-6"


def loaded(request):
    return [tool["name"] for tool in request["tools"] if not tool.get("defer_loading")]


def find(query):
    return Call("find_tools", {"query": query})


def says(*groups, tier="fast"):
    return json.dumps({"groups": groups, "tier": tier})


def decisions(agent):
    with database_of(agent.journal).reading() as connection:
        return [e.event.by for e in conversations.entries(connection, "c") if isinstance(e.event, Routed)]


@pytest.mark.parametrize("router", [LocalRouter(k=1, pinned=["opening_hours"]), ToolIndex(TOOLS[:1])])
async def test_a_local_router_offers_a_few_tools_and_defers_the_rest(scripted, router):
    agent, claude = scripted([Call("track_parcel", {}), "On its way."], *TOOLS, router=router)
    assert outcomes(await agent.run("Where is my parcel?")) == ["ok"]
    assert loaded(claude.requests[0]) == ["find_tools", "track_parcel", *getattr(router, "pinned", ())]
    assert len(claude.requests[0]["tools"]) == 5


async def test_a_tool_that_was_not_offered_runs_only_once_it_is_found(scripted):
    script = [Call("get_invoice", {}), find("invoice"), Call("get_invoice", {}), "Here."]
    agent, claude = scripted(script, *TOOLS, router=LocalRouter(k=1))
    assert outcomes(await agent.run("Where is my parcel?", conversation="c")) == ["not_offered", "ok", "ok"]
    assert results(claude.requests[2])[0]["content"] == [
        {"type": "tool_reference", "tool_name": "get_invoice"}
    ]
    assert_each_extends_the_last(claude.requests)
    assert decisions(agent) == ["index", "search"]


async def test_two_changes_of_topic_keep_the_cache_and_a_change_of_model_is_accepted(scripted):
    script = [
        *(says("orders"), Call("track_parcel", {}), "On its way."),
        *(says("billing"), find("get_invoice"), Call("get_invoice", {}), "Here."),
        *(says("account"), find("reset_password"), Call("reset_password", {}), "Reset."),
        *(says("billing", tier="strong"), Call("get_invoice", {}), "Explained."),
    ]
    agent, claude = scripted(script, *TOOLS, system=SYSTEM, router=ClassifierRouter())
    for message in ("Parcel?", "Invoice?", "Password?", "Explain my bills"):
        assert set(outcomes(await agent.replace().run(message, conversation="c"))) == {"ok"}
    main = [(r, usage) for r, usage in zip(claude.requests, claude.usages, strict=True) if "tools" in r]
    assert_each_extends_the_last([request for request, _ in main])
    assert [request["model"] for request, _ in main] == [FAST] * 8 + [STRONG] * 2
    assert all(usage["cache_read_input_tokens"] > 900 for _, usage in main[1:8])
    assert "get_invoice" in last_texts(main[2][0])[1] and main[8][0]["output_config"] == {"effort": "high"}
    assert json.dumps(main[-1][0]).count('"type": "thinking"') == 9


async def test_a_server_without_deferred_loading_gets_plain_tools(scripted):
    script = FakeClaude(
        [find("invoice"), Call("get_invoice", {}), "Here."], thinking=True, deferred_loading=False
    )
    agent, claude = scripted(script, *TOOLS, router=LocalRouter(k=1), may_refuse=True)
    assert outcomes(await agent.run("Where is my parcel?", conversation="c")) == ["ok", "ok"]
    assert [len(request["tools"]) for request in claude.requests] == [2, 3, 3]
    assert (len(claude.refused), decisions(agent)) == (1, ["index", "fallback", "search"])


async def test_removing_a_referenced_tool_does_not_kill_the_conversation(scripted):
    agent, _ = scripted([find("invoice"), "Found.", "Hello."], *TOOLS, router=LocalRouter(k=1))
    await agent.run("Parcel", conversation="c")
    assert (await agent.replace(tools=TOOLS[:1]).run("Hi", conversation="c")).text == "Hello."


async def test_a_forced_tool_is_loaded_whatever_the_router_says(scripted):
    agent, claude = scripted(
        ["Hi.", Call("get_invoice", {}), "Here."], *TOOLS, router=LocalRouter(k=1), model=FAST
    )
    await agent.run("Parcel", conversation="c")
    assert outcomes(await agent.run("Parcel", conversation="c", tool_choice=TOOLS[1])) == ["ok"]
    assert "get_invoice" in loaded(claude.requests[1])


async def test_a_fast_model_that_keeps_failing_hands_over(scripted):
    mistakes = [Call("track_parcel", {"n": n}) for n in (1, 2)]
    agent, claude = scripted([says("orders"), *mistakes, "Sorted."], *TOOLS, router=ClassifierRouter())
    await agent.run("Parcel?", conversation="c")
    assert [request["model"] for request in claude.requests] == [FAST, FAST, FAST, STRONG]
    assert decisions(agent) == ["classifier", "handover"]


@pytest.mark.parametrize("answer", [Fault.status(529), "Billing, I think", says("nonsense"), Fault.cut("{")])
async def test_the_run_goes_on_without_a_classifier_that_fails(scripted, answer):
    agent, claude = scripted([answer, Call("get_invoice", {}), "Here."], *TOOLS, router=ClassifierRouter())
    assert outcomes(await agent.run("Invoice?")) == ["ok"]
    assert (claude.requests[1]["model"], len(loaded(claude.requests[1]))) == ("claude-sonnet-5-6", 5)


async def test_the_classifier_counts_towards_the_limits_and_sees_no_personal_data(scripted):
    script = [Reply(says("orders"), usage={"input_tokens": 2000, "output_tokens": 1000})]
    agent, claude = scripted(script, *TOOLS, router=ClassifierRouter(), limits=Limits(tokens=4500))
    result = await agent.run("Parcel for erika@example.org?")
    assert (result.reason, result.usage.output_tokens) == ("tokens", 1000) and result.cost > 0
    assert "erika" not in json.dumps(claude.requests)


def test_pinning_a_tool_that_does_not_exist_is_refused():
    with pytest.raises(SetupError, match="get_invoice"):
        Agent("support", tools=TOOLS, router=LocalRouter(pinned=["get_invoices"]))
