"""Exact numbers, however a call spells them."""

from collections.abc import Iterable
from decimal import Decimal, InvalidOperation, localcontext
from itertools import zip_longest
from typing import Any

_MAX_DIGITS = 30  # on each side of the point, so that every sum is exact


def exact(value: object) -> Decimal | None:
    """None for what is no finite number, or has too many digits."""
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
