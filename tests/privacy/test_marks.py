import enum
import json
from dataclasses import dataclass
from datetime import date
from typing import Annotated

import pytest
from pydantic import BaseModel, Field, PlainSerializer, TypeAdapter, create_model
from typing_extensions import TypedDict

from toolrail.privacy import Personal, Redactor
from toolrail.privacy.marks import collect_marked
from toolrail.privacy.vault import Vault

pytestmark = pytest.mark.filterwarnings("error")

Name = Annotated[str, Personal("name")]


class Address(BaseModel):
    street: str
    number: int
    state: str


class Contact(TypedDict):
    name: Name


class Place(TypedDict):
    city: str


@dataclass
class Guest:
    name: Name


class Title(enum.Enum):
    DOCTOR = "Doctor"


HOME = Address(street="Lindenweg", number=5, state="CA")


def redact(annotation, value):
    vault = Vault(Redactor(), "salt")
    with collect_marked() as marked:
        plain = TypeAdapter(annotation).dump_python(value, mode="json", by_alias=True)
    return vault.redact(plain, marked), vault


@pytest.mark.parametrize(
    ("annotation", "value", "expected"),
    [
        (Name, "Erika", ["Erika"]),
        (Name | None, None, []),
        (Name | int, 7, []),
        (Annotated[str | None, Personal()], "Erika", ["Erika"]),
        (Annotated[str, Personal()], "", []),
        (list[Name], ["Erika", "Bo"], ["Erika", "Bo"]),
        (Annotated[list[str], Personal()], ["Erika", "Bo"], ["Erika", "Bo"]),
        (Annotated[Address, Personal()], HOME, ["Lindenweg", "5", "CA"]),
        (Annotated[date, Personal()], date(1990, 1, 2), ["1990-01-02"]),
        (Annotated[str, PlainSerializer(str.upper), Personal()], "Erika", ["ERIKA"]),
        (Contact, {"name": "Erika"}, ["Erika"]),
        (Guest, Guest("Erika"), ["Erika"]),
    ],
)
def test_marked_values_are_redacted(annotation, value, expected):
    redacted, vault = redact(annotation, value)
    assert [entry.value for entry in vault.unsaved] == expected
    assert not any(json.dumps(value) in json.dumps(redacted) for value in expected)


@pytest.mark.parametrize("mode", ["validation", "serialization"])
@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Annotated[str, Field(max_length=9)], "Erika"),
        (date | None, date(1990, 1, 2)),
        (Address, HOME),
        (list[Address], [HOME]),
        (Place, {"city": "Bonn"}),
        (Title, Title.DOCTOR),
        (Annotated[int, PlainSerializer(str, return_type=str)], 5),
    ],
)
def test_output_and_schema_are_unchanged(annotation, value, mode):
    plain = create_model("Model", field=(annotation, ...))
    marked = create_model("Model", field=(Annotated[annotation, Personal()], ...))
    assert marked.model_json_schema(mode=mode) == plain.model_json_schema(mode=mode)
    assert marked(field=value).model_dump() == plain(field=value).model_dump()
    assert marked(field=value).model_dump_json() == plain(field=value).model_dump_json()


@pytest.mark.parametrize(
    ("annotation", "home", "shop"),
    [
        (Address, HOME, Address(street="Markt", number=9, state="NY")),
        (Place, {"city": "Bonn"}, {"city": "Ulm"}),
    ],
)
def test_a_mark_does_not_spread_to_other_uses_of_the_type(annotation, home, shop):
    model = create_model("Model", home=(Annotated[annotation, Personal()], ...), shop=(annotation, ...))
    value = model(home=home, shop=shop)
    redacted, _ = redact(model, value)
    assert redacted["shop"] == value.model_dump()["shop"]
    assert all(item.startswith("[PERSONAL_") for item in redacted["home"].values())


def test_short_values_are_masked_in_their_field_only():
    class Order(BaseModel):
        address: Annotated[Address, Personal("address")]
        quantity: int = 5
        origin: str = "CA"
        note: str = "5 boxes from CA to Lindenweg"

    redacted, vault = redact(Order, Order(address=HOME))
    street = redacted["address"]["street"]
    assert vault.restore(redacted.pop("address")) == {"street": "Lindenweg", "number": "5", "state": "CA"}
    assert redacted == {"quantity": 5, "origin": "CA", "note": f"5 boxes from CA to {street}"}


def test_an_alias_does_not_hide_a_mark():
    class User(BaseModel):
        first_name: Name = Field(serialization_alias="firstName")

    redacted, vault = redact(User, User(first_name="Bo"))
    assert redacted == {"firstName": vault.unsaved[0].placeholder}


def test_a_marked_email_keeps_its_one_placeholder():
    redacted, _ = redact(Annotated[str, Personal()], "erika@example.org")
    assert redacted == Vault(Redactor(), "salt").redact("erika@example.org")
