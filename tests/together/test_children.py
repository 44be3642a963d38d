"""An agent that is used as a tool, where it meets handover, cancels, denials and repeats."""

import asyncio

import pytest
from typer.testing import CliRunner

from tests.agents import eventually, last_texts, outcomes
from toolrail import Agent, ModelError, tool
from toolrail.cli import app
from toolrail.driver.calls import running
from toolrail.rules import Check, From
from toolrail.testing import Call, FakeClaude, Fault, Reply


def child(script, *tools, name="billing"):
    claude = FakeClaude(script)
    return Agent(name, tools=tools, client=claude.client()).as_tool("Helps."), claude


def ask(message="Refund it", name="billing"):
    return Call(name, {"message": message})


def pay(euros):
    return Call("refund", {"euros": euros})


async def test_with_staff_a_childs_approved_call_runs_and_its_model_is_not_asked(scripted, db, refund, paid):
    billing, clerk = child(
        [pay(500), "It waits.", pay(5)], refund.replace(approval=lambda _, a: a["euros"] > 99)
    )
    agent, top = scripted([ask(), "It waits.", "It was paid."], billing, db=db)
    first = await agent.run("Refund", conversation="c")
    await agent.take_over("c", by="ana")
    await agent.approve(first.approvals[0].id, by="ana")
    assert (paid, len(clerk.requests), len(top.requests)) == ([500], 2, 2)

    await agent.hand_back("c", by="ana")
    assert "500" in last_texts(top.requests[-1])[-1]


@pytest.mark.parametrize("stop", ["cancel", "take over"])
async def test_a_child_at_work_starts_no_call_once_it_is_stopped(
    scripted, db, refund, paid, monkeypatch, stop
):
    monkeypatch.setattr(running, "CANCEL_PATIENCE", 0.01)
    looking, found = asyncio.Event(), asyncio.Event()

    @tool(effect="read")
    async def look() -> str:
        """Looks an order up."""
        looking.set()
        await found.wait()
        return "Found."

    billing, clerk = child([Call("look", {}), pay(5), "Paid."], look, refund)
    agent, _ = scripted([ask(), "It was stopped."], billing, db=db)
    run = asyncio.create_task(agent.run("Refund", conversation="c"))
    await looking.wait()
    if stop == "cancel":
        run.cancel()
        await asyncio.wait([run])
    else:
        await agent.take_over("c", by="ana")
    found.set()
    await asyncio.wait([run])
    await eventually(lambda: agent.journal.calls(tool="look")[0].outcome == "ok")
    await agent.resume(agent.journal.calls(tool="look")[0].conversation)
    assert [call.outcome for call in agent.journal.calls()] == ["ok", "ok"]
    assert (paid, len(clerk.requests), agent.journal.approvals()) == ([], 1, [])


async def test_each_step_of_a_grandchild_reaches_the_user(scripted, db, refund, paid):
    cashier, _ = child(
        [pay(5), "Confirm.", "Waits.", "Paid."], refund.replace(confirm=True, approval=True), name="pay"
    )
    billing, _ = child([ask(name="pay"), "Confirm.", "Waits.", "Paid."], cashier)
    agent, _ = scripted(
        [ask(), "Please confirm.", "A colleague checks it.", "Good news.", "Hello."], billing, db=db
    )
    first = await agent.run("Refund", user="kim", conversation="c")
    second = await agent.confirm(first.confirmations[0].id, user="kim")
    assert (second.status, second.text) == ("pending_approval", "A colleague checks it.")
    third = await agent.approve(second.approvals[0].id, by="ana")
    assert (third.text, paid) == ("Good news.", [5])
    assert first.cost + second.cost + third.cost == sum(it.cost for it in agent.journal.conversations())

    await agent.run("Hi", user="kim", conversation="c")
    assert (await agent.approve(second.approvals[0].id, by="ana")).text == "Good news."


async def test_a_childs_confirmation_is_answered_while_its_parent_is_paused(scripted, refund):
    billing, _ = child([pay(5), "Confirm.", "Waits."], refund.replace(confirm=True, approval=True))
    agent, _ = scripted([ask(), Fault.status(401), "A colleague checks it."], billing)
    with pytest.raises(ModelError):
        await agent.run("Refund", user="kim")
    result = await agent.confirm(agent.journal.confirmations()[0].id, user="kim")
    assert (result.status, result.text) == ("pending_approval", "A colleague checks it.")


@pytest.mark.parametrize("denied_in", ["parent", "child"])
async def test_a_denied_refund_is_not_paid_in_parts_by_the_other_agent(scripted, refund, paid, denied_in):
    refund = refund.replace(approval=lambda _, arguments: arguments["euros"] > 100)
    own, childs = {
        "parent": ([pay(300), "Waits.", ask(), "Waits."], [pay(100), "Waits."]),
        "child": ([ask(), "Waits.", pay(100), "Waits."], [pay(300), "Waits.", "Denied."]),
    }[denied_in]
    agent, _ = scripted(own, child(childs, refund)[0], refund)
    first = await agent.run("Refund")
    second = await agent.deny(first.approvals[0].id, by="ana")
    assert (paid, [it.arguments for it in second.approvals]) == ([], [{"euros": 100}])


async def test_asking_a_child_twice_pays_once_in_a_run_and_again_in_the_next(scripted, refund, paid):
    billing, _ = child([pay(5), "Paid."] * 3, refund)
    agent, _ = scripted([ask(), ask("Please refund it"), "Done.", ask(), "Done."], billing)
    assert (outcomes(await agent.run("Refund", conversation="c")), paid) == (["ok", "ok"], [5])
    await agent.run("Once more", conversation="c")
    assert paid == [5, 5]


async def test_a_child_that_stops_early_names_the_effects_of_its_earlier_runs_too(scripted, refund, paid):
    gated = refund.replace(approval=lambda _, a: a["euros"] > 99)
    billing, _ = child([pay(5), pay(500), "It waits.", Reply("No.", stop_reason="refusal")], gated)
    agent, _ = scripted([ask(), "It waits.", "It stopped."], billing)
    waiting = await agent.run("Refund")
    await agent.approve(waiting.approvals[0].id, by="ana")
    [call] = agent.journal.calls(tool="billing")
    assert paid == [5, 500]
    assert '{"euros": 5}' in call.output and '{"euros": 500}' in call.output


def nested(billing, depth):
    for _ in range(depth):
        billing, _ = child(lambda request: ask() if len(request["messages"]) == 1 else "Passed on.", billing)
    return billing


@pytest.mark.parametrize("depth", [0, 1])
@pytest.mark.parametrize(
    "checks",
    [
        {"guards": [lambda ctx, call: call.name != "refund"]},
        {"rules": [Check(lambda ctx, arguments: "euros" not in arguments)]},
        {"rules": [From("euros", "user")]},
    ],
)
async def test_what_a_parent_forbids_its_child_cannot_do(scripted, refund, paid, checks, depth):
    billing, _ = child([pay(500), "It was refused."], refund)
    agent, _ = scripted([ask("Refund 500"), "Sorry."], nested(billing, depth), **checks)
    await agent.run("Refund 5")
    assert ([call.outcome for call in agent.journal.calls(tool="refund")], paid) == (["vetoed"], [])


async def test_a_parents_checks_get_its_own_deps_and_see_the_calls_of_both(scripted, refund, paid):
    sign_in = tool(effect="read", name="sign_in")(lambda: "welcome")
    clerk = FakeClaude([pay(1), "Refused.", pay(2), "Paid."])
    billing = Agent("billing", tools=[refund], client=clerk.client(), deps="child's").as_tool("Helps.")
    checks = {
        "guards": [lambda ctx, call: ctx.deps == "parent's"],
        "rules": [Check(lambda ctx, arguments: "euros" not in arguments or ctx.last("sign_in"))],
    }
    script = [ask(), Call("sign_in"), ask("Again"), "Done."]
    agent, _ = scripted(script, sign_in, billing, deps="parent's", **checks)
    await agent.run("Refund")
    assert paid == [2]


@pytest.mark.parametrize("depth", [0, 1])
@pytest.mark.parametrize("then", ["message", "resume"])
async def test_a_childs_approval_from_the_shell_runs_before_the_parent_goes_on(
    scripted, sqlite_db, refund, paid, then, depth
):
    billing, _ = child([pay(500), "It waits.", "It is paid."], refund.replace(approval=True))
    agent, top = scripted([ask(), "It waits.", "Good news."], nested(billing, depth))
    [approval] = (await agent.run("Refund", conversation="c")).approvals
    assert CliRunner().invoke(app, ["approvals", "approve", approval.id, "--db", sqlite_db]).exit_code == 0

    result = await (agent.run("And?", conversation="c") if then == "message" else agent.resume("c"))

    assert (paid, result.text, result.approvals, agent.journal.due()) == ([500], "Good news.", [], [])
    assert "has an outcome" in last_texts(top.requests[-1])[0]


@pytest.mark.parametrize("tools", ["renamed", "removed"])
async def test_an_approval_in_a_child_that_is_gone_returns_to_the_inbox(scripted, refund, paid, tools):
    billing, _ = child([pay(500), "It waits."], refund.replace(approval=True))
    agent, _ = scripted([ask(), "It waits.", *["Noted."] * 3], billing)
    [approval] = (await agent.run("Refund", conversation="c")).approvals

    async with agent.replace(tools=[billing.replace(name="money")] if tools == "renamed" else []) as deployed:
        while not (again := [it for it in deployed.journal.approvals() if it.id != approval.id]):
            await deployed.approve(approval.id, by="ops")
        assert "no tool refund" in again[0].cause
        await deployed.deny(again[0].id, by="ops")
        assert (paid, deployed.journal.due(), deployed.journal.calls(outcome="deferred")) == ([], [], [])


async def test_a_childs_confirmation_is_replaced_only_after_a_later_message_of_the_user(scripted, refund):
    script = [pay(1), "Confirm.", pay(2), "Confirm.", pay(3), *["Confirm."] * 3]
    billing, _ = child(script, refund.replace(confirm=True))
    agent, _ = scripted([ask("One"), ask("Two"), "Confirm both.", ask("Three"), *["Confirm."] * 3], billing)
    assert len((await agent.run("Refund 1 and 2", conversation="c")).confirmations) == 2
    [only] = (await agent.run("No, 3", conversation="c")).confirmations
    assert only.arguments == {"euros": 3}
