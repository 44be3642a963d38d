"""JSON values as checks see them: exact numbers, when two values are the same, and what a path leads to."""

import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal, InvalidOperation, localcontext
from itertools import zip_longest
from typing import Any

_MAX_DIGITS = 30  # on each side of the point, so that every sum is exact
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")
_INVISIBLE = re.compile("[\\u034f\\u115f\\u1160\\u2800\\ufe00-\\ufe0f]")  # beside the category Cf
# Cyrillic and Greek letters that look Latin in either case, and the minus sign.
_LOOK_ALIKES = dict(zip("авекмнорстухіјѕαβεζηικμνορτυχ−", "abekmhopctyxijsabezhikmnoptyx-", strict=True))


def exact(value: object) -> Decimal | None:
    """A value that is meant as a number. None for what is no finite number, or has too many digits."""
    try:
        number = Decimal(str(value))
    except InvalidOperation:
        return None
    if not number.is_finite():
        return None
    fits = number.adjusted() < _MAX_DIGITS and int(number.as_tuple().exponent) > -_MAX_DIGITS
    return number if fits else None


def countable(value: object) -> Decimal | None:
    """An amount that can go into a sum. A negative one cannot, since it would make room."""
    number = exact(value)
    return number if number is not None and number >= 0 else None


def total(numbers: Iterable[Decimal]) -> Decimal:
    with localcontext(prec=3 * _MAX_DIGITS):
        return sum(numbers, Decimal(0))


def canonical(number: Decimal) -> str:
    """One spelling for each number, with no exponent and no trailing zero."""
    text = f"{total([number]):f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def shown(number: Decimal) -> str:
    """For people: 20 or 19.90."""
    text = canonical(number)
    return f"{text}0" if text[-2:-1] == "." else text


def are_same(one: Any, other: Any) -> bool:
    """Whether two JSON values say the same.

    A number equals its plain spelling as text, since JSON holds a Decimal so, and a masked number is
    restored so. Two texts are never compared as numbers: the ids "2026.1" and "2026.10" differ, as do "00123"
    and 123. Whoever knows from a schema that a text is a number passes it as a Decimal.
    """
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(are_same(value, other[key]) for key, value in one.items())
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(are_same, one, other))
    if isinstance(one, str) and isinstance(other, str):
        return one == other
    numbers = _as_number(one), _as_number(other)
    return numbers[0] == numbers[1] if numbers != (None, None) else one is other


def _as_number(value: Any) -> Decimal | None:
    if isinstance(value, str):
        return Decimal(value) if _PLAIN_NUMBER.fullmatch(value) else None
    return Decimal(str(value)) if type(value) in (int, float, Decimal) else None


def is_raised(before: Any, after: Any) -> bool:
    """Whether a JSON value has a higher number than an earlier one had in that place, or a new one."""
    if isinstance(after, dict):
        earlier = before if isinstance(before, dict) else {}
        return any(is_raised(earlier.get(key), value) for key, value in after.items())
    if isinstance(after, list):
        pairs = zip_longest(before if isinstance(before, list) else [], after)
        return any(is_raised(*pair) for pair in pairs)
    old, new = exact(before), exact(after)
    return new is not None and (old is None or abs(new) > abs(old))


def values_at(value: Any, path: str) -> list[Any]:
    """The values that a path such as "flights.date" leads to.

    A step into a list takes every item unless it is an index, and so does the end. A null gives nothing.
    """
    return [found for found in slots_at(value, path) if found is not None]


def slots_at(value: Any, path: str) -> list[Any]:
    """Like `values_at`, with None wherever a value is null or missing."""
    step, _, rest = path.partition(".")
    if isinstance(value, list):
        if step.isdecimal():
            return slots_at(value[int(step)], rest) if int(step) < len(value) else [None]
        return [found for item in value for found in slots_at(item, path)]
    if not path:
        return [value]
    return slots_at(value.get(step), rest) if isinstance(value, dict) else [None]


def folded(text: str) -> str:
    """One spelling for an id: without case, spacing, invisible characters, look-alikes or a leading #."""
    plain = unicodedata.normalize("NFKC", text).casefold()
    if not plain.isascii():
        plain = "".join(map(_look_alike, _INVISIBLE.sub("", plain)))
    return "".join(plain.split()).lstrip("#")


def _look_alike(char: str) -> str:
    match unicodedata.category(char):
        case "Cf":
            return ""
        case "Pd":
            return "-"
        case "Nd":
            return str(unicodedata.decimal(char))
    return _LOOK_ALIKES.get(char, char)
