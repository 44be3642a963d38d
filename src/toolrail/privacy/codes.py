"""Finds the security codes of cards. Their placeholder has nothing behind it, so none is ever stored."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from toolrail.privacy import detect
from toolrail.privacy.context import CVC, SECURITY_CODE, Label, key_label
from toolrail.privacy.spans import DASH, LETTER, SPACE, WORD, Span

KIND = "[cvc"
REMOVED = "[CVC_n0stored]"

_REACH = 96  # characters before a code that are read; a stream keeps more
_AHEAD = 48  # and after it
_DIGITS = re.compile(rf"[0-9](?<![0-9].)[0-9]{{2,3}}(?![{WORD}]|[.,:/{DASH}][0-9])")
_NAMED = re.compile(
    rf"(?i)(?<![{LETTER}])(?:({CVC})|{SECURITY_CODE})"
    rf"(?:[\W_]{{1,3}}(?:code|number|no|is|are|was|ist|lautet|[34].digits?|of the card|on the back))*"
    r"\W{0,6}\Z"
)
_NUMBER = rf"(?<![0-9])[2-6][0-9]{{3}}(?:[{SPACE}{DASH}.]?[0-9]){{10,15}}"
_EXPIRY = r"(?:exp\w*\W{0,3}(?:date\W{1,3})?)?(?:(?:0[1-9]|1[0-2])\W{0,3}|[1-9][/|])(?:20)?[2-4][0-9]"
_AFTER_EXPIRY = re.compile(rf"(?i)({_NUMBER})\W{{1,4}}{_EXPIRY}[\s,;|/:-]{{1,4}}(?:code\W{{1,3}})?\Z")
_AFTER_NUMBER = re.compile(rf"({_NUMBER})[{SPACE}]\Z")
_CARD = re.compile(rf"(?i){_NUMBER}|\[CARD_|card|karte|visa|amex")
_AMOUNT = re.compile(rf"(?i)[{SPACE}]?(?:[$€£%]|eur|usd|gbp|chf|dollar|pound)")
_MORE_DIGITS = re.compile(rf"[{SPACE}][0-9]{{4}}")
_LAST = re.compile(r"[.!?\r\n]|\Z")
_MENTION = re.compile(rf"(?i){CVC}|{SECURITY_CODE}")
_UNDECIDED = re.compile(rf"[0-9]{{3,4}}[{SPACE}.,:/{DASH}]?[{WORD}]{{0,6}}\Z")
_SECURITY_CODE = re.compile(rf"(?i){SECURITY_CODE}")


def find(text: str, start: int, label: Label) -> Iterator[Span]:
    """The codes from `start` on, in a text that is the value of a key with this label."""
    for digits in _DIGITS.finditer(text, start):
        if (label == "cvc" and text.strip() == digits[0]) or _is_code(text, *digits.span()):
            yield Span(KIND, *digits.span())


def _is_code(text: str, start: int, end: int) -> bool:
    """It is named as one, or follows a card's number and expiry date, or a number at a sentence's end."""
    before = text[max(start - _REACH, 0) : start]
    if is_amount(text, end) or (end - start == 4 and _MORE_DIGITS.match(text, end)):
        return False
    if named := _NAMED.search(before[-48:]):
        return bool(named[1] or _CARD.search(before) or _CARD.search(text[end : end + _AHEAD]))
    card = _AFTER_EXPIRY.search(before)
    if card is None and end - start == 3 and _LAST.match(text, end):
        card = _AFTER_NUMBER.search(before)
    return card is not None and detect.is_card(card[1], None)


def is_amount(text: str, end: int) -> bool:
    """Whether a currency follows the number that ends here."""
    return _AMOUNT.match(text, end) is not None


def suspects(texts: Iterable[str]) -> set[str]:
    """Those that name a code. One that only follows a card is found with that card."""
    return set(filter(_MENTION.search, filter(_DIGITS.search, texts)))


def undecided_from(text: str, start: int) -> int:
    """Digits at the end may go on, and a card may yet follow a "security code"."""
    recent = max(len(text) - _AHEAD - 4, start)
    if (digits := _DIGITS.search(text, recent)) and _SECURITY_CODE.search(text, max(recent - 48, 0)):
        return digits.start()
    match = _UNDECIDED.search(text, max(start, len(text) - 11))
    return match.start() if match else len(text)


def holds_card(fields: Mapping[Any, Any]) -> bool:
    """Whether an object is about a card, so that its `security_code` is not that of a door."""
    texts: Iterable[str] = (str(item) for item in fields.values() if isinstance(item, str | int))
    return any(key_label(str(key)) == "card" for key in fields) or any(map(_CARD.match, texts))
