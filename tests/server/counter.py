"""The desk's agent, with what outlasts a run: a confirmation, a deferred call, a child and a handover."""

import os
from pathlib import Path

from tests.server import desk as desks
from toolrail import Agent, Context, Deferred, hand_over, tool
from toolrail.testing import Call, FakeClaude, Fault


@tool(effect="write", confirm=True, summary=lambda given: f"Move the parcel to {given['to']}")
def redirect(ctx: Context, to: str) -> str:
    """Sends a parcel elsewhere."""
    ctx.deps.record("redirect", ctx.user, to, ctx.data)
    return "moved"


@tool(effect="write")
async def export(ctx: Context, slowly: bool) -> dict[str, str] | Deferred:
    """Starts an export."""
    ctx.deps.record("export", ctx.idempotency_key)
    if slowly:
        await ctx.deps.released()
    return Deferred("It takes a while.")


def answer(request):
    """It repeats what it is told in a notice, so that a test can read that in the report."""
    last = request["messages"][-1]["content"][-1]
    if last["type"] != "text":
        return "That is all for now."
    if "notice" in last["text"][:20].lower():
        return f"Heard: {last['text'].partition(']')[2]}"
    word, _, rest = last["text"].partition(" ")
    steps = {
        "redirect": Call("redirect", {"to": rest}),
        "export": Call("export", {"slowly": bool(rest)}),
        "ask": Call("billing", {"message": rest}),
        "human": Call("hand_over", {"reason": rest or "Asked for it"}),
        "fail": Fault.status(401, message="the key of the operator"),
    }
    return steps.get(word) or desks.answer(request)


def build(folder, name="support", script=answer, **settings):
    tools = [desks.lookup, desks.refund, desks.ship, desks.email, redirect, export]
    billing = Agent("billing", tools=tools, client=FakeClaude(answer).client())
    tools += [billing.as_tool("Handles billing."), hand_over]
    return desks.build(folder, name, script, **{"tools": tools, **settings})


if "COUNTER_FOLDER" in os.environ:
    agent = build(Path(os.environ["COUNTER_FOLDER"]), os.environ.get("COUNTER_NAME", "support"))
