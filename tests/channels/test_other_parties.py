"""Deliveries when staff have a conversation, and when an agent is another's tool."""

import re

import pytest

from tests.agents import last_texts
from tests.channels.shop import EMAIL, REFUND, refund
from tests.pictures import picture
from toolrail import Agent, Image, Limits, hand_over
from toolrail.testing import Call, FakeClaude

ASK = Call("billing", {"message": "Refund A1"})


async def test_a_handover_is_announced_and_staff_replies_go_out(scripted, db, inbox):
    script = [["A colleague will help.", Call("hand_over", {"reason": "Angry"})], "Welcome back."]
    agent, _ = scripted(script, hand_over, deliver=[inbox], db=db)
    await agent.run("A person, please", conversation="c", message_id="m1")
    for _ in range(2):
        await agent.run([Image(picture("JPEG"), "image/jpeg"), "Look"], conversation="c", message_id="m2")
        await agent.say("c", "Write to help@shop.example", by="rita", message_id="s1")
    for _ in range(2):
        await agent.hand_back("c", by="rita")
    await agent.run("Thanks", conversation="c", message_id="m3")
    await agent.deliver_due()

    assert [(it.kind, it.handover, it.text, it.by, it.message_id) for it in inbox.got] == [
        ("reply", None, "A colleague will help.", None, "m1"),
        ("handover", "started", "Angry", None, "m1"),
        ("handover", "message", "[image] Look", None, "m2"),
        ("handover", "started", "Angry", "rita", None),
        ("reply", None, "Write to help@shop.example", "rita", None),
        ("handover", "ended", "", "rita", None),
        ("reply", None, "Welcome back.", None, "m3"),
    ]


@pytest.mark.parametrize(("decide", "words"), [("approve", "has been carried out"), ("deny", "was declined")])
async def test_with_staff_an_outcome_is_told_once_in_a_plain_line(scripted, inbox, decide, words):
    agent, claude = scripted([REFUND, "It waits."], refund, deliver=[inbox])
    [waiting] = (await agent.run("Refund A1", conversation="c")).approvals
    await agent.take_over("c", by="rita")
    await getattr(agent, decide)(waiting.id, by="rita")
    await agent.deliver_due()
    assert words in inbox.texts()[-1]

    await agent.run("Thanks", conversation="c")
    await agent.deliver_due()
    assert (len(inbox.texts()), len(claude.requests)) == (2, 2)


def billing(script):
    return Agent("billing", tools=[refund], client=FakeClaude(script).client()).as_tool("Refunds.")


async def test_a_childs_approval_is_delivered_in_its_parents_conversation_and_its_words_are_not(
    scripted, db, inbox
):
    def ask(request):
        return Call("billing", {"message": last_texts(request)[-1]})

    def call(request):
        return Call("refund", {"order": re.search(r"\[EMAIL\w+\]", str(request["messages"]))[0]})

    child = billing([call, "Tell her that it waits.", "Tell her that it is paid."])
    agent, _ = scripted(
        [lambda request: ["One moment.", ask(request)], "It waits.", "Good news."],
        child,
        deliver=[inbox],
        db=db,
    )
    [waiting] = (await agent.run(f"I am {EMAIL}", conversation="c")).approvals
    await agent.approve(waiting.id, by="ops")
    await agent.deliver_due()

    assert [(it.kind, it.request_id) for it in inbox.got] == [
        *[("reply", None), ("approval", waiting.id), ("reply", None), ("reply", None)]
    ]
    assert inbox.texts() == ["One moment.", "It waits.", "Good news."]
    assert {(it.agent, it.conversation) for it in inbox.got} == {("support", "c")}
    assert "m***@example.com" in inbox.got[1].text


async def test_a_childs_denied_call_is_never_told_as_carried_out(scripted, inbox):
    agent, claude = scripted([ASK, "It waits."], child := billing([REFUND, "It waits."]), deliver=[inbox])
    [waiting] = (await agent.run("Refund A1")).approvals
    penniless, _ = scripted(claude, child, deliver=[inbox], limits=Limits(usd=0))
    await penniless.deny(waiting.id, by="ops")
    await penniless.deliver_due()
    assert inbox.texts()[1:] == ["Your request (refund) was declined, and has not been carried out."]
