import asyncio
from functools import partial

import pytest

from tests.agents import last_texts, outcomes
from tests.pictures import picture
from toolrail import ConflictError, Context, Image, ModelError, hand_over, tool
from toolrail.internals import host
from toolrail.testing import Call, Fault


@tool(effect="write")
def pay(ctx: Context) -> str:
    """Pays."""
    ctx.deps.append("paid")
    return "paid"


@tool(effect="read")
def look(ctx: Context) -> str:
    """Looks."""
    ctx.deps.append("looked")
    return "seen"


async def test_claude_hands_over_and_later_hears_what_was_said_and_by_whom(scripted, db):
    leave = ["A colleague will help.", Call("hand_over", {"reason": "Angry"}), Call("pay", {})]
    agent, claude = scripted([leave, "Welcome back."], hand_over, pay, db=db, deps=(done := []))
    first = await agent.run("A person, please", conversation="c")
    assert (first.status, first.text, outcomes(first)) == (
        "with_staff",
        "A colleague will help.",
        ["ok", "cancelled"],
    )

    async with agent.replace() as other:
        stored = await other.run("I am kim@example.org", conversation="c")
        assert (stored.status, stored.text, stored.notice, len(claude.requests)) == (
            "with_staff",
            "",
            None,
            1,
        )
        for _ in range(2):
            await other.say("c", "Write to help@shop.example", by="rita", message_id="s1")
        with pytest.raises(ConflictError, match="another message"):
            await other.say("c", "Something else", by="rita", message_id="s1")
        await other.hand_back("c", by="rita")
        with pytest.raises(ConflictError, match="Take it over"):
            await other.say("c", "Too late", by="rita")

    assert (await agent.run("Thanks", conversation="c")).text == "Welcome back."
    recap, message = last_texts(claude.requests[1])
    assert recap.index("I am [EMAIL") < recap.index('"name": "rita"') and (message, done) == ("Thanks", [])
    [staff] = [said for said in agent.journal.messages("c") if said.role == "staff"]
    assert (staff.text, staff.by, agent.journal.due()) == ("Write to help@shop.example", "rita", [])


@pytest.mark.parametrize("name", ["pay", "look"])
async def test_a_take_over_while_claude_replies_stops_its_calls(scripted, db, name):
    async def reply(request):
        await staff.take_over("c", by="rita")
        return Call(name, {})

    agent, claude = scripted([reply], pay, look, db=db, deps=(done := []))
    async with agent.replace() as staff:
        result = await agent.run("Go", conversation="c")
    assert (result.status, outcomes(result), done, len(claude.requests)) == (
        "with_staff",
        ["cancelled"],
        [],
        1,
    )


async def test_a_take_over_while_a_tool_runs_stops_the_next_request(scripted, db):
    async def slow(ctx, arguments):
        await asyncio.create_task(agent.take_over("c", by="rita"))
        return "seen"

    agent, claude = scripted([Call("look", {}), "Back."], look.replace(handler=slow), db=db)
    result = await agent.run("Go", conversation="c")
    assert (result.status, outcomes(result), len(claude.requests)) == ("with_staff", ["ok"], 1)
    assert result.notice == "A member of staff will answer you here."
    await agent.hand_back("c", by="rita")
    assert agent.journal.messages("c")[-1].text == "Back."


async def test_an_approval_runs_with_staff_and_is_reported_after_the_hand_back(scripted, db):
    script = [Call("pay", {}), "It waits.", "It was paid."]
    agent, claude = scripted(script, pay.replace(approval=True), db=db, deps=(done := []))
    [approval] = (await agent.run("Pay", conversation="c")).approvals
    await agent.take_over("c", by="rita")
    result = await agent.approve(approval.id, by="rita")
    assert (result.status, done, len(claude.requests), agent.journal.due()) == ("with_staff", ["paid"], 2, [])
    await agent.hand_back("c", by="rita")
    assert agent.journal.messages("c")[-1].text == "It was paid."


async def test_staff_can_take_over_a_run_that_an_outage_paused(scripted):
    agent, _ = scripted([Fault.status(401), "Back."])
    with pytest.raises(ModelError):
        await agent.run("Hello", conversation="c")
    await agent.take_over("c", by="rita")
    assert (agent.journal.conversation("c").status, agent.journal.due()) == ("with_staff", [])
    await agent.hand_back("c", by="rita")
    assert agent.journal.messages("c")[-1].text == "Back."


async def test_one_colleague_holds_a_conversation_and_another_takes_it_only_by_name(scripted, db):
    agent, _ = scripted([Call("hand_over", {"reason": "Angry"})], hand_over, db=db)
    await agent.run("A person, please", conversation="c")
    async with agent.replace() as other:
        replies = [it.say("c", "Hello", by=by, message_id=by) for it, by in [(agent, "lea"), (other, "max")]]
        endings = await asyncio.gather(*replies, return_exceptions=True)
    [holder] = [said.by for said in agent.journal.messages("c") if said.role == "staff"]
    assert [str(it)[:7] for it in endings if it] == [f"{holder} has"]

    for step in (agent.take_over, agent.hand_back, partial(agent.take_over, instead_of="kim")):
        with pytest.raises(ConflictError, match=f"{holder} has"):
            await step("c", by="noor")
    await agent.take_over("c", by="noor", instead_of=holder)
    await agent.say("c", "Hello", by=holder, message_id=holder)  # a repeat
    with pytest.raises(ConflictError, match="noor has"):
        await agent.say("c", "One more thing", by=holder)


@pytest.mark.parametrize("is_driven", [True, False], ids=["at once", "after a crash"])
@pytest.mark.parametrize("last", ["customer", "staff"])
async def test_after_a_hand_back_claude_sees_the_photos_and_answers_only_what_staff_did_not(
    scripted, db, is_driven, last
):
    heard = []
    agent, claude = scripted(["Hi.", "On Monday."], db=db, deliver=[heard.append])
    await agent.run("Hi", conversation="c")
    await agent.take_over("c", by="rita")
    staff = agent if is_driven else host(agent)  # which only stores

    async def write(*content):
        if is_driven:
            await agent.run(content, conversation="c")
        else:
            await staff.post(await staff.message(content, conversation="c"))

    await write(Image(picture(), "image/png"), "It is broken")
    await staff.say("c", "I have sent a new one.", by="rita")
    await write(Image(picture("GIF"), "image/gif"), "When will it come?")
    if last == "staff":
        await staff.say("c", "Soon.", by="rita")
    await staff.hand_back("c", by="rita")
    async with agent.replace() as restarted:
        await restarted.resume_due()
        await restarted.deliver_due()
    await agent.deliver_due()

    answers = [it.text for it in heard if it.kind == "reply" and not it.by]
    assert answers == (["Hi.", "On Monday."] if last == "customer" else ["Hi."])
    if last == "staff":
        await agent.run("Thanks", conversation="c")
    sent = claude.requests[1]["messages"][-1]["content"]
    assert [block["type"] for block in sent] == ["text", "image", "image", "text"]
    assert sent[0]["text"].index("It is broken") < sent[0]["text"].index("a new one")
    assert sent[-1]["text"] == ("When will it come?" if last == "customer" else "Thanks")
    assert str(sent).count("When will it come?") == 1 and agent.journal.due() == []


async def test_an_answer_after_a_hand_back_outlasts_an_outage(scripted):
    agent, _ = scripted(["Hi.", Fault.status(401), "On Monday."])
    await agent.run("Hi", conversation="c")
    await agent.take_over("c", by="rita")
    await agent.run("When will it come?", conversation="c")
    with pytest.raises(ModelError):
        await agent.hand_back("c", by="rita")
    assert [result.text for result in await agent.resume_due()] == ["On Monday."]
