"""The agent: a prompt, its tools and limits."""

from pathlib import Path
from typing import Any

from toolrail import Agent, Limits

from .shop import Shop
from .tools import TOOLS

SYSTEM = """\
You are the support agent of Example Homeware, an online shop. You are talking to a signed-in customer.
Look facts up with your tools, and never guess an order number, an amount or a date. Prices are in euros.
For a damaged or wrong item: check the order, open a ticket, and request a refund if the customer wants one.
Hand over to a colleague when the customer asks for a person.
Say that something is done only after a tool has confirmed it. Be brief and kind."""


def build_agent(folder: str | Path, **settings: Any) -> Agent:
    """The shop, the outbox and the journal live in `folder`. `settings` go to `Agent`."""
    defaults: dict[str, Any] = {
        "system": SYSTEM,
        "tools": TOOLS,
        "deps": Shop(Path(folder)),
        "db": Path(folder, "toolrail.db"),
        "limits": Limits(usd=0.50, user_usd_per_day=5, usd_per_day=50),
    }
    return Agent("support", **defaults | settings)


agent = build_agent("toolrail-demo", db=None)
