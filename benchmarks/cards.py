"""Whether a reviewer's card or a web chat's empty poll takes longer as its conversation grows."""

import asyncio
import json
import time
from collections import defaultdict
from functools import partial
from statistics import median

import httpx2

from benchmarks import processes, report
from toolrail import Agent, Limits, tool
from toolrail.server import Tokens, create_app
from toolrail.testing import Call, FakeClaude

FLAT = 1.25


def add_options(parser):
    parser.add_argument("--turns", nargs=2, type=int, default=[40, 400], help="of the two conversations")
    parser.add_argument("--rounds", type=int, default=31, help="samples of each figure")


@tool(effect="read")
async def get_order(order_id: str) -> dict[str, str]:
    """Gets an order."""
    return {"id": order_id, "status": "shipped"}


@tool(effect="write", approval=True)
async def create_refund(order_id: str) -> str:
    """Refunds an order."""
    return "refunded"


def _answer(request):
    words = request["messages"][-1]["content"][-1].get("text", "").split() or [""]
    tools = {"Where": "get_order", "Refund": "create_refund"}
    return Call(tools[words[0]], {"order_id": words[1]}) if words[0] in tools else "It is on its way."


async def _cards(agent, turns):
    """The ids of one conversation's cards, by what each is. Every message holds a new personal value."""
    mine = {"conversation": f"of-{turns}", "user": f"user-{turns}"}

    async def ask(order):
        return (await agent.run(f"Refund {order}", **mine)).approvals[-1].id

    ids = {"decided at its start": await ask("A-1")}
    await agent.approve(ids["decided at its start"], by="reviewer")
    ids["waiting since its start"] = await ask("A-2")
    for turn in range(turns):
        await agent.run(f"Where ORD-{turn} is, tell kim{turn}@example.org", **mine)
    return ids | {"waiting at its end": await ask("A-3")}


async def _polls(browser, token, turns):
    """Polls that find nothing new, as functions that send one. A stock client sends all its messages back."""
    mine = {"conversation": f"of-{turns}", "user": f"user-{turns}"}
    issued = await browser.post("/v1/ag-ui/tickets", json=mine, headers={"Authorization": f"Bearer {token}"})
    headers = {"Authorization": f"Bearer {issued.json()['ticket']}"}

    def poll(messages):
        body = json.dumps({"threadId": mine["conversation"], "runId": "poll", "messages": messages})
        return partial(browser.post, "/v1/ag-ui", content=body, headers=headers)

    [snapshot] = (line for line in (await poll([])()).text.splitlines() if "MESSAGES_SNAPSHOT" in line)
    seen = json.loads(snapshot.removeprefix("data: "))["messages"]
    return {"A poll with no messages": poll([]), "A poll that sends all messages back": poll(seen)}


async def _measure(folder, options):
    client = FakeClaude(_answer, record=False, check=False).client()
    settings = {"tools": [get_order, create_refund], "limits": Limits(usd=None), "db": folder / "toolrail.db"}
    tokens, samples = Tokens(folder / "tokens.jsonl"), defaultdict(list)
    async with Agent("support", client=client, **settings) as agent:
        cards = {turns: await _cards(agent, turns) for turns in options.turns}
        token, app = tokens.add("reviewer", "reviewer"), create_app(agent, tokens=tokens)
        browser = httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://localhost")
        async with app.lifespan(app), browser:
            await browser.post("/sign-in", data={"token": token})
            application, requests = tokens.add("shop", "application"), {}
            for turns, ids in cards.items():
                pages = {
                    f"A card {name}": partial(browser.get, f"/approvals/{id}") for name, id in ids.items()
                }
                requests[turns] = pages | await _polls(browser, application, turns)
            for _ in range(options.rounds):
                for turns, named in requests.items():
                    for name, request in named.items():
                        started = time.process_time()
                        (await request()).raise_for_status()
                        samples[name, turns].append((time.process_time() - started) * 1000)
    return {name: [median(samples[name, turns]) for turns in options.turns] for name, _ in samples}


def main(options):
    with processes.scratch() as folder:
        found = asyncio.run(_measure(folder, options))
    report.table(
        "Cards and polls in a long conversation",
        ["ms", *(f"{turns:,} turns" for turns in options.turns), "ratio"],
        [[name, f"{few:.1f}", f"{many:.1f}", f"{many / few:.2f}"] for name, (few, many) in found.items()],
        f"CPU of client and server on SQLite, median of {options.rounds}.",
    )
    report.targets(
        (f"{name}: at most {FLAT} times as long", f"{many / few:.2f} times", many <= FLAT * few)
        for name, (few, many) in found.items()
    )
