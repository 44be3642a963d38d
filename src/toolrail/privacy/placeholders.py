"""How placeholders are made and recognised, and the hints that stand for them before a customer."""

import hmac
import re
from collections.abc import Iterable, Sequence
from string import ascii_lowercase, digits
from typing import Any

from toolrail.privacy.leaves import texts

# A letter and then a digit, so that neither "[FILE_overview]" nor "[SKU_12345678]" is taken for one.
_TAG = "[a-z][0-9][a-z0-9]{6}"
_ALPHABETS = (ascii_lowercase, digits, *[ascii_lowercase + digits] * 6)

EXACT = re.compile(rf"\[[A-Z][A-Z0-9_]{{0,31}}_{_TAG}\]")
PLACEHOLDER = f"^{EXACT.pattern}$"
KINDS = ("email", "phone", "card", "iban", "personal")

_MAY_BE_ONE = re.compile(rf"[\[<{{]|[A-Z0-9_]\\?_|(?i:{_TAG})")
_TAG_ALONE = re.compile(rf"(?i)(?<![a-z0-9]){_TAG}(?![a-z0-9])")


class Filled(str):
    """A text with values in the place of its placeholders, which knows where they are.

    Its `parts` are by turns what was written and a value. A copy is a plain string.
    """

    parts: Sequence[str]

    def __new__(cls, parts: Sequence[str]) -> "Filled":
        text = super().__new__(cls, "".join(parts))
        text.parts = parts
        return text

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)


def make(salt: str, kind: str, value: str, attempt: int) -> str:
    message = f"{attempt} {kind} {value}".encode(errors="surrogatepass")
    number, tag = int.from_bytes(hmac.digest(salt.encode(), message, "sha256")), ""
    for alphabet in _ALPHABETS:
        number, index = divmod(number, len(alphabet))
        tag += alphabet[index]
    return f"[{kind.upper()}_{tag}]"


def tag_of(placeholder: str) -> str:
    return placeholder[-9:-1]


def mangled(text: str, kinds: Iterable[str] = KINDS, tags: Iterable[str] = ()) -> str | None:
    """Something in `text` that was meant as a placeholder: brackets dropped, a tag cut short or made up."""
    kind = "|".join(sorted(kinds)).upper()
    guess = re.search(
        rf"[\[<{{] ?(?:(?:{kind})(?:\\?[_ :-](?:[a-z0-9.…]{{1,12}}|X+|ADDRESS|NUMBER|REDACTED))?"
        rf"|(?i:(?:{kind})_(?:[0-9]{{1,2}}|{_TAG}))) ?\\?[\]>}}]"
        rf"|(?:(?<![A-Za-z0-9_])|(?<=%5B))(?:{kind})\\?_{_TAG}(?![A-Za-z0-9])"
        rf"|\A(?:{kind})_[0-9]\Z",
        text,
    )
    return guess[0] if guess else next((tag for tag in _TAG_ALONE.findall(text) if tag.lower() in tags), None)


def suspects(value: Any) -> set[str]:
    """The keys and leaves of a JSON value that may hold a placeholder, whole or mangled."""
    return set(filter(_MAY_BE_ONE.search, texts(value).plain))


def has_placeholder(value: Any) -> bool:
    """Whether any string or key in a JSON value holds a placeholder, be it known, unknown or mangled."""
    return any(EXACT.search(text) or mangled(text) for text in suspects(value))


def hint(kind: str, value: str) -> str:
    """Enough for its owner to recognise a value."""
    plain = "".join(filter(str.isalnum, value))
    if kind == "email" and "@" in value:
        return f"{value[0]}***@{value.rpartition('@')[2]}"
    if kind in ("card", "iban") and len(plain) >= 12:
        return f"{plain[:2].upper() if kind == 'iban' else ''}***{plain[-4:]}"
    if kind == "phone" and len(plain) >= 6:
        return f"***{plain[-4 if len(plain) >= 10 else -2 :]}"
    return f"{plain[0]}***" if len(plain) > 2 else "***"
