import re

import pytest
from pydantic import BaseModel

from tests.rules.desk import lookup, pay
from toolrail import Agent, Money, SetupError, tool
from toolrail.rules import After, Check, From, Once, Signoff, Total, Untainted


class Item(BaseModel):
    price: float
    gift: bool


@tool(effect="write")
def buy(items: list[Item], stock: dict[str, Item]) -> None:
    """Buys."""


def on(tool, *rules):
    return Agent("shop", tools=[lookup, tool.replace(rules=rules)])


@tool(effect="write")
def send(amount: int, currency: str) -> str:
    """Sends money."""
    return "sent"


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: on(pay, After("lokup")), "Rule After(lokup) of pay: "),
        (lambda: on(pay, After("pay")), "could never run"),
        (lambda: on(pay, After("lookup", same="euros")), 'The input of lookup has no field "euros"'),
        (lambda: on(pay, Once("ordr")), 'no field "ordr"'),
        (lambda: on(pay, From("iban", "lookup.ibn")), 'The result of lookup has no field "ibn"'),
        (lambda: on(pay, From("iban", "lookup.iban.bank")), 'no field "bank"'),
        (lambda: on(pay, From("iban", "users")), "users"),
        (lambda: on(pay, Total("euros", at_most=1, per="customer")), 'no field "customer"'),
        (lambda: on(buy, Total("items.cost", at_most=1)), 'no field "cost"'),
        (lambda: on(buy, Total("items", at_most=1)), "items is no number"),
        (lambda: on(buy, Total("items.gift", at_most=1)), "items.gift is no number"),
        (lambda: on(pay, lambda ctx, arguments: True), "Wrap a function in Check"),
        (lambda: on(pay, Once("order", name="x"), Untainted(name="x")), "Two rules of pay have the name 'x'"),
        (lambda: Agent("shop", tools=[lookup], rules=[Once("order")]), "no tool with a side effect"),
        (lambda: Agent("shop", tools=[pay], rules=Untainted()), "a list of rules"),
        (lambda: on(send, Total("amount", at_most=500)), 'bound that: Total(at_most=Money(500, "EUR"))'),
        (lambda: Total(at_most=100), "must be Money"),
        (lambda: Total("euros", at_most=Money(1, "EUR")), "Leave the argument 'euros' out"),
        (lambda: Signoff(2, by=["lea", "LEA "]), "2 must approve, but by names only 1"),
        (lambda: After(lookup), "the name of the tool"),
        (lambda: After("lookup", within="soon"), '"30 days"'),
        (lambda: From("iban"), "at least one source"),
        (lambda: Once(), "at least one argument"),
        (lambda: Once("order", window=-1), '"30 days"'),
        (lambda: Total("euros", at_most=-1), "at_most"),
        (lambda: Total("euros", at_most=float("nan")), "at_most"),
        (lambda: Total("euros", at_most=1, window="1 month"), '"30 days"'),
        (lambda: Untainted(otherwise="deny"), '"refuse", "approval", "confirm" or "log"'),
        (lambda: Untainted(mesage="No."), "message"),
        (lambda: Check(lambda arguments: True), "(ctx, arguments)"),
    ],
)
def test_a_rule_that_cannot_work_is_refused_when_it_or_its_agent_is_made(make, words):
    with pytest.raises(SetupError, match=re.escape(words)):
        make()


def test_paths_lead_through_lists_indexes_and_maps():
    paths = ("items.price", "items.0.price", "stock.2026.price")
    assert on(buy, *(Total(path, at_most=1) for path in paths)).name == "shop"
