"""What goes into the tools and what comes out. Claude reads these types, and toolrail enforces them."""

from datetime import date
from decimal import Decimal
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, Field

from toolrail.privacy import Personal


def _tidy_id(text: str) -> str:
    return text.strip().upper()


def _one_line(text: str) -> str:
    return " ".join(text.split())


OrderId = Annotated[str, Field(pattern=r"^ORD-[0-9]{6}$"), BeforeValidator(_tidy_id)]
CustomerId = Annotated[str, Field(pattern=r"^CUST-[0-9]{5}$"), BeforeValidator(_tidy_id)]
TicketId = Annotated[str, Field(pattern=r"^TKT-[0-9]{4,9}$"), BeforeValidator(_tidy_id)]
Line = Annotated[str, Field(min_length=1, max_length=280), BeforeValidator(_one_line)]
Subject = Annotated[str, Field(min_length=1, max_length=120), BeforeValidator(_one_line)]
Address = Annotated[str, Field(min_length=8, max_length=200), BeforeValidator(_one_line), Personal("address")]
Text = Annotated[str, Field(min_length=1, max_length=4000)]

OrderStatus = Literal["paid", "shipped", "delivered", "cancelled"]
Category = Literal["damaged_item", "wrong_item", "delivery", "billing", "other"]
Priority = Literal["low", "normal", "high", "urgent"]


class Order(BaseModel):
    id: str
    status: OrderStatus
    item: str
    placed_on: date
    paid: Decimal
    refunded: Decimal
    tracking: str | None


class Customer(BaseModel):
    id: str
    name: Annotated[str, Personal("name")]
    email: str
    address: Annotated[str, Personal("address")]


class Ticket(BaseModel):
    id: str
    status: Literal["open", "resolved"]
    category: Category
    priority: Priority


class Note(BaseModel):
    ticket_id: str
    number: int


class Email(BaseModel):
    to: str
    subject: str


class Refund(BaseModel):
    id: str
    order_id: str
    amount: Decimal
