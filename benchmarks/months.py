"""Whether a turn costs as much after months as in the first week: in CPU, memory, dollars and start-up."""

import asyncio
import gc
import resource
import tempfile
import time
from collections import defaultdict
from decimal import Decimal
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import NamedTuple

import anthropic

from benchmarks import processes, report
from toolrail import Agent, Limits, Usage, tool
from toolrail.testing import Call, FakeClaude

LEVEL = 1.25
TAKE_UPS = 3
SUMMARY = "The customer asked about their orders, one after another, and all had shipped. " * 25


@tool(effect="read")
def lookup_order(number: int) -> str:
    """Gives an order's status and contents."""
    return f"Order {number} has shipped. " + "It holds one desk lamp and two spare bulbs. " * 22


@tool(effect="write", rate="10000/minute")
def add_note(number: int) -> str:
    """Notes that the customer asked about an order."""
    return "Noted."


def play(request):
    last = request["messages"][-1]["content"][-1]
    if not last.get("text", "").startswith("Where is order"):
        return "It has shipped, and should arrive within the week."
    number = int(last["text"].split()[-1])
    note = [Call("add_note", {"number": number})] if number % 10 == 0 else []
    return [Call("lookup_order", {"number": number}), *note]


def serve(pipe):
    with FakeClaude(play, thinking=True, record=False, summary=SUMMARY).serve() as url:
        pipe.send(url)
        pipe.recv()


def agent_on(url, db):
    client = anthropic.AsyncAnthropic(api_key="fake", base_url=url)
    return Agent("shop", tools=[lookup_order, add_note], client=client, db=db, limits=Limits(usd=0.25))


def take_up(pipe, url, db, age):
    """Reports the CPU time of a new process's first message to the conversation, imports aside."""
    agent = agent_on(url, db)
    agent.run_sync("Hello")
    gc.collect()  # the one over all imported modules, which every new process makes once, early or late
    began = time.process_time()
    agent.run_sync("Hello", conversation=f"chat-{age}")
    pipe.send(time.process_time() - began)
    pipe.recv()


class Stretch(NamedTuple):
    """What some turns in a row used."""

    cpu_ms: float
    dollars: Decimal
    take_up_ms: float
    usage: Usage


async def turn(agent, age, number):
    result = await agent.run(f"Where is order {number}", conversation=f"chat-{age}")
    assert result.status == "completed" and result.cost <= Decimal("0.25"), result
    return result


async def side_by_side(agent, ages, turns, url, db):
    """The conversations take turns, so that a machine whose speed drifts favours none."""
    cpu, cost, usage, take_ups = (
        defaultdict(float),
        defaultdict(Decimal),
        defaultdict(Usage),
        defaultdict(list),
    )
    for count in range(1, turns + 1):
        for age in ages:
            began = time.process_time()
            result = await turn(agent, age, age + count)
            cpu[age] += time.process_time() - began
            cost[age], usage[age] = cost[age] + result.cost, usage[age] + result.usage
            if count % (turns // TAKE_UPS) == 0:
                with processes.child(take_up, url, db, age) as pipe:
                    take_ups[age].append(pipe.recv() * 1000)
    return {
        age: Stretch(cpu[age] * 1000 / turns, cost[age] / turns, median(take_ups[age]), usage[age])
        for age in ages
    }


async def converse(options, url, db):
    peaks = {}
    async with agent_on(url, db) as agent:
        for age in options.ages:
            for number in range(age):
                await turn(agent, age, number)
            peaks[age] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
        return await side_by_side(agent, options.ages, options.turns, url, db), peaks


def add_options(parser):
    parser.add_argument("--ages", nargs="+", type=int, default=[100, 1000, 10_000], help="in turns, rising")
    parser.add_argument("--turns", type=int, default=400, help="that are measured from each age on")


def cached(usage):
    return usage.cache_read_tokens / usage.prompt_tokens


def main(options):
    with tempfile.TemporaryDirectory() as folder, processes.child(serve) as pipe:
        stretches, peaks = asyncio.run(converse(options, pipe.recv(), Path(folder) / "journal.db"))
    report.table(
        "One conversation over months",
        ["Age in turns", "CPU per turn", "Peak memory", "Dollars per turn", "Take-up, CPU", "Cache reads"],
        [
            [
                f"{age:,}",
                f"{it.cpu_ms:.1f} ms",
                f"{peaks[age]:.0f} MB",
                f"${it.dollars:.4f}",
                f"{it.take_up_ms:.0f} ms",
                f"{cached(it.usage):.1%}",
            ]
            for age, it in stretches.items()
        ],
        "Each turn has two requests and a result of 1 kB, and every tenth has a write. The cap is $0.25. "
        f"Dollars and the cache are simulated. Take-up is the median of {TAKE_UPS} new processes. "
        f"Level means at most {LEVEL} times as much as at the age before.",
    )
    targets = []
    for young, old in pairwise(stretches):
        for name in ("cpu_ms", "dollars", "take_up_ms"):
            ratio = float(getattr(stretches[old], name) / getattr(stretches[young], name))
            targets.append(
                (f"{name} is level from {young:,} to {old:,}", f"{ratio:.2f} times", ratio <= LEVEL)
            )
    least = min(cached(it.usage) for it in stretches.values())
    report.targets(
        [*targets, ("at least 80% of prompt tokens are cache reads", f"{least:.1%}", least >= 0.8)]
    )
