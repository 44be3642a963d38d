"""Turns text into the terms of the search index, and a search into the terms that it asks for.

Both databases get the same finished terms, and only ever match whole ones, so they find the same things.

| Term | Stands for |
|---|---|
| `lamp`, `088412` | A word, without case and accents |
| `brok`, `broke` | The beginning of a longer word |
| `ord·088412` | Neighbours in an id or a number, or in a script that has no spaces |
| `¤…` | The keyed hash of a personal value, or of one of its words; of a card, only of its ends |
| `§…` | The hash of the user's id, without case |
"""

import hashlib
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from toolrail.core.vocabulary import Secret
from toolrail.privacy import Redactor, cards, phones, placeholders

KeyedHash = Callable[[str], str]

SHORTEST_BEGINNING = 4
LONGEST_TERM = 48
MAX_SEARCH = 1000
"""Characters of a search that count."""

_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # Thai, Lao, Japanese and Chinese
WORD = re.compile(f"[{_UNSPACED}]|[^\\W_\u02bc{_UNSPACED}]+")
_ACCENTS = re.compile("[\u0300-\u036f\u00ad]")
_LETTERS = re.compile(r"\D*")
_JOINERS = frozenset("-_./:")


@dataclass(frozen=True)
class Group:
    """Terms and further groups, of which all must be present, or any one."""

    needs: Literal["all", "any"]
    parts: tuple["Group | str", ...]

    def spelled(self, quote: str, every: str, either: str) -> str:
        """In a database's query language. No term holds a character that either language would act on."""
        parts = [
            f"{quote}{part}{quote}" if isinstance(part, str) else part.spelled(quote, every, either)
            for part in self.parts
        ]
        return "(" + (every if self.needs == "all" else either).join(parts) + ")"

    def terms(self) -> set[str]:
        return {term for part in self.parts for term in ([part] if isinstance(part, str) else part.terms())}


def of_text(text: str) -> set[str]:
    found = set(_words(text))
    return found.union(*map(_beginnings, found))


def of_user(user: str) -> str:
    return "§" + hashlib.sha256(user.casefold().encode(errors="replace")).hexdigest()[:20]


def of_secret(secret: Secret, keyed_hash: KeyedHash) -> set[str]:
    """An address or a number is found only whole. Any other value, such as a name, also by its words."""
    value = cards.shortened(secret.value) if cards.numbers_in(secret.kind, secret.value) else secret.value
    forms = _spellings(secret.kind, value)
    if secret.kind not in ("email", "phone", "card", "iban"):
        forms.update(_words(value))
    return {_hashed(form, keyed_hash) for form in forms}


def wanted(search: str, keyed_hash: KeyedHash) -> Group:
    """What a conversation must hold to be found: the user's id, or all of the words and personal values."""
    search = search.strip()[:MAX_SEARCH].encode(errors="replace").decode()
    needed: list[Group] = []
    position = 0
    for kind, start, end in Redactor().find(search):
        value = search[start:end]
        hashes = [_hashed(form, keyed_hash) for form in _searched_spellings(kind, value)]
        unmasked = Group("all", tuple(_words(value)))  # as with redaction off
        needed += [*_each_word(search[position:start], keyed_hash), Group("any", (*hashes, unmasked))]
        position = end
    needed += _each_word(search[position:], keyed_hash)
    if not needed:
        return Group("any", (of_user(search),))
    # It may be one value that no rule recognises out of its context.
    forms = _searched_spellings("phone" if _compact(search).isdecimal() else "", search)
    as_one_value = [_hashed(form, keyed_hash) for form in forms]
    return Group("any", (of_user(search), *as_one_value, Group("all", tuple(needed))))


def _each_word(text: str, keyed_hash: KeyedHash) -> list[Group]:
    return [Group("any", (word, _hashed(word, keyed_hash))) for word in dict.fromkeys(_words(text))]


def _words(text: str) -> Iterator[str]:
    """Of a placeholder only the tag counts, or "email" would find every conversation with an address."""
    text = _folded(placeholders.EXACT.sub(lambda match: f" {placeholders.tag_of(match[0])} ", text))
    previous, end = "", 0
    for match in WORD.finditer(text):
        word, gap = match[0][:LONGEST_TERM], text[end : match.start()]
        yield word
        is_in_number = gap in _JOINERS and not (previous + word).isalpha()
        if previous and (not gap or is_in_number):
            yield f"{previous}·{word}"
        previous, end = word, match.end()


@lru_cache(maxsize=20_000)
def _beginnings(word: str) -> Iterable[str]:
    letters = _LETTERS.findall(word.partition("·")[0])[0]
    return [letters[:length] for length in range(SHORTEST_BEGINNING, len(letters) + 1)]


def _folded(text: str) -> str:
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold()))


def _compact(text: str) -> str:
    return "".join(WORD.findall(_folded(text)))


def _spellings(kind: str, value: str) -> set[str]:
    if kind == "email":
        return {value.casefold()}
    if kind == "phone":
        return {_compact(value), *phones.subscriber_digits(value)}
    return {_compact(value)}


def _searched_spellings(kind: str, value: str) -> list[str]:
    """A card is indexed by its ends, and was indexed whole by earlier releases."""
    return sorted({*_spellings(kind, value), _compact(cards.shortened(value))})


def _hashed(form: str, keyed_hash: KeyedHash) -> str:
    return "¤" + keyed_hash(form)[:20]
