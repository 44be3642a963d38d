"""One pass over a conversation's text with every rule: built in, the application's, and known values."""

from bisect import bisect_right
from typing import Any, NamedTuple

from toolrail.privacy import codes, detect, placeholders
from toolrail.privacy.context import Label
from toolrail.privacy.escapes import Unescaped
from toolrail.privacy.known import Known
from toolrail.privacy.leaves import texts
from toolrail.privacy.redactor import Redactor
from toolrail.privacy.spans import Span, without_overlaps
from toolrail.privacy.stream import OWN_REACH

WRITTEN = "["
"""The kind of a span that is a placeholder already."""
_PIECE = 8_000
"""A longer text is read in pieces, since other threads cannot run during one regular expression."""
_OVERLAP = 2_500  # more than any built-in rule reads around a value's start


class _Piece(NamedTuple):
    """What one piece of a text holds: known values, other matches, and how far both are final."""

    known: list[Span]
    found: list[Span]
    final: int


class Scanner:
    """Finds personal values in a text, by the rules and by what is known already."""

    def __init__(self, redactor: Redactor, base: "Scanner | None" = None) -> None:
        """It also knows what `base` knows, but teaches it nothing."""
        self._known: list[Known] = [*(base._known if base else ()), Known()]
        self._redactor = redactor
        self._has_own_rules = bool(redactor._patterns or redactor._detectors)

    def learn(self, kind: str, value: str, *, always: bool = False) -> None:
        """From now on the value is found also where no rule would find it, and in other spellings."""
        value, known = Unescaped(value).text, self._known[-1]
        is_number = kind in ("phone", "card") and detect.NUMBER.match(value)
        if is_number:
            known.add_number(kind, value)
        if always or not (
            is_number or (kind in ("email", "iban") and self._redactor._kind_of(value) == kind)
        ):
            known.add_words(kind, value, always=always)

    def suspects(self, value: Any) -> set[str]:
        """The few keys and leaves of a JSON value that are worth a `scan`, placeholders aside."""
        found = texts(value)
        if self._has_own_rules:
            return found.plain | found.ids | found.codes
        suspects = found.codes | {
            text
            for text in found.plain
            if len(text) > _PIECE or detect.may_match(text) or codes.is_mentioned(text)
        }
        found.plain.difference_update(suspects)
        return suspects.union(*(known.suspects(found) for known in self._known))

    def scan(
        self, text: str, start: int = 0, growing: bool = False, label: Label = None
    ) -> tuple[list[Span], int]:
        """Matches from `start` on, which may overlap, and how far they are final in a `growing` text."""
        own = self._redactor._own_spans(text, start) if self._has_own_rules else []
        known: list[Span] = []
        found: list[Span] = []
        final = len(text)
        for begin in range(start, len(text), _PIECE):
            end = begin + _PIECE
            left, right = max(begin - _OVERLAP, 0), end + _OVERLAP
            is_last = right >= len(text)
            piece = self._scan_piece(text[left:right], max(start - left, 0), growing and is_last, label)
            known += _moved(piece.known, left, begin, end)
            found += _moved(piece.found, left, begin, end)
            if is_last:
                final = left + piece.final
        return known + own + found, final

    def _scan_piece(self, text: str, start: int, growing: bool, label: Label) -> _Piece:
        view = Unescaped(text, growing=growing)
        begin, final = view.from_raw(start), len(view.text)
        known = []
        for index in self._known:
            spans, undecided = index.find(view.text, begin)
            known += spans
            final = min(final, undecided)
        found = detect.find(view.text, begin, label, self._redactor._regions)
        found = view.raw_spans([*found, *codes.find(view.text, begin, label)])
        if growing:
            final = min(
                final, detect.undecided_from(view.text, begin), codes.undecided_from(view.text, begin)
            )
            if self._has_own_rules:
                final = min(final, max(len(view.text) - OWN_REACH, begin))
        if "[" in text:
            found += [Span(WRITTEN, *match.span()) for match in placeholders.EXACT.finditer(text, start)]
        return _Piece(view.raw_spans(known), found, view.to_raw(final))


def _moved(spans: list[Span], offset: int, begin: int, end: int) -> list[Span]:
    """A piece's spans as spans of the whole text, if they start between `begin` and `end` there."""
    return [Span(kind, offset + at, offset + to) for kind, at, to in spans if begin <= offset + at < end]


def to_replace(spans: list[Span]) -> list[Span]:
    """The spans that win, in order. Placeholders and security codes never become part of another value."""
    fixed = without_overlaps(span for span in spans if span.kind in (WRITTEN, codes.KIND))
    if not fixed:
        return without_overlaps(spans)
    kept = list(fixed)
    for span in spans:
        index = bisect_right(fixed, span.start, key=lambda other: other.end)
        if index == len(fixed) or span.end <= fixed[index].start:
            kept.append(span)
    return without_overlaps(kept)
