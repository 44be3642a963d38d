"""Values that the application names, and text from staff."""

import re

import pytest

from toolrail import SetupError
from toolrail.privacy import Redactor
from toolrail.privacy.given import check_personal
from toolrail.privacy.scrubbing import OpenVault
from toolrail.privacy.vault import Vault

PERSONAL = {
    "name": ["Erika Müller", "Brown", "Li", "İpek", "李明", None, " "],
    "address": "Hauptstraße 5, 53111 Bonn",
    "phone": ["0301234567"],
}


def restarted(vault, **options):
    new = Vault(Redactor(**options), "salt")
    new.load(reversed(vault.secrets))
    return new


@pytest.mark.parametrize(
    "spelling",
    [
        *[
            "Erika Müller",
            "erika  müller",
            "ERIKA MÜLLER",
            "Erika Mu\u0308ller",
            "Ｂｒｏｗｎ",
            "brown",
            "li",
            "ipek",
        ],
        *["李明", "hauptstraße 5, 53111 bonn", "HAUPTSTRASSE 5", "53111 Bonn", "49301234567"],
    ],
)
def test_given_values_are_masked_in_any_case_in_every_process(spelling):
    vault = Vault(Redactor(), "salt")
    vault.learn(check_personal(PERSONAL))
    for each in (restarted(vault), vault):
        redacted = each.redact(f"It is {spelling}, like a brownie from Bonn")
        assert re.fullmatch(r"It is \[(NAME|ADDRESS|PHONE)_\w{8}\], like a brownie from Bonn", redacted)
        assert each.restore(redacted) == f"It is {spelling}, like a brownie from Bonn"


def test_giving_the_same_values_again_stores_nothing():
    vault = Vault(Redactor(), "salt")
    vault.learn(check_personal(PERSONAL))
    later = restarted(vault)
    later.learn(check_personal(PERSONAL))
    assert later.unsaved == []


@pytest.mark.parametrize(
    ("personal", "cause"),
    [
        (["Erika"], "for each kind"),
        ({"Full Name": ["Erika"]}, "cannot name a kind"),
        ({"name": [{"first": "Erika"}]}, "must be texts"),
        ({"name": ["Erika " * 40]}, "too long"),
        ({"name": ["Erika"] * 201}, "the limit is 200"),
    ],
)
def test_bad_values_are_refused_by_name(personal, cause):
    with pytest.raises(SetupError, match=cause):
        check_personal(personal)


def test_what_staff_wrote_is_hidden_from_claude_and_whole_for_the_customer():
    vault = Vault(Redactor(), "salt")
    card, _ = vault.redact(["4111 1111 1111 1111", "help@shop.example"])
    redacted = vault.from_staff(f"Not to {card}. Write to help@shop.example or call 030 1234567.")
    assert not re.search("help@|1234567", redacted)
    whole = "Not to ***1111. Write to help@shop.example or call 030 1234567."
    stream = restarted(vault).stream("display")
    assert vault.display(redacted) == "".join(map(stream.feed, redacted)) + stream.flush() == whole


def test_the_agents_own_rules_can_follow_the_default_ones():
    written, default = "On file is 078-05-1120; write to help@shop.example", Vault(Redactor(), "salt")
    stored = default.from_staff(written)
    own, unredacted = restarted(default, patterns={"ssn": r"\d{3}-\d\d-\d{4}"}), OpenVault()
    unredacted.load(default.secrets)
    redacted = own.from_staff(stored)
    assert "078" not in redacted and own.from_staff(redacted) == redacted
    assert own.display(redacted) == unredacted.from_staff(stored) == written


@pytest.mark.parametrize(
    ("given", "typed", "unrelated"),
    [
        ("Jürgen Möller", "Juergen Moeller|jurgen moller|Jürgen Moeller|Möller, Jürgen|J. Moeller", "Möller"),
        ("Juergen Moeller", "Jürgen Möller|Jürgen M.|J Möller", "Jürgen macht"),
        ("Dr. José-María Núñez", "Jose Maria Nunez|José Núñez|M. Nunez", "Maria"),
        ("Søren O'Brien", "Soeren OBrien|Soren O’Brien", "Brien"),
        ("Anna Brown", "A. Brown|Brown Anna", "a brown dog"),
        ("Doe", "DOE", "do"),
        (
            "Königstraße 12a",
            "Koenigstr. 12a|Königstr.12 a|Konig-Strasse 12a|Königstraße12a",
            "Königstraße 120",
        ),
        ("Berliner Str. 5", "Berliner Straße 5|Berlinerstrasse 5|berliner str 5", "Berliner 5"),
        ("12 North Main Street", "12 N. Main St|12 north main st", "112 N Main St"),
    ],
)
def test_usual_spellings_of_a_given_value_are_masked_also_in_a_stream(given, typed, unrelated):
    vault = Vault(Redactor(), "salt")
    vault.learn(check_personal({"address" if re.search("[0-9]", given) else "name": given}))
    assert vault.mask(unrelated) == unrelated
    for spelling in typed.split("|"):
        text, stream = f"It is {spelling}; thanks", vault.stream("mask")
        assert re.fullmatch(r"It is \[\w+\]; thanks", vault.mask(text)), spelling
        assert "".join(map(stream.feed, text)) + stream.flush() == vault.mask(text)
        assert restarted(vault).mask(text) == vault.mask(text)
