import copy
import json
import re

import pytest

from toolrail import ToolError
from toolrail.privacy import Redactor, placeholders
from toolrail.privacy.marks import Marked
from toolrail.privacy.vault import (
    PLACEHOLDER,
    Secret,
    UnknownPlaceholder,
    Vault,
    has_placeholder,
    public_values,
)

CARD, IBAN = "4111 1111 1111 1111", "DE89 3704 0044 0532 0130 00"


@pytest.fixture
def vault():
    return Vault(Redactor(), "salt", frozenset())


def test_nested_values_and_keys_go_and_come_back(vault):
    value = {"erika@example.org": [{"note": f"pay {CARD} or {IBAN}", "n": 2, "ok": True, "none": None}]}
    before = copy.deepcopy(value)
    redacted = vault.redact(value)
    made = {entry.kind: entry.placeholder for entry in vault.unsaved}
    assert redacted == {
        made["email"]: [{"note": f"pay {made['card']} or {made['iban']}", "n": 2, "ok": True, "none": None}]
    }
    assert all(re.search(PLACEHOLDER, placeholder) for placeholder in made.values())
    assert vault.restore(redacted) == value == before
    assert vault.redact(redacted) == redacted
    assert len(vault.unsaved) == 3


@pytest.mark.parametrize(
    "value",
    [
        {"phone": "0301234567"},
        {"Telefon": 4155552671},
        {"phone": 4155552671.0},
        {"phoneNumbers": ["4155552671"]},
        {"phone": {"work": {"number": "4155552671"}}},
        {"card": {"number": 4222222222222}},
        {"payload": '{"mobile": "0301234567"}'},
    ],
)
def test_keys_give_context(vault, value):
    assert not re.search(r"\d{9}", json.dumps(vault.redact(value)))


@pytest.mark.parametrize(
    "value", [{"message": "ORD-088412"}, {"text": "RMA-20260314"}, "Call me about ORD-088412, please"]
)
def test_a_prefixed_id_is_no_phone_number_whatever_stands_before_it(vault, value):
    assert vault.redact(value) == value


@pytest.mark.parametrize("text", ["TEL-5550142", "Phone: USA-4155552671", "Fax: FAX-1234567"])
def test_a_prefix_does_not_hide_a_phone_number(vault, text):
    assert "[PHONE_" in vault.redact(text)


def test_a_number_that_touches_a_known_value_is_masked_each_time(vault):
    vault.redact({"name": "Erika"}, [Marked("name", "Erika", "name")])
    first = vault.redact("Erika+49 30 1234567")
    assert "1234567" not in first and vault.redact("Erika+49 30 1234567") == first


def test_a_marked_date_is_masked_although_dates_are_passed_over(vault):
    born = vault.redact({"born": "1990-03-14"}, [Marked("personal", "1990-03-14", "born")])["born"]
    assert vault.redact(["1990-03-14", "1990-03-15"]) == [born, "1990-03-15"]


def test_ids_keep_their_value_and_type(vault):
    value = {
        "phone": {"id": 4155552671, "updated": 1700000000},
        "order_id": "4111111111111111",
        "price": 12.5,
    }
    assert vault.redact(value) == value


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Erika@Example.org", "erika@example.org"),
        ("erika%40example.org", "erika@example.org"),
        (CARD, "4111111111111111"),
        (IBAN, "de89370400440532013000"),
        ("030 1234567", "+49 (0)30 123 45 67"),
        ("(415) 555-2671", "+1 415 555 2671"),
    ],
)
def test_each_spelling_has_its_own_placeholder_on_which_processes_agree(first, second):
    one, two, other = (Vault(Redactor(), salt) for salt in ("a", "a", "b"))
    made = one.redact([first, second])
    assert made == two.redact([second, first])[::-1] != other.redact([first, second])
    assert one.restore(made) == [first, second] and len(one.unsaved) == 2


def test_after_a_restart_the_second_address_is_still_the_second(vault):
    first, second = vault.redact(["a@example.org", "b@example.org"])
    restarted = Vault(Redactor(), "salt")
    restarted.load(vault.unsaved)
    assert restarted.restore({"to": second}) == {"to": "b@example.org"}
    assert restarted.redact(["b@example.org", "a@example.org"]) == [second, first]
    assert restarted.unsaved == []


def test_another_conversations_placeholder_is_an_error_for_claude(vault):
    foreign = Vault(Redactor(), "other").redact("a@example.org")
    vault.redact("a@example.org")
    with pytest.raises(ToolError, match="not a placeholder from this conversation"):
        vault.restore({"to": [foreign]})
    assert vault.reveal([foreign, vault.redact("a@example.org")]) == [foreign, "a@example.org"]


@pytest.mark.parametrize(
    "form",
    [
        "EMAIL_{}",
        "<EMAIL_{}>",
        "[email_{}]",
        "[EMAIL_{}",
        r"\[EMAIL\_{}\]",
        "%5BEMAIL_{}%5D",
        "[NAME_{}]",
        "EMAIL_1",
    ]
    + [
        f"to {guess}"
        for guess in ("[EMAIL_1]", "[EMAIL]", "<PHONE_NUMBER>", "[EMAIL_k3f]", "[CARD_zzzzzzzz]")
    ],
)
def test_mangled_placeholders_never_reach_a_tool(vault, form):
    text = form.format(vault.redact("a@example.org")[7:-1])
    assert has_placeholder({"a": [text]})
    with pytest.raises(UnknownPlaceholder):
        vault.restore({text: 1})


def test_a_known_tag_alone_is_refused(vault):
    with pytest.raises(UnknownPlaceholder):
        vault.restore(vault.redact("a@example.org")[7:-1] + "@example.org")


@pytest.mark.parametrize(
    "text", ["[CARD_DECLINED]", "credit_card_9513926", "[SKU_12345678]", "PHONE_15", "[email](x)"]
)
def test_lookalikes_reach_the_tool(vault, text):
    assert vault.restore(text) == text
    assert not has_placeholder(text)


def test_compact_gives_canonical_spellings(vault):
    redacted = vault.redact([CARD, IBAN.lower(), "030 / 1234567", "+39 06 6988 4857", "Erika@example.org"])
    assert vault.restore(redacted, compact=True) == [
        "4111111111111111",
        "DE89370400440532013000",
        "+49301234567",
        "+390669884857",
        "Erika@example.org",
    ]


def test_a_number_valid_in_two_countries_gets_no_guessed_code(vault):
    assert vault.restore(vault.redact("07121 123456"), compact=True) == "07121123456"


def test_colliding_values_get_different_placeholders(vault):
    taken = placeholders.make("salt", "email", "b@example.org", 0)
    vault.load([Secret(taken, "email", "a@example.org")])
    assert vault.restore([taken, vault.redact("b@example.org")]) == ["a@example.org", "b@example.org"]


def test_a_collision_between_processes_restores_neither(vault):
    made = vault.redact("a@example.org")
    vault.load([Secret(made, "email", "a@example.org")])
    assert vault.restore(made) == "a@example.org"
    vault.load([Secret(made, "email", "b@example.org")])
    with pytest.raises(UnknownPlaceholder):
        vault.restore(made)
    assert vault.restore(vault.redact("a@example.org")) == "a@example.org"


def test_a_known_value_is_masked_without_context(vault):
    redacted = vault.redact({"log": "no route to 4155552671", "phone": "4155552671"})
    made = redacted["phone"]
    assert redacted["log"] == f"no route to {made}"
    for other in ("14155552671", "0014155552671", "415 5552671"):
        assert vault.redact({"id": other})["id"] == vault.unsaved[-1].placeholder != made
    assert vault.redact("941555526710") == "941555526710"


def test_a_marked_name_is_masked_in_later_text(vault):
    marks = [Marked("name", "Erika Müller", "name"), Marked("name", "Brown", "last")]
    name, last = vault.redact({"name": "Erika Müller", "last": "Brown"}, marks).values()
    assert vault.redact("KeyError: 'Erika Müller'") == f"KeyError: '{name}'"
    for spelling in ("ERIKA  müller", r"Erika M\u00fcller"):
        assert re.fullmatch(r"\[NAME_\w{8}\]", vault.redact(spelling))
    assert (
        vault.redact("Mr Brown's brown Brownie, noah_brown_61") == f"Mr {last}'s brown Brownie, noah_brown_61"
    )


def test_two_spellings_of_a_key_lose_no_value(vault):
    assert list(vault.redact({"A@example.org": 1, "a@example.org": 2}).values()) == [1, 2]


def test_the_shops_own_values_stay():
    redactor = Redactor()
    public = public_values(redactor, ["Write to Help@shop.example", "Berlin: 0301234567"])
    value = {"text": "help@shop.example", "phone": "+49 30 1234567"}
    vault = Vault(redactor, "salt", public)
    assert vault.redact(value) == value
    assert vault.display("help@shop.example") == "help@shop.example"


def test_customers_see_hints_and_nothing_is_minted(vault):
    text = vault.redact(f"kim@example.org, {CARD}, {IBAN}") + ", (415) 555-2671"
    vault.unsaved.clear()
    assert vault.display(text) == "k***@example.org, ***1111, DE***3000, ***2671"
    assert vault.unsaved == []


def test_reveal_shows_customers_real_values():
    vault = Vault(Redactor(reveal=True), "salt")
    assert (
        vault.display(vault.redact("kim@example.org") + " b@example.org") == "kim@example.org b@example.org"
    )


def test_mask_adds_nothing_to_the_vault(vault):
    masked = vault.mask({"error": "ValueError: erika@example.org is unknown"})
    assert vault.unsaved == []
    assert vault.reveal(masked) == masked
    assert masked == {"error": f"ValueError: {vault.redact('erika@example.org')} is unknown"}


def test_own_patterns_do_not_bite_into_placeholders():
    vault = Vault(Redactor(patterns={"code": r"[A-Z]{4,}"}), "salt")
    redacted = vault.redact("a@example.org ABCD")
    assert vault.redact(redacted) == redacted
    assert vault.restore(redacted) == "a@example.org ABCD"


def test_any_depth_works(vault):
    value = "a@example.org"
    for _ in range(5000):
        value = [value]
    value = vault.redact(value)
    for _ in range(5000):
        (value,) = value
    assert value == vault.unsaved[0].placeholder
