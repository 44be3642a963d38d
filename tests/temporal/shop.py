"""The agent that the tests' workers load. Its refunds are lines in a file."""

import os
import time
from pathlib import Path

from toolrail import Agent, Context, tool


def make(name, folder, **settings):
    folder = Path(folder)

    @tool(effect="read")
    def lookup_order(order_id: str) -> dict:
        """Finds an order."""
        return {"order_id": order_id, "state": "shipped", "email": "erika@example.org"}

    @tool(effect="write", timeout=float(os.environ.get("SHOP_TIMEOUT", "30")))
    def refund(ctx: Context, order_id: str) -> str:
        """Refunds an order, and takes for as long as the file `hold` exists."""
        with (folder / "refunds").open("a") as ledger:
            ledger.write(f"{os.getpid()} {order_id}\n")
        while (folder / "hold").exists():
            time.sleep(0.02)
        return f"Refunded {order_id}"

    gated = refund.replace(name="large_refund", approval=True)
    scarce = refund.replace(name="rare_refund", approval=True, rate="1/hour")
    return Agent(name, tools=[lookup_order, refund, gated, scarce], **settings)


if "SHOP_NAME" in os.environ:
    agent = make(os.environ["SHOP_NAME"], os.environ["SHOP_FOLDER"])
