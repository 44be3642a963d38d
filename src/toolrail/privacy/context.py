"""What a JSON key, or the words before a number, say that the number is. Mostly English and German."""

import re
from functools import lru_cache
from typing import Literal

Label = Literal["phone", "maybe_phone", "card", "iban", "id", "figure", "cvc", "security_code"] | None
"""An `id` is never personal. A `figure`, such as a total or an account, is no phone number but may be a card.
A `security_code` is a `cvc` if a card stands beside it."""

WINDOW = 64  # characters before a number that are read
_MAX_WORDS = 6

_LABELS: dict[Label, re.Pattern[str]] = {
    "phone": re.compile(
        r"(?:t[eé]l[eé]|cell|mobile|home|work)?phones?(?:number|no)?|t[eé]l|telnr|tlf|ph|mob|mobiles?|cell"
        r"|(?:tele)?fax(?:nummer)?|call(?:s|ed|ing|er|back)?|dial(?:led|ed)?|reach(?:ed|able)?|sms|whatsapp"
        r"|landline|hotline|helpline|voicemail|msisdn|contact|kontakt|\w*tel[eé]foo?n\w*|fon|handy\w*"
        r"|mobil(?:funk)?(?:nummer|nr)?|festnetz\w*|durchwahl|\w*rufnummer|(?:an|rück|rueck|zurück)?ruf(?:en?|t)?"
        r"|anzurufen|angerufen|erreich(?:bar|en|st|e|t)|m[oó]vil|cell?ulare?|電話|电话|携帯|手机"
    ),
    "maybe_phone": re.compile(r"ring|text(?:ed)?|messages?"),
    "card": re.compile(
        r"(?:credit|debit|master)?cards?(?:number|no)?|cc|ccn|pan|visa|amex|maestro|discover|diners|jcb"
        r"|(?:kredit|debit|bank)?karten?(?:nummer|nr)?"
    ),
    "iban": re.compile(r"iban|bankverbindung"),
    "figure": re.compile(
        r"code|version|build|timestamp|time|date|created|updated|duration|price|amount|total|balance|usd|eur|gbp"
        r"|account|ref|reference|zip|betrag|preis|datum|konto(?:nummer|nr)?|blz|plz"
    ),
    "id": re.compile(
        r"[gu]?u?ids?|orders?|invoices?|tracking|shipment|parcel|tickets?|case|confirmation|booking"
        r"|transaction|receipt|serial|sku|ean|gtin|upc|isbn|imei|barcode|item|product|article|part|model"
        r"|rma|ups|dhl|fedex|usps|bestellung|auftrag|rechnung|sendung|paket|artikel|vorgang|\w{3,}(?:nummer|nr)"
    ),
}
NO_PHONE: tuple[Label, ...] = ("id", "figure")

CVC = (
    r"(?:cv[vcn]2?|csc|ccv|card[ _-]?(?:security|verification)[ _-]?(?:code|value|number)"
    r"|kartenprüf(?:nummer|ziffer))"
)
SECURITY_CODE = (
    r"(?:sec(?:urity)?[ _-]?(?:code|number)|sicherheitscode|prüf(?:nummer|ziffer)|cid|on the back)"
)
# Keys whose last word misleads. They are matched with underscores between their words.
_WHOLE_KEYS: dict[Label, re.Pattern[str]] = {
    "phone": re.compile(r"(?:^|_)(?:wa|whats_?app|caller)_?ids?$"),
    "maybe_phone": re.compile(r"^(?:from|to|sender|recipients?|recipient_id)(?:_number)?$"),
    "cvc": re.compile(rf"(?:^|_){CVC}(?:_code|_number)?$"),
    "security_code": re.compile(rf"(?:^|_){SECURITY_CODE}$"),
}
# These say nothing themselves: in "phone number" and "order number", the word before decides.
_NEUTRAL = re.compile(
    r"numbers?|num|no|nr|nummern?|is|was|ist|lautet|value|raw|e|national|international|formatted"
    r"|home|work|office|business|private?|primary|secondary|main|alt|day|evening|geschäftlich|dienstlich"
)
_POINTS = re.compile(
    r"on|at|to|me|us|him|her|them|back|please|or|and|via|under|unter|an|auf|mich|uns|bitte|oder"
)
_ANNOUNCES = re.compile(r"\S ?[:,]\s*\Z")
_HASH = re.compile(r"\b[0-9a-f]{7,}\b")
_ABOUT = re.compile(r"about|regarding|concerning|re|wegen|bezüglich|betreffend")
_WORDS = re.compile(r"[A-ZÀ-ÖØ-Þ]?[a-zß-öø-ÿ]+|[A-ZÀ-ÖØ-Þ]+(?![a-zß-öø-ÿ])|電話|电话|携帯|手机")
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


def _words(text: str) -> list[str]:
    return [word.lower() for word in _WORDS.findall(text)]


def _telling_words(text: str) -> list[str]:
    """Nearest to the end first."""
    return [word for word in reversed(_words(text)) if not _NEUTRAL.fullmatch(word)]


@lru_cache(maxsize=4096)
def _read_key(key: str) -> tuple[bool, Label]:
    """Whether a key has a word that tells, and its label."""
    joined = "_".join(_words(key))
    for label, keys in _WHOLE_KEYS.items():
        if keys.search(joined):
            return True, label
    words = _telling_words(key)
    return (True, _word_label(words[0])) if words else (False, None)


def key_label(key: str, outer: Label = None) -> Label:
    """The last word decides (`phone_id` is an id). A key such as `number` takes the `outer` key's label."""
    tells, label = _read_key(key[-WINDOW:])
    return label if tells else outer


def label_before(text: str, start: int, outer: Label) -> Label:
    """The label of what begins at `start`, in a text that is the value of a key labelled `outer`."""
    if not start:
        return outer
    backwards = text[max(start - WINDOW, 0) : start][::-1]
    if key := _KEY.match(backwards):
        tells, label = _read_key(key[1][::-1])
        if tells:
            return label
    clause = _CLAUSE.match(backwards)[0][::-1]  # type: ignore[index]  # it can match nothing
    clause = _HASH.sub("0", clause)  # the cc in cc71114 is no word
    line = clause.rpartition("\n")[2]
    if line != clause and not all(map(_POINTS.fullmatch, _telling_words(line))):
        clause = line  # it is about something else than the line above
    words = _telling_words(clause)[:_MAX_WORDS]
    for distance, word in enumerate(words):
        label = _word_label(word)
        if label in NO_PHONE:
            # Neither "my order, you can use 0171 ..." nor "order 88412 0171 ..." makes an order number of it.
            return None if distance or _AFTER_NUMBER.match(backwards) else label
        if label in ("phone", "maybe_phone"):
            return _phone_label(clause, is_named=label == "phone", is_next=not distance)
        if label:
            return label
    if _MY_NUMBER.search(clause):
        return "phone"
    holds_prose = outer in (*NO_PHONE, "maybe_phone") and words
    return outer if start < WINDOW and not holds_prose else None


def _phone_label(clause: str, *, is_named: bool, is_next: bool) -> Label:
    """Tells "ring me on 5550142" from "my ring 4471902" and from "calling about 10442871"."""
    last = _words(clause)[-1]
    if _ABOUT.fullmatch(last):
        return None
    if _POINTS.fullmatch(last):
        return "phone"
    is_announced = is_next or _NEUTRAL.fullmatch(last) or _ANNOUNCES.search(clause)
    if is_named and is_announced:
        return "phone"
    return None if "\n" in clause else "maybe_phone"
