from decimal import Decimal

import pydantic
import pytest

from toolrail import Money, Quote


@pytest.mark.parametrize(
    ("amount", "currency", "printed"),
    [
        (89.9, "EUR", "89.90 EUR"),
        ("89.900", "eur", "89.90 EUR"),
        (Decimal("1E+3"), "JPY", "1000 JPY"),
        ("1.25", "KWD", "1.250 KWD"),
        (-0.0, "USD", "0.00 USD"),
        (10**28 + 1, "USD", f"{10**28 + 1}.00 USD"),
    ],
)
def test_money_prints_with_its_currencys_decimals_and_is_read_back(amount, currency, printed):
    money = Money(amount, currency)
    assert str(money) == printed
    assert {Money.parse(printed)} == {money}


@pytest.mark.parametrize(
    ("amount", "currency", "cause"),
    [
        (0.1 + 0.2, "EUR", "more decimals than EUR, which has 2"),
        ("1.5", "JPY", "more decimals than JPY"),
        (-1, "EUR", "below 0"),
        ("19,90", "EUR", "not an amount"),
        (float("nan"), "EUR", "not an amount"),
        (True, "EUR", "not an amount"),
        (5, "€", "not an ISO 4217 currency"),
        (5, "XXX", "not an ISO 4217 currency"),
    ],
)
def test_what_is_not_money_is_refused_with_the_cause(amount, currency, cause):
    with pytest.raises(ValueError, match=cause):
        Money(amount, currency)


@pytest.mark.parametrize("text", ["89.9 EUR", "EUR 89.90", "89.90", "89,90 EUR", "1e2 JPY", "89.90 eur"])
def test_only_the_printed_form_is_parsed(text):
    with pytest.raises(ValueError, match="Money"):
        Money.parse(text)


def test_money_is_added_and_ordered_within_one_currency_only():
    euro, dollar = Money(1, "EUR"), Money(1, "USD")
    assert Money(0.1, "EUR") + Money(0.2, "EUR") == Money("0.3", "EUR") <= euro != dollar
    for mixed in (lambda: euro + dollar, lambda: euro < dollar, lambda: euro >= dollar):
        with pytest.raises(ValueError, match="currencies differ"):
            mixed()


def test_money_and_quotes_are_fields_of_a_model():
    class Refund(pydantic.BaseModel):
        paid: Money
        fee: int | Money = 0
        quote: Quote | None = None

    refund = Refund(paid=Money(89.9, "EUR"), quote=Quote("Refund", pays=Money(5, "JPY")))
    assert refund.model_dump(mode="json")["paid"] == {"amount": "89.90", "currency": "EUR"}
    assert Refund.model_validate_json(refund.model_dump_json(), strict=True) == refund
    for mode in ("validation", "serialization"):
        assert Refund.model_json_schema(mode=mode)["properties"]["paid"]["required"] == ["amount", "currency"]
    with pytest.raises(pydantic.ValidationError, match="more decimals"):
        Refund(paid={"amount": "1.005", "currency": "EUR"})


@pytest.mark.parametrize(
    "given", [{"text": None}, {"text": "a", "pays": 5}, {"text": "a", "charges": "5 EUR"}]
)
def test_a_quote_checks_its_types(given):
    with pytest.raises(TypeError, match="Quote"):
        Quote(**given)
