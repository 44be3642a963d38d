"""Text for people to read, in a terminal or a report."""

import re

_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def plain(text: str) -> str:
    """What would steer a terminal, or cannot stand in XML, becomes an escape. Tabs and line breaks stay."""
    return _UNPRINTABLE.sub(lambda it: it[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))


def clean_text(text: str) -> str:
    """Joins surrogate pairs, and replaces lone halves, which UTF-8 cannot encode, with U+FFFD."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or f'{noun}s'}"
