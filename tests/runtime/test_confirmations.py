import time

import pytest

from tests.agents import last_texts, outcomes, results
from toolrail import AccessError, ConflictError, Context, NotFoundError, SetupError, tool
from toolrail.rules import Once, Total
from toolrail.testing import Call


@tool(effect="write", confirm=True, rules=[Once("order"), Total("euros", at_most=100)])
def refund(ctx: Context, order: str, euros: int, to: str = "") -> str:
    """Refunds."""
    ctx.deps.append(euros)
    return "paid"


def script(request):
    words = (last_texts(request) or [""])[-1].split()
    if words[:1] != ["refund"]:
        return "Noted."
    return Call("refund", {"order": words[1], "euros": int(words[2]), "to": "".join(words[3:])})


@pytest.fixture
def shop(scripted, db):
    def make(**options):
        agent, claude = scripted(script, refund.replace(**options), db=db, deps=(paid := []))
        return agent, claude, paid, lambda text: agent.run(text, user="kim", conversation="c")

    return make


async def test_only_the_conversations_user_confirms_and_sees_the_real_values(shop):
    agent, claude, paid, say = shop()
    asked = await say("refund A 40 kim@example.org")
    [confirmation] = asked.confirmations
    assert (asked.status, asked.approvals, agent.journal.approvals()) == ("pending_confirmation", [], [])
    assert confirmation.arguments["to"] == "kim@example.org" and "kim@example.org" in confirmation.summary
    assert "must confirm" in results(claude.requests[-1])[0]["content"]

    assert outcomes(await say("yes, I confirm")) == []
    for user in ("max", None):
        with pytest.raises(AccessError):
            await agent.confirm(confirmation.id, user=user)
    for id in (confirmation.id, confirmation.call_id):
        with pytest.raises(NotFoundError):
            await agent.approve(id, by="ops")
    assert paid == []
    for _ in range(2):
        assert outcomes(await agent.confirm(confirmation.id, user="kim")) == ["ok"]
    assert paid == [40]
    with pytest.raises(ConflictError, match="already confirmed"):
        await agent.decline(confirmation.id, user="kim")


async def test_a_changed_request_replaces_the_open_one_and_takes_over_its_claims(shop):
    agent, _, paid, say = shop()
    [first] = (await say("refund A 80")).confirmations
    assert (await say("refund A 80")).confirmations == [first]
    [second] = (await say("refund A 70")).confirmations
    with pytest.raises(ConflictError, match="replaced"):
        await agent.confirm(first.id, user="kim")
    await agent.confirm(second.id, user="kim")
    assert ([call.outcome for call in agent.journal.calls()], paid) == (["replaced", "duplicate", "ok"], [70])


async def test_a_declined_or_expired_confirmation_frees_its_claims(shop, monkeypatch):
    agent, _, paid, say = shop()
    [first] = (await say("refund A 80")).confirmations
    assert outcomes(await agent.decline(first.id, user="kim")) == ["declined"]
    [second] = (await say("refund A 80")).confirmations
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 25 * 3600)
    with pytest.raises(ConflictError, match="expired"):
        await agent.confirm(second.id, user="kim")
    assert outcomes(await agent.resume("c")) == ["expired"]
    [third] = (await say("refund A 80")).confirmations
    assert (outcomes(await agent.confirm(third.id, user="kim")), paid) == (["ok"], [80])


async def test_the_user_comes_before_the_reviewer_and_is_asked_again_after_an_edit(shop):
    agent, claude, paid, say = shop(approval=True)
    [confirmation] = (await say("refund A 80")).confirmations
    waiting = await agent.confirm(confirmation.id, user="kim")
    assert waiting.status == "pending_approval" and "pending_approval" in last_texts(claude.requests[-1])[0]
    [approval] = waiting.approvals
    with pytest.raises(SetupError, match="120 of 100 euros"):
        await agent.approve(approval.id, by="ops", arguments={"order": "A", "euros": 120})
    [again] = (
        await agent.approve(approval.id, by="ops", arguments={"order": "A", "euros": 60})
    ).confirmations
    assert (again.arguments["euros"], paid) == (60, [])
    [call] = (await agent.confirm(again.id, user="kim")).calls
    assert (call.outcome, call.decided_by, paid) == ("ok", "ops", [60])
    assert agent.journal.calls()[0].decided_by == "ops"


async def test_a_rule_asks_the_reviewer_with_its_figures_and_only_a_seen_rule_is_waived(shop):
    bound = Total("euros", at_most=100, window="30 days", otherwise="approval")
    agent, _, paid, say = shop(
        confirm=False, rules=[bound], approval=lambda ctx, given: given["order"] == "A"
    )
    [small] = (await say("refund A 60")).approvals
    large = (await say("refund B 80")).approvals[1]
    assert (small.cause, large.cause) == (None, "Total(euros): 140 of 100 euros in 30 days for this user")
    assert outcomes(await agent.approve(large.id, by="ops")) == ["ok"]
    [again] = (await agent.approve(small.id, by="ops")).approvals
    assert "140 of 100" in again.cause and paid == [80]
    assert outcomes(await agent.approve(again.id, by="ops")) == ["ok"]


async def test_a_request_that_needs_no_confirmation_replaces_none(shop):
    _, claude, paid, say = shop(confirm=lambda ctx, arguments: arguments["euros"] > 10)
    [large] = (await say("refund A 90")).confirmations
    assert ((await say("refund B 5")).confirmations, paid) == ([large], [5])
    assert (await say("refund B 6")).confirmations == [large]  # vetoed

    [changed] = (await say("refund A 80")).confirmations
    assert changed.id != large.id and large.id in results(claude.requests[-1])[0]["content"]


async def test_an_outside_event_replaces_no_confirmation(scripted):
    calls = [Call("refund", {"order": order, "euros": 5}) for order in "AB"]
    agent, _ = scripted([calls[0], "Confirm.", calls[1], "Confirm."], refund)
    await agent.run("Refund A", conversation="c")
    assert len((await agent.notify("c", {"damaged": "B"})).confirmations) == 2
