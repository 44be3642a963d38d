"""Large values: cut before they are redacted, read in pieces, and handled in other threads."""

import json
import random
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import BaseModel

from toolrail.privacy import Redactor, scanner
from toolrail.privacy.cutting import off_loop_if_large, redact_within, shortened
from toolrail.privacy.marks import Marked
from toolrail.privacy.placeholders import EXACT
from toolrail.privacy.vault import Vault

CONTACTS = [{"email": f"person{n}@example.org", "phone": f"+1415555{n:04}"} for n in range(2000)]
LONG_ADDRESSES = " ".join(f"{'person' * 9}{n}@example.org" for n in range(2000))


def new_vault(**options):
    return Vault(Redactor(**options), "salt")


@pytest.mark.parametrize(
    "value",
    [CONTACTS, {"rows": CONTACTS}, json.dumps(CONTACTS), {it["email"]: 1 for it in CONTACTS}, CONTACTS[:100]],
    ids=["list", "nested", "text", "keys", "within the margin"],
)
def test_only_what_is_shown_is_kept(value):
    vault = new_vault()
    text, is_whole = redact_within(vault, value, 3000)
    assert 2800 < len(text) <= 3000 and not is_whole and "Result truncated" in text
    assert {entry.placeholder for entry in vault.unsaved} == set(EXACT.findall(text))
    written = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
    assert written.startswith(vault.restore(text).partition("\n[Result")[0])


def test_the_notice_gives_the_size_of_the_whole_value():
    size = len(json.dumps(CONTACTS, separators=(",", ":")))
    assert f"it had {size:,} characters" in redact_within(new_vault(), CONTACTS, 3000).text


@pytest.mark.parametrize("limit", range(20_000, 20_070, 7))
def test_no_cut_leaves_half_a_value_or_half_a_placeholder(limit):
    text = redact_within(new_vault(), LONG_ADDRESSES, limit).text
    for cut in (text, shortened(text, limit // 7 - 2500)):
        assert re.fullmatch(r"(\[EMAIL_\w{8}\] ?)+\n\[Result truncated.*", cut)


def test_a_mark_beyond_the_cut_hides_its_value_before_it():
    names = [f"Erika Muster{n}" for n in range(2000)]
    value = {"note": f"Ask {names[-1]}", "names": names}
    vault = new_vault()
    text = redact_within(vault, value, 1000, [Marked("name", name, "names") for name in names]).text
    assert "Erika" not in text and len(vault.unsaved) == len(EXACT.findall(text))


def test_a_text_that_is_read_in_pieces_gives_what_the_whole_would(monkeypatch):
    parts = [
        "kim%40example.org",
        "4111 1111 1111 1111 12/29 737",
        "phone: 5550142",
        r"\n",
        "order 0301234567",
    ]
    text = ", ".join(random.Random(1).choices([*parts, "Erika Muster", "[EMAIL_k3f9x2ab]"], k=400))
    vault = new_vault(patterns={"order": r"order \d+, \w+"})
    vault.learn({"name": ["Erika Muster"]})
    monkeypatch.setattr(scanner, "_PIECE", len(text))
    whole = vault.mask(text)
    monkeypatch.setattr(scanner, "_PIECE", 997)
    assert vault.mask(text) == whole and "Erika" not in whole


def test_threads_that_share_a_vault_lose_no_value():
    vault = new_vault()
    parts = [CONTACTS[start : start + 150] for start in range(0, 400, 50)]
    with ThreadPoolExecutor(4) as threads:
        texts = list(threads.map(lambda part: redact_within(vault, part, 50_000).text, parts))
    restarted = new_vault()
    restarted.load(vault.unsaved)
    assert [restarted.restore(json.loads(text)) for text in texts] == parts
    assert len(vault.unsaved) == 1000


class Note(BaseModel):
    text: str


@pytest.mark.parametrize(
    ("value", "leaves_the_loop"),
    [
        (CONTACTS[:3], False),
        (Note(text="Hi"), False),
        (None, False),
        (CONTACTS, True),
        ("030 " * 200, True),
        ([Note(text="x" * 5000)], True),
        (range(3), True),
    ],
)
async def test_only_what_is_known_to_be_small_is_handled_on_the_loop(value, leaves_the_loop):
    assert (await off_loop_if_large(value, threading.get_ident) != threading.get_ident()) == leaves_the_loop
