"""The built-in check on replies: after a payment, a text that names amounts must name one that moved."""

from collections.abc import Sequence
from decimal import Decimal

from toolrail.core.values import total
from toolrail.money import Money
from toolrail.rules.reading import Written, numbers_in

_MOST_COMBINED = 8  # payments. More have so many sums that a wrong figure would be among them.


def names_money(text: str) -> bool:
    return any(number.currencies for number in numbers_in(text))


def misstates(text: str, moved: Sequence[Money]) -> bool:
    """Whether a reply names amounts, and none of them is true of the payments that it follows.

    One true amount is enough, since an honest reply also names prices, fees and balances. So are
    amounts that together make a true one, as when a payment was split between two cards.
    """
    numbers = numbers_in(text)
    currencies = {money.currency for money in moved if money.amount}
    if not currencies or not names_money(text):
        return False
    for currency in currencies:
        true = _true_amounts([money.amount for money in moved if money.currency == currency and money.amount])
        named = {value for it in numbers if _may_be_in(currency, it) for value in it.readings.values()}
        parts = [value for it in numbers if currency in it.currencies and (value := it.value())]
        if named & true or (parts and total(parts) in true):
            return False
    return True


def _true_amounts(payments: list[Decimal]) -> set[Decimal]:
    """Each payment, the sum of those that went one way, and the net of both ways, whichever went which."""
    whole = total(payments)
    if len(payments) > _MOST_COMBINED:
        return {*payments, whole}
    sums: set[Decimal] = set()
    for payment in payments:
        sums |= {payment, *(payment + it for it in sums)}
    return sums | {abs(whole - 2 * it) for it in sums}


def _may_be_in(currency: str, number: Written) -> bool:
    """A bare 89.90 is taken for money, but not the 5 of "5 days"."""
    if number.currencies:
        return currency in number.currencies
    return any(value.as_tuple().exponent != 0 for value in number.readings.values())
