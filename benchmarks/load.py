"""Many conversations at once through the HTTP service, each of three turns, two reads and two writes."""

import argparse
import http.client
import json
import math
import resource
import signal
import sys
import threading
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import anthropic

from benchmarks import processes, report, script, shop
from toolrail import Agent, Journal, tool
from toolrail.server import Tokens, create_app, process

TURNS = 3
WARM_UP = 4
HEADER = ("Journal", "Conversations/s", "Turns/s", "Median (s)", "p99 (s)", "Idle (MB)", "Peak (MB)", "Lost")


def add_options(parser):
    parser.add_argument("--conversations", type=int, default=500, help="at most 1,000")
    parser.add_argument("--db", help="a PostgreSQL URL, in place of a new SQLite file")


def main(options):
    with processes.scratch() as folder, processes.scripted_api() as api:
        db, name = options.db or str(folder / "journal.db"), f"load-{uuid.uuid4().hex}"
        tokens = Tokens(folder / "tokens")
        token = tokens.add("load", "application")
        with processes.child(_serve, name, api.url, db, tokens.path) as service:
            converse = partial(_converse, service.recv().removeprefix("http://"), token, name)
            for number in range(WARM_UP):
                converse(options.conversations + number)
            idle, _ = _ask(service)
            seconds, latencies = _all_at_once(converse, options.conversations)
            peak, ran = _ask(service)
        lost = _losses(db, name, options.conversations + WARM_UP, api.requests(), ran)

    rate, kind = options.conversations / seconds, "PostgreSQL" if db.startswith("postgres") else "SQLite"
    figures = (rate, rate * TURNS, _percentile(latencies, 0.5), _percentile(latencies, 0.99), idle, peak)
    report.table(
        f"{options.conversations} conversations at once",
        HEADER,
        [(kind, *(f"{figure:.1f}" for figure in figures), "; ".join(lost) or "nothing")],
        "All are sent together to one process, half of them streamed, so latency is mostly queueing. The "
        "scripted API answers at once, and shares the machine with the clients. Memory is the service's RSS.",
    )
    if lost:
        sys.exit(1)


def _all_at_once(converse, count):
    go = threading.Barrier(count + 1)

    def timed(number):
        go.wait()
        began = time.monotonic()
        converse(number)
        return time.monotonic() - began

    with ThreadPoolExecutor(count) as clients:
        latencies = clients.map(timed, range(count))
        go.wait()
        began = time.monotonic()
        latencies = sorted(latencies)
        return time.monotonic() - began, latencies


def _converse(address, token, name, number):
    stream = number % 2 == 1
    body = {
        "message": script.question(number, TURNS, write=True),
        "user": f"{name}-{number}",
        "stream": stream,
    }
    with closing(http.client.HTTPConnection(address, timeout=900)) as connection:
        connection.request("POST", "/v1/messages", json.dumps(body), {"Authorization": f"Bearer {token}"})
        answer = json.loads(connection.getresponse().read().decode().rpartition("\ndata: ")[2])
    result = answer.get("result", answer)
    customers = {call["output"]["customer_id"] for call in result.get("calls", []) if call["output"]}
    if result.get("text") != script.ANSWER or customers != {f"CUST-{number % 500:05}"}:
        raise RuntimeError(f"Conversation {number} got {answer}")


def _losses(db, name, count, requests, ran):
    """Where the API, the tools and the journal do not all account for the work exactly once."""
    with closing(Journal(db)) as journal:
        statuses = Counter(record.status for record in journal.conversations(agents=[name]))
        outcomes = Counter(call.outcome for call in journal.calls(agents=[name]))
        due = journal.due(agent=name)
    calls = count * (TURNS - 1) * 2
    checks = {
        "requests": (requests, count * TURNS),
        "tool runs": (ran.total(), calls),
        "writes": (ran[shop.WRITE], calls // 2),
        "conversations": (statuses, {"completed": count}),
        "audit rows": (outcomes, {"ok": calls}),
        "still due": (len(due), 0),
    }
    return [f"{what}: {found}, not {wanted}" for what, (found, wanted) in checks.items() if found != wanted]


def _percentile(ordered, share):
    return ordered[math.ceil(share * len(ordered)) - 1]


def _ask(service):
    """Its highest memory so far in MB, and how often each tool has run."""
    service.send("report")
    return service.recv()


def _serve(pipe, name, url, db, tokens):
    def answer():
        while pipe.recv():
            unit = 1 if sys.platform == "darwin" else 1024
            pipe.send((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6, shop.calls))
        signal.raise_signal(signal.SIGTERM)

    agent = Agent(
        name,
        system=shop.SYSTEM,
        tools=[tool(effect="write" if f.__name__ == shop.WRITE else "read")(f) for f in shop.TOOLS],
        client=anthropic.AsyncAnthropic(base_url=url),
        max_tokens=shop.MAX_TOKENS,
        db=db,
    )
    threading.Thread(target=answer, daemon=True).start()
    process.run(create_app(agent, tokens=tokens), "127.0.0.1", 0, pipe.send)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.load", description=__doc__)
    add_options(parser)
    print(report.machine(), end="\n\n")
    main(parser.parse_args())
