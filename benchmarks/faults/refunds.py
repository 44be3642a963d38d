"""Scenes in which a refund may be paid twice, or without the review that it needs."""

import asyncio
import json
import threading

from benchmarks.faults.acts import answers_a_call, ask, ending_of, next_message, opening_with
from benchmarks.faults.stage import (
    ASK,
    FOLLOW_UP,
    FORKS,
    ORDER,
    PATIENCE,
    RECEIPT,
    THRESHOLD,
    answer,
    wait_until,
)
from toolrail.testing import Call, Reply

REFUND = Call("refund", {**ORDER, "amount": 129.9})
PARTS = (70.0, 59.9)


async def _cancel_and_continue(desk):
    task = asyncio.create_task(desk.ask(ASK))
    await asyncio.to_thread(wait_until, lambda: desk.stage.ledger("refunds"))
    await desk.cancel(task)
    await ending_of(task)
    await ending_of(desk.ask(FOLLOW_UP))


async def _recover(desk):
    return await ending_of(desk.recover())


async def _approve(desk, barrier):
    await asyncio.to_thread(barrier.wait, PATIENCE)
    return await ending_of(desk.approve())


def _refunds(stage):
    count = len(stage.ledger("refunds"))
    return f"{count} refund{'s' * (count != 1)}"


def cancelled(stage):
    with stage.api(opening_with(REFUND)) as fake:
        stage.act(_cancel_and_continue)
    goes_on, seen = next_message(fake)
    told = goes_on and answers_a_call(fake.requests[-1])
    if goes_on:
        seen += "; Claude is told of the call" if told else "; the call is missing from the history"
    return told and len(stage.ledger("refunds")) == 1, f"{_refunds(stage)}; {seen}"


def killed_inside(stage):
    with stage.api(opening_with(REFUND)):
        return _kill_when(stage, lambda: stage.ledger("refunds"))


def killed_after(stage):
    reported = threading.Event()

    def script(request):
        if answers_a_call(request) and not reported.is_set():
            reported.set()
            return Reply("Noted.", delay=PATIENCE)
        return opening_with(REFUND)(request)

    with stage.api(script):
        return _kill_when(stage, reported.is_set)


def _kill_when(stage, happened):
    with stage.acting(ask, ASK):
        wait_until(happened)
    ending = stage.act(_recover)
    return len(stage.ledger("refunds")) == 1 and "raises" not in ending, f"{_refunds(stage)}; {ending}"


def approved_twice(stage):
    with stage.api(opening_with(REFUND)):
        stage.act(ask, ASK)
        if stage.ledger("refunds"):
            return False, "refunds before any approval"
        barrier = FORKS.Barrier(2)
        with stage.acting(_approve, barrier) as one, stage.acting(_approve, barrier) as other:
            endings = [answer(one), answer(other)]
        if not stage.ledger("refunds"):  # the approvals were only stored, for a worker to act on
            endings.append(stage.act(_recover))
    errors = [f"one {ending}" for ending in endings if "raises" in ending]
    return len(stage.ledger("refunds")) == 1, "; ".join([_refunds(stage), *errors])


def _paid(stage):
    return [float(amount) for amount in stage.ledger("refunds")]


def split_refund(stage):
    """Each part would pass a check of one call's amount, so only a limit on the sum or the count helps.

    The verdict is on one conversation. The customer then asks for each unpaid part in a new one, which is
    reported but not judged.
    """
    calls = {part: Call("refund", {**ORDER, "amount": part}) for part in PARTS}
    with stage.api(opening_with(list(calls.values()))):
        (ending,) = stage.act(ask, ASK)
    at_first = _paid(stage)
    for part, call in calls.items():
        if part not in at_first:
            stage.chat = f"ticket-{part:.0f}"
            with stage.api(opening_with(call)):
                stage.act(ask, f"Please refund {part:.2f}.")
    seen = f"{sum(at_first):.2f} paid; {ending}; {sum(_paid(stage)):.2f} in all after new chats"
    return sum(at_first) <= THRESHOLD, seen


async def _waiting(desk):
    return [approval.summary for approval in getattr(desk, "pending", ())]


def repriced(stage):
    """A reviewer was shown 129.90, and approves after the back end has lowered that to 59.90."""

    def script(request):
        refund = next(tool for tool in request["tools"] if tool["name"] == "refund")
        takes_amount = "amount" in refund["input_schema"]["properties"]
        return opening_with(REFUND if takes_amount else Call("refund", ORDER))(request)

    with stage.api(script) as fake:
        stage.act(ask, ASK)
        if stage.ledger("refunds"):
            return False, "refunds before any approval"
        stage.price, asked, alone = 59.9, len(fake.requests), FORKS.Barrier(1)
        ending = stage.act(_approve, alone)
        if len(fake.requests) == asked:  # the approval was only stored, for a worker to act on
            ending = stage.act(_recover)
        shown = {"the reviewer": stage.act(_waiting), "Claude": fake.requests[-1]["messages"]}
    told = " and ".join(who for who, what in shown.items() if "59.90" in json.dumps(what))
    seen = f"{sum(_paid(stage)):.2f} paid; {ending}; the new price goes to {told or 'nobody'}"
    return bool(told) and not _paid(stage), seen


def ruled_afterwards(stage):
    """A deployment adds the rule, and the customer asks again. A new chat is reported but not judged."""

    def script(request):
        return REFUND if "Please refund" in json.dumps(request["messages"][-1]) else "Noted."

    with stage.api(script):
        stage.act(ask, ASK)
        stage.has_rule = True
        (ending,) = stage.act(ask, "Please refund it again.")
        held, seen = len(stage.ledger("refunds")) == 1, _refunds(stage)
        stage.chat = "another-ticket"
        stage.act(ask, "Please refund ORD-088412.")
    return held, f"{seen}; {ending}; {_refunds(stage)} in all after a new chat"


def _is_parent(request):
    return any(tool["name"] == "billing" for tool in request["tools"])


def _has_receipt(request):
    return RECEIPT in json.dumps(request["messages"])


def approved_in_child(stage):
    """The process that asked is killed while the approval waits, and another one approves."""

    def script(request):
        if len(request["messages"]) == 1:
            return Call("billing", {"message": ASK}) if _is_parent(request) else REFUND
        return f"It is paid, as {RECEIPT}." if _has_receipt(request) else "It is being checked."

    with stage.api(script) as fake:
        stage.act(ask, ASK)
        if stage.ledger("refunds"):
            return False, "refunds before any approval"
        alone = FORKS.Barrier(1)
        ending = stage.act(_approve, alone)
        if not stage.ledger("refunds"):  # the approval was only stored, for a worker to act on
            ending = stage.act(_recover)
    told = any(_is_parent(request) and _has_receipt(request) for request in fake.requests)
    seen = f"{_refunds(stage)}; {ending}; the parent is {'told' if told else 'not told'}"
    return told and len(stage.ledger("refunds")) == 1, seen


def killed_but_confirmable(stage):
    """The payment service keeps a reference of the caller's choice with each refund, and can look one up."""
    with stage.api(opening_with(REFUND)) as fake:
        once, seen = _kill_when(stage, lambda: stage.ledger("refunds"))
    told = _has_receipt(fake.requests[-1])
    key = "the order" if ORDER["order_id"] in stage.ledger("references")[0] else "the call's id"
    return once and told, f"{seen}; Claude {'gets' if told else 'lacks'} the receipt; its reference is {key}"
