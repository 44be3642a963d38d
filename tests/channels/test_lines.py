"""When Claude cannot report, the customer gets a plain line from the journal, once."""

import asyncio

import pytest

from tests.agents import eventually
from tests.channels.shop import EMAIL, REFUND, lookup, refund, send_label
from toolrail import Deferred, Limits, ModelError, tool
from toolrail.testing import Call, Fault, Reply

DONE = "Your request (refund) has been carried out."
UNAVAILABLE = "The assistant cannot answer just now."


class Outage:
    """A script that is overloaded once its steps are used up, until it is given more."""

    def __init__(self, *steps):
        self.steps = list(steps)

    def __call__(self, request):
        return self.steps.pop(0) if self.steps else Fault.status(529)


async def test_with_the_api_down_an_approved_outcome_is_told_once(scripted, db, inbox):
    script = Outage(REFUND, "It waits.")
    agent, _ = scripted(script, refund, deliver=[inbox], db=db)
    result = await agent.run("Refund A1")
    with pytest.raises(ModelError):
        await agent.approve(result.approvals[0].id, by="ops")
    for _ in range(2):
        await agent.deliver_due()
        with pytest.raises(ModelError):
            await agent.resume(result.conversation)

    script.steps.append("Good news.")
    await agent.resume(result.conversation)
    await agent.deliver_due()
    assert inbox.texts() == ["It waits.", DONE, "Good news."]
    assert agent.journal.deliveries() == [] and agent.journal.resend() == 0


@pytest.mark.parametrize(
    ("decide", "order", "words"),
    [
        ("approve", "A1", "has been carried out"),
        ("deny", "A1", "was declined"),
        ("approve", "lost", "not certain"),
    ],
)
async def test_with_no_budget_the_outcome_is_told(scripted, inbox, decide, order, words):
    gated = send_label.replace(approval=True)
    agent, claude = scripted([Call("send_label", {"order": order}), "It waits."], gated, deliver=[inbox])
    [waiting] = (await agent.run("A label, please")).approvals
    penniless, _ = scripted(claude, gated, deliver=[inbox], limits=Limits(usd=0))
    await getattr(penniless, decide)(waiting.id, by="ops")
    await penniless.deliver_due()
    [_, line] = inbox.texts()
    assert "(send label)" in line and words in line


async def test_a_write_is_told_of_when_the_api_fails_after_it_and_a_read_is_not(scripted, inbox):
    calls = [Call("lookup", {"order": "A1"}), Call("send_label", {"order": "A1"})]
    agent, _ = scripted(Outage(calls), lookup, send_label, deliver=[inbox])
    for _ in range(2):
        with pytest.raises(ModelError):
            await agent.run("A label, please", user="maria", message_id="m1")
    await agent.deliver_due()
    assert inbox.texts() == ["Your request (send label) has been carried out.", UNAVAILABLE]
    assert {it.message_id for it in inbox.got} == {"m1"}


async def test_a_message_that_a_limit_or_a_refusal_stops_gets_its_notice(scripted, inbox):
    refusing, _ = scripted([Reply("No.", stop_reason="refusal")], deliver=[inbox])
    penniless, _ = scripted([], deliver=[inbox], limits=Limits(user_usd_per_day=0))
    notices = []
    for agent in (refusing, penniless):
        notices.append((await agent.run("Hello")).notice)
        await agent.deliver_due()
    assert inbox.texts() == notices and all(notices)


async def test_a_sender_who_cancels_gets_no_line(scripted, inbox):
    agent, claude = scripted([Fault.stall("Well, well, well.")], deliver=[inbox])
    run = asyncio.create_task(agent.run("Hello"))
    await eventually(lambda: claude.requests)
    run.cancel()
    await asyncio.wait([run])
    await agent.deliver_due()
    assert inbox.attempts == []


async def test_the_application_rewords_a_line_and_its_placeholders_are_filled_in(scripted, inbox):
    def in_german(line):
        return f"Erstattet: {line.facts['arguments']['order']}" if line.kind == "call_done" else None

    script = Outage(Call("send_label", {"order": EMAIL}))
    agent, _ = scripted(script, send_label, deliver=[inbox], lines=in_german)
    with pytest.raises(ModelError):
        await agent.run("A label, please")
    await agent.deliver_due()
    german, default = inbox.texts()
    assert german.startswith("Erstattet: m") and german.endswith("@example.com") and default == UNAVAILABLE


async def test_the_outcome_of_a_deferred_call_is_told(scripted, inbox):
    @tool(effect="write")
    def export() -> str | Deferred:
        """Exports."""
        return Deferred("It has begun.")

    agent, _ = scripted(Outage(Call("export"), "It has begun."), export, deliver=[inbox])
    [call] = (await agent.run("Export it")).calls
    with pytest.raises(ModelError):
        await agent.complete(call.id, error="The disk is full.")
    await agent.deliver_due()
    assert inbox.texts() == ["It has begun.", "Your request (export) could not be carried out."]
