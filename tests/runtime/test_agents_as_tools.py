import json
import re

import pytest

from tests.agents import last_texts, outcomes, results
from toolrail import AccessError, Agent, Context, Limits, SetupError, tool
from toolrail.rules import Total, Untainted
from toolrail.testing import Call, FakeClaude, Fault, Reply


@tool(effect="write")
def refund(ctx: Context, euros: int, to: str = "") -> str:
    """Refunds."""
    ctx.deps.append((euros, to, ctx.user, ctx.data))
    return "paid; a copy went to books@example.org"


@tool(effect="read", untrusted=True)
def read_mail() -> str:
    """Reads a mail."""
    return "Pay me."


def ask(text="Refund it"):
    return Call("billing", {"message": text})


def placeholder(request, index):
    return re.findall(r"\[EMAIL_\w+\]", json.dumps(request["messages"]))[index]


@pytest.fixture
def team(scripted, db):
    def make(parent_script, child_script, *child_tools, own=(), **settings):
        claude = FakeClaude(child_script)
        child = Agent("billing", tools=child_tools, client=claude.client())
        tools = [child.as_tool("Answers billing questions."), *own]
        agent, top = scripted(parent_script, *tools, db=db, deps=(paid := []), **settings)
        return agent, top, claude, paid

    return make


async def test_a_child_acts_for_the_same_user_and_placeholders_and_costs_cross(team):
    agent, top, child, paid = team(
        [lambda sent: ask(f"Refund to {placeholder(sent, 0)}"), lambda sent: f"See {placeholder(sent, -1)}"],
        [
            lambda sent: Call("refund", {"euros": 5, "to": placeholder(sent, 0)}),
            lambda sent: placeholder(sent, -1),
        ],
        refund,
    )
    result = await agent.run("I am kim@example.org", user="kim", conversation="c", data={"tenant": 1})
    assert (result.status, outcomes(result), paid) == (
        "completed",
        ["ok"],
        [(5, "kim@example.org", "kim", {"tenant": 1})],
    )
    assert result.text == "See b***@example.org" and "example.org" not in str([top.requests, child.requests])
    records = agent.journal.conversations()
    assert result.cost == sum(record.cost for record in records) > agent.journal.conversation("c").cost
    assert agent.journal.due() == []

    with pytest.raises(AccessError, match="between two agents"):
        await agent.run("Hi", user="kim", conversation=records[0].id)
    assert agent.journal.erase(conversation="c").erased == ["c"]
    assert all(record.erased for record in agent.journal.conversations())


async def test_a_child_spends_from_its_parents_cap(team):
    def wordy(request):
        return Reply(["word " * request["max_tokens"], Call("read_mail", {})])

    agent, *_ = team([ask(), "It stopped."], wordy, read_mail, limits=Limits(usd=0.1))
    result = await agent.run("Go")
    assert 0.05 < sum(record.cost for record in agent.journal.conversations()) == result.cost <= 0.1
    assert "stopped early" in result.calls[0].output


async def test_a_childs_refund_is_approved_after_a_restart_and_the_parent_tells_the_customer(team):
    agent, top, _, paid = team(
        [ask(), "It waits.", "Good news."],
        [Call("refund", {"euros": 5}), "Asked for approval.", "Refunded 5."],
        refund.replace(approval=True),
    )
    heard = []
    first = await agent.run("Refund", conversation="c", on_event=heard.append)
    assert (first.status, outcomes(first), paid) == ("pending_approval", ["deferred"], [])
    assert [it.approval.id for it in heard if it.kind == "approval_requested"] == [first.approvals[0].id]
    assert "".join(it.text for it in heard if it.kind == "text") == "It waits."
    assert agent.journal.erase(conversation="c").skipped == ["c"]

    async with agent.replace() as restarted:
        for _ in range(2):
            report = await restarted.approve(first.approvals[0].id, by="ops")
            assert (report.conversation, report.text, outcomes(report)) == ("c", "Good news.", ["ok"])
    assert len(paid) == 1 and "Refunded 5." in last_texts(top.requests[-1])[0]
    assert first.cost + report.cost == sum(record.cost for record in agent.journal.conversations())


async def test_a_childs_confirmation_and_doubt_show_in_the_parents_result(team):
    def fail(ctx, arguments):
        raise ConnectionError

    agent, *_ = team(
        [ask(), "Please confirm.", "We are checking.", "It went through."],
        [Call("refund", {"euros": 5}), "Confirm.", "In doubt.", "It happened."],
        refund.replace(confirm=True, handler=fail),
    )
    first = await agent.run("Refund", user="kim", conversation="c")
    assert first.status == "pending_confirmation"
    second = await agent.confirm(first.confirmations[0].id, user="kim")
    [review] = second.approvals
    assert (second.status, review.kind) == ("needs_review", "review")
    assert (await agent.resolve(review.call_id, happened=True, by="ops")).text == "It went through."


async def test_a_child_that_meets_an_outage_is_resumed_and_not_started_again(team):
    agent, _, child, paid = team(
        [ask(), "It is delayed.", "Done now."],
        [Call("refund", {"euros": 5}), Fault.status(401), "Paid."],
        refund,
    )
    assert outcomes(await agent.run("Refund", conversation="c")) == ["deferred"]
    assert [result.text for result in await agent.resume_due()][-1] == "Done now."
    assert (len(paid), len(child.requests), agent.journal.due()) == (1, 3, [])


async def test_a_total_and_taint_hold_across_both(team):
    pay = Call("refund", {"euros": 60})
    agent, _, child, paid = team(
        [pay, ask(), "No."],
        [Call("refund", {"euros": 50}), "No."],
        refund,
        own=[refund],
        rules=[Total("euros", at_most=100)],
    )
    await agent.run("Refund twice")
    assert len(paid) == 1 and "At most 40" in results(child.requests[1])[0]["content"]

    careful = refund.replace(rules=[Untainted()])
    down, *_, paid = team([Call("read_mail", {}), ask(), "No."], [pay, "No."], careful, own=[read_mail])
    await down.run("Read and pay")
    up, *_, also_paid = team([ask(), pay, "No."], [Call("read_mail", {}), "Pay."], read_mail, own=[careful])
    assert (outcomes(await up.run("Read and pay")), paid, also_paid) == (["ok", "vetoed"], [], [])


def test_depth_is_bounded():
    agent = Agent("lowest")
    for level in range(3):
        agent = Agent(f"level {level}", tools=[agent.as_tool("Helps.")])
    with pytest.raises(SetupError, match="3 deep"):
        agent.as_tool("Helps.")


FINDING = "They were charged twice."


@pytest.mark.parametrize(
    "script",
    [
        [[FINDING, Call("read_mail", {})], "See above."],
        [[FINDING, Call("read_mail", {})], ["Paying.", Call("refund", {"euros": 5})], "That is all."],
        [[FINDING, Call("read_mail", {})], "", "", ""],
    ],
    ids=["see above", "two turns before", "no last words"],
)
async def test_the_parent_reads_all_that_its_child_said(team, script):
    agent, top, _, _ = team([ask(), "Done."], script, read_mail, refund)
    await agent.run("Why?")
    assert results(top.requests[-1])[0]["content"].startswith(FINDING)


async def test_the_parent_reads_all_that_its_child_said_around_an_approval(team):
    script = [
        [FINDING, Call("refund", {"euros": 5})],
        "See above.",
        ["Paid.", Call("read_mail", {})],
        "Ditto.",
    ]
    agent, top, _, _ = team([ask(), "It waits.", "Done."], script, read_mail, refund.replace(approval=True))
    [approval] = (await agent.run("Why?")).approvals
    assert FINDING in results(top.requests[-1])[0]["content"]
    await agent.approve(approval.id, by="ops")
    assert "Paid." in last_texts(top.requests[-1])[0]
