"""A conversation's placeholders, and the real values behind them."""

import copy
import json
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Literal

from toolrail.core.vocabulary import Block, Secret
from toolrail.errors import ToolError
from toolrail.privacy import answers, cards, codes, detect, placeholders
from toolrail.privacy.context import Label
from toolrail.privacy.entries import Entries, Unsaved
from toolrail.privacy.escapes import Unescaped
from toolrail.privacy.known import is_distinctive
from toolrail.privacy.leaves import cut_json, rewrite
from toolrail.privacy.marks import Marked
from toolrail.privacy.placeholders import PLACEHOLDER, has_placeholder
from toolrail.privacy.redactor import Redactor
from toolrail.privacy.scanner import WRITTEN, Scanner, to_replace
from toolrail.privacy.spans import Span
from toolrail.privacy.stream import StreamFilter

__all__ = [
    "GIVEN",
    "PLACEHOLDER",
    "StreamFilter",
    "UnknownPlaceholder",
    "Vault",
    "has_placeholder",
    "public_values",
]

_MAX_PASSES = 4
_CODE_IS_GONE = (
    f"{codes.REMOVED} was a card's security code. Those are never kept, so no tool can get one. "
    "Leave it out, and do not ask for it again."
)
_CARD_IS_GONE = (
    "is a card number that this process does not have: without TOOLRAIL_KEY, only the process that received "
    "one keeps it. Nothing ran. Ask the user for the number again."
)
# Entries of these kinds stand in no text. They note a fact about a value, so that every process knows it.
GIVEN, _FROM_STAFF = "given:", "staff:"


class UnknownPlaceholder(ToolError):
    """Claude used a placeholder that stands for nothing in this conversation."""


Show = Callable[[Secret], str]
"""Gives what stands in a text instead of an entry's value."""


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
    """Masks a conversation's personal values, and gives them back.

    A placeholder stands for one exact spelling. It is a keyed hash, so every process with the same salt
    makes the same one, unless it is a card's. Several threads may use a vault at once: only adding an
    entry takes a lock.
    """

    def __init__(self, redactor: Redactor, salt: str, public: frozenset[str] = frozenset()) -> None:
        self.unsaved = Unsaved()
        self._redactor, self._salt = redactor, salt
        self._exempt = public | redactor._allowed
        self._scanner = Scanner(redactor)
        self._entries = Entries()
        self.card_numbers: set[str] = set()
        """The digits of every card that it can restore."""
        self._lost: dict[str, Secret] = {}
        self._ambiguous: set[str] = set()
        self._kinds = frozenset({*placeholders.KINDS, *redactor._patterns})
        self._tags: set[str] = set()
        self._from_staff: set[str] = set()
        self._adding = threading.RLock()

    @property
    def secrets(self) -> list[Secret]:
        lost = [it for it in list(self._lost.values()) if self._entries.get(it.placeholder) is None]
        return [*self._entries, *lost]

    @property
    def known_by_heart(self) -> int:
        """How many values it has learnt that the rules alone may miss."""
        return self._scanner.learnt

    def load(self, entries: Iterable[Secret]) -> None:
        """Adds stored entries. A placeholder that arrives with two different values restores neither."""
        for entry in entries:
            with self._adding:
                if entry.kind.startswith(cards.LOST):
                    self._lost[entry.placeholder] = entry
                elif (held := self._entries.get(entry.placeholder)) is None:
                    self._add(entry)
                elif held.value != entry.value:
                    self._ambiguous.add(entry.placeholder)

    def redact(self, value: Any, marked: Iterable[Marked] = ()) -> Any:
        """The JSON value with placeholders for personal data. New ones are added to `unsaved`."""
        if marked := list(marked):
            value = self._redact_marked(value, marked)
        # What is learnt late in a value may also stand earlier in it, with nothing there to give it away.
        for _ in range(1 if isinstance(value, str) else _MAX_PASSES):
            before = self.known_by_heart
            value = self._replace(value, self._keep, passes=_MAX_PASSES)
            if self.known_by_heart == before:
                break
        return value

    def learn(self, personal: Mapping[str, Iterable[str]]) -> None:
        """Masks these values from now on, in any case. It takes what `given.check_personal` returns."""
        for kind, values in personal.items():
            for value in values:
                self._note(GIVEN + kind, value)

    def from_staff(self, text: str) -> str:
        """Redacts what staff wrote for the customer, who is shown its values whole.

        A text that was redacted before, perhaps by other rules, can be passed again.
        """
        redacted: str = self.redact(text)
        for placeholder in placeholders.EXACT.findall(redacted):
            if placeholder not in text and (entry := self._entry(placeholder)):
                is_card = cards.numbers_in(entry.kind, entry.value)
                self._note(_FROM_STAFF, placeholder if is_card else entry.value)
        return redacted

    def without_codes(self, messages: list[Block], before: Sequence[answers.Line]) -> list[Block]:
        """Takes out of redacted messages the security codes that only the dialogue gives away."""
        return answers.without_codes(messages, before)

    def draft(self) -> "Vault":
        """A vault that knows all that this one does. What it meets is forgotten, unless it is `adopt`ed."""
        draft = copy.copy(self)
        draft.unsaved, draft._entries, draft._tags = Unsaved(), Entries(self._entries), set()
        draft.card_numbers = set()
        draft._scanner = Scanner(self._redactor, self._scanner)
        return draft

    def adopt(self, draft: "Vault", shown: str) -> None:
        """Keeps those of a draft's new entries whose placeholders stand in the text `shown`."""
        if draft.unsaved:
            wanted = set(placeholders.EXACT.findall(shown))
            for entry in draft.unsaved:
                if entry.placeholder in wanted:
                    self._keep(entry)

    def mask(self, value: Any) -> Any:
        """Like `redact`, but the vault stays as it is: for logs, audit views and exports."""
        return self._replace(value, self._masked)

    def display(self, text: str) -> str:
        """Claude's text as the customer sees it."""
        return self._for_customer(text, self._scanner.replacements(text, None), 0, len(text))

    def display_markdown(self, text: str) -> str:
        """Like `display`, for a text that may be rendered: no value in it will be taken for markup."""
        parts, start = [], 0
        for span in self._scanner.replacements(text, None):
            parts += [text[start : span.start], self._for_customer(text, [span], span.start, span.end)]
            start = span.end
        return placeholders.Filled([*parts, text[start:]]) if parts else text

    def stream(self, show: Literal["display", "mask"]) -> StreamFilter:
        render = self._for_customer if show == "display" else partial(self._render, self._masked)
        return StreamFilter(
            self._scanner.scan, lambda text, spans, *ends: render(text, to_replace(spans), *ends)
        )

    def restore(self, value: Any, *, compact: bool = False) -> Any:
        """A copy with real values, as they were written or `compact`. Raises `UnknownPlaceholder`."""

        def real(match: re.Match[str]) -> str:
            if match[0] == codes.REMOVED:
                raise UnknownPlaceholder(_CODE_IS_GONE)
            if (entry := self._entry(match[0])) is None:
                self._refuse_if_lost(match[0])
                raise _unknown(match[0])
            return self._redactor._compact(entry.kind, entry.value) if compact else entry.value

        def change(text: str, key: str | None, label: Label) -> str:
            if guess := placeholders.mangled(placeholders.EXACT.sub("*", text), self._kinds, self._tags):
                raise _unknown(guess)
            return placeholders.EXACT.sub(real, text)

        return rewrite(value, change, placeholders.suspects(value))

    def reveal(self, value: Any) -> Any:
        """Like `restore`, but unknown placeholders stay: for reviewers."""

        def real(match: re.Match[str]) -> str:
            return entry.value if (entry := self._entry(match[0])) else match[0]

        def escaped(match: re.Match[str]) -> str:
            """A result that was cut is JSON in a text, to which a value with quotes could add fields."""
            return json.dumps(real(match), ensure_ascii=False)[1:-1]

        return rewrite(
            value, lambda text, *_: placeholders.EXACT.sub(escaped if cut_json(text) else real, text)
        )

    def reveal_for_hashing(self, value: Any) -> Any:
        """Like `reveal`, but a card is shortened. Two that would then be alike keep their placeholders."""
        alike = Counter(map(cards.shortened, self.card_numbers.copy()))

        def real(match: re.Match[str]) -> str:
            if (entry := self._entry(match[0])) is None:
                return match[0]
            numbers = cards.numbers_in(entry.kind, entry.value)
            if any(alike[cards.shortened(number)] > 1 for number in numbers):
                return match[0]
            return cards.shortened(entry.value) if numbers else entry.value

        return rewrite(value, lambda text, key, label: placeholders.EXACT.sub(real, text))

    def _refuse_if_lost(self, placeholder: str) -> None:
        if placeholder in self._lost and self._entry(placeholder) is None:
            raise UnknownPlaceholder(f"{placeholder} {_CARD_IS_GONE}")

    def _replace(self, value: Any, show: Show, passes: int = 1) -> Any:
        def change(text: str, key: str | None, label: Label) -> str:
            for _ in range(passes):  # a match may have hidden one that touches it
                spans = self._scanner.replacements(text, label)
                before, text = text, self._render(show, text, spans, 0, len(text))
                if text == before or placeholders.EXACT.fullmatch(text) or not self._scanner.suspects(text):
                    break
            return text

        suspects = self._scanner.suspects(value)
        return rewrite(value, change, suspects) if suspects else value

    def _masked(self, entry: Secret) -> str:
        """Escapes are read first, so that streamed JSON shows the placeholder that the parsed JSON gets."""
        if self._entries.get(entry.placeholder) is None:
            entry = self._entry_for(entry.kind, Unescaped(entry.value).text) or entry
        return entry.placeholder

    def _for_customer(self, text: str, spans: Iterable[Span], start: int, end: int) -> str:
        def show(entry: Secret) -> str:
            if self._redactor.reveal or not self._from_staff.isdisjoint((entry.value, entry.placeholder)):
                return entry.value
            return placeholders.hint(entry.kind.removeprefix(cards.LOST), Unescaped(entry.value).text)

        return self._render(show, text, spans, start, end, placeholders_too=True)

    def _render(
        self,
        show: Show,
        text: str,
        spans: Iterable[Span],
        start: int,
        end: int,
        *,
        placeholders_too: bool = False,
    ) -> str:
        parts = []
        for span in spans:
            found = text[span.start : span.end]
            if span.kind == codes.KIND or found == codes.REMOVED:
                entry, found = None, "***" if placeholders_too else codes.REMOVED
            elif span.kind == WRITTEN:
                entry = (self._entry(found) or self._lost.get(found)) if placeholders_too else None
            else:
                entry = self._entry_for(span.kind, found)
            parts += [text[start : span.start], show(entry) if entry else found]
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
            if label == "cvc":
                return codes.REMOVED
            entry = self._entry_for(self._redactor._kind_of(text, label) or kinds[text], self.reveal(text))
            return self._keep(entry) if entry else text

        value = rewrite(value, change)
        for text in filter(is_distinctive, sorted(renamed)):  # it may be inside a longer string only
            change(text, "", None)
        return value

    def _entry(self, placeholder: str) -> Secret | None:
        return None if placeholder in self._ambiguous else self._entries.get(placeholder)

    def _entry_for(self, kind: str, value: str) -> Secret | None:
        """The entry that a spelling has or would get. None for a value that is never masked."""
        if self._exempt and self._redactor._canonical(kind, value) in self._exempt:
            return None
        if (entry := self._entries.with_value(value)) and entry.placeholder not in self._ambiguous:
            return entry
        salt, attempt = self._salt_for(kind, value), 0
        while True:
            placeholder = placeholders.make(salt, kind, value, attempt)
            held = self._entries.get(placeholder)
            if held is None or (held.value == value and placeholder not in self._ambiguous):
                return Secret(placeholder, kind, value)
            attempt += 1

    def _salt_for(self, kind: str, value: str) -> str:
        return self._salt + cards.PROCESS_SECRET if cards.numbers_in(kind, value) else self._salt

    def _keep(self, entry: Secret) -> str:
        with self._adding:
            if self._entries.get(entry.placeholder) is None:
                # In this order, no other thread can commit the placeholder without its value.
                self.unsaved.append(entry)
            self.load([entry])
        return entry.placeholder

    def _note(self, kind: str, value: str) -> None:
        self._keep(
            Secret(placeholders.make(self._salt_for(kind, value), "note", kind + value, 0), kind, value)
        )

    def _add(self, entry: Secret) -> None:
        placeholder, kind, value = entry
        self._entries.add(entry, by_value=not kind.startswith((GIVEN, _FROM_STAFF)))
        self.card_numbers.update(cards.numbers_in(kind, value))
        if kind == _FROM_STAFF:
            self._from_staff.add(value)
        elif kind.startswith(GIVEN):
            self._scanner.learn(kind.removeprefix(GIVEN), value, always=True)
        else:
            self._tags.add(placeholders.tag_of(placeholder))
            if kind not in self._kinds:
                self._kinds |= {kind}
            self._scanner.learn(kind, value)


def _unknown(text: str) -> UnknownPlaceholder:
    return UnknownPlaceholder(
        f"{text} is not a placeholder from this conversation. Copy one exactly as it appeared, "
        "with its square brackets, or look the value up again."
    )
