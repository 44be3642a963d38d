"""What the scenes share: a caller's steps, Claude's opening, and readings of what the API received."""

import asyncio
import json

from benchmarks.faults.stage import FOLLOW_UP


async def ending_of(work):
    try:
        return f"ends `{status}`" if (status := await work) else "ends normally"
    except (Exception, asyncio.CancelledError) as error:
        return f"raises `{type(error).__name__}`"


async def ask(desk, *texts):
    return [await ending_of(desk.ask(text)) for text in texts]


def opening_with(reply):
    """A Claude that answers the request for a refund with `reply`, and anything else in words."""
    return lambda request: reply if len(request["messages"]) == 1 and not follows_up(request) else "Noted."


def follows_up(request):
    return FOLLOW_UP in json.dumps(request["messages"][-1])


def answers_a_call(request):
    return '"tool_result"' in json.dumps(request["messages"])


def next_message(fake):
    if any(map(follows_up, fake.requests)):
        return True, "the next message is answered"
    refused = any(follows_up(request) for request, _ in fake.refused)
    return False, "the API refuses the next message" if refused else "the next message is never sent"
