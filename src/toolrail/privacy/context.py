"""What a JSON key, or the words before a number, say that the number is. English and German."""

import re
from functools import lru_cache
from typing import Literal

Label = Literal["phone", "card", "iban", "other"] | None

WINDOW = 64  # characters before a number that are read
_MAX_WORDS = 6

_LABELS: dict[Label, re.Pattern[str]] = {
    "phone": re.compile(
        r"(?:tele|cell|mobile|home|work)?phones?(?:number|no)?|tel|telnr|ph|mob|mobiles?|cell|(?:tele)?fax(?:nummer)?"
        r"|call(?:s|ed|ing|er|back)?|dial(?:led|ed)?|ring|reach(?:ed|able)?|text(?:ed)?|sms|whatsapp|messages?"
        r"|landline|hotline|helpline|voicemail|msisdn|contact|kontakt|\w*telefon\w*|fon|handy\w*"
        r"|mobil(?:funk)?(?:nummer|nr)?|festnetz\w*|durchwahl|\w*rufnummer|(?:an|rück|rueck|zurück)?ruf(?:en?|t)?"
        r"|anzurufen|angerufen|erreich(?:bar|en|st|e|t)"
    ),
    "card": re.compile(
        r"(?:credit|debit|master)?cards?(?:number|no)?|cc|ccn|pan|visa|amex|maestro|discover|diners|jcb"
        r"|(?:kredit|debit|bank)?karten?(?:nummer|nr)?"
    ),
    "iban": re.compile(r"iban|bankverbindung"),
    "other": re.compile(
        r"[gu]?u?ids?|orders?|invoices?|tracking|shipment|parcel|tickets?|case|ref|reference|confirmation|booking"
        r"|transaction|receipt|serial|sku|ean|gtin|upc|isbn|imei|barcode|item|product|article|part|model|code"
        r"|version|build|timestamp|time|date|created|updated|duration|price|amount|total|balance|usd|eur|gbp"
        r"|account|zip|rma|ups|dhl|fedex|usps|bestellung|auftrag|rechnung|sendung|paket|artikel|vorgang|betrag"
        r"|preis|datum|konto|blz|plz|\w{3,}(?:nummer|nr)"
    ),
}
# These say nothing themselves: in "phone number" and "order number", the word before decides.
_NEUTRAL = re.compile(
    r"numbers?|num|no|nr|nummern?|is|was|ist|lautet|value|raw|e|national|international|formatted"
    r"|home|work|office|business|private?|primary|secondary|main|alt|day|evening|geschäftlich|dienstlich"
)
_WORDS = re.compile(r"[A-ZÄÖÜ]?[a-zäöüß]+|[A-ZÄÖÜ]+(?![a-zäöüß])")
_MY_NUMBER = re.compile(
    r"(?i)\b(?:my|our|your|his|her|new|(?:m|d|s)eine|ihre|unsere|neue) (?:number|nummer)\b"
)
# These three are matched against the window backwards, nearest character first.
_KEY = re.compile(
    r"""["']?(?:[\s\[]*+(?:["']?[\d ()+./-]*+["']?,\s*+["']?)*+\[?\s*(?::\s*["']|=)|>)([\w.-]++)"""
)
_AFTER_NUMBER = re.compile(r"\s+[0-9]")
_CLAUSE = re.compile(r"(?:(?![;}]|\n\s*\n|\s[.!]\w{4}|\][a-z0-9]{8}_).)*", re.DOTALL)


@lru_cache(maxsize=4096)
def _word_label(word: str) -> Label:
    return next((label for label, words in _LABELS.items() if words.fullmatch(word)), None)


def _telling_words(text: str) -> list[str]:
    """Nearest to the end first."""
    words = (word.lower() for word in reversed(_WORDS.findall(text)))
    return [word for word in words if not _NEUTRAL.fullmatch(word)]


@lru_cache(maxsize=4096)
def _last_word(key: str) -> str | None:
    return next(iter(_telling_words(key)), None)


def key_label(key: str, outer: Label = None) -> Label:
    """The last word decides (`phone_id` is an id). A key such as `number` takes the `outer` key's label."""
    word = _last_word(key[-WINDOW:])
    return _word_label(word) if word else outer


def label_before(text: str, start: int, outer: Label) -> Label:
    """The label of what begins at `start`, in a text that is the value of a key labelled `outer`."""
    if not start:
        return outer
    backwards = text[max(start - WINDOW, 0) : start][::-1]
    if (key := _KEY.match(backwards)) and (word := _last_word(key[1][::-1])):
        return _word_label(word)
    clause = _CLAUSE.match(backwards)[0][::-1]  # type: ignore[index]  # it can match nothing
    words = _telling_words(clause)[:_MAX_WORDS]
    for distance, word in enumerate(words):
        if label := _word_label(word):
            # Neither "my order, you can use 0171 ..." nor "order 88412 0171 ..." makes an order number of it.
            return None if label == "other" and (distance or _AFTER_NUMBER.match(backwards)) else label
    if _MY_NUMBER.search(clause):
        return "phone"
    return outer if start < WINDOW and (outer != "other" or not words) else None
