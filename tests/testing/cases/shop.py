"""A small agent, and a scripted model that takes the same steps in every conversation."""

import re
from decimal import Decimal
from typing import Annotated

from pydantic import BaseModel, Field

from toolrail import Agent, tool
from toolrail.testing import Call, FakeClaude


class Order(BaseModel):
    id: str
    customer_id: str
    email: str
    total: Decimal
    items: list[dict[str, str]] = []


@tool(effect="read")
def lookup_order(order_id: Annotated[str, Field(pattern=r"^ORD-[0-9]+$")]) -> Order:
    """Gets an order."""
    items = [{"sku": "LAMP"}, {"sku": "BULB"}]
    return Order(id=order_id, customer_id="CUST-7", email="ada@example.org", total="19.90", items=items)


@tool(effect="write", rate="1/hour")
def create_ticket(customer_id: str, note: str = "") -> int:
    """Opens a ticket."""
    raise AssertionError("a side effect ran")


@tool(effect="write")
def send_email(to: str) -> None:
    """Sends an email."""
    raise AssertionError("a side effect ran")


@tool(effect="write", approval=True)
def create_refund(order_id: str, amount: Decimal) -> None:
    """Refunds an order."""
    raise AssertionError("a side effect ran")


TOOLS = {it.name: it for it in (lookup_order, create_ticket, send_email, create_refund)}
LOOKUP = Call("lookup_order", {"order_id": "ORD-1"})
TICKET = Call("create_ticket", {"customer_id": "CUST-7"})
REFUND = Call("create_refund", {"order_id": "ORD-1", "amount": "19.9"})


def stepping(*steps):
    """Unlike a list, this script can serve many conversations at once."""

    def script(request):
        done = sum(message["role"] == "assistant" for message in request["messages"])
        return steps[done] if done < len(steps) else "Done."

    return script


def email_placeholder(request):
    return re.findall(r"\[email[^\]]+\]", str(request["messages"]), re.IGNORECASE)[-1]


def agent_with(script, **settings):
    fake = script if isinstance(script, FakeClaude) else FakeClaude(script)
    return Agent("shop", **{"tools": TOOLS.values(), "client": fake.client(), "db": ":memory:", **settings})
