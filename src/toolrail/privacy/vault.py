"""A conversation's placeholders, and the real values behind them."""

import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Literal

from toolrail.core.vocabulary import Secret
from toolrail.errors import ToolError
from toolrail.privacy import detect, phones, placeholders
from toolrail.privacy.context import Label
from toolrail.privacy.escapes import Unescaped
from toolrail.privacy.known import is_distinctive
from toolrail.privacy.leaves import rewrite
from toolrail.privacy.marks import Marked
from toolrail.privacy.placeholders import PLACEHOLDER, has_placeholder
from toolrail.privacy.redactor import Redactor
from toolrail.privacy.scanner import WRITTEN, Scanner, outside_placeholders
from toolrail.privacy.spans import Span, without_overlaps
from toolrail.privacy.stream import StreamFilter

__all__ = [
    "PLACEHOLDER",
    "StreamFilter",
    "UnknownPlaceholder",
    "Vault",
    "has_placeholder",
    "public_values",
]

_MAX_PASSES = 4


class UnknownPlaceholder(ToolError):
    """Claude used a placeholder that stands for nothing in this conversation."""


Show = Callable[[Secret, str], str]
"""Takes an entry and the text that was found for it, and returns what stands there instead."""


def public_values(redactor: Redactor, texts: Iterable[str]) -> frozenset[str]:
    """The values in a system prompt and in tool descriptions. Claude reads them anyway."""
    values: set[str] = set()
    for text in texts:
        values.update(redactor._canonical(kind, text[start:end]) for kind, start, end in redactor.find(text))
        # A bare number here may come back from a tool under the key "phone".
        numbers = (text[number.start() : number.end(1)] for number in detect.NUMBER.finditer(text))
        values.update(redactor._canonical("phone", number) for number in numbers)
    return frozenset(values)


class Vault:
    """Placeholders are keyed hashes of the value, so every process with the same salt makes the same ones."""

    def __init__(self, redactor: Redactor, salt: str, public: frozenset[str] = frozenset()) -> None:
        self.unsaved: list[Secret] = []
        self._redactor, self._salt, self._public = redactor, salt, public
        self._scanner = Scanner(redactor)
        self._entries: dict[str, Secret] = {}
        self._by_value: dict[str, Secret] = {}
        self._ambiguous: set[str] = set()
        self._kinds = {*placeholders.KINDS, *redactor._patterns}
        self._tags: set[str] = set()

    @property
    def secrets(self) -> list[Secret]:
        return list(self._entries.values())

    def load(self, entries: Iterable[Secret]) -> None:
        """Adds stored entries. A placeholder that arrives with two different values restores neither."""
        for entry in entries:
            if (held := self._entries.get(entry.placeholder)) is None:
                self._add(entry)
            elif held != entry and self._canonical(held) != self._canonical(entry):
                self._ambiguous.add(entry.placeholder)

    def redact(self, value: Any, marked: Iterable[Marked] = ()) -> Any:
        """The JSON value with placeholders for personal data. New ones are added to `unsaved`."""
        if marked := list(marked):
            value = self._redact_marked(value, marked)
        # What is learnt late in a value may also stand earlier in it, with nothing there to give it away.
        for _ in range(_MAX_PASSES):
            held = len(self._entries)
            value = self._replace(value, lambda entry, found: self._keep(entry), passes=_MAX_PASSES)
            if len(self._entries) == held:
                break
        return value

    def mask(self, value: Any) -> Any:
        """Like `redact`, but the vault stays as it is: for logs, audit views and exports."""
        return self._replace(value, _as_placeholder)

    def display(self, text: str) -> str:
        """Claude's text as the customer sees it."""
        return self._for_customer(text, self._scanner.scan(text)[0], 0, len(text))

    def stream(self, show: Literal["display", "mask"]) -> StreamFilter:
        render = self._for_customer if show == "display" else partial(self._render, _as_placeholder)
        return StreamFilter(self._scanner.scan, render)

    def restore(self, value: Any, *, compact: bool = False) -> Any:
        """A copy with real values, as first seen or `compact`. Raises `UnknownPlaceholder`."""

        def real(match: re.Match[str]) -> str:
            if (entry := self._entry(match[0])) is None:
                raise _unknown(match[0])
            return (
                self._canonical(entry) if compact and entry.kind in ("phone", "card", "iban") else entry.value
            )

        def change(text: str, key: str | None, label: Label) -> str:
            if guess := placeholders.mangled(placeholders.EXACT.sub("*", text), self._kinds, self._tags):
                raise _unknown(guess)
            return placeholders.EXACT.sub(real, text)

        return rewrite(value, change)

    def reveal(self, value: Any) -> Any:
        """Like `restore`, but unknown placeholders stay: for reviewers."""

        def real(match: re.Match[str]) -> str:
            return entry.value if (entry := self._entry(match[0])) else match[0]

        return rewrite(value, lambda text, key, label: placeholders.EXACT.sub(real, text))

    def _replace(self, value: Any, show: Show, passes: int = 1) -> Any:
        def change(text: str, key: str | None, label: Label) -> str:
            for _ in range(passes):  # a match may have hidden one that touches it
                spans, _ = self._scanner.scan(text, 0, False, label)
                before, text = text, self._render(show, text, spans, 0, len(text))
                if text == before or not self._scanner.suspects(text):
                    break
            return text

        suspects = self._scanner.suspects(value)
        return rewrite(value, change, suspects) if suspects else value

    def _for_customer(self, text: str, spans: list[Span], start: int, end: int) -> str:
        def show(entry: Secret, found: str) -> str:
            if not self._redactor.reveal:
                return placeholders.hint(entry.kind, entry.value)
            return entry.value if found == entry.placeholder else found

        return self._render(show, text, spans, start, end, placeholders_too=True)

    def _render(
        self,
        show: Show,
        text: str,
        spans: list[Span],
        start: int,
        end: int,
        *,
        placeholders_too: bool = False,
    ) -> str:
        parts = []
        for span in without_overlaps(outside_placeholders(spans)) if spans else ():
            found = text[span.start : span.end]
            if span.kind == WRITTEN:
                entry = self._entry(found) if placeholders_too else None
            elif known := self._entries.get(span.kind):
                entry = self._entry(known.placeholder) or self._entry_for(known.kind, known.value)
            else:
                entry = self._entry_for(
                    span.kind, Unescaped(found).text if span.kind in placeholders.KINDS else found
                )
            parts += [text[start : span.start], show(entry, found) if entry else found]
            start = span.end
        return "".join(parts) + text[start:end]

    def _redact_marked(self, value: Any, marked: list[Marked]) -> Any:
        """Replaces the marked fields themselves. Their values are known from then on."""
        kinds = {mark.value: mark.kind for mark in marked}
        fields = {(mark.key, mark.value) for mark in marked}
        present: set[tuple[str | None, str]] = set()

        def note(text: str, key: str | None, label: Label) -> str:
            present.add((key, text))
            return text

        rewrite(value, note)
        renamed = {text for key, text in fields - present}  # by an alias, so any field may be the one

        def change(text: str, key: str | None, label: Label) -> str:
            if (
                key is None
                or not ((key, text) in fields or text in renamed)
                or placeholders.EXACT.fullmatch(text)
            ):
                return text
            entry = self._entry_for(self._redactor._kind_of(text, label) or kinds[text], self.reveal(text))
            return self._keep(entry) if entry else text

        value = rewrite(value, change)
        for text in filter(is_distinctive, sorted(renamed)):  # it may be inside a longer string only
            change(text, "", None)
        return value

    def _entry(self, placeholder: str) -> Secret | None:
        return None if placeholder in self._ambiguous else self._entries.get(placeholder)

    def _entry_for(self, kind: str, value: str) -> Secret | None:
        """The entry that a value has or would get. None for one that is never masked."""
        canonical = self._redactor._canonical(kind, value)
        if canonical in self._public or canonical in self._redactor._allowed:
            return None
        if (entry := self._by_value.get(canonical)) and entry.placeholder not in self._ambiguous:
            return entry
        attempt = 0
        while (placeholder := placeholders.make(self._salt, kind, canonical, attempt)) in self._entries:
            attempt += 1
        return Secret(placeholder, kind, value)

    def _keep(self, entry: Secret) -> str:
        if entry.placeholder not in self._entries:
            self._add(entry)
            self.unsaved.append(entry)
        return entry.placeholder

    def _add(self, entry: Secret) -> None:
        placeholder, kind, value = entry
        self._entries[placeholder] = entry
        self._by_value[self._canonical(entry)] = entry
        self._kinds.add(kind)
        self._tags.add(placeholders.tag_of(placeholder))
        known = self._scanner.known
        if kind == "phone" and detect.NUMBER.match(value):
            for digits in phones.spellings(value, self._redactor._regions):
                known.add_number(digits, placeholder)
        elif kind == "card" and detect.NUMBER.match(value):
            known.add_number(phones.digits_of(value), placeholder)
        elif (
            kind not in ("email", "iban") or self._redactor._kind_of(value) != kind
        ):  # else the rules find it
            known.add_words(value, placeholder)

    def _canonical(self, entry: Secret) -> str:
        return self._redactor._canonical(entry.kind, entry.value)


def _as_placeholder(entry: Secret, found: str) -> str:
    return entry.placeholder


def _unknown(text: str) -> UnknownPlaceholder:
    return UnknownPlaceholder(
        f"{text} is not a placeholder from this conversation. Copy one exactly as it appeared, "
        "with its square brackets, or look the value up again."
    )
