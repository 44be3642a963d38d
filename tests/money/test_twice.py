"""Nothing is paid twice: not after doubt, not in a new chat, and not for a message that was given up."""

import contextlib
import time

import pytest

from tests.agents import outcomes
from toolrail import Context, ModelError, ToolError, TransientError, tool
from toolrail.testing import Call, Fault

OUTAGE = [Fault.status(529)] * 5


@pytest.mark.parametrize("first", [TimeoutError, ConnectionError])
@pytest.mark.parametrize("then", [ToolError, TransientError, KeyError])
async def test_a_refusal_of_the_retry_does_not_end_the_doubt_about_the_first_attempt(scripted, first, then):
    paid = set()

    @tool(effect="idempotent")
    def refund(ctx: Context, order: str) -> str:
        """Pays an order back, once for each key."""
        if ctx.idempotency_key in paid:
            raise then("409, in progress")
        paid.add(ctx.idempotency_key)
        raise first

    ask = Call("refund", {"order": "A"})
    agent, _ = scripted([ask, ["Once more.", ask], "It will be checked.", ask, "Still."], refund)
    result = await agent.run("Refund A", conversation="chat")
    again = await agent.run("Try again", conversation="chat")

    assert (result.status, outcomes(result)[0], outcomes(again)) == ("needs_review", "unknown", ["blocked"])
    assert len(paid) == 1
    assert [review.kind for review in agent.journal.approvals()] == ["review"]


async def test_a_refusal_after_attempts_that_did_nothing_is_only_an_error(scripted):
    errors = [TransientError("Busy."), ToolError("No such order.")]

    @tool(effect="idempotent")
    def refund(order: str) -> str:
        """Pays an order back."""
        raise errors.pop(0)

    agent, _ = scripted([Call("refund", {"order": "A"}), "There is no such order."], refund)

    assert outcomes(await agent.run("Refund A")) == ["error"]
    assert agent.journal.approvals() == []


@pytest.fixture
def paid():
    return []


@pytest.fixture
def refund(paid):
    @tool(effect="write", approval=lambda ctx, arguments: arguments["order"] == "sofa")
    def refund(order: str) -> str:
        """Pays an order back."""
        paid.append(order)
        return "refunded"

    return refund


def obliging(outage):
    """A model that refunds each order in the last user turn. Each step of `outage` comes first."""

    def reply(request):
        if outage:
            return outage.pop()
        texts = [block.get("text", "") for block in request["messages"][-1]["content"]]
        return [
            Call("refund", {"order": it.split()[1]}) for it in texts if it.startswith("Refund")
        ] or "Fine."

    return reply


@pytest.fixture
def after_an_outage(scripted, refund):
    """A chat in which a sofa awaits approval and "Refund lamp" has got a 529."""

    async def make(**settings):
        outage = []
        agent, _ = scripted(obliging(outage), refund, **settings)
        await agent.run("Refund sofa", user="ann", conversation="chat")
        outage += OUTAGE
        with pytest.raises(ModelError):
            await agent.run("Refund lamp", user="ann", conversation="chat", message_id="lamp")
        return agent, agent.journal.approvals(pending=False)[0], outage

    return make


@pytest.mark.parametrize(("verdict", "expected"), [("approve", ["lamp", "sofa"]), ("deny", ["lamp"])])
async def test_a_decision_does_not_run_a_message_that_was_given_up(after_an_outage, paid, verdict, expected):
    agent, sofa, _ = await after_an_outage()
    await agent.run("Refund lamp", user="ann", conversation="elsewhere")

    await getattr(agent, verdict)(sofa.id, by="omar")
    await agent.run("Thanks", user="ann", conversation="chat")

    assert paid == expected


async def test_the_next_message_does_not_run_a_message_that_was_given_up(after_an_outage, paid):
    agent, _, _ = await after_an_outage()

    await agent.run("Refund chair", user="ann", conversation="chat")

    assert paid == ["chair"]


async def test_an_expiry_does_not_run_a_message_that_was_given_up(after_an_outage, paid, monkeypatch):
    agent, sofa, _ = await after_an_outage()
    await agent.run("Refund lamp", user="ann", conversation="elsewhere")
    later, real = sofa.expires_at.timestamp() - time.time() + 1, time.time
    monkeypatch.setattr(time, "time", lambda: real() + later)

    assert agent.journal.due() == ["chat"]
    await agent.resume("chat")

    assert paid == ["lamp"]
    assert agent.journal.calls()[0].outcome == "expired"


@pytest.mark.parametrize("way", ["resend", "resume", "resend after a decision"])
async def test_its_sender_can_still_have_it_answered_once(after_an_outage, paid, way):
    agent, sofa, _ = await after_an_outage()
    if way == "resume":
        await agent.resume("chat")
    if way == "resend after a decision":
        await agent.approve(sofa.id, by="omar")

    for _ in range(2):
        result = await agent.run("Refund lamp", user="ann", conversation="chat", message_id="lamp")

    assert (outcomes(result), paid.count("lamp")) == (["ok"], 1)


async def test_an_approved_call_has_run_when_approve_raises_a_model_error(after_an_outage, paid):
    agent, sofa, outage = await after_an_outage()
    outage += OUTAGE * 3

    with contextlib.suppress(ModelError):
        await agent.approve(sofa.id, by="omar")

    assert paid == ["sofa"]
    assert agent.journal.calls()[0].outcome == "ok"


@pytest.fixture
def charge(paid):
    @tool(effect="write")
    def charge(ctx: Context, card: str, euros: int) -> str:
        """Charges a card. The first time, the answer is lost."""
        paid.append((ctx.user, euros))
        if len(paid) == 1:
            raise ConnectionError("the gateway hung up")
        return "charged"

    return charge


def charges(request):
    """A model that charges what "Charge CARD EUROS" says."""
    last = request["messages"][-1]["content"][-1].get("text", "")
    if not last.startswith("Charge"):
        return "Fine."
    _, card, euros = last.split()
    return Call("charge", {"card": card, "euros": int(euros)})


@pytest.mark.parametrize("card", ["gold", "4111111111111111"])
async def test_a_new_chat_does_not_repeat_a_call_that_is_in_doubt(scripted, db, charge, paid, card):
    agent, claude = scripted(charges, charge, db=db)
    first = await agent.run(f"Charge {card} 50", user="ann")

    restarted, _ = scripted(claude, charge, db=db)
    second = await restarted.run(f"Charge {card} 50", user="ann")

    assert (outcomes(first), outcomes(second), paid) == (["unknown"], ["blocked"], [("ann", 50)])


async def test_doubt_blocks_neither_other_arguments_nor_other_users(scripted, charge, paid):
    agent, _ = scripted(charges, charge)
    await agent.run("Charge 4111111111111111 50", user="ann")

    await agent.run("Charge 4111111111111111 60", user="ann")
    await agent.run("Charge 5555555555554444 50", user="ann")
    await agent.run("Charge 4111111111111111 50", user="bob")

    assert paid == [("ann", 50), ("ann", 60), ("ann", 50), ("bob", 50)]


async def test_a_persons_finding_frees_the_call_everywhere(scripted, charge):
    agent, _ = scripted(charges, charge)
    first = await agent.run("Charge gold 50", user="ann")

    await agent.resolve(first.calls[0].id, happened=False, by="omar")

    assert outcomes(await agent.run("Charge gold 50", user="ann")) == ["ok"]


async def test_an_approval_in_another_chat_returns_to_the_inbox_while_the_same_call_is_in_doubt(
    scripted, charge, paid
):
    agent, _ = scripted(charges, charge.replace(approval=True))
    first, second = [await agent.run("Charge gold 50") for _ in range(2)]

    await agent.approve(first.approvals[0].id, by="omar")
    await agent.approve(second.approvals[0].id, by="omar")

    assert [call.outcome for call in agent.journal.calls()] == ["unknown", "pending_approval"]
    assert first.conversation in agent.journal.approvals(conversation=second.conversation)[0].cause
    assert paid == [(None, 50)]
