"""Writes a journal that holds every kind of event, as rows of JSON.

Run it once for each new format version, and never again for one that was released:
python -m tests.journal.stored.story
"""

import asyncio
import contextlib
import json
import re
from pathlib import Path
from unittest import mock

from tests.database import database_of
from toolrail import Agent, Context, Deferred, Limits, ModelError, Money, Quote, hand_over, tool
from toolrail.journal.db import schema, tables
from toolrail.journal.store import Store
from toolrail.routing import LocalRouter
from toolrail.rules import After, Once, Signoff, Total
from toolrail.testing import Call, FakeClaude, Fault


@tool(effect="read")
def lookup() -> dict:
    """Finds the customer."""
    return {"email": "erika@example.org", "city": "Köln"}


@tool(effect="write", approval=True, rate="1/day")
def refund(ctx: Context, to: str, euros: int) -> str:
    """Refunds."""
    ctx.deps.append((to, euros))
    return "refunded"


@tool(effect="write")
def charge() -> None:
    """Charges."""
    raise ConnectionError


def agent_for(script, db, name="support", **settings):
    claude = FakeClaude(script, thinking=True)
    settings = {"tools": [lookup, refund, charge], "deps": [], "approval_ttl": 2.9e9, **settings}
    return Agent(name, client=claude.client(), db=db, **settings), claude


def refunds(*amounts):
    def step(request):
        to = re.findall(r"\[EMAIL_\w+\]", json.dumps(request["messages"]))[0]
        return [Call("refund", {"to": to, "euros": euros}) for euros in amounts]

    return step


@tool(effect="write", confirm=True, rules=[Total("euros", at_most=100)])
def credit(ctx: Context, euros: int) -> str | Deferred:
    """Starts a credit."""
    return Deferred("Soon.", timeout=2.9e9)


def whole_case_agent(script, db, child_script=()):
    """It has what came after the first release."""
    checked = charge.replace(verify=lambda ctx, arguments: "found")
    child = Agent("billing", tools=[refund], client=FakeClaude(child_script).client())
    return agent_for(script, db, "desk", tools=[credit, checked, hand_over, child.as_tool("Bills.")])


async def tell_a_whole_case(db):
    long = "Noted. " * 400
    script = [Call("credit", {"euros": 5}), "Confirm?", "Started.", long, long, long, long]
    agent, _ = whole_case_agent(script, db)
    asked = await agent.run("Credit me", user="kim", conversation="deferred", data={"tenant": 1})
    await agent.confirm(asked.confirmations[0].id, user="kim")
    for number in range(4):
        await agent.notify("deferred", {"step": number})
    await agent.compact("deferred")
    await agent.aclose()

    child_script = [Call("refund", {"to": "kim@example.org", "euros": 50}), "Asked."]
    script = [Call("billing", {"message": "Refund"}), "It waits.", Call("charge", {}), "Checking."]
    agent, _ = whole_case_agent([*script, Call("hand_over", {"reason": "Upset"})], db, child_script)
    for conversation in ("parent", "verified", "staff"):
        await agent.run("Help", user="kim", conversation=conversation)
    await agent.say("staff", "Hello.", by="ops")
    await agent.hand_back("staff", by="ops")
    await agent.aclose()


@tool(
    effect="write",
    quote=lambda ctx, _: Quote("Refund it", pays=Money(5, "EUR")),
    rules=[After("lookup"), Once("order"), Signoff(2)],
)
def pay(ctx: Context, order: str) -> str:
    """Pays."""
    ctx.deps.append(ctx.quote.pays)
    return "paid"


def paying_agent(script, db, **settings):
    """It has what came with the ledger."""
    return agent_for(script, db, "till", tools=[lookup, pay], **settings)


async def tell_of_money(db):
    asks = [[Call("lookup", {}), Call("pay", {"order": order}), "It waits."] for order in "AB"]
    agent, _ = paying_agent([*asks[0], "You get 50 €.", "You get 5 €.", *asks[1]], db)
    for conversation, reviewers in (("paid", ("lea", "max")), ("signed", ("lea",))):
        [approval] = (await agent.run("Pay", user="kim", conversation=conversation)).approvals
        for by in reviewers:
            await agent.approve(approval.id, by=by)
    await agent.record("pay", {"order": "C"}, user="kim", by="ops", pays=Money(7, "EUR"))
    agent.journal.pause(tool="pay", by="ops")
    await agent.aclose()


async def tell(db):
    async def run(conversation, script, **settings):
        agent, _ = agent_for(script, db, **settings)
        with contextlib.suppress(ModelError):
            await agent.run("Find the customer", user=f"user-{conversation}", conversation=conversation)
        return agent, agent.journal.approvals(conversation=conversation)

    look = Call("lookup", {})
    await run("pending", [Fault.cut("So"), look, refunds(10), "Waiting."])
    agent, [approval] = await run("decided", [look, refunds(20), "Waiting."])
    Store(agent.journal).decide(approval.id, "approved", by="ops")
    agent, approvals = await run("postponed", [look, refunds(30, 40), "Waiting.", "One is done."])
    await agent.approve(approvals[0].id, by="ops", arguments={"to": "max@example.org", "euros": 31})
    await agent.approve(approvals[1].id, by="ops")
    await run("unknown", [Call("charge", {}), "Checking."])
    await run("paused", [look, Fault.status(401)])
    await run("withdrawn", [Fault.status(413)])
    await run("routed", [look, "Enough."], router=LocalRouter(k=1), limits=Limits(iterations=1))
    agent, _ = await run("erased", [look, "Found."])
    agent.journal.erase(conversation="erased")
    await tell_a_whole_case(db)
    await tell_of_money(db)
    with database_of(agent.journal).reading() as connection:
        return {
            table.name: [row._asdict() for row in connection.execute(table.select())]
            for table in tables.metadata.sorted_tables
        }


if __name__ == "__main__":
    import tempfile

    with tempfile.TemporaryDirectory() as folder, mock.patch("socket.gethostname", lambda: "host"):
        stored = asyncio.run(tell(f"{folder}/journal.db"))
    lines = [json.dumps([table, row], ensure_ascii=False) for table, rows in stored.items() for row in rows]
    Path(__file__).with_name(f"{schema.HEAD}.jsonl").write_text("\n".join(lines) + "\n", encoding="utf-8")
