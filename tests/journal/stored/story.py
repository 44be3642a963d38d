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

from toolrail import Agent, Context, Limits, ModelError, tool
from toolrail.journal import schema, tables
from toolrail.journal.journal import database_of
from toolrail.journal.store import Store
from toolrail.routing import LocalRouter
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


def agent_for(script, db, **settings):
    claude = FakeClaude(script, thinking=True)
    settings = {"tools": [lookup, refund, charge], "deps": [], "approval_ttl": 2.9e9, **settings}
    return Agent("support", client=claude.client(), db=db, **settings), claude


def refunds(*amounts):
    def step(request):
        to = re.findall(r"\[EMAIL_\w+\]", json.dumps(request["messages"]))[0]
        return [Call("refund", {"to": to, "euros": euros}) for euros in amounts]

    return step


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
