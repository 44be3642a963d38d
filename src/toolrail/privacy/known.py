"""Finds the values that a conversation has already met, also where no rule would."""

import re
import unicodedata
from dataclasses import dataclass, field

from toolrail.privacy import phones, spellings
from toolrail.privacy.detect import NUMBER
from toolrail.privacy.escapes import narrowed
from toolrail.privacy.leaves import Texts
from toolrail.privacy.spans import WORD, Span

_WHOLE_TOKEN = rf"(?<![{WORD}])[{WORD}]{{1,64}}+(?![{WORD}])|[^\s{WORD}]"
_TOKEN = re.compile(_WHOLE_TOKEN)
_NEXT_TOKEN = re.compile(rf"\s{{0,8}}+({_WHOLE_TOKEN})")
_OPEN_END = re.compile(rf"\s{{0,8}}+[{WORD}]{{0,64}}+\Z")
_GROUP = re.compile(rf"[0-9]++(?![{WORD}])")
MAX_TOKENS = 32  # bounds the work at each place in a text; a longer value is only masked in its field
MAX_LENGTH = 500
_LONG = 3_000  # such a text is not worth a first look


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


def _folded(token: str) -> str:
    return (
        token.lower() if token.isascii() else unicodedata.normalize("NFC", token.replace("İ", "I")).casefold()
    )


def _forms(token: str) -> list[str]:
    return spellings.of_word(_folded(token))


def _step(nodes: list[_Node], token: str) -> list[_Node]:
    found = {id(it): it for form in _forms(token) for node in nodes if (it := node.next.get(form))}
    return list(found.values())


def tokens_in(text: str) -> list[str]:
    """Its words and punctuation marks, in the forms in which they are compared."""
    if text.isascii():
        return _TOKEN.findall(text.lower())
    return [form for token in _TOKEN.findall(narrowed(text)) for form in _forms(token)]


def words_of(value: str) -> list[str]:
    """The tokens by which a value is found in a text. There are none if it, or a word of it, is too long."""
    tokens = _TOKEN.findall(value[:MAX_LENGTH])
    is_whole = len(tokens) <= MAX_TOKENS and "".join(tokens) == "".join(value.split())
    return [_folded(token) for token in tokens] if is_whole else []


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

    def add_words(self, kind: str, value: str, *, always: bool = False) -> None:
        """With `always`, also a short value is found, and a single word also in lower case."""
        tokens = words_of(value)
        if not tokens or not (always or is_distinctive(value)):
            return
        needs_capital = value.isalpha() and not (always or value.islower())  # Mr Brown is no colour
        written = [*spellings.of_value(tokens)]
        for name in spellings.of_name(tokens) if always and kind.endswith("name") else ():
            written += spellings.as_typed(name)
        for spelling in written:
            node = self._root
            for token in spelling:
                node = node.next.setdefault(token, _Node())
            if node.kind is None or always:
                node.kind, node.needs_capital = kind, needs_capital

    def suspects(self, found: Texts) -> set[str]:
        """The ids that are known, and the texts with the first word of a known value."""
        first_words = self._root.next
        if not first_words and not self._numbers:
            return set()
        suspects = {
            id for id in found.ids if id in first_words or (self._numbers and self._kind_of_number(id))
        }
        if first_words:
            suspects.update(
                text
                for text in found.plain
                if len(text) > _LONG or not first_words.keys().isdisjoint(tokens_in(text))
            )
        return suspects

    def find(self, text: str, start: int) -> tuple[list[Span], int]:
        """The matches from `start` on, and the offset from which more text could change them."""
        spans, undecided = self._find_numbers(text, start) if self._numbers else [], len(text)
        for first in _TOKEN.finditer(text, start) if self._root.next else ():
            if first[0].isascii() and first[0].lower() not in self._root.next:  # as nearly every word is
                continue
            reached, end = _step([self._root], first[0]), first.end()
            skipping: list[_Node] = []  # those that have let a punctuation mark pass
            while nodes := reached + skipping:
                for node in reached:
                    if node.kind and not (node.needs_capital and first[0].islower()):
                        spans.append(Span(node.kind, first.start(), end))
                if (end == len(text) or any(node.next for node in nodes)) and _OPEN_END.match(text, end):
                    undecided = min(undecided, first.start())
                if not (token := _NEXT_TOKEN.match(text, end)):
                    break
                skipping = [it for it in reached if it.next] if token[1] in spellings.BETWEEN_WORDS else []
                reached, end = _step(nodes, token[1]), token.end()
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
