"""Redaction never changes a value."""

from decimal import Decimal
from typing import Annotated

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from pydantic import Field

from toolrail import tool
from toolrail.core.vocabulary import Secret
from toolrail.privacy import Redactor
from toolrail.privacy.codes import REMOVED
from toolrail.privacy.marks import Marked
from toolrail.privacy.restoring import restored
from toolrail.privacy.vault import Vault
from toolrail.tools import InvalidArguments

SPELLINGS = [
    *["125000", "1250.00", "12.5000", "125 000", "125-000", "0125000", "+125000"],
    *[
        "030 1234567",
        "+49 30 1234567",
        "0049301234567",
        "(030) 123 45 67",
        "0301234567",
        "０３０ １２３４５６７",
    ],
    *["kim@example.org", "Kim@Example.org", "kim%40example.org", "kim＠example.org", r"k\u0069m@example.org"],
    *["4111 1111 1111 1111", "4111-1111-1111-1111", "4111111111111111"],
    *["DE89 3704 0044 0532 0130 00", "de89370400440532013000"],
    *["Erika Muster", "ERIKA  MUSTER", "erika\nmuster", "M-ab12", "M-AB12"],
]
AROUND = ["phone ", "call me on ", "total ", " EUR", "card ", "tel:", "%20", r"\n", *' \n,.-/()[]"=x']
TEXTS = st.lists(st.sampled_from(SPELLINGS) | st.sampled_from(AROUND), max_size=6).map("".join)
KEYS = st.sampled_from(["phone", "message", "card", "order_id", "total"]) | TEXTS
VALUES = st.recursive(
    TEXTS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3), max_leaves=6
)


def new_vault():
    return Vault(Redactor(patterns={"member": r"M-\w\w12"}), "salt")


@settings(max_examples=200)
@given(values=st.lists(VALUES, max_size=4))
def test_restoring_gives_back_exactly_what_was_written_wherever_it_stood(values):
    vault = new_vault()
    vault.redact({"phone": "125000", "name": "Erika Muster"}, [Marked("name", "Erika Muster", "name")])
    redacted = [vault.redact(value) for value in values]
    assume(REMOVED not in str(redacted))  # a card's security code is the one thing that never comes back
    restarted = new_vault()
    restarted.load(reversed(vault.unsaved))
    assert vault.restore(redacted) == restarted.restore(redacted) == values


@pytest.mark.parametrize("text", ["total 1250.00 EUR", "on 12.05.00", "from 1.25.0.0"])
def test_an_amount_with_the_digits_of_a_known_number_is_left_alone(text):
    vault = new_vault()
    vault.redact({"phone": ["125000", "120500"]})
    assert vault.redact(text) == text


def test_placeholders_that_the_first_release_stored_still_restore():
    stored = [
        Secret("[EMAIL_y77c1cse]", "email", "Kim@Example.org"),
        Secret("[PHONE_a8uhvyon]", "phone", "030 1234567"),
    ]
    vault, old = new_vault(), [entry.placeholder for entry in stored]
    vault.load(stored)
    assert vault.redact(["Kim@Example.org", "030 1234567"]) == old
    others = vault.redact(["kim@example.org", "+49301234567"])
    assert vault.restore(old + others) == [
        "Kim@Example.org",
        "030 1234567",
        "kim@example.org",
        "+49301234567",
    ]


def received(annotation, written):
    """What a tool gets for a masked value, beside a phone number that it takes as it is."""

    def act(value: annotation, phone: str) -> None:
        """Acts."""

    vault = new_vault()
    masked = vault.redact({"value": written, "phone": "415 555 2671"}, [Marked("phone", written, "value")])
    values = restored(vault, masked, tool(effect="read")(act).validate).values
    assert len(vault.unsaved) == 2 and values["phone"] == "415 555 2671"
    return values["value"]


@pytest.mark.parametrize(
    ("annotation", "written", "expected"),
    [
        (int, "10442871", 10442871),
        (int | None, "10 442 871", 10442871),
        (int | str, "10442871", "10442871"),
        (float, "1250.10", 1250.1),
        (Decimal, "1250.10", Decimal("1250.10")),
        (Annotated[str, Field(pattern=r"^\+\d+$")], "030 1234567", "+49301234567"),
        (Annotated[str, Field(pattern=r"^\+\d+$")], "%2B14155552671", "+14155552671"),
    ],
)
def test_a_tool_gets_the_value_in_a_type_that_it_accepts(annotation, written, expected):
    value = received(annotation, written)
    assert (value, type(value)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("annotation", "written"),
    [
        (int, "0301234567"),
        (int, "1250.50"),
        (float, "0.12345678901234567891"),
        (Annotated[str, Field(pattern=r"^\d+$")], "1250.00"),
    ],
)
def test_a_form_that_would_be_another_value_is_not_tried(annotation, written):
    with pytest.raises(InvalidArguments, match="`value`"):
        received(annotation, written)
