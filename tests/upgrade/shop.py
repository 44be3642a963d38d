"""An application as it was written for the first release. As a program, it leaves work open and crashes."""

import os
from pathlib import Path

from toolrail import Agent, Context, tool
from toolrail.testing import Call, FakeClaude


def note(*words):
    with Path("ledger").open("a") as ledger:
        print(*words, file=ledger)


@tool(effect="read")
def lookup() -> dict:
    """Finds the customer."""
    return {"email": "erika@example.org"}


@tool(effect="write", approval=True)
def refund(ctx: Context, to: str) -> str:
    """Refunds."""
    note("refund", to)
    return "refunded"


@tool(effect="write")
def charge() -> str:
    """Charges."""
    note("charge")
    raise ConnectionError


@tool(effect="write")
def ship() -> str:
    """Ships, and takes its process down."""
    note("ship")
    os._exit(9)


def script(request):
    last = request["messages"][-1]["content"][-1]
    word, _, rest = last.get("text", "").partition(" ")
    if word in ("lookup", "refund", "charge", "ship"):
        return Call(word, {"to": rest} if rest else {})
    return "Noted."


claude = FakeClaude(script, thinking=True)
agent = Agent("shop", tools=[lookup, refund, charge, ship], client=claude.client())

if __name__ == "__main__":
    for message in ("lookup", "refund erika@example.org", "charge", "ship"):
        agent.run_sync(message, user="erika", conversation=message.split()[0], consent=True)
