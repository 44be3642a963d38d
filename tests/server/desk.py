"""A small agent for the service's tests. The first word of a message says what the model does."""

import asyncio
import json
import os
from decimal import Decimal
from pathlib import Path

from toolrail import Agent, Context, ToolError, tool
from toolrail.testing import Call, FakeClaude, Reply


class Desk:
    """Its effects are files, so that a test can watch another process."""

    def __init__(self, folder):
        self.folder = Path(folder)

    def record(self, *entry):
        with (self.folder / "ledger").open("a") as ledger:
            ledger.write(json.dumps(entry) + "\n")

    @property
    def ledger(self):
        path = self.folder / "ledger"
        return [tuple(json.loads(line)) for line in path.read_text().splitlines()] if path.exists() else []

    def release(self):
        (self.folder / "released").touch()

    async def released(self):
        while not (self.folder / "released").exists():
            await asyncio.sleep(0.01)


@tool(effect="read")
def lookup(text: str) -> dict[str, str]:
    """Looks something up."""
    return {"found": text}


@tool(effect="read")
def refuse(text: str) -> str:
    """Always fails."""
    raise ToolError(text)


@tool(effect="write", approval=True, rate="1000/minute", summary=lambda given: f"Refund: {given['note']}")
def refund(ctx: Context, amount: Decimal, note: str, parts: int = 1) -> str:
    """Pays money back."""
    ctx.deps.record("refund", ctx.user, f"{amount:.2f}", note, parts)
    return "paid"


@tool(effect="write")
async def ship(ctx: Context) -> str:
    """Takes until the test releases it."""
    ctx.deps.record("shipping")
    await ctx.deps.released()
    ctx.deps.record("shipped")
    return "shipped"


@tool(effect="write")
def email(text: str) -> str:
    """Leaves its outcome unknown."""
    raise ConnectionResetError(text)


def answer(request):
    last = request["messages"][-1]["content"]
    if last[0]["type"] == "tool_result":
        return Reply("That is all for now.", chunk=5)
    word, _, rest = last[-1]["text"].partition(" ")
    return {
        "lookup": [Call("lookup", {"text": rest}), Call("refuse", {"text": rest})],
        "refund": Call("refund", {"amount": "12.50", "note": rest}),
        "ship": ["One moment. ", Call("ship", {})],
        "email": Call("email", {"text": rest}),
        "say": Reply(rest or "Nothing.", chunk=4),
    }.get(word, "Noted.")


def build(folder, name="support", script=answer, **settings):
    defaults = {
        "tools": [lookup, refuse, refund, ship, email],
        "client": FakeClaude(script).client(),
        "deps": Desk(folder),
        "db": Path(folder, "journal.db"),
    }
    return Agent(name, **defaults | settings)


if "DESK_FOLDER" in os.environ:
    agent = build(os.environ["DESK_FOLDER"])
