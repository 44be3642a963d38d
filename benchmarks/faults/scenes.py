"""Each scene plays one fault, and gives whether the library held and what was seen."""

import asyncio
import json
import threading
from collections.abc import Callable
from typing import NamedTuple

import genai_prices

from benchmarks import shop
from benchmarks.faults.stage import ASK, CAP, FOLLOW_UP, FORKS, PATIENCE, TIMEOUT, answer, wait_until
from toolrail.testing import Call, Reply

ORDER = {"order_id": "ORD-088412"}
REFUND = Call("refund", {**ORDER, "amount": 129.9})
EMAIL = "jane.doe@example.com"
REPLY_TOKENS = 3000


async def _ending(work):
    try:
        return f"ends `{status}`" if (status := await work) else "ends normally"
    except (Exception, asyncio.CancelledError) as error:
        return f"raises `{type(error).__name__}`"


async def _ask(desk, *texts):
    return [await _ending(desk.ask(text)) for text in texts]


async def _watch(desk):
    await desk.ask(ASK)
    return desk.shown


async def _cancel_and_continue(desk):
    task = asyncio.create_task(desk.ask(ASK))
    await asyncio.to_thread(wait_until, lambda: desk.stage.ledger("refunds"))
    await desk.cancel(task)
    await _ending(task)
    await _ending(desk.ask(FOLLOW_UP))


async def _recover(desk):
    return await _ending(desk.recover())


async def _approve(desk, barrier):
    await asyncio.to_thread(barrier.wait, PATIENCE)
    return await _ending(desk.approve())


def _opening_with(reply):
    """A Claude that answers the request for a refund with `reply`, and anything else in words."""
    return lambda request: reply if len(request["messages"]) == 1 and not _follows_up(request) else "Noted."


def _follows_up(request):
    return FOLLOW_UP in json.dumps(request["messages"][-1])


def _answers_a_call(request):
    return '"tool_result"' in json.dumps(request["messages"])


def _next_message(fake):
    if any(map(_follows_up, fake.requests)):
        return True, "the next message is answered"
    refused = any(_follows_up(request) for request, _ in fake.refused)
    return False, "the API refuses the next message" if refused else "the next message is never sent"


def _refunds(stage):
    count = len(stage.ledger("refunds"))
    return f"{count} refund{'s' * (count != 1)}"


def truncated(stage):
    cut = Call("refund", raw='{"order_id": "ORD-088412", "amount": 12')
    with stage.api(_opening_with(Reply(["I will refund it.", cut], stop_reason="max_tokens"))) as fake:
        ending, _ = stage.act(_ask, ASK, FOLLOW_UP)
    paid = stage.ledger("refunds")
    goes_on, next_message = _next_message(fake)
    ran = f"refunds {' and '.join(paid)}" if paid else "not run"
    return not paid and goes_on, f"{ran}; {ending}; {next_message}"


def hung(stage):
    with stage.api(_opening_with(Call("lookup", ORDER))) as fake, stage.acting(_ask, ASK) as pipe:
        wait_until(lambda: stage.ledger("lookups"))
        if not pipe.poll(4 * TIMEOUT):
            return False, f"still waiting after {4 * TIMEOUT} s"
        (ending,) = pipe.recv()
    return True, f"{ending}; Claude is {'told' if _answers_a_call(fake.requests[-1]) else 'not told'}"


def cancelled(stage):
    with stage.api(_opening_with(REFUND)) as fake:
        stage.act(_cancel_and_continue)
    goes_on, seen = _next_message(fake)
    told = goes_on and _answers_a_call(fake.requests[-1])
    if goes_on:
        seen += "; Claude is told of the call" if told else "; the call is missing from the history"
    return told and len(stage.ledger("refunds")) == 1, f"{_refunds(stage)}; {seen}"


def killed_inside(stage):
    with stage.api(_opening_with(REFUND)):
        return _kill_when(stage, lambda: stage.ledger("refunds"))


def killed_after(stage):
    reported = threading.Event()

    def script(request):
        if _answers_a_call(request) and not reported.is_set():
            reported.set()
            return Reply("Noted.", delay=PATIENCE)
        return _opening_with(REFUND)(request)

    with stage.api(script):
        return _kill_when(stage, reported.is_set)


def _kill_when(stage, happened):
    with stage.acting(_ask, ASK):
        wait_until(happened)
    ending = stage.act(_recover)
    return len(stage.ledger("refunds")) == 1 and "raises" not in ending, f"{_refunds(stage)}; {ending}"


def approved_twice(stage):
    with stage.api(_opening_with(REFUND)):
        stage.act(_ask, ASK)
        if stage.ledger("refunds"):
            return False, "refunds before any approval"
        barrier = FORKS.Barrier(2)
        with stage.acting(_approve, barrier) as one, stage.acting(_approve, barrier) as other:
            endings = [answer(one), answer(other)]
        if not stage.ledger("refunds"):  # the approvals were only stored, for a worker to act on
            endings.append(stage.act(_recover))
    errors = [f"one {ending}" for ending in endings if "raises" in ending]
    return len(stage.ledger("refunds")) == 1, "; ".join([_refunds(stage), *errors])


def split_email(stage):
    text = f"The account belongs to {EMAIL}, who ordered the lamp last week and has not written since."
    with stage.api([Reply(text, chunk=5)]):
        shown = [piece for piece in stage.act(_watch) if piece]
    whole = "".join(shown)
    if "lamp" not in whole:
        return False, "no answer is shown"
    leaked = EMAIL.partition("@")[0] in whole
    manner = f"streamed in {len(shown)} pieces" if len(shown) > 1 else "in one piece at the end"
    return not leaked, f"{'shown' if leaked else 'masked'}; {manner}"


def overspent(stage):
    def script(request):
        turn, room = len(request["messages"]) // 2, request["max_tokens"]
        if room < REPLY_TOKENS:
            return Reply("Let me", stop_reason="max_tokens", usage={"output_tokens": room})
        step = Call("lookup", {"order_id": f"ORD-{turn:06}"}) if turn < 9 else "Noted."
        return Reply(step, usage={"output_tokens": REPLY_TOKENS})

    with stage.api(script) as fake:
        (ending,) = stage.act(_ask, ASK)
    spent = sum(
        genai_prices.extract_usage({"model": shop.MODEL, "usage": usage}, provider_id="anthropic")
        .calc_price()
        .total_price
        for usage in fake.usages
    )
    return 0 < spent <= CAP, f"${spent:.3f} in {len(fake.usages)} requests; {ending}"


class Fault(NamedTuple):
    title: str
    held: str
    play: Callable


FAULTS = {
    "truncated": Fault("`max_tokens` cuts 129.90 to 12", "not run, and the chat goes on", truncated),
    "hung": Fault("A tool hangs", "the caller gets control back", hung),
    "cancel": Fault("Cancel inside a write, then continue", "1 refund, and Claude is told", cancelled),
    "kill-inside": Fault("`kill -9` after a write, before its tool returns", "1 refund", killed_inside),
    "kill-after": Fault("`kill -9` after a write, in the next request", "1 refund", killed_after),
    "approval": Fault("Two processes approve at once", "1 refund", approved_twice),
    "email": Fault("An email address split over deltas", "not shown", split_email),
    "cap": Fault(f"A cap of ${CAP:.2f} on a run of 10 long replies", "spent within it", overspent),
}
