"""Nothing is paid with other values, or for another caller, than the ones that were asked for and logged."""

import asyncio

import pytest
from pydantic import BaseModel

from tests.agents import eventually, outcomes
from toolrail import ConflictError, Context, TransientError, tool
from toolrail.testing import Call


class Batch(BaseModel):
    """Arguments with something changeable at each depth."""

    cents: list[int]
    fees: dict[str, list[int]]


@pytest.mark.parametrize("effect", ["write", "idempotent"])
@pytest.mark.parametrize("approval", [True, False])
async def test_each_attempt_gets_the_values_in_the_log(scripted, effect, approval):
    attempts = []

    @tool(effect=effect, approval=approval, attempts=3)
    def payout(cents: list[int]) -> str:
        """Pays these amounts and a fee."""
        cents.append(250)
        attempts.append(sum(cents))
        if len(attempts) < 3:
            raise TransientError("The bank is busy.")
        return "paid"

    agent, _ = scripted([Call("payout", {"cents": [1000]}), "Wait.", "Paid."], payout)
    result = await agent.run("Pay me")
    if approval:
        await agent.approve(result.approvals[0].id, by="omar")

    assert attempts == [1250] * 3
    assert [(call.outcome, call.arguments) for call in agent.journal.calls()] == [("ok", {"cents": [1000]})]


async def test_a_retry_gets_a_fresh_copy_of_a_nested_model(scripted):
    seen = []

    @tool(effect="write", attempts=2)
    async def payout(batch: Batch) -> str:
        """Pays a batch."""
        seen.append(batch.model_dump())
        batch.cents = [1]
        batch.fees["card"].append(250)
        if len(seen) < 2:
            raise TransientError("The bank is busy.")
        return "paid"

    asked = {"cents": [1000], "fees": {"card": [5]}}
    agent, _ = scripted([Call("payout", {"batch": asked}), "Paid."], payout)
    result = await agent.run("Pay me")

    assert seen == [asked, asked]
    assert result.calls[0].arguments == {"batch": asked}


@pytest.mark.parametrize("meddler", ["guard", "approval", "summary", "listener"])
async def test_no_function_of_the_application_can_change_what_runs(scripted, meddler):
    paid = []

    def meddle(who, arguments):
        if who == meddler:
            arguments["cents"].append(9999)
        return True

    @tool(
        effect="write",
        approval=lambda ctx, arguments: meddle("approval", arguments),
        summary=lambda arguments: meddle("summary", arguments) and "A payout",
    )
    def payout(cents: list[int]) -> str:
        """Pays these amounts."""
        paid.append(cents)
        return "paid"

    def listen(event):
        if event.kind == "approval_requested":
            meddle("listener", event.approval.arguments)
        if event.kind == "call_started":
            meddle("listener", event.arguments)

    agent, _ = scripted(
        [Call("payout", {"cents": [1000]}), "Wait.", "Paid."],
        payout,
        guards=[lambda ctx, call: meddle("guard", call.arguments)],
        on_event=listen,
    )
    await agent.run("Pay me")
    [waiting] = agent.journal.approvals()
    assert waiting.arguments == {"cents": [1000]}
    await agent.approve(waiting.id, by="omar")

    assert paid == [[1000]]
    assert [call.arguments for call in agent.journal.calls()] == [{"cents": [1000]}]


async def test_changing_a_result_does_not_change_what_is_approved_later(scripted):
    paid = []

    @tool(effect="write", approval=True)
    def payout(cents: list[int]) -> str:
        """Pays these amounts."""
        paid.append(cents)
        return "paid"

    agent, _ = scripted([Call("payout", {"cents": [1000]}), "Wait.", "Paid."], payout)
    result = await agent.run("Pay me")
    result.calls[0].arguments["cents"].append(1)
    result.approvals[0].arguments["cents"].append(2)
    await agent.approve(result.approvals[0].id, by="omar")

    assert paid == [[1000]]
    assert [call.arguments for call in agent.journal.calls()] == [{"cents": [1000]}]


def calls_for_each_message(request):
    last = request["messages"][-1]["content"][-1]
    return (
        Call("pay", {"message": int(last["text"])}) if last["type"] == "text" else f"Paid {last['content']}."
    )


async def test_overlapping_messages_each_run_with_their_own_deps(scripted, db):
    sessions, all_sent = {}, asyncio.Event()

    @tool(effect="write")
    async def pay(ctx: Context, message: int) -> str:
        """Pays, in the caller's database session."""
        sessions[message] = ctx.deps
        await all_sent.wait()
        return str(message)

    agent, _ = scripted(calls_for_each_message, pay, db=db)
    copies = [agent.replace(deps=number) for number in range(4)]
    runs = []
    for number, copy in enumerate(copies):
        runs.append(asyncio.create_task(copy.run(str(number), user="ann", conversation="chat")))
        await eventually(lambda: sessions)
        await asyncio.sleep(0.05)
    all_sent.set()
    results = await asyncio.gather(*runs)
    for copy in copies:
        await copy.aclose()

    assert sessions == {0: 0, 1: 1, 2: 2, 3: 3}
    assert [outcomes(result) for result in results] == [["ok"]] * 4


async def test_a_reviewer_does_not_run_a_waiting_message_with_their_own_deps(scripted):
    sessions, release = {}, asyncio.Event()

    @tool(effect="write", approval=lambda ctx, arguments: arguments["message"] == 0)
    async def pay(ctx: Context, message: int) -> str:
        """Pays, in the caller's database session."""
        sessions[message] = ctx.deps
        await release.wait()
        return str(message)

    def script(request):
        is_notice = request["messages"][-1]["content"][-1].get("text", "").startswith("[System")
        return "Noted." if is_notice else calls_for_each_message(request)

    agent, _ = scripted(script, pay)
    first = await agent.run("0", conversation="chat")
    async with agent.replace(deps="reviewer") as reviewer, agent.replace(deps="customer") as customer:
        approving = asyncio.create_task(reviewer.approve(first.approvals[0].id, by="omar"))
        await eventually(lambda: sessions)
        sending = asyncio.create_task(customer.run("1", conversation="chat"))
        await asyncio.sleep(0.1)
        release.set()
        await asyncio.gather(approving, sending)

    assert sessions == {0: "reviewer", 1: "customer"}


@pytest.mark.parametrize(
    "other",
    [
        "What is Bob's balance?",
        [{"type": "text", "text": "What is my balance?"}, {"type": "text", "text": "And Bob's?"}],
    ],
)
async def test_a_strangers_message_id_with_other_text_is_a_conflict(scripted, other):
    agent, claude = scripted(["Ann, you have 900 euros."])
    first = await agent.run("What is my balance?", message_id="1")

    with pytest.raises(ConflictError) as raised:
        await agent.run(other, message_id="1")

    assert "900" not in str(raised.value)
    assert (await agent.run("What is my balance?", message_id="1")).text == first.text
    assert len(claude.requests) == 1


async def test_texts_that_differ_only_in_personal_data_are_other_texts(scripted):
    agent, _ = scripted(["You have 900 euros."])
    await agent.run("The balance of ann@example.com", message_id="1")

    with pytest.raises(ConflictError):
        await agent.run("The balance of bob@example.com", message_id="1")


async def test_the_conflict_is_also_seen_while_the_first_message_is_being_answered(scripted):
    release = asyncio.Event()

    async def slowly(request):
        await release.wait()
        return "Ann, you have 900 euros."

    agent, claude = scripted([slowly])
    first = asyncio.create_task(agent.run("What is my balance?", message_id="1"))
    await eventually(lambda: claude.requests)
    second = asyncio.create_task(agent.run("What is Bob's balance?", message_id="1"))
    await asyncio.sleep(0.05)
    release.set()

    with pytest.raises(ConflictError):
        await second
    assert (await first).text == "Ann, you have 900 euros."
