"""What counts as personal data: the built-in rules together with the application's own."""

import copy
import re
from collections.abc import Callable, Iterable, Mapping

from toolrail.errors import SetupError
from toolrail.privacy import detect, phones
from toolrail.privacy.context import Label
from toolrail.privacy.escapes import Unescaped
from toolrail.privacy.spans import Span, check_kind, without_overlaps

Detector = Callable[[str], Iterable[Span]]


class Redactor:
    """Finds emails, phone numbers, card numbers and IBANs, and whatever else it is taught.

    Args:
        patterns: Further kinds, each with a regular expression. The whole match is masked.
        detectors: Functions that take a text and return spans.
        region: The country of phone numbers written without a country code, such as "FR".
            By default the US, Germany and the UK are tried.
        allow: Values that are never masked, however they are spelled.
        reveal: Show the customer real values instead of hints.
    """

    def __init__(
        self,
        *,
        patterns: Mapping[str, str | re.Pattern[str]] | None = None,
        detectors: Iterable[Detector] = (),
        region: str | None = None,
        allow: Iterable[str] = (),
        reveal: bool = False,
    ) -> None:
        if isinstance(allow, str):
            raise SetupError("allow takes a list of values. Put the one value in a list.")
        self.reveal = reveal
        self._patterns = {check_kind(kind): _compile(kind, regex) for kind, regex in (patterns or {}).items()}
        self._detectors = tuple(detectors)
        self._regions = phones.DEFAULT_REGIONS if region is None else (phones.check_region(region),)
        self._home_regions = self._regions  # these give a national number its country code
        self._allow = tuple(allow)
        self._allowed = self._canonical_forms(self._allow)

    def find(self, text: str) -> list[Span]:
        """The personal data in `text`, in order and without overlaps."""
        view = Unescaped(text)
        built_in = detect.find(view.text, 0, None, self._regions)
        return self._not_allowed(text, without_overlaps(self._own_spans(text, 0) + view.raw_spans(built_in)))

    # The rest is for this package only: users get `find`.

    def _not_allowed(self, text: str, spans: list[Span]) -> list[Span]:
        if not self._allowed:
            return spans
        return [
            span
            for span in spans
            if self._canonical(span.kind, text[span.start : span.end]) not in self._allowed
        ]

    def _canonical_forms(self, values: Iterable[str]) -> frozenset[str]:
        return frozenset(
            self._canonical(self._kind_of(value) or kind, value)
            for value in values
            for kind in (("", "phone") if detect.NUMBER.match(value) else ("",))
        )

    def _own_spans(self, text: str, start: int) -> list[Span]:
        """What the application's patterns and detectors find from `start` on."""
        spans = [
            Span(kind, *match.span())
            for kind, pattern in self._patterns.items()
            for match in pattern.finditer(text, start)
        ]
        for detector in self._detectors:
            for span in detector(text):
                if not 0 <= span.start <= span.end <= len(text):
                    raise SetupError(
                        f"A detector gave {span}, which lies outside its text of {len(text)} characters."
                    )
                spans.append(Span(check_kind(span.kind), span.start, span.end))
        return [span for span in spans if start <= span.start < span.end]

    def _kind_of(self, value: str, label: Label = None) -> str | None:
        """The built-in kind that all of `value` is."""
        spans = detect.find(value, 0, label, self._regions)
        return next((span.kind for span in spans if span.end - span.start == len(value)), None)

    def _canonical(self, kind: str, value: str) -> str:
        """What the spellings of a value have in common. It only decides what is never masked."""
        value = Unescaped(value).text
        if kind == "phone" and detect.NUMBER.match(value):
            return phones.canonical(value, self._home_regions)
        if kind in ("card", "iban"):
            return "".join(filter(str.isalnum, value)).upper()
        return " ".join(value.lower().split())

    def _compact(self, kind: str, value: str) -> str:
        """The usual machine form of a value, for a tool that refuses it as it was written."""
        plain = Unescaped(value).text
        if kind in ("card", "iban") or (kind == "phone" and not phones.may_be_amount(plain)):
            return self._canonical(kind, value)
        return plain if kind in ("email", "phone") else value


def for_child(parent: bool | Redactor, child: bool | Redactor) -> bool | Redactor:
    """The `redact` setting of an agent that is used as a tool. It masks whatever either setting masks."""
    if parent is False or not isinstance(child, Redactor):
        return parent or child
    if parent is True:
        parent = Redactor()

    def own_spans(text: str) -> list[Span]:
        # Each side's `allow` holds for its own patterns, and cannot switch the other's off.
        return [span for it in (parent, child) for span in it._not_allowed(text, it._own_spans(text, 0))]

    both = copy.copy(child)
    both.reveal = parent.reveal  # it is the parent who talks to the customer
    both._patterns = {}
    both._detectors = (own_spans,) if any(it._patterns or it._detectors for it in (parent, child)) else ()
    both._regions = tuple(dict.fromkeys((*child._regions, *parent._regions)))
    if child._home_regions == phones.DEFAULT_REGIONS:
        both._home_regions = parent._home_regions
    both._allowed = both._canonical_forms(parent._allow) & both._canonical_forms(child._allow)
    both._allow = tuple(it for it in child._allow if both._canonical_forms([it]) & both._allowed)
    return both


def _compile(kind: str, regex: str | re.Pattern[str]) -> re.Pattern[str]:
    try:
        return re.compile(regex)
    except (re.error, TypeError) as error:
        raise SetupError(f"The pattern for {kind!r} is not a regular expression: {error}.") from None
