import asyncio
import json
import logging
from decimal import Decimal

import pytest

from tests.agents import eventually, last_texts, outcomes, results
from toolrail import Agent, Limits, ModelError, Price, SetupError, TransientError, tool
from toolrail.driver.replies import budget
from toolrail.testing import Call, Fault, Reply


@tool(effect="read")
def look(n: int) -> int:
    """Looks."""
    return n


@tool(effect="write", rate="2/hour")
def note(n: int) -> int:
    """Notes."""
    return n


def looks_for_ever(request):
    return "So far: nothing." if "tool_choice" in request else Call("look", {"n": len(request["messages"])})


def spendthrift(request):
    return Reply(looks_for_ever(request), usage={"output_tokens": request["max_tokens"]})


async def test_the_iteration_limit_ends_with_an_answer(scripted, caplog):
    caplog.set_level(logging.INFO, "toolrail")
    agent, claude = scripted(looks_for_ever, look, limits=Limits(iterations=3))
    result = await agent.run("Go")
    assert (result.status, result.reason, result.text) == ("limit_reached", "iterations", "So far: nothing.")
    assert outcomes(result) == ["ok"] * 3 and claude.requests[3]["tool_choice"] == {"type": "none"}
    assert "summarise what you have" in last_texts(claude.requests[3])[0]
    assert [m.rpartition(": ")[2] for m in caplog.messages] == [f"iteration {n}" for n in (1, 2, 3, 4)]


async def test_a_call_in_the_closing_reply_is_not_run(scripted):
    agent, _ = scripted(
        [Call("look", {"n": 1}), Call("note", {"n": 2})], look, note, limits=Limits(iterations=1)
    )
    assert outcomes(await agent.run("Go")) == ["ok", "not_run"]


async def test_a_tools_budget_is_charged_for_valid_calls_and_is_no_limit_of_the_run(scripted):
    turn = [Call("look", {"n": n}) for n in ("bad", 1, 2, 3)]
    agent, claude = scripted([turn, "Done.", Call("look", {"n": 4}), "Done."], look.replace(max_calls=2))
    result = await agent.run("Go")
    assert (result.status, outcomes(result)) == (
        "completed",
        ["invalid_arguments", "ok", "ok", "budget_exceeded"],
    )
    answer = json.loads(results(claude.requests[1])[3]["content"])
    assert answer["status"] == "budget_exceeded" and "summarise what you have" in answer["message"]
    assert outcomes(await agent.run("More", conversation=result.conversation)) == ["ok"]


@pytest.mark.parametrize("allowed", [1, 3])
async def test_a_turn_that_repeats_is_not_run_and_stops_the_loop(scripted, allowed):
    script = [Call("look", {"n": 1})] * (allowed + 1) + ["Stuck."]
    agent, _ = scripted(script, look, limits=Limits(identical_turns=allowed))
    result = await agent.run("Go")
    assert (result.reason, result.text) == ("identical_turns", "Stuck.")
    assert outcomes(result) == ["ok"] * allowed + ["not_run"]
    assert agent.journal.calls()[-1].arguments == {"n": 1}


async def test_a_turn_that_failed_transiently_may_be_repeated(scripted):
    def busy(ctx, arguments):
        raise TransientError

    agent, _ = scripted([Call("look", {"n": 1})] * 2 + ["Down."], look.replace(handler=busy))
    result = await agent.run("Go")
    assert (result.status, outcomes(result)) == ("completed", ["unavailable"] * 2)


async def test_a_rate_is_per_user_across_conversations_and_says_when_to_retry(scripted, db):
    agent, claude = scripted(lambda r: "Done." if results(r) else Call("note", {"n": 1}), note, db=db)
    found = [outcomes(await agent.run("Go", user=user))[0] for user in ("b", "a", "a", "a")]
    assert found == ["ok", "ok", "ok", "rate_limited"]
    assert 3500 < json.loads(results(claude.requests[-1])[0]["content"])["retry_after_seconds"] <= 3600


@pytest.mark.parametrize("effect", ["read", "idempotent", "write"])
async def test_a_rate_holds_within_a_turn_whatever_the_effect(scripted, db, effect):
    turn = [Call("look", {"n": n}) for n in range(3)]
    agent, _ = scripted([turn, "Done."], look.replace(effect=effect, rate="2/hour"), db=db)
    assert outcomes(await agent.run("Go")) == ["ok", "ok", "rate_limited"]


async def test_runs_with_no_user_share_one_rate(scripted):
    agent, _ = scripted(lambda r: "Done." if results(r) else Call("note", {"n": 1}), note)
    assert [outcomes(await agent.run("Go"))[0] for _ in range(3)] == ["ok", "ok", "rate_limited"]


@pytest.mark.parametrize("usd", [0.01, 0.05, 0.2, 0.5])
async def test_a_dollar_cap_holds_when_every_reply_is_as_long_as_it_may_be(scripted, usd):
    agent, _ = scripted(spendthrift, look, limits=Limits(usd=usd))
    result = await agent.run("Go")
    assert (result.status, result.reason) == ("limit_reached", "usd")
    assert Decimal(str(usd)) / 2 < result.cost <= Decimal(str(usd))


async def test_a_token_cap_holds_too(scripted):
    agent, _ = scripted(spendthrift, look, limits=Limits(tokens=20_000))
    result = await agent.run("Go")
    assert result.reason == "tokens" and 16_000 < result.usage.total_tokens <= 20_000


async def test_a_reply_cut_by_the_clip_is_a_limit(scripted):
    agent, claude = scripted([Reply("Half", stop_reason="max_tokens")], limits=Limits(usd=0.02))
    result = await agent.run("Go")
    assert (result.status, result.text) == ("limit_reached", "Half") and claude.requests[0][
        "max_tokens"
    ] < 2000


async def test_a_message_too_dear_to_send_does_not_kill_the_conversation(scripted):
    agent, claude = scripted(["Hello."], limits=Limits(usd=0.02))
    result = await agent.run("word " * 10_000)
    assert (result.reason, result.cost, claude.requests) == ("usd", 0, [])
    assert (await agent.run("Hi", conversation=result.conversation)).text == "Hello."


async def test_cache_tokens_are_priced_exactly(scripted):
    usage = {
        "input_tokens": 10,
        "output_tokens": 100,
        "cache_read_input_tokens": 10_000,
        "cache_creation_input_tokens": 3000,
        "cache_creation": {"ephemeral_5m_input_tokens": 1000, "ephemeral_1h_input_tokens": 2000},
    }
    agent, _ = scripted([Reply("Hi", usage=usage)], prices={"claude-sonnet-5-6": Price(3, 15)})
    result = await agent.run("Go")
    assert result.cost == Decimal("0.02028") == agent.journal.conversation(result.conversation).cost
    assert (result.usage.cache_read_tokens, result.usage.cache_write_tokens) == (10_000, 3000)


async def test_an_http_error_is_free_and_a_lost_response_costs_its_reservation(scripted):
    free = Reply("Hi", usage={"input_tokens": 0, "output_tokens": 0})
    agent, _ = scripted([Fault.status(529), free, Fault.cut("Hello there"), free], max_tokens=1000)
    assert (await agent.run("Go")).cost == 0
    assert Decimal("0.01") < (await agent.run("Go")).cost < Decimal("0.02")


async def test_a_runs_budget_survives_a_pause(scripted):
    script = [Call("look", {"n": 1}), Fault.status(401), Call("look", {"n": 2}), "Done."]
    agent, _ = scripted(script, look, limits=Limits(calls_per_tool=1))
    with pytest.raises(ModelError):
        await agent.run("Go", conversation="c")
    assert outcomes(await agent.replace().resume("c")) == ["ok", "budget_exceeded"]


async def test_eight_runs_share_a_users_day_and_every_reservation_is_settled(scripted, db, monkeypatch):
    monkeypatch.setattr(budget, "BUDGET_PATIENCE", 0.3)
    release = asyncio.Event()

    async def dear(request):
        await release.wait()
        return Reply("Hi", usage={"output_tokens": request["max_tokens"]})

    agent, claude = scripted(dear, db=db, max_tokens=40_000, limits=Limits(user_usd_per_day=1))
    runs = [asyncio.create_task(agent.run("Go", user="a")) for _ in range(8)]
    await eventually(lambda: sum(run.done() for run in runs) == 5 and len(claude.requests) == 3)
    next(run for run in runs if not run.done()).cancel()
    release.set()
    await asyncio.wait(runs)
    assert Decimal("0.97") < sum(c.cost for c in agent.journal.conversations()) <= 1
    assert (await agent.run("Go", user="b")).status == "completed"


async def test_a_run_waits_for_reservations_that_will_come_back(scripted):
    agent, _ = scripted(lambda _: Reply("Hi", delay=0.05), limits=Limits(user_usd_per_day=0.2))
    done = await asyncio.gather(*(agent.run("Go", user="a") for _ in range(5)))
    assert {result.status for result in done} == {"completed"}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"model": "my-model", "limits": Limits(usd=1)}, "needs the price of 'my-model'"),
        ({"limits": Limits(iterations=0)}, "Limits.iterations"),
        ({"limits": Limits(usd=float("nan"))}, "Limits.usd"),
        ({"limits": {"usd": 1}}, "`limits` must be"),
        ({"request": {"temperature": 0}}, "temperature"),
        ({"tools": [look, look]}, "named 'look'"),
        ({"tools": look}, "are lists"),
        ({"tools": [len]}, "is not a tool"),
        ({"tools": [look.definition]}, "Tool.from_schema"),
        ({"db": "mysql://127.0.0.1/x"}, "SQLite or PostgreSQL"),
        ({"approval_ttl": 0}, "approval_ttl"),
    ],
)
def test_settings_that_cannot_work_are_refused_at_once(settings, cause):
    with pytest.raises(SetupError, match=cause):
        Agent("support", **settings)
