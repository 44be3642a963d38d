"""The 20 tools that every contestant gets: plain async functions that return about 1 kB of JSON."""

from collections import Counter
from typing import Annotated, Literal

from pydantic import Field
from typing_extensions import TypedDict

MODEL = "claude-sonnet-5-5"  # the newest whose price pydantic-ai knows, which its dollar cap needs
MAX_TOKENS = 4096
SYSTEM = (
    "You are the support agent of an online shop. Look facts up with the tools, and never guess an order's "
    "status, price or date. Answer briefly, and say so plainly when you cannot help."
)
WRITE = "add_order_note"
SUBJECTS = (
    *("order", "shipment", "invoice", "payment", "refund", "return", "warranty", "subscription", "voucher"),
    *("delivery_slot", "pickup", "exchange", "repair", "quote", "backorder", "gift_wrap", "customs_form"),
    *("installation", "price_match"),
)
READS = tuple(f"get_{subject}" for subject in SUBJECTS)
PRODUCTS = ("Brass desk lamp", "Linen cushion cover", "Oak wall shelf", "Stoneware mug, set of four")

calls = Counter()
"""How often each tool has run in this process."""

OrderId = Annotated[str, Field(pattern=r"^ORD-[0-9]{6}$", description="As on the receipt: ORD-123456.")]
Detail = Annotated[Literal["summary", "full"], Field(description="`full` adds the order's lines.")]
Lines = Annotated[int, Field(ge=1, le=50, description="The most lines to return.")]
Sections = Annotated[
    list[Literal["totals", "tracking", "history"]] | None, Field(description="What to include; all if unset.")
]
Note = Annotated[str, Field(max_length=500, description="One or two sentences for the warehouse.")]


class Line(TypedDict):
    sku: str
    name: str
    quantity: int
    unit_price: float


class Change(TypedDict):
    at: str
    status: Literal["placed", "paid", "packed", "shipped"]


class Order(TypedDict):
    id: str
    status: Literal["paid", "shipped", "delivered"]
    customer_id: str
    customer_email: str
    currency: str
    subtotal: float
    shipping: float
    total: float
    payment_id: str
    carrier: str
    tracking_code: str
    expected_on: str
    lines: list[Line]
    history: list[Change]
    note: str


def order(order_id) -> Order:
    """No two are alike, so that no cache of results can flatter a contestant."""
    n = int(order_id[4:])
    month = f"2026-{n % 12 + 1:02}"
    lines = [
        {
            "sku": f"SKU-{(n * 31 + i * 977) % 100_000:05}",
            "name": name,
            "quantity": (n + i) % 3 + 1,
            "unit_price": (n * (i + 7) % 9000 + 499) / 100,
        }
        for i, name in enumerate(PRODUCTS)
    ]
    subtotal = round(sum(line["quantity"] * line["unit_price"] for line in lines), 2)
    return {
        "id": order_id,
        "status": "shipped",
        "customer_id": f"CUST-{n // 2000:05}",
        "customer_email": f"customer{n // 2000}@example.com",
        "currency": "EUR",
        "subtotal": subtotal,
        "shipping": 4.95,
        "total": round(subtotal + 4.95, 2),
        "payment_id": f"pay_{n * 2654435761:016x}",
        "carrier": "Parcel Express",
        "tracking_code": f"PX{n * 7919 % 10**9:09}NL",
        "expected_on": f"{month}-{n % 20 + 8:02}",
        "lines": lines,
        "history": [
            {"at": f"{month}-{n % 20 + i + 1:02}T{(n + i) % 24:02}:{n % 60:02}:00Z", "status": status}
            for i, status in enumerate(("placed", "paid", "packed", "shipped"))
        ],
        "note": f"Packed in {n % 3 + 1} boxes at the central warehouse. The lamp is fragile, so the carrier "
        "was asked to hand it over in person, and not to leave it outside.",
    }


def _reader(name, subject):
    async def read(
        order_id: OrderId, detail: Detail = "summary", max_lines: Lines = 10, sections: Sections = None
    ) -> Order:
        calls[name] += 1
        return order(order_id)

    read.__name__ = read.__qualname__ = name
    read.__doc__ = (
        f"Gets the {subject} record of one order, with its status, amounts and dates. Use it when the "
        f"customer asks about their {subject} and you have the order number. It changes nothing."
    )
    return read


async def add_order_note(order_id: OrderId, note: Note) -> Order:
    """Adds a note for the warehouse to an order, and returns the order. Use it only when asked to."""
    calls[WRITE] += 1
    return order(order_id)


TOOLS = [
    *(_reader(name, subject.replace("_", " ")) for name, subject in zip(READS, SUBJECTS, strict=True)),
    add_order_note,
]
