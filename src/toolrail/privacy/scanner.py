"""One pass over a conversation's text with every rule: built in, the application's, and known values."""

from bisect import bisect_right
from typing import Any

from toolrail.privacy import detect, placeholders
from toolrail.privacy.context import Label
from toolrail.privacy.escapes import Unescaped
from toolrail.privacy.known import Known
from toolrail.privacy.leaves import texts
from toolrail.privacy.redactor import Redactor
from toolrail.privacy.spans import Span
from toolrail.privacy.stream import OWN_REACH

WRITTEN = "["
"""The kind of a span that is a placeholder already."""


class Scanner:
    """Finds personal values in a text, by the rules and by what is known already."""

    def __init__(self, redactor: Redactor) -> None:
        self.known = Known()
        self._redactor = redactor
        self._has_own_rules = bool(redactor._patterns or redactor._detectors)

    def learn(self, kind: str, value: str) -> None:
        """From now on the value is found also where no rule would find it, and in other spellings."""
        value = Unescaped(value).text
        if kind in ("phone", "card") and detect.NUMBER.match(value):
            self.known.add_number(kind, value)
        elif kind not in ("email", "iban") or self._redactor._kind_of(value) != kind:
            self.known.add_words(kind, value)

    def suspects(self, value: Any) -> set[str]:
        """The few keys and leaves of a JSON value that are worth a `scan`, placeholders aside."""
        found, ids = texts(value)
        if self._has_own_rules:
            return found | ids
        return detect.suspects(found) | self.known.suspects(found, ids)

    def scan(
        self, text: str, start: int = 0, growing: bool = False, label: Label = None
    ) -> tuple[list[Span], int]:
        """Matches from `start` on, which may overlap, and how far they are final in a `growing` text."""
        view = Unescaped(text, growing=growing)
        begin = view.from_raw(start)
        known, final = self.known.find(view.text, begin)
        found = detect.find(view.text, begin, label, self._redactor._regions)
        own = self._redactor._own_spans(text, start) if self._has_own_rules else []
        spans = view.raw_spans(known) + own + view.raw_spans(found)
        if growing:
            final = min(final, detect.undecided_from(view.text, begin))
            if self._has_own_rules:
                final = min(final, max(len(view.text) - OWN_REACH, begin))
        if "[" in text:
            spans += [Span(WRITTEN, *match.span()) for match in placeholders.EXACT.finditer(text, start)]
        return spans, view.to_raw(final)


def outside_placeholders(spans: list[Span]) -> list[Span]:
    """Placeholders stay whole: a match that overlaps one is dropped."""
    written = [span for span in spans if span.kind == WRITTEN]
    if not written:
        return spans
    kept = list(written)
    for span in spans:
        index = bisect_right(written, span.start, key=lambda placeholder: placeholder.end)
        if index == len(written) or span.end <= written[index].start:
            kept.append(span)
    return kept
