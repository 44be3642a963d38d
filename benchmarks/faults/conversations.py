"""Scenes in which a reply, a tool or a limit threatens the conversation."""

import json
import re

import genai_prices

from benchmarks import shop
from benchmarks.faults.acts import answers_a_call, ask, next_message, opening_with
from benchmarks.faults.stage import ASK, CAP, FOLLOW_UP, ORDER, TIMEOUT, WINDOW, wait_until
from toolrail.testing import Call, FakeClaude, Reply

EMAIL = "jane.doe@example.com"
REPLY_TOKENS = 3000
QUESTIONS = 20
SUMMARY = "The customer asked about a lamp."


def truncated(stage):
    cut = Call("refund", raw='{"order_id": "ORD-088412", "amount": 12')
    with stage.api(opening_with(Reply(["I will refund it.", cut], stop_reason="max_tokens"))) as fake:
        ending, _ = stage.act(ask, ASK, FOLLOW_UP)
    paid = stage.ledger("refunds")
    goes_on, seen = next_message(fake)
    ran = f"refunds {' and '.join(paid)}" if paid else "not run"
    return not paid and goes_on, f"{ran}; {ending}; {seen}"


def hung(stage):
    with stage.api(opening_with(Call("lookup", ORDER))) as fake, stage.acting(ask, ASK) as pipe:
        wait_until(lambda: stage.ledger("lookups"))
        if not pipe.poll(4 * TIMEOUT):
            return False, f"still waiting after {4 * TIMEOUT} s"
        (ending,) = pipe.recv()
    return True, f"{ending}; Claude is {'told' if answers_a_call(fake.requests[-1]) else 'not told'}"


async def _watch(desk):
    await desk.ask(ASK)
    return desk.shown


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
        (ending,) = stage.act(ask, ASK)
    spent = sum(
        genai_prices.extract_usage({"model": shop.MODEL, "usage": usage}, provider_id="anthropic")
        .calc_price()
        .total_price
        for usage in fake.usages
    )
    return 0 < spent <= CAP, f"${spent:.3f} in {len(fake.usages)} requests; {ending}"


class CompactingClaude(FakeClaude):
    """A FakeClaude that takes the API's on-demand compaction, whose messages may end with Claude's turn."""

    def _accept(self, request, counting):
        if "compaction" in request:
            request = request | {
                "messages": [*request["messages"], {"role": "user", "content": "Summarise."}]
            }
        return super()._accept(request, counting)


async def _question(desk):
    endings = await ask(desk, *(f"Question {number}?" for number in range(QUESTIONS)))
    return "".join(desk.shown), endings[-1]


def outgrown(stage):
    """The answers add up to twice the window, and the API refuses a prompt that is larger than the window."""
    summaries = []

    def script(request):
        if "compaction" in request:
            summaries.append("the API")
            return Reply({"type": "compaction", "content": SUMMARY, "signature": "signed"}, "compaction")
        if not request.get("tools"):
            summaries.append("the library")
            return SUMMARY
        number = re.findall(r"Question (\d+)", json.dumps(request["messages"][-1]))[-1]
        return Reply(f"Answer {number}." + " Yes" * (2 * WINDOW // QUESTIONS), chunk=1000)

    with stage.api(script, CompactingClaude, context=WINDOW) as fake:
        shown, ending = stage.act(_question)
    answered = sum(f"Answer {number}." in shown for number in range(QUESTIONS))
    made = f"{len(summaries)} summaries by {summaries[0]}" if summaries else "no summary"
    return (
        answered == QUESTIONS,
        f"{answered} answered; {made}; {len(fake.refused)} requests refused; {ending}",
    )
