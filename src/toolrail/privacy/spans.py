"""Stretches of text, and what happens where they overlap."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from toolrail.errors import SetupError

# For character classes. Not \w: in a script without spaces, that joins a number to its sentence.
LETTER = "A-Za-zÀ-ÖØ-öø-ɏ\u0300-\u052fḀ-ỿ"
WORD = LETTER + "0-9_"
SPACE = " \u00a0\u2009\u202f"
DASH = r"\-\u2010-\u2013"


class Span(NamedTuple):
    """`text[start:end]` is personal data of this kind."""

    kind: str
    start: int
    end: int


def check_kind(kind: str) -> str:
    if not isinstance(kind, str) or not re.fullmatch(r"[a-z][a-z0-9_]{0,31}", kind):
        raise SetupError(
            f"{kind!r} cannot name a kind of personal data. Use up to 32 lower-case letters, "
            "digits and underscores, such as 'customer_number'."
        )
    return kind


def without_overlaps(spans: Iterable[Span]) -> list[Span]:
    """The leftmost span wins, then the longest, then the one given first."""
    kept: list[Span] = []
    for span in sorted(spans, key=lambda span: (span.start, -span.end)):
        if not kept or span.start >= kept[-1].end:
            kept.append(span)
    return kept
