import json
import random
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from toolrail.privacy import Redactor, Span
from toolrail.privacy.marks import Marked
from toolrail.privacy.scanner import WRITTEN, Scanner
from toolrail.privacy.vault import Vault

NAMES = ["Erika Muster", "Erika", "Lindenweg 5, Bonn", "李明"]


def doctors(text):
    return [Span("name", *match.span()) for match in re.finditer(r"Dr\. [A-Z][a-z]{1,20}", text)]


def conversation(**options):
    vault = Vault(Redactor(**options), "salt")
    vault.redact(
        {"phone": "5550142", "email": "kim@example.org", "name": NAMES},
        [Marked("name", n, "name") for n in NAMES],
    )
    return vault


VAULTS = {
    "built-in": conversation(),
    "reveal": conversation(reveal=True, allow=["erika@example.org"]),
    "own rules": conversation(
        patterns={"member": r"\bM-\d{4} \d\d", "key": r"sk_[a-z]+"}, detectors=[doctors]
    ),
}
PIECES = [
    *NAMES,
    *(entry.placeholder for entry in VAULTS["built-in"].unsaved),
    *["erika@example.org", "a@", "example", ".org", "4111 1111 1111 1111", "4111"],
    *["DE89 3704 0044 0532 0130 00", "DE89", "GB82WEST", "2024-03-01", "0", "12"],
    *["+49 30 1234567", "(415) 555-2671", "030", "1234567", "0301234567", "555 0142"],
    *["phone", "Tel.", '"phone": "', "call me on ", "order ", "card ", "IBAN ", "mobile", " ext. ", "x"],
    *["M-1234 56", "sk_", "Dr. ", "Muster", "[EMAIL_", "%40", "%20", r"\n", r"\u00fc", r"\u00"],
    *'    \n.,:-/()[]+@_\\%€"ü',
    *[
        "cvv ",
        "security code ",
        " 12/29 ",
        "123",
        " eur",
        "４１５",
        "＠",
        "%3A",
        "%25",
        "&#64;",
        "&",
        "…",
        "...",
    ],
    *["git@", ".service", ":~", "about ", "ring ", "=4111+", "-1227", " 415 555 2671"],
    "a" * 70,
    "and then some more words went by, ",
]


def whole(vault, show, text):
    return vault.display(text) if show == "display" else vault.mask(text)


def streamed(vault, show, deltas):
    stream = vault.stream(show)
    return "".join(map(stream.feed, deltas)) + stream.flush()


@settings(max_examples=500)
@given(
    pieces=st.lists(st.sampled_from([*PIECES, "T10:22:00", "Z", ".5"]), max_size=4),
    label=st.sampled_from([None, "phone", "card", "iban"]),
)
def test_the_quick_check_passes_over_nothing_that_the_rules_find(pieces, label):
    text, scanner = "".join(pieces), Scanner(Redactor())
    found = [span for span in scanner.scan(text, label=label)[0] if span.kind != WRITTEN]
    assert not found or scanner.suspects(text) == {text}


@pytest.mark.parametrize("show", ["display", "mask"])
@pytest.mark.parametrize("name", VAULTS)
@settings(max_examples=150)
@given(pieces=st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=30), seed=st.integers())
def test_any_split_gives_the_output_of_the_whole_text(name, show, pieces, seed):
    vault, text = VAULTS[name], "".join(pieces)
    cuts = sorted(random.Random(seed).choices(range(len(text) + 1), k=8))
    deltas = [text[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
    assert streamed(vault, show, deltas) == streamed(vault, show, text) == whole(vault, show, text)


@settings(max_examples=200)
@given(pieces=st.lists(st.sampled_from(PIECES), max_size=20))
def test_redacting_twice_changes_nothing(pieces):
    vault = conversation()
    once = vault.redact("".join(pieces))
    assert vault.redact(once) == once


@pytest.mark.parametrize("offset", range(18))
def test_an_email_split_at_any_offset_is_in_no_delta(offset):
    email = "erika@example.org"
    stream = Vault(Redactor(), "salt").stream("display")
    out = [stream.feed("Mail " + email[:offset]), stream.feed(email[offset:] + " now"), stream.flush()]
    assert out == ["Mail ", "e***@example.org ", "now"]


def test_only_what_could_still_match_is_held_back():
    stream = conversation().stream("display")
    deltas = ["Your order ", "has 3 ", "items, ", "Erika ", "Muster", "! Bye"]
    assert [stream.feed(delta) for delta in deltas] == ["Your order ", "has ", "3 items, ", "", "", "E***! "]
    assert stream.flush() == "Bye"


def test_partial_json_stays_json():
    vault = conversation()
    body = 'Hi,\nmüller@example.de\t4111 1111 1111 1111\n"Erika Muster" 李明\\'
    masked = streamed(vault, "mask", json.dumps({"body": body, "phone": "0301234567"}))
    assert json.loads(masked) == vault.mask({"body": body, "phone": "0301234567"})
    assert masked.count("[") == 5


def test_an_endless_match_is_still_masked_whole():
    text = "see sk_" + "a" * 20_000 + " ok"
    assert streamed(VAULTS["own rules"], "display", re.findall(".{1,7}", text)) == "see s*** ok"
