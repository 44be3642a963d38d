import pytest

from toolrail import Money
from toolrail.money import DECIMALS
from toolrail.rules.replies import misstates


@pytest.mark.parametrize(
    ("text", "moved", "is_false"),
    [
        ("You were charged **$600**.", "1200 USD", True),
        ("You were charged **$1,200.00**, at $600 each.", "1200 USD", False),
        ("Wir haben 1.249,90 € erstattet.", "1249.90 EUR", False),
        ("Wir haben 249,90 € erstattet.", "1249.90 EUR", True),
        ("1万2000円を返金しました。", "12000 JPY", False),
        ("We refunded 1.250 KWD.", "1.25 KWD", False),
        ("We refunded $100.", "100 EUR", True),
        ("We refunded 100 US dollars.", "100 USD", False),
        ("Order 1042 is refunded, and you have it in 5 days.", "20 EUR", False),
        ("You have the €50 in 5 days.", "5 EUR", True),
        ("On May 20 - $100.", "20 USD", True),
        ("We refunded 89.90, and keep the fee of €5.", "89.90 EUR", False),
        ("In all you get €70 back.", "40 EUR, 30 EUR, 5 EUR", False),
        ("On balance you get €65 back.", "40 EUR, 30 EUR, 5 EUR", False),
        ("In all you get €80 back.", "40 EUR, 30 EUR, 5 EUR", True),
        ("In all you get €70 back.", "40 EUR, 30 USD", True),
        ("€40 went to your card, and €9.90 to your voucher.", "49.90 EUR", False),
        ("€40 went to your card, and €9 to your voucher.", "49.90 EUR", True),
        ("That costs you €0.", "40 EUR", True),
        ("A second bag would be $50.", "0 USD", False),
    ],
)
def test_a_reply_misstates_if_it_names_amounts_and_none_that_moved(text, moved, is_false):
    assert misstates(text, [Money(*it.split()) for it in moved.split(", ")]) == is_false


@pytest.mark.parametrize("form", ["{} 5", "{}5", "5 {}", "5{}"])
def test_every_currencys_code_is_read(form):
    for code in DECIMALS:
        text = f"We paid {form.format(code)}."
        assert not misstates(text, [Money(5, code)]) and misstates(text, [Money(6, code)]), text
