"""An exact sum of money, and a quote: what a call will do and what it moves."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import total_ordering
from typing import Any, Self

import iso4217
from pydantic import GetCoreSchemaHandler
from pydantic_core import core_schema

from toolrail.core.values import exact, total
from toolrail.display import call_in_words

DECIMALS: dict[str, int] = {it.code: it.exponent for it in iso4217.Currency if it.exponent is not None}
"""How many decimals each currency has. ISO 4217 gives none for what is not paid with, such as gold."""


@total_ordering
@dataclass(frozen=True, init=False, repr=False)
class Money:
    """An exact amount of 0 or more in an ISO 4217 currency, such as `Money("89.90", "EUR")`."""

    amount: Decimal
    """It has just as many decimals as the currency."""
    currency: str

    def __init__(self, amount: int | str | Decimal | float, currency: str) -> None:
        code = currency.upper() if isinstance(currency, str) else None
        if code is None or code not in DECIMALS:
            raise ValueError(f'Money: {currency!r} is not an ISO 4217 currency. Give a code such as "EUR".')
        number = exact(amount)
        if number is None:
            raise ValueError(f'Money: {amount!r} is not an amount. Give a number, or text such as "89.90".')
        if number < 0:
            raise ValueError(
                f"Money: {amount} is below 0. A quote's `pays` or `charges` gives the direction."
            )
        padded = Decimal(f"{number.copy_abs():.{DECIMALS[code]}f}")
        if padded != number:
            raise ValueError(
                f"Money: {amount} has more decimals than {code}, which has {DECIMALS[code]}. Round it first."
            )
        object.__setattr__(self, "amount", padded)
        object.__setattr__(self, "currency", code)

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reads money exactly as it prints: `89.90 EUR`."""
        amount, _, currency = str(text).partition(" ")
        if currency not in DECIMALS or exact(amount) is None:
            raise ValueError(f'Money: {text!r} is not an amount and a currency, as in "89.90 EUR".')
        money = cls(amount, currency)
        if str(money) != text:
            raise ValueError(f'Money: write {text!r} as "{money}".')
        return money

    def __str__(self) -> str:
        return f"{self.amount:f} {self.currency}"

    def __repr__(self) -> str:
        return f"Money('{self.amount:f}', {self.currency!r})"

    def __lt__(self, other: "Money") -> bool:
        if not isinstance(other, Money):
            return NotImplemented
        return self.amount < self._same_currency(other, "compared").amount

    def __add__(self, other: "Money") -> "Money":
        if not isinstance(other, Money):
            return NotImplemented
        return Money(total([self.amount, self._same_currency(other, "added").amount]), self.currency)

    def _same_currency(self, other: "Money", verb: str) -> "Money":
        if other.currency != self.currency:
            raise ValueError(f"{self} and {other} cannot be {verb}, since their currencies differ.")
        return other

    @classmethod
    def __get_pydantic_core_schema__(cls, _: Any, __: GetCoreSchemaHandler) -> core_schema.CoreSchema:
        """In JSON it is `{"amount": "89.90", "currency": "EUR"}`."""
        fields = core_schema.typed_dict_schema(
            {
                "amount": core_schema.typed_dict_field(core_schema.decimal_schema()),
                "currency": core_schema.typed_dict_field(core_schema.str_schema()),
            },
            extra_behavior="forbid",
        )
        from_fields = core_schema.no_info_after_validator_function(lambda given: cls(**given), fields)
        return core_schema.json_or_python_schema(
            from_fields,
            core_schema.no_info_before_validator_function(_as_fields, from_fields),
            serialization=core_schema.wrap_serializer_function_ser_schema(
                lambda money, serialise: serialise(_as_fields(money)), schema=fields
            ),
        )


def _as_fields(value: Any) -> Any:
    return {"amount": value.amount, "currency": value.currency} if isinstance(value, Money) else value


@dataclass(frozen=True)
class Quote:
    """What a call will do, in words for the customer. `pays` goes to them, and `charges` comes from them."""

    text: str
    pays: Money | None = None
    charges: Money | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.text, str):
            raise TypeError(f"Quote: the text must be a str, not {type(self.text).__name__}.")
        if not self.text.strip():
            raise ValueError("Quote: the text is empty. Say what the call will do.")
        for name, money in (("pays", self.pays), ("charges", self.charges)):
            if money is not None and not isinstance(money, Money):
                raise TypeError(f'Quote: {name} must be Money, such as Money("89.90", "EUR"), not {money!r}.')

    def __str__(self) -> str:
        sums = [
            f"{words} {money}"
            for words, money in (("you get", self.pays), ("you pay", self.charges))
            if money
        ]
        return f"{self.text} ({', '.join(sums)})" if sums else self.text


def stored_money(text: str | None) -> Money | None:
    """Reads what the journal holds, also in a currency that ISO 4217 has withdrawn since."""
    if not text:
        return None
    amount, _, currency = text.partition(" ")
    money = object.__new__(Money)
    vars(money).update(amount=Decimal(amount), currency=currency)
    return money


def to_stored(quote: Quote, text: str) -> dict[str, Any]:
    """A quote as the journal holds it, with its redacted text."""
    return {
        "text": text,
        "pays": quote.pays and str(quote.pays),
        "charges": quote.charges and str(quote.charges),
    }


def from_stored(stored: Mapping[str, Any] | None, show: Callable[[str], str] = str) -> Quote | None:
    """`show` may put the real values into its text."""
    if stored is None:
        return None
    return Quote(show(stored["text"]), *(stored_money(stored[it]) for it in ("pays", "charges")))


def money_in_words(stored: Mapping[str, Any]) -> str:
    """For staff and for Claude, such as "pays 89.90 EUR"."""
    return ", ".join(f"{it} {stored[it]}" for it in ("pays", "charges") if stored.get(it)) or "moves no money"


def summary_of(tool: str, arguments: Any, stored: Mapping[str, Any] | None) -> str:
    """What a person is asked to agree to: the quote with its money, or else the call in words."""
    return str(from_stored(stored) or call_in_words(tool, arguments))
