"""Finds the values that a conversation has already met, also where no rule would."""

import re
from dataclasses import dataclass, field

from toolrail.privacy import phones
from toolrail.privacy.detect import NUMBER
from toolrail.privacy.spans import WORD, Span

_WHOLE_TOKEN = rf"(?<![{WORD}])[{WORD}]{{1,64}}+(?![{WORD}])|[^\s{WORD}]"
_TOKEN = re.compile(_WHOLE_TOKEN)
_NEXT_TOKEN = re.compile(rf"\s{{0,8}}+({_WHOLE_TOKEN})")
_OPEN_END = re.compile(rf"\s{{0,8}}+[{WORD}]{{0,64}}+\Z")
_GROUP = re.compile(rf"[0-9]++(?![{WORD}])")
_MAX_TOKENS = 32  # bounds the work at each place in a text; a longer value is only masked in its field


@dataclass(slots=True)
class _Node:
    """A trie of lower-case words and punctuation marks."""

    next: dict[str, "_Node"] = field(default_factory=dict)
    kind: str | None = None
    needs_capital: bool = False


def is_distinctive(value: str) -> bool:
    """Unlike a state's "CA" or a house number, it would hardly turn up in unrelated text."""
    if sum(map(str.isdigit, value)) >= 6:
        return True
    letters = sum(map(str.isalpha, value))
    return letters >= 3 or (letters == 2 and max(value) >= "\u2e80")  # a Chinese name may have two


class Known:
    """An index of values, by their digits or by their words, each with its kind."""

    def __init__(self) -> None:
        self._numbers: dict[str, str] = {}
        self._root = _Node()

    def add_number(self, kind: str, value: str) -> None:
        for digits in phones.subscriber_digits(value) if kind == "phone" else [phones.digits_of(value)]:
            self._numbers.setdefault(digits, kind)

    def _kind_of_number(self, written: str) -> str | None:
        for digits in sorted(phones.subscriber_digits(written), key=len, reverse=True):
            if kind := self._numbers.get(digits):
                return kind
        return None

    def add_words(self, kind: str, value: str) -> None:
        tokens = _TOKEN.findall(value)
        if (
            not is_distinctive(value)
            or len(tokens) > _MAX_TOKENS
            or "".join(tokens) != "".join(value.split())
        ):
            return
        node = self._root
        for token in tokens:
            node = node.next.setdefault(token.lower(), _Node())
        if node.kind is None:
            node.needs_capital = value.isalpha() and not value.islower()  # Mr Brown is not the colour
            node.kind = kind

    def suspects(self, texts: set[str], ids: set[str]) -> set[str]:
        """The ids that are known, and the texts with the first word of a known value."""
        found = {id for id in ids if id in self._root.next or (self._numbers and self._kind_of_number(id))}
        if self._root.next and self._has_first_word("\0".join(texts)):
            found.update(filter(self._has_first_word, texts))
        return found

    def _has_first_word(self, text: str) -> bool:
        return not self._root.next.keys().isdisjoint(map(str.lower, _TOKEN.findall(text)))

    def find(self, text: str, start: int) -> tuple[list[Span], int]:
        """The matches from `start` on, and the offset from which more text could change them."""
        spans, undecided = self._find_numbers(text, start) if self._numbers else [], len(text)
        for first in _TOKEN.finditer(text, start) if self._root.next else ():
            node, end = self._root.next.get(first[0].lower()), first.end()
            while node:
                if node.kind and not (node.needs_capital and first[0].islower()):
                    spans.append(Span(node.kind, first.start(), end))
                if (node.next or end == len(text)) and _OPEN_END.match(text, end):
                    undecided = min(undecided, first.start())
                if not (token := _NEXT_TOKEN.match(text, end)):
                    break
                node, end = node.next.get(token[1].lower()), token.end()
        return spans, undecided

    def _find_numbers(self, text: str, start: int) -> list[Span]:
        spans = []
        for number in NUMBER.finditer(text, start):
            limit = number.end(1)
            for group in _GROUP.finditer(text, number.start(), limit + 1):
                written = text[number.start() : group.end()]
                if group.end() > limit or len(written) < 6 or written.count("(") != written.count(")"):
                    continue
                if (kind := self._kind_of_number(written)) and not phones.is_something_else(written):
                    spans.append(Span(kind, number.start(), group.end()))
        return spans
