"""Prompt tokens read from the cache, and saved by routing. Both are simulated by FakeClaude."""

import asyncio
import os
from pathlib import Path
from statistics import fmean

from benchmarks import report, routing, script
from benchmarks.contestants.on_toolrail import build
from toolrail import Agent, Tool
from toolrail.routing import LocalRouter
from toolrail.testing import FakeClaude

TURNS = 20
QUERIES = 50
READ = "cache_read_input_tokens"


def _prompt(usage):
    return usage["input_tokens"] + usage["cache_creation_input_tokens"] + usage[READ]


async def _long_run():
    fake = FakeClaude(script.play, thinking=True)
    async with build(fake.client(), ":memory:", TURNS) as agent:
        await agent.run(script.question(1, TURNS), user="customer")
    if len(fake.usages) != TURNS:
        raise RuntimeError(f"The run made {len(fake.usages)} requests, not {TURNS}.")
    return fake.usages[1:]


async def _first_requests(tools, queries, router):
    fake = FakeClaude(lambda request: "Noted.")
    async with Agent("routed", tools=tools, router=router, client=fake.client(), db=":memory:") as agent:
        for query in queries:
            await agent.run(query)
    return fake.usages


def _caching():
    usages = asyncio.run(_long_run())
    read, total = sum(usage[READ] for usage in usages), sum(map(_prompt, usages))
    report.table(
        "Prompt cache (simulated)",
        [f"A run of {TURNS} turns", "prompt tokens", "read from the cache"],
        [["after the first request", f"{total:,}", f"{read:,}"]],
        "A simulation of the documented cache rules, at four bytes a token. It was not measured on Claude.",
    )
    report.targets([("at least 90% are cache reads", f"{read / total:.1%}, simulated", read >= 0.9 * total)])


def _routing(folder):
    rows = routing.read(folder / "toole_single.tools.jsonl")
    tools = [Tool.from_schema(routing.definition(row), lambda *_: None, effect="read") for row in rows]
    queries = [row["query"] for row in routing.read(folder / "toole_single.queries.jsonl")]
    queries = queries[:: len(queries) // QUERIES][:QUERIES]
    routers = {
        "no router": None,
        "`LocalRouter()`": LocalRouter(),
        "`LocalRouter(deferred=False)`": LocalRouter(deferred=False),
    }
    usages = {name: asyncio.run(_first_requests(tools, queries, router)) for name, router in routers.items()}
    sizes = {name: fmean(map(_prompt, found)) for name, found in usages.items()}
    report.table(
        "Routing (simulated)",
        [f"{len(tools)} tools", "input tokens per request", "saved", "not read from the cache"],
        [
            [
                name,
                f"{size:,.0f}",
                f"{sizes['no router'] - size:,.0f} ({1 - size / sizes['no router']:.0%})",
                f"{size - fmean(usage[READ] for usage in usages[name]):,.0f}",
            ]
            for name, size in sizes.items()
        ],
        f"Mean over {QUERIES} queries of MetaTool's ToolE, each opening a conversation, in simulated tokens. "
        "With steady traffic an unrouted tool list is cached, so less money is saved than tokens.",
    )


def main(options):
    _caching()
    if corpus := os.environ.get("TOOLRAIL_CORPUS"):
        _routing(Path(corpus) / "routing")
    else:
        print("Routing is skipped: TOOLRAIL_CORPUS does not name a folder with the public test data.\n")
