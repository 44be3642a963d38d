"""The application under test. Its tools record what they do in a file, which the journal knows nothing of."""

import asyncio
import json
import time
from dataclasses import dataclass
from pathlib import Path

import anthropic

from toolrail import Agent, Context, tool

PATIENCE = 120

checkpoints = []
"""Functions that hear the name of each point that this process passes, in a tool or around a commit."""


def reach(point):
    for checkpoint in checkpoints:
        checkpoint(point)


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
    return found


@dataclass(frozen=True)
class Shop:
    db: str
    api: str
    folder: Path

    def agent(self, **settings):
        # Loading the system's certificates would be most of a child's work, and the API here is plain HTTP.
        http = anthropic.DefaultAsyncHttpxClient(verify=False)
        client = anthropic.AsyncAnthropic(base_url=self.api, api_key="fake", http_client=http)
        return Agent("shop", **{"tools": TOOLS, "db": self.db, "client": client, "deps": self, **settings})

    def record(self, ledger, **entry):
        with (self.folder / f"{ledger}.jsonl").open("ab", buffering=0) as file:
            file.write(json.dumps(entry).encode() + b"\n")

    def entries(self, ledger):
        path = self.folder / f"{ledger}.jsonl"
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []

    def effects(self, user, tool=None):
        return [entry for entry in self.entries(user) if tool in (None, entry["tool"])]

    def signal(self, name):
        (self.folder / name).touch()

    def wait_for(self, name):
        wait_until((self.folder / name).exists)


def act(ctx, name, order):
    reach(f"{name} begins")
    ctx.deps.record(ctx.user, tool=name, order=order, key=ctx.idempotency_key)
    reach(f"{name} has acted")
    return f"{name} done for {order}"


@tool(effect="read", timeout=PATIENCE)
def lookup(ctx: Context, order: str) -> str:
    """Finds an order."""
    return act(ctx, "lookup", order)


@tool(effect="idempotent", timeout=PATIENCE)
async def tag(ctx: Context, order: str) -> str:
    """Marks an order as damaged."""
    await asyncio.sleep(0.02)  # outlasts the reads beside it, so that their results are committed first
    return act(ctx, "tag", order)


@tool(effect="write", rate="3/hour", timeout=PATIENCE)
def email(ctx: Context, order: str) -> str:
    """Writes to the warehouse."""
    return act(ctx, "email", order)


@tool(effect="write", approval=True, rate="3/hour", timeout=PATIENCE)
def refund(ctx: Context, order: str) -> str:
    """Pays an order back."""
    return act(ctx, "refund", order)


TOOLS = [lookup, tag, email, refund]
