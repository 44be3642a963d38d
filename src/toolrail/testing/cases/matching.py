"""Compares expected arguments with those of a call."""

import json
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from toolrail.core.values import are_same, values_at
from toolrail.rules.reading import Written, numbers_in, only_number
from toolrail.tools import to_json

_TYPED = str.maketrans("‘’‚“”„«»‐–—", "'''" + '"' * 5 + "---")
_UNSEEN = str.maketrans("\xa0\u202f", "  ", "\xad\u200b\u200e\u200f\u2060\ufeff")


@dataclass(frozen=True)
class Comparison:
    results: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """What each tool had returned before the call."""
    mask: Callable[[Any], Any] = lambda value: value
    """Gives the same placeholder for two spellings of one email address or phone number."""

    def difference(self, expected: Any, actual: Any, path: str = "") -> str | None:
        """The first way in which `actual` departs. Keys that are not expected may hold anything."""
        match expected, actual:
            case {"$from": source}, _:
                return self._flow(source, actual, path)
            case {"$contains": part}, _:
                text = (
                    actual if isinstance(actual, str) else json.dumps(actual, ensure_ascii=False, default=str)
                )
                found = actual is not None and contains(text, part)
                return None if found else f"{path} {self._show(actual)}, which lacks {self._show(part)}"
            case dict(), dict():
                parts = [(v, actual.get(key), f"{path}.{key}".lstrip(".")) for key, v in expected.items()]
            case list(), list() if len(expected) == len(actual):
                parts = [(v, actual[index], f"{path}.{index}") for index, v in enumerate(expected)]
            case _:
                same = self._same(expected, actual)
                return None if same else f"{path or 'input'} {self._show(actual)}, not {self._show(expected)}"
        return next(filter(None, (self.difference(*part) for part in parts)), None)

    def _flow(self, source: str, actual: Any, path: str) -> str | None:
        tool, _, inside = source.partition(".")
        values = [value for result in self.results.get(tool, ()) for value in values_at(result, inside)]
        items = actual if isinstance(actual, list) else [actual]
        if values and all(any(self._same(value, item) for value in values) for item in items):
            return None
        returned = ", ".join(list(dict.fromkeys(map(self._show, values)))[:5])
        origin = f"{source} was {returned}" if values else f"no {source} had been returned"
        return f"{path or 'input'} {self._show(actual)}, but {origin}"

    def _same(self, expected: Any, actual: Any) -> bool:
        if isinstance(expected, str) and isinstance(actual, str) and expected != actual:
            expected, actual = self.mask(_as_seen(expected)), self.mask(_as_seen(actual))
        return are_same(expected, actual)

    def _show(self, value: Any) -> str:
        text = json.dumps(self.mask(to_json(value)), ensure_ascii=False)
        return text if len(text) <= 200 else f"{text[:200]}…"


def contains(text: str, part: str) -> bool:
    """Whatever the case, spacing, emphasis, shape of quotes and dashes, and an amount's locale."""
    if wanted := only_number(part):
        if any(_is_amount(wanted, number) for number in numbers_in(text)):
            return True
        if wanted.currencies:  # "$50" is not in "$500"
            return False
    return any(_folded(part) in _folded(it) for it in (text, text.replace("*", "")))


def _is_amount(wanted: Written, number: Written) -> bool:
    is_same_money = not wanted.currencies or not wanted.currencies.isdisjoint(number.currencies)
    return is_same_money and not {*wanted.readings.values()}.isdisjoint(number.readings.values())


def _as_seen(text: str) -> str:
    """Without the differences that pasting brings in, and that nobody can see."""
    return unicodedata.normalize("NFC", text.translate(_UNSEEN))


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", _as_seen(text)).casefold().translate(_TYPED).split())
