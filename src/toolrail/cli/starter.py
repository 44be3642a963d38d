"""`init`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from toolrail.cli.terminal import say
from toolrail.errors import SetupError

commands = typer.Typer()

_AGENT = '''\
from typing import Annotated

from pydantic import Field

from toolrail import Agent, Context, Limits, Money, Quote, ToolError, tool
from toolrail.rules import After, From, Once, Total

OrderId = Annotated[str, Field(pattern=r"^ORD-[0-9]{6}$", description="Such as ORD-123456.")]

ORDERS = {  # stands in for your own system
    "ORD-000001": {"customer": "cust-1", "status": "shipped", "euros": "19.00"},
    "ORD-000002": {"customer": "cust-1", "status": "paid", "euros": "42.50"},
}


def own_order(ctx: Context, order_id: str) -> dict[str, str]:
    """A customer can name any order. Only ctx.user, which comes from your sign-in, says whose it may be."""
    order = ORDERS.get(order_id)
    if order is None or order["customer"] != ctx.user:
        raise ToolError(f"This customer has no order {order_id}. Ask them to check the number.")
    return order


@tool(effect="read")
def order_status(ctx: Context, order_id: OrderId) -> str:
    """Gets the status of one order. Use it for any question about where an order is.
    Do not use it to change an order: use cancel_order for that."""
    return own_order(ctx, order_id)["status"]


# The customer confirms these very arguments. The rules refuse an address that they did not write themselves.
@tool(effect="write", confirm=True, rules=[After("order_status", same="order_id"), From("address", "user")])
def redirect_order(ctx: Context, order_id: OrderId, address: str) -> str:
    """Sends an order to another address. Use it when the customer gives a new one, after order_status."""
    own_order(ctx, order_id)["address"] = address
    return f"{order_id} will go to the new address."


def price_cancellation(ctx: Context, arguments: dict) -> Quote:
    """Your system sets the amount, not Claude."""
    order = own_order(ctx, arguments["order_id"])
    if order["status"] != "paid":
        raise ToolError(f"An order that is {order['status']} cannot be cancelled.")
    return Quote(f"Cancel {arguments['order_id']} and refund it", pays=Money(order["euros"], "EUR"))


# A reviewer approves it. The quote and the rules run before anyone is asked, and again before the tool does.
@tool(
    effect="write",
    quote=price_cancellation,
    approval=True,
    rules=[Once("order_id"), Total(at_most=Money(500, "EUR"), window="30 days")],
)
def cancel_order(ctx: Context, order_id: OrderId) -> str:
    """Cancels and refunds an order, once a person approves. Use it when the customer asks to cancel.
    Do not use it for an order that has shipped: check with order_status first."""
    own_order(ctx, order_id)["status"] = "cancelled"
    return f"{order_id} is cancelled, and {ctx.quote.pays} refunded."  # pay with ctx.idempotency_key


agent = Agent(
    "shop",
    system="You help the customers of an online shop with their orders. Be brief.",
    tools=[order_status, redirect_order, cancel_order],
    limits=Limits(usd=0.25),
)
'''


@commands.command()
def init(path: Annotated[Path, typer.Argument(help="The file to write.")] = Path("app.py")) -> None:
    """Write a small working agent. An existing file is never overwritten."""
    if path.is_dir():
        path /= "app.py"
    if path.suffix != ".py":
        raise SetupError(f"{path} is not a folder or a Python file. Give a name such as app.py.")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(_AGENT)
    except FileExistsError:
        raise SetupError(f"{path} already exists. Give another name: toolrail init other.py") from None
    app = shlex.quote(f"{path}:agent")
    say(f"Wrote {path}. With ANTHROPIC_API_KEY set, try:\n")
    say(f'  toolrail run {app} "Where is order ORD-000001?" --user cust-1')
    say(f'  toolrail run {app} "Please cancel ORD-000002" --user cust-1')
    say("  toolrail approvals")
    say(f"\n`toolrail rules {app}` lists its rules.")
