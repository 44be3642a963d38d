"""One pass over a conversation's text with every rule: built in, the application's, and known values."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from typing import Any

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
_PIECE = 3_000
"""A longer text is read in pieces. No other thread can run during one regular expression, nor during the
garbage collection that the spans of a whole text would set off."""
_OVERLAP = 800  # more than any built-in rule reads around a value's start


class Scanner:
    """Finds personal values in a text, by the rules and by what is known already."""

    def __init__(self, redactor: Redactor, base: "Scanner | None" = None) -> None:
        """It also knows what `base` knows, but teaches it nothing."""
        self._known: list[Known] = [*(base._known if base else ()), Known()]
        self.learnt = 0
        self._redactor = redactor
        self._has_own_rules = bool(redactor._patterns or redactor._detectors)

    def learn(self, kind: str, value: str, *, always: bool = False) -> None:
        """From now on the value is found also where no rule would find it, and in other spellings."""
        value, known = Unescaped(value).text, self._known[-1]
        is_number = kind in ("phone", "card") and detect.NUMBER.match(value)
        if is_number:
            known.add_number(kind, value)
            self.learnt += 1
        if always or not (
            is_number or (kind in ("email", "iban") and self._redactor._kind_of(value) == kind)
        ):
            known.add_words(kind, value, always=always)
            self.learnt += 1

    def suspects(self, value: Any) -> set[str]:
        """The few keys and leaves of a JSON value that are worth a `scan`, placeholders aside."""
        found = texts(value)
        if self._has_own_rules:
            return found.plain | found.ids | found.codes
        signed = set(detect.with_signs(found.plain))
        long = {text for text in signed if len(text) > _PIECE}
        signed -= long
        suspects = found.codes | long | detect.suspects(signed) | codes.suspects(signed)
        return suspects.union(*(known.suspects(found) for known in self._known))

    def scan(
        self, text: str, start: int = 0, growing: bool = False, label: Label = None
    ) -> tuple[list[Span], int]:
        """Matches from `start` on, which may overlap, and how far they are final in a `growing` text."""
        return self._scan(text, start, growing, label, self._own_spans(text, start))

    def replacements(self, text: str, label: Label) -> Iterable[Span]:
        """The spans of a finished text that win, in order."""
        if len(text) <= _PIECE:
            spans, _ = self.scan(text, label=label)
            return to_replace(spans)
        return self._in_pieces(text, label)

    def _in_pieces(self, text: str, label: Label) -> Iterator[Span]:
        own, done = sorted(self._own_spans(text, 0), key=_start), 0
        for begin in range(0, len(text), _PIECE):
            end = begin + _PIECE
            left = max(begin - _OVERLAP, 0)
            starting_here = own[bisect_left(own, begin, key=_start) : bisect_left(own, end, key=_start)]
            piece, first = text[left : end + _OVERLAP], max(begin - left - OWN_REACH, 0)
            spans, _ = self._scan(piece, first, False, label, _moved(starting_here, -left))
            for span in to_replace([it for it in _moved(spans, left) if it.start >= max(begin, done)]):
                if span.start < end:
                    done = span.end
                    yield span

    def _own_spans(self, text: str, start: int) -> list[Span]:
        return self._redactor._own_spans(text, start) if self._has_own_rules else []

    def _scan(
        self, text: str, start: int, growing: bool, label: Label, own: list[Span]
    ) -> tuple[list[Span], int]:
        view = Unescaped(text, growing=growing)
        begin, final = view.from_raw(start), len(view.text)
        known = []
        for index in self._known:
            spans, undecided = index.find(view.text, begin)
            known += spans
            final = min(final, undecided)
        found = []
        if detect.has_signs(view.text, begin):
            found = detect.find(view.text, begin, label, self._redactor._regions)
            found += codes.find(view.text, begin, label)
        spans = view.raw_spans(known) + own + view.raw_spans(found)
        if growing:
            final = min(
                final, detect.undecided_from(view.text, begin), codes.undecided_from(view.text, begin)
            )
            if self._has_own_rules:
                final = min(final, max(len(view.text) - OWN_REACH, begin))
        if "[" in text:
            spans += [Span(WRITTEN, *match.span()) for match in placeholders.EXACT.finditer(text, start)]
        return spans, view.to_raw(final)


def _start(span: Span) -> int:
    return span.start


def _moved(spans: list[Span], offset: int) -> list[Span]:
    return [Span(kind, start + offset, end + offset) for kind, start, end in spans] if offset else spans


def to_replace(spans: list[Span]) -> list[Span]:
    """The spans that win, in order. Placeholders and security codes never become part of another value."""
    if len(spans) < 2:
        return spans
    fixed = without_overlaps(span for span in spans if span.kind in (WRITTEN, codes.KIND))
    if not fixed:
        return without_overlaps(spans)
    kept = list(fixed)
    for span in spans:
        index = bisect_right(fixed, span.start, key=lambda other: other.end)
        if index == len(fixed) or span.end <= fixed[index].start:
            kept.append(span)
    return without_overlaps(kept)
