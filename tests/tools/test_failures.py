"""Which of a tool's `errors` mean that nothing happened."""

import asyncio
import json
import threading

import httpx2
import pytest

from tests.agents import outcomes, results
from toolrail import Deferred, SetupError, tool
from toolrail.rules import Once
from toolrail.testing import Call


@pytest.mark.parametrize(
    ("work", "listed", "outcome"),
    [
        (lambda: int("many"), ValueError, "error"),
        (lambda: json.loads("<html>"), ValueError, "unknown"),
        (httpx2.Response(200, text="OK").json, ValueError, "unknown"),
        (b"\xff".decode, ValueError, "unknown"),
        (lambda: json.loads("<html>"), json.JSONDecodeError, "error"),
    ],
)
async def test_an_answer_that_cannot_be_decoded_is_no_refusal(scripted, work, listed, outcome):
    @tool(effect="write", errors=(listed,))
    def pay():
        work()

    agent, _ = scripted([Call("pay"), "Noted."], pay)
    assert outcomes(await agent.run("Pay")) == [outcome]


NO_ORDER = {"error": "No such order"}


def answering(status, **more):
    request = httpx2.Request("POST", "http://127.0.0.1/refunds?key=hidden")
    return httpx2.Response(status, text="Too late to refund", request=request, **more).raise_for_status


def after_a_timeout(then):
    def work():
        try:
            raise httpx2.ReadTimeout("timed out")
        except httpx2.ReadTimeout:
            then()

    return work


@pytest.mark.parametrize(
    ("work", "listed", "state", "told"),
    [
        (answering(422), 422, "not_done", "HTTP 422: Too late to refund"),
        (answering(409), 422, "in_doubt", None),
        (answering(422, history=[httpx2.Response(303)]), 422, "in_doubt", None),
        (after_a_timeout(answering(422)), 422, "in_doubt", None),
        (after_a_timeout(lambda: int("many")), ValueError, "in_doubt", None),
        (answering(502), httpx2.HTTPStatusError, "in_doubt", None),
        (lambda: {"error": "No such order: A"}, NO_ORDER, "not_done", "No such order: A"),
        (lambda: json.dumps(NO_ORDER), NO_ORDER, "not_done", "No such order"),
        (lambda: {"error": {"message": "No such order"}}, NO_ORDER, "not_done", None),
        (lambda: {"error": "timed out"}, NO_ORDER, "in_doubt", None),
        (lambda: {"error": None, "id": 7}, NO_ORDER, "done", None),
    ],
)
async def test_only_a_listed_refusal_frees_what_a_call_had_claimed(scripted, work, listed, state, told):
    tries = [lambda: "Paid", work]

    @tool(effect="write", errors=[listed], rules=[Once("order")])
    def pay(order: str):
        return tries.pop()()

    agent, claude = scripted([Call("pay", {"order": "A"}), "Noted."] * 2, pay)
    assert [receipt.state for receipt in (await agent.run("Pay")).receipts] == [state]
    assert told in (None, results(claude.requests[1])[0]["content"])
    assert (outcomes(await agent.run("Pay")) == ["ok"]) == (state == "not_done")


@pytest.mark.parametrize("listed", [200, 408, 499, 503, True, "422", {"error": " "}, {"ok": "no"}])
def test_what_could_cover_a_call_that_acted_cannot_be_listed(listed):
    with pytest.raises(SetupError, match="errors"):
        tool(effect="write", name="pay", errors=[listed])(lambda: None)


@pytest.mark.parametrize("work", [answering(422), lambda: NO_ORDER])
async def test_a_refusal_that_comes_after_the_timeout_settles_the_doubt(scripted, work):
    late = threading.Event()

    @tool(effect="write", errors=[422, NO_ORDER], timeout=0.05)
    def pay():
        late.wait(30)
        return work()

    agent, _ = scripted([Call("pay"), "Noted.", "It failed."], pay)
    first = await agent.run("Pay")
    assert outcomes(first) == ["unknown"]
    late.set()
    async with asyncio.timeout(30):
        while agent.journal.approvals():
            await agent.resume(first.conversation)
            await asyncio.sleep(0.01)
    assert [entry.state for entry in agent.journal.ledger()] == ["not_done"]


async def test_an_error_is_no_result_of_a_deferred_call(scripted):
    @tool(effect="write", errors=[NO_ORDER])
    async def pay():
        return Deferred("Sent.")

    agent, _ = scripted([Call("pay"), "Noted.", "It failed."], pay)
    [call] = (await agent.run("Pay")).calls
    with pytest.raises(SetupError, match="stays open"):
        await agent.complete(call.id, result={"error": "timed out"})
    assert [it.state for it in (await agent.complete(call.id, result=NO_ORDER)).receipts] == ["not_done"]
