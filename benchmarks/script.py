"""What the scripted API says in the shop's conversations. The customer's message tells it for how long."""

import json
import re

from benchmarks import shop
from toolrail.testing import Call

ANSWER = "I have checked them all. Every order has shipped, and the last should arrive within the week."


def question(number, turns, *, write=False):
    """A message that is answered in `turns` requests: two calls in each but the last."""
    return f"This is ticket {number}. {'Annotate' if write else 'Check'} my orders in {turns} steps, please."


def play(request):
    messages = request["messages"]
    done, (number, verb, turns) = _position(messages)
    if done:
        _check_results(messages[-1]["content"])
    if done == int(turns) - 1:
        return ANSWER
    first = int(number) * 2000 + len(messages) - 1
    calls = [_read(first), _write(first + 1) if verb == "Annotate" else _read(first + 1)]
    return ["Let me look at the next two orders.", *calls]


def _position(messages):
    """The turns since the customer's last message, and what that asked for."""
    for done, message in enumerate(messages[::-2]):
        content = message["content"]
        if isinstance(content, str) or content[0]["type"] == "text":
            return done, re.search(r"ticket (\d+)\. (\w+) my orders in (\d+)", json.dumps(content)).groups()
    raise ValueError("the conversation holds no question")


def _check_results(blocks):
    whole = [block for block in blocks if not block.get("is_error") and len(str(block["content"])) > 900]
    if len(whole) != 2:
        raise ValueError(f"expected two whole results, not {blocks}")


def _read(n):
    arguments = {"order_id": f"ORD-{n % 10**6:06}", "detail": "full", "sections": ["totals", "tracking"]}
    return Call(shop.READS[n % len(shop.READS)], arguments)


def _write(n):
    return Call(shop.WRITE, {"order_id": f"ORD-{n % 10**6:06}", "note": "Please ring the bell twice."})
