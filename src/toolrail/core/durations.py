"""Lengths of time as people write them, such as "30 days" or "12h"."""

import math
import re
from datetime import timedelta

Duration = str | timedelta | float

_UNITS = {"week": 604_800, "day": 86_400, "hour": 3_600, "minute": 60, "second": 1}
_SHORT = {"w": "week", "d": "day", "h": "hour", "min": "minute", "sec": "second", "s": "second"}
_WRITTEN = re.compile(rf"([0-9]{{1,9}}(?:\.[0-9]+)?)? *({'|'.join([*_UNITS, *_SHORT])})s?")


def seconds(given: object) -> float | None:
    """Reads a text, a timedelta or seconds. None for all else, also for "5m", which could be months."""
    if isinstance(given, str) and (written := _WRITTEN.fullmatch(given.strip().lower())):
        return float(written[1] or 1) * _UNITS[_SHORT.get(written[2], written[2])]
    if isinstance(given, timedelta):
        return given.total_seconds()
    return (
        given if isinstance(given, int | float) and type(given) is not bool and math.isfinite(given) else None
    )


def in_words(length: float) -> str:
    """Such as "30 days", in the largest unit up to days that gives a whole number."""
    unit = next((it for it in list(_UNITS)[1:] if length % _UNITS[it] == 0), "second")
    number = length / _UNITS[unit]
    return f"{number:g} {unit}" if number == 1 else f"{number:g} {unit}s"
