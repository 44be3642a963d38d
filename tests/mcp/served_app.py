"""The agent that the tests serve. What its tools really did is in the file `ledger`."""

import base64
import os
import subprocess
import time
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field

from toolrail import Agent, Context, ToolError, tool
from toolrail.tools import Document, Image

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)
PDF = b"%PDF-1.7 an invoice"


class Customer(BaseModel):
    email: Annotated[str, Field(pattern="@")]
    card: int


def make(folder, *more_tools, **settings):
    folder = Path(folder)

    def note(line):
        with (folder / "ledger").open("a") as ledger:
            print(line, file=ledger)
        while (folder / "hold").exists():
            time.sleep(0.01)

    @tool(effect="read")
    def customer(order_id: Annotated[str, Field(pattern="^ORD-[0-9]+$")]) -> Customer:
        """Finds who placed an order."""
        return Customer(email="erika@example.org", card=4111111111111111)

    @tool(effect="write", rate="2/hour")
    def send_email(ctx: Context, to: str) -> str:
        """Sends an email."""
        note(f"{ctx.user} mails {to}")
        return f"Sent to {to}"

    @tool(effect="write", approval=True)
    def refund(ctx: Context, amount: int) -> dict:
        """Pays money back."""
        note(f"{ctx.user} gets {amount}")
        return {"refunded": amount}

    @tool(effect="idempotent")
    def close_ticket() -> None:
        """Closes a ticket."""
        raise ToolError("There is no open ticket.")

    @tool(effect="write")
    def crash() -> None:
        """Fails half way."""
        raise RuntimeError("password=hunter2")

    @tool(effect="read")
    def papers(ctx: Context) -> list:
        """Fetches a picture and two documents."""
        for step in ("Asking erika@example.org", "Scanning"):
            ctx.progress(step)
            time.sleep(0.05)
        return [Image(PNG, "image/png"), Document(PDF, "application/pdf"), Document(b"Hi", "text/plain")]

    @tool(effect="read")
    def noisy() -> str:
        """Writes to stdout in every way."""
        print("noise from print", end="")
        subprocess.run(["echo", "noise from a child"])
        return "quiet"

    tools = [customer, send_email, refund, close_ticket, crash, papers, noisy, *more_tools]
    return Agent("shop", tools=tools, db=settings.pop("db", folder / "journal.db"), **settings)


if "SERVED_FOLDER" in os.environ:
    os.write(1, b"noise from the import")
    agent = make(os.environ["SERVED_FOLDER"])
