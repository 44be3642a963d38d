"""How long large input keeps the event loop from other users, and what later messages then cost."""

import asyncio
import gc
import json
import time
from statistics import median
from typing import Any

import anthropic
from pydantic import BaseModel

from benchmarks import processes, report
from toolrail import Agent, Limits, tool
from toolrail.testing import Call

LIMIT_MS = 50
SAME = 1.25
LATER = 15
NUMBERS = 500_000 // 18


class Contact(BaseModel):
    name: str
    email: str
    phone: str


def add_options(parser):
    parser.add_argument("--megabytes", type=float, default=10, help="of a tool's result")


def play(request):
    last = request["messages"][-1]["content"][-1]
    return Call("contacts", {}) if last.get("text") == "List them." else "Noted."


def contacts(megabytes, *, personal):
    """Rows of 75 bytes. Without `personal`, they have the same size and nothing to mask."""
    at, plus = ("@", "+1415") if personal else ("_", "order")
    return [
        {"name": "Kim Lee", "email": f"k{n:06}{at}example.org", "phone": f"{plus}{2_000_000 + n}"}
        for n in range(int(megabytes * 1e6 / 75))
    ]


def cases(megabytes):
    """Each is a name, and a function that gives the message and the result, with or without personal data."""

    def rows(personal):
        return contacts(megabytes, personal=personal)

    def numbers(personal):
        """Each is as long as a placeholder, so that the requests of both conversations have one size."""
        return "".join(f"{'+1 (415) ' if personal else 'order no '}{2_000_000 + n}, " for n in range(NUMBERS))

    size = f"{megabytes:g} MB of contacts"
    return [
        (f"{size}, as dicts", object, lambda personal: ("List them.", rows(personal))),
        (f"{size}, as one text", str, lambda personal: ("List them.", json.dumps(rows(personal)))),
        (f"{size}, as `list[Contact]`", list[Contact], lambda personal: ("List them.", rows(personal))),
        (
            f"{size}, as `dict[str, Any]`",
            dict[str, Any],
            lambda personal: ("List them.", {"rows": rows(personal)}),
        ),
        (
            f"A 500,000-character message of {NUMBERS:,} phone numbers",
            object,
            lambda personal: (numbers(personal), None),
        ),
    ]


async def longest_stall(work):
    """In ms. A pause counts only as far as this process used the CPU, so other programs do not add to it."""
    task, longest = asyncio.ensure_future(work), 0
    while not task.done():
        wall, cpu = time.perf_counter(), time.process_time()
        await asyncio.sleep(0.001)
        longest = max(longest, min(time.perf_counter() - wall, time.process_time() - cpu))
    await task
    return longest * 1000


async def measure(url, db, returns, message, result):
    """The longest stall, the CPU of the large run in seconds, and that of a later message in ms."""

    def contacts() -> returns:
        """Lists the contacts."""
        return result

    client = anthropic.AsyncAnthropic(base_url=url, api_key="fake")
    tools, limits = [tool(effect="read")(contacts)], Limits(tokens=10**8)
    agent = Agent("support", tools=tools, client=client, db=db, limits=limits, compact=False)
    await agent.run("Warm up with kim@example.org and +49 30 1234567.")
    gc.collect()  # or the collection that starting up has made due would fall into this run
    started = time.process_time()
    stall = await longest_stall(run := asyncio.ensure_future(agent.run(message, conversation="c")))
    total, later = time.process_time() - started, []
    assert run.result().text == "Noted." and all(call.outcome == "ok" for call in run.result().calls)
    for _ in range(LATER):
        started = time.process_time()
        assert (await agent.run("Hi", conversation="c")).text == "Noted."
        later.append((time.process_time() - started) * 1000)
    await agent.aclose()
    await client.close()
    return stall, total, median(later)


def main(options):
    rows, targets = [], []
    with processes.scripted_api(play) as api, processes.scratch() as folder:
        *_, short = asyncio.run(measure(api.url, folder / "short.db", object, "Hi", None))
        for number, (name, returns, make) in enumerate(cases(options.megabytes)):
            (_, _, plain), (stall, total, later) = (
                asyncio.run(measure(api.url, folder / f"{number}-{personal}.db", returns, *make(personal)))
                for personal in (False, True)
            )
            rows.append([name, f"{stall:.0f} ms", f"{total:.1f} s", f"{later:.1f} ms", f"{plain:.1f} ms"])
            targets.append((f"{name}: stalls under {LIMIT_MS} ms", f"{stall:.0f} ms", stall < LIMIT_MS))
            measured = f"{later:.1f} against {plain:.1f} ms"
            targets.append((f"{name}: later messages cost the same", measured, later <= SAME * plain))
    report.table(
        "Stalls of the event loop",
        [
            "Input",
            "Longest stall",
            "CPU of that run",
            "CPU of a later message",
            "The same, with nothing to mask",
        ],
        rows,
        f"The API runs in another process. Later messages are the median of {LATER}; they carry the large "
        f"input again, as every request does. In a short conversation one costs {short:.1f} ms. "
        f"The same means at most {SAME} times as much as with nothing to mask.",
    )
    report.targets(targets)
