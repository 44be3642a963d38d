"""Turns text into the terms of the search index, and a search into the terms that it asks for.

Both databases get the same finished terms, and only ever match whole ones, so they find the same things.

| Term | Stands for |
|---|---|
| `lamp`, `088412` | A word, without case and accents |
| `brok`, `broke` | The beginning of a longer word |
| `muller`, `mueller` | The two ways to write a word in plain letters |
| `ord·088412` | Neighbours in an id or a number, or in a script that has no spaces |
| `ord088412`, `88412` | An id without its punctuation, and a number without its leading zeros |
| `¤…` | The keyed hash of a personal value or a user's id, or of one of their terms; of a card, of its ends |
| `§…` | The hash of the user's id, without case |
"""

import hashlib
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

from toolrail.core.vocabulary import Secret
from toolrail.privacy import Redactor, cards, phones, placeholders
from toolrail.privacy.vault import GIVEN

KeyedHash = Callable[[str], str]

SHORTEST_BEGINNING = 4
SHORTEST_NUMBER = 3
LONGEST_TERM = 48
MAX_SEARCH = 1000
"""Characters of a search that count."""

_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # Thai, Lao, Japanese and Chinese
WORD = re.compile(f"[{_UNSPACED}]|[^\\W_\u02bc{_UNSPACED}]+")
_ACCENTS = re.compile("[\u0300-\u036f\u00ad]")
_LETTERS = re.compile(r"\D*")
_JOINERS = frozenset("-_./:")
_TAG = "\0"
"""Stands before a placeholder's tag, which has no parts."""
_RUN_TOGETHER = re.compile(r"(\D*)(\d{3,})(\D*)")
_AMOUNT_OR_TIME = re.compile(r"\d+[.:]\d+")
_UNACCENTED = {"ø": "o", "æ": "ae", "œ": "oe", "ł": "l", "đ": "d", "ð": "d", "þ": "th", "\u0131": "i"}
_SPELLINGS = (
    str.maketrans(_UNACCENTED),
    str.maketrans(_UNACCENTED | {"ä": "ae", "ö": "oe", "ü": "ue", "ø": "oe", "å": "aa", "đ": "dj"}),
)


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


class Token(NamedTuple):
    """What stands between two spaces: a word, or an id or a number with its parts."""

    parts: tuple[str, ...]
    """Its words, and the pairs of neighbours among them."""
    whole: str | None = None
    """An id without its punctuation."""


def of_text(text: str) -> set[str]:
    found = _terms(text)
    return found.union(*map(_beginnings, found))


def of_user(user: str, keyed_hash: KeyedHash) -> set[str]:
    """A user's id is found whole, and by its parts unless it is an address."""
    parts = set() if "@" in user else _terms(user)
    return {_whole_user(user), *(_hashed(part, keyed_hash) for part in parts)}


def of_secret(secret: Secret, keyed_hash: KeyedHash) -> set[str]:
    """An address or a number is found only whole. Any other value, such as a name, also by its words."""
    kind = secret.kind.removeprefix(GIVEN)
    value = cards.shortened(secret.value) if cards.numbers_in(kind, secret.value) else secret.value
    forms = _spellings(kind, value)
    if kind not in ("email", "phone", "card", "iban"):
        forms.update(_terms(value))
    return {_hashed(form, keyed_hash) for form in forms}


def wanted(search: str, keyed_hash: KeyedHash) -> Group:
    """What a conversation must hold to be found: the user's id, or all of the words and personal values."""
    search = search.strip()[:MAX_SEARCH].encode(errors="replace").decode()
    needed: list[Group] = []
    position = 0
    for kind, start, end in Redactor().find(search):
        value = search[start:end]
        hashes = [_hashed(form, keyed_hash) for form in _searched_spellings(kind, value)]
        unmasked = Group("all", tuple(_each_word(value, keyed_hash)))  # as with redaction off
        needed += [*_each_word(search[position:start], keyed_hash), Group("any", (*hashes, unmasked))]
        position = end
    needed += _each_word(search[position:], keyed_hash)
    if not needed:
        return Group("any", (_whole_user(search),))
    # It may be one value that no rule recognises out of its context.
    forms = _searched_spellings("phone" if _compact(search).isdecimal() else "", search)
    as_one_value = [_hashed(form, keyed_hash) for form in forms]
    return Group("any", (_whole_user(search), *as_one_value, Group("all", tuple(needed))))


def _each_word(text: str, keyed_hash: KeyedHash) -> list[Group]:
    """For each token, the ways in which a conversation may hold it."""

    def open_or_masked(term: str) -> Group:
        return Group("any", (term, _hashed(term, keyed_hash)))

    def ways(token: Token) -> Iterator[Group]:
        yield Group("all", tuple(map(open_or_masked, token.parts)))
        if token.whole:
            yield open_or_masked(token.whole)

    spellings = dict.fromkeys(zip(*map(_tokens, _in_plain_letters(text)), strict=True))
    return [Group("any", tuple(way for token in same for way in ways(token))) for same in spellings]


def _terms(text: str) -> set[str]:
    tokens = {token for spelt in _in_plain_letters(text) for token in _tokens(spelt)}
    found = {term for token in tokens for term in (*token.parts, token.whole) if term}
    unpadded = (term.lstrip("0") for term in found if term.isdecimal())
    return found | {number for number in unpadded if len(number) >= SHORTEST_NUMBER}


def _in_plain_letters(text: str) -> list[str]:
    """Of a placeholder only the tag is left, or "email" would find every conversation with an address."""
    text = placeholders.EXACT.sub(lambda match: f" {_TAG}{placeholders.tag_of(match[0])} ", text)
    return list(dict.fromkeys(_folded(text, letters) for letters in _SPELLINGS))


def _tokens(text: str) -> Iterator[Token]:
    joined: list[re.Match[str]] = []
    for word in WORD.finditer(text):
        if joined and (gap := text[joined[-1].end() : word.start()]) and gap not in _JOINERS:
            yield _token(text, joined)
            joined = []
        joined.append(word)
    if joined:
        yield _token(text, joined)


def _token(text: str, words: list[re.Match[str]]) -> Token:
    start = words[0].start()
    if len(words) == 1 and (words[0][0].isalpha() or text[start - 1 : start] == _TAG):
        return Token((words[0][0][:LONGEST_TERM],))
    parts, previous, end = [], "", start
    for word in words:
        run_together = _RUN_TOGETHER.fullmatch(word[0][:LONGEST_TERM])
        for part in filter(None, run_together.groups() if run_together else [word[0][:LONGEST_TERM]]):
            parts.append(part)
            if previous and (end == word.start() or not (previous + part).isalpha()):
                parts.append(f"{previous}·{part}")
            previous = part
        end = word.end()
    whole = "".join(word[0] for word in words)
    is_id = not whole.isalpha() and not _AMOUNT_OR_TIME.fullmatch(text, start, end)
    has_whole = is_id and len(parts) > 1 and SHORTEST_NUMBER < len(whole) <= LONGEST_TERM
    return Token(tuple(dict.fromkeys(parts)), whole if has_whole else None)


@lru_cache(maxsize=20_000)
def _beginnings(word: str) -> Iterable[str]:
    letters = _LETTERS.findall(word.partition("·")[0])[0]
    return [letters[:length] for length in range(SHORTEST_BEGINNING, len(letters) + 1)]


def _folded(text: str, letters: dict[int, str] = _SPELLINGS[0]) -> str:
    if text.isascii():
        return text.lower()
    lower = unicodedata.normalize("NFC", unicodedata.normalize("NFKD", text).casefold())
    decomposed = unicodedata.normalize("NFD", lower.translate(letters))
    return unicodedata.normalize("NFC", _ACCENTS.sub("", decomposed))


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


def _whole_user(user: str) -> str:
    return "§" + hashlib.sha256(user.casefold().encode(errors="replace")).hexdigest()[:20]


def _hashed(form: str, keyed_hash: KeyedHash) -> str:
    return "¤" + keyed_hash(form)[:20]
