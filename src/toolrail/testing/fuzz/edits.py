"""Small changes to arguments: odd ones, to find a crash, and simpler ones, to explain it."""

from collections.abc import Iterator
from typing import Any

from toolrail.testing.fuzz.oddities import EMOJI, ODD_TEXTS, full_width
from toolrail.tools.schemas import Place

Path = tuple[str | int, ...]

ABSENT: Any = object()
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_MAX_LENGTH = 100_000


def parts(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """The value and everything inside it, outermost first."""
    yield path, value
    if isinstance(value, dict | list):
        for step, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from parts(child, (*path, step))


def replaced(whole: Any, path: Path, new: Any) -> Any:
    if not path:
        return new
    copy = whole.copy()
    copy[path[0]] = replaced(whole[path[0]], path[1:], new) if path[1:] else new
    if copy[path[0]] is ABSENT:
        del copy[path[0]]
    return copy


def odd(value: Any, place: Place) -> Iterator[Any]:
    """Stand-ins for `value`, at the schema's edges and just past them. The likeliest come first."""

    def stated(*keywords: str) -> list[Any]:
        return [schema[key] for schema in place.schemas for key in keywords if key in schema]

    sizes = stated("minLength", "maxLength", "minItems", "maxItems")
    lengths = [int(size) + step for size in sizes for step in (0, -1, 1) if size < _MAX_LENGTH]
    if isinstance(value, str):
        yield from (value + EMOJI, value[:-1] + EMOJI, *ODD_TEXTS)
        yield from (value.swapcase(), f" {value}\n", full_width(value), value[:-1], value + value[-1:])
        yield from (value.ljust(length, "é")[:length] for length in lengths)
    elif isinstance(value, bool):
        yield from (not value, int(value), str(value).lower())
    elif isinstance(value, int | float):
        yield from (0, -1, 0.5, 2**63, 1e308, str(value))
        yield from (bound + step for bound in stated(*_BOUNDS) for step in (0, -1, 1))
    elif isinstance(value, list):
        yield from ([], value * 2, [*value, None], *value[:1])
        yield from ((value * length)[:length] for length in lengths if length <= 1000)
    elif isinstance(value, dict):
        yield from ({}, {**value, EMOJI: EMOJI})
    yield from (member for members in stated("enum") for member in members)
    yield from (ABSENT, None, True, 7, "text", [value])


def simpler(whole: Any, root: Place) -> Iterator[Any]:
    """Candidates that are each smaller than `whole`, the boldest first."""
    for path, _ in parts(whole):
        if path:
            yield replaced(whole, path, ABSENT)
    for path, value in parts(whole):
        # Part of a reserved address could be a real one.
        if not any("format" in schema for schema in root.at(path).schemas):
            yield from (replaced(whole, path, new) for new in _smaller(value))


def _smaller(value: Any) -> Iterator[Any]:
    if isinstance(value, str):
        size = len(value)
        while size:
            yield from (value[:start] + value[start + size :] for start in range(0, len(value), size)[:8])
            size //= 2
        if value.strip("a"):
            yield "a" * len(value)
    elif type(value) in (int, float):
        whole = int(value)
        steps = (whole - int(whole / 2**power) for power in range(1, min(whole.bit_length(), 12)))
        candidates = (0, 1, whole, int(str(whole)[: (len(str(whole)) + 2) // 2]), *steps)
        yield from (number for number in dict.fromkeys(candidates) if abs(number) < abs(value))
