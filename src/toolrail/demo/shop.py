"""The shop's own database: the part that your order system and payment provider replace."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from decimal import Decimal
from pathlib import Path

from toolrail import ToolError

from .models import Category, Customer, Note, Order, OrderStatus, Priority, Refund, Ticket

_ORDERS = """
    SELECT *, (SELECT coalesce(sum(cents), 0) FROM refunds WHERE order_id = orders.id) AS refunded_cents
    FROM orders WHERE customer = ?
"""


class Shop:
    """Every change that adds something takes a `key`, and is made once however often that key comes."""

    def __init__(self, folder: Path) -> None:
        self.path = folder.resolve() / "shop.db"
        self.outbox = self.path.with_name("outbox")

    def customer(self, id: str | None) -> Customer:
        with self._transaction() as db:
            row = db.execute("SELECT * FROM customers WHERE id = upper(trim(?))", [id]).fetchone()
        if row is None:
            raise ToolError("No customer is signed in. Ask them to sign in; nothing else will work.")
        return Customer(**row)

    def move(self, customer: Customer, address: str) -> Customer:
        with self._transaction() as db:
            db.execute("UPDATE customers SET address = ? WHERE id = ?", [address, customer.id])
        return self.customer(customer.id)

    def order(self, customer: Customer, id: str) -> Order:
        with self._transaction() as db:
            return _own_order(db, customer, id)

    def orders(self, customer: Customer, item: str, status: OrderStatus | None) -> list[Order]:
        query = f"{_ORDERS} AND instr(lower(item), lower(?)) AND status = coalesce(?, status)"
        with self._transaction() as db:
            rows = db.execute(f"{query} ORDER BY placed_on DESC LIMIT 10", [customer.id, item, status])
            return [_order(row) for row in rows]

    def open_ticket(
        self,
        customer: Customer,
        category: Category,
        priority: Priority,
        summary: str,
        order_id: str | None,
        *,
        key: str,
    ) -> Ticket:
        with self._transaction() as db:
            if order_id:
                _own_order(db, customer, order_id)
            db.execute(
                "INSERT INTO tickets VALUES (NULL, ?, ?, ?, ?, ?, ?, 'open') ON CONFLICT (key) DO NOTHING",
                [key, customer.id, order_id, category, priority, summary],
            )
            row = db.execute("SELECT * FROM tickets WHERE key = ?", [key]).fetchone()
        return Ticket(id=f"TKT-{row['number']}", **row)

    def add_note(self, customer: Customer, ticket_id: str, text: str, *, key: str) -> Note:
        ticket = int(ticket_id.removeprefix("TKT-"))
        with self._transaction() as db:
            own = db.execute("SELECT 1 FROM tickets WHERE number = ? AND customer = ?", [ticket, customer.id])
            if own.fetchone() is None:
                raise ToolError(f"This customer has no ticket {ticket_id}. Use create_ticket to open one.")
            db.execute(
                "INSERT INTO notes VALUES (NULL, ?, ?, ?) ON CONFLICT (key) DO NOTHING", [key, ticket, text]
            )
            row = db.execute("SELECT number FROM notes WHERE key = ?", [key]).fetchone()
        return Note(ticket_id=ticket_id, number=row["number"])

    def refund(self, customer: Customer, order_id: str, amount: Decimal, reason: str, *, key: str) -> Refund:
        find = "SELECT * FROM refunds WHERE key = ?"
        with self._transaction() as db:  # one transaction, so two refunds cannot both pass the check
            if db.execute(find, [key]).fetchone() is None:
                order = _own_order(db, customer, order_id)
                if amount > (left := order.paid - order.refunded):
                    raise ToolError(f"At most {left} EUR of {order_id} can still be refunded, not {amount}.")
                row = [key, order_id, int(amount * 100), reason]
                db.execute("INSERT INTO refunds VALUES (NULL, ?, ?, ?, ?)", row)
            made = db.execute(find, [key]).fetchone()
        return Refund(id=f"REF-{made['number']}", order_id=made["order_id"], amount=_euros(made["cents"]))

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(self.path)) as db, db:
            db.row_factory = sqlite3.Row
            if db.execute("PRAGMA user_version").fetchone()[0] == 0:
                db.executescript(Path(__file__).with_name("seed.sql").read_text(encoding="utf-8"))
            db.execute("BEGIN IMMEDIATE")
            yield db


def _own_order(db: sqlite3.Connection, customer: Customer, id: str) -> Order:
    row = db.execute(f"{_ORDERS} AND id = ?", [customer.id, id]).fetchone()
    if row is None:  # someone else's order gets the same words, so that they give nothing away
        raise ToolError(f"This customer has no order {id}. Check the number, or use search_orders.")
    return _order(row)


def _order(row: sqlite3.Row) -> Order:
    return Order(**row, paid=_euros(row["cents"]), refunded=_euros(row["refunded_cents"]))


def _euros(cents: int) -> Decimal:
    return Decimal(cents).scaleb(-2)
