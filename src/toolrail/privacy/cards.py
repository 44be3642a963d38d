"""Keeps card numbers out of a journal that has no key.

Such a journal holds its salts in plain text, and a card has so few digits that any hash of it could be
reversed by trying them all. So there are three rules:

- Its placeholder is made with `PROCESS_SECRET` too.
- `conversations.save_secrets` seals it for this process. To any other it comes back as `LOST`.
- Whatever must be compared across processes is hashed in its `shortened` form.
"""

import re
import secrets
from collections.abc import Iterable
from typing import Any

from toolrail.privacy import detect, phones
from toolrail.privacy.context import Label, label_before
from toolrail.privacy.escapes import Unescaped
from toolrail.privacy.leaves import rewrite
from toolrail.privacy.spans import DASH, SPACE, without_overlaps

PROCESS_SECRET = secrets.token_hex(32)
"""It is never stored."""
LOST = "lost:"
"""Before the kind of an entry that only another process can read. Its value has just the last four digits."""

_LONG_NUMBER = re.compile(rf"[0-9](?:[{SPACE}{DASH}./]{{0,3}}[0-9]){{11,}}")
_HIDDEN_AT_LEAST = 5


def numbers_in(kind: str, value: str) -> list[str]:
    """The digits of each card in an entry. A marked field or an application's pattern may hold one too."""
    if len(value) < 12:
        return []
    text = Unescaped(value).text
    if not _LONG_NUMBER.search(text):
        return []
    if kind.rpartition(":")[2] == "card":
        return [phones.digits_of(text)]
    return [phones.digits_of(text[start:end]) for start, end in _places(text, None)]


def has_any(text: str, numbers: Iterable[str]) -> bool:
    """Whether a text holds one of these numbers, however it is spaced."""
    digits = phones.digits_of(Unescaped(text).text)
    return any(number in digits for number in numbers)


def is_named_in(value: Any) -> bool:
    """Whether a JSON value holds a card that can hardly be an id: it is called one, or written in blocks."""
    found = False

    def look(written: str, key: str | None, label: Label) -> str:
        nonlocal found
        text = Unescaped(written).text
        for start, end in _places(text, label) if _LONG_NUMBER.search(text) else ():
            is_called_one = label_before(text, start, label) == "card"
            found |= detect.is_card(text[start:end], None) and (
                is_called_one or not text[start:end].isdigit()
            )
        return written

    rewrite(value, look)
    return found


def shortened(text: str, *, issuer: bool = True) -> str:
    """The text with an x for the middle digits of each long number, as on a receipt.

    The last four digits stay, and with `issuer` the first six.
    """

    def shorten(number: re.Match[str]) -> str:
        digits = phones.digits_of(number[0])
        first = min(6, len(digits) - 4 - _HIDDEN_AT_LEAST) if issuer else 0
        return digits[:first] + "x" * (len(digits) - first - 4) + digits[-4:]

    short, count = _LONG_NUMBER.subn(shorten, Unescaped(text).text)
    return short if count else text


def _places(text: str, label: Label) -> list[tuple[int, int]]:
    spans = without_overlaps(detect.find(text, 0, label, ()))
    return [(start, end) for kind, start, end in spans if kind == "card"]
