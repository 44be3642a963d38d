"""A small agent, and conversations with it, for the tests of recordings and drift."""

from decimal import Decimal
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from toolrail import Agent, ToolError, tool
from toolrail.privacy import Personal, Redactor
from toolrail.testing import Call, FakeClaude
from toolrail.testing.recordings.export import export_consented

OrderId = Annotated[str, Field(pattern=r"^ORD-[0-9]{6}$")]
CustomerId = Annotated[str, Field(pattern=r"^cus_[0-9]{4}$")]
Email = Annotated[str, Field(pattern=r"^[^@ ]+@[^@ ]+\.[a-z]+$", json_schema_extra={"format": "email"})]

USER = "cus_4711"
ran = []


class Order(BaseModel):
    id: str
    customer_id: CustomerId
    name: Annotated[str, Personal("name")]
    email: Email
    status: Literal["shipped", "delivered"]


@tool(effect="read")
def lookup_order(order_id: OrderId) -> Order:
    """Gets one order."""
    ran.append("lookup_order")
    if order_id == "ORD-000000":
        raise ToolError("There is no such order.")
    return Order(
        id=order_id, customer_id=USER, name="Erika Muster", email="erika@muster.test", status="shipped"
    )


@tool(effect="write", rate="2/hour")
def create_ticket(customer_id: CustomerId, summary: str) -> dict:
    """Opens a ticket."""
    ran.append("create_ticket")
    return {"ticket": "T-1"}


@tool(effect="write")
def send_email(to: Email, body: str) -> str:
    """Sends an email."""
    ran.append("send_email")
    if body == "crash":
        raise RuntimeError("the password hunter2 was refused")
    return "sent"


@tool(effect="write", approval=True)
def create_refund(order_id: OrderId, amount: Decimal) -> dict:
    """Refunds an order."""
    ran.append("create_refund")
    return {"refunded": str(amount)}


TOOLS = [lookup_order, create_ticket, send_email, create_refund]
LOOKUP = Call("lookup_order", {"order_id": "ORD-088412"})
REFUND = Call("create_refund", {"order_id": "ORD-088412", "amount": 20})
MAIL = Call("send_email", {"to": "erika@muster.test", "body": "We have opened a ticket."})
TICKET = Call("create_ticket", {"customer_id": USER, "summary": "The parcel came broken."})


def shop(script=(), *, instead=(), **settings):
    """`instead` holds tools that take the place of those with their names."""
    tools = {tool.name: tool for tool in (*TOOLS, *instead)}.values()
    claude = script if isinstance(script, FakeClaude) else FakeClaude(list(script), thinking=True)
    return Agent("support", **{"tools": tools, "client": claude.client(), "db": ":memory:", **settings})


async def say(agent, message="ORD-088412 is broken", **options):
    return await agent.run(message, **{"user": USER, "conversation": "c", "consent": True, **options})


def recording_of(agent):
    [recording] = export_consented(agent.journal, Redactor()).values()
    return recording


async def recorded(script, message="ORD-088412 is broken", **settings):
    async with shop(script, **settings) as agent:
        await say(agent, message)
        return recording_of(agent)
