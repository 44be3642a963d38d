"""The support tools. Each takes the customer from `ctx.user`, never from what Claude says."""

from typing import Annotated, Any

from pydantic import Field

from toolrail import Context, Money, Quote, Tool, ToolError, hand_over, tool
from toolrail.rules import After, From, Total

from . import mail
from . import models as m
from .shop import Shop


def _shop(ctx: Context) -> tuple[Shop, m.Customer]:
    shop: Shop = ctx.deps
    return shop, shop.customer(ctx.user)


@tool(effect="read", timeout=5, group="orders")
def lookup_order(ctx: Context, order_id: m.OrderId) -> m.Order:
    """Gets one order: its status, item, tracking number, and the amounts paid and refunded. Use it for any
    question about an order whose number is known. Without a number, use search_orders instead.

    Args:
        order_id: ORD- and six digits, such as ORD-123456.
    """
    shop, customer = _shop(ctx)
    return shop.order(customer, order_id)


@tool(effect="read", timeout=5, max_calls=3, group="orders")
def search_orders(
    ctx: Context, item: Annotated[str, Field(max_length=80)] = "", status: m.OrderStatus | None = None
) -> list[m.Order]:
    """Lists the customer's ten newest orders that match. Use it when they have no order number, as in
    "my last order" or "the lamp". Do not use it when the number is known: use lookup_order.

    Args:
        item: One word from the item's name, such as lamp. Leave it out to list all orders.
        status: Only orders in this state.
    """
    shop, customer = _shop(ctx)
    return shop.orders(customer, item.strip(), status)


@tool(effect="read", timeout=5, group="account")
def lookup_customer(ctx: Context, customer_id: m.CustomerId | None = None) -> m.Customer:
    """Gets the signed-in customer's name, email and postal address. Use it before email_customer, or when
    they ask what is on file. It cannot read other customers. For orders, use search_orders instead.

    Args:
        customer_id: Only if the customer quotes one, such as CUST-12345.
    """
    _, customer = _shop(ctx)
    if customer_id not in (None, customer.id):
        raise ToolError(f"{customer_id} is not the signed-in customer, whose data alone can be read.")
    return customer


@tool(
    effect="idempotent",
    confirm=True,
    rules=[From("address", "user")],
    group="account",
    summary=lambda arguments: f"Send future parcels to {arguments['address']}",
)
def change_address(ctx: Context, address: m.Address) -> m.Customer:
    """Changes the postal address on file, once the customer confirms. Use it when they say that they have
    moved. Do not use it to read the address: use lookup_customer.

    Args:
        address: The new address, exactly as the customer wrote it.
    """
    shop, customer = _shop(ctx)
    return shop.move(customer, address)


@tool(effect="idempotent", rate="10/hour", group="tickets")
def create_ticket(
    ctx: Context,
    category: m.Category,
    priority: m.Priority,
    summary: m.Line,
    order_id: m.OrderId | None = None,
) -> m.Ticket:
    """Opens a ticket for the support team. Use it once for each problem that staff must follow up, such as
    a damaged item or a lost parcel. Do not use it to add to an open ticket: use add_internal_note.

    Args:
        category: What the problem is about.
        priority: urgent for a safety risk, high for an unusable or missing item, else normal or low.
        summary: The problem, in one or two sentences for staff.
        order_id: The order concerned, if any, such as ORD-123456.
    """
    shop, customer = _shop(ctx)
    return shop.open_ticket(customer, category, priority, summary, order_id, key=ctx.idempotency_key)


@tool(effect="idempotent", group="tickets")
def add_internal_note(ctx: Context, ticket_id: m.TicketId, note: m.Text) -> m.Note:
    """Adds a note, which only staff see, to an existing ticket. Use it for details that come up later.
    Do not use it to tell the customer something, or for a new problem: use create_ticket for that.

    Args:
        ticket_id: As create_ticket returned it, such as TKT-1234.
        note: What staff should know.
    """
    shop, customer = _shop(ctx)
    return shop.add_note(customer, ticket_id, note, key=ctx.idempotency_key)


@tool(
    effect="write",
    rules=[From("to", "lookup_customer.email")],
    max_calls=1,
    rate="5/hour",
    group="account",
    slow_message="Sending the email",
)
def email_customer(
    ctx: Context, to: Annotated[str, Field(max_length=254)], subject: m.Subject, body: m.Text
) -> m.Email:
    """Sends the customer one email, which cannot be taken back. Use it last, when they ask for something
    in writing or to confirm a new ticket. Do not use it for an answer that you can give in the chat.

    Args:
        to: The customer's own email, exactly as lookup_customer returned it. No other is accepted.
        subject: One line, with the order or ticket number.
        body: Plain text. State only what tools have confirmed.
    """
    shop, customer = _shop(ctx)
    if to.strip().lower() != customer.email:
        raise ToolError("Email goes only to the customer's own address. Get it with lookup_customer.")
    mail.send(customer.email, subject, body, key=ctx.idempotency_key, outbox=shop.outbox)
    return m.Email(to=customer.email, subject=subject)


def price_refund(ctx: Context, arguments: dict[str, Any]) -> Quote:
    """The shop sets the amount, not Claude. Someone else's order is refused before anyone is asked."""
    shop, customer = _shop(ctx)
    order = shop.order(customer, arguments["order_id"])
    if order.refunded >= order.paid:
        raise ToolError(f"Order {order.id} has already been refunded in full.")
    return Quote(f"Refund {order.id}, {order.item}", pays=Money(order.paid - order.refunded, "EUR"))


@tool(
    effect="write",
    quote=price_refund,
    approval=True,
    rules=[
        # The reviewer is told if the look-up was skipped.
        After("lookup_order", same="order_id", otherwise="approval"),
        Total(at_most=Money(500, "EUR"), window="30 days"),
    ],
    rate="3/hour",
    group="refunds",
)
def create_refund(ctx: Context, order_id: m.OrderId, reason: m.Line) -> m.Refund:
    """Requests all that is left of an order's price back; it is paid only after a person approves. Use it
    when the customer asks for a full refund, after lookup_order. For only a part, use create_ticket.
    Do not use it to check on a refund: use lookup_order.

    Args:
        order_id: The order to refund, such as ORD-123456.
        reason: Why, in one sentence for the reviewer.
    """
    shop, customer = _shop(ctx)
    if not (ctx.quote and ctx.quote.pays):
        raise ToolError("Nothing is refunded without a quote.")
    return shop.refund(customer, order_id, ctx.quote.pays.amount, reason, key=ctx.idempotency_key)


TOOLS: list[Tool] = [
    lookup_order,
    search_orders,
    lookup_customer,
    change_address,
    create_ticket,
    add_internal_note,
    email_customer,
    create_refund,
    hand_over,
]
