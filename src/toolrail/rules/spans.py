"""Lengths of time as people write them, such as "30 days"."""

import re
from datetime import timedelta
from typing import NamedTuple

from toolrail.errors import SetupError
from toolrail.options import SECONDS

_UNITS = {"week": 604_800, "day": 86_400, "hour": 3_600, "minute": 60, "second": 1}
_WRITTEN = re.compile(rf"([1-9][0-9]{{0,8}})? *({'|'.join(_UNITS)})s?")

Length = str | timedelta | float


class Window(NamedTuple):
    """A length of time that ends now."""

    seconds: float

    @classmethod
    def parse(cls, option: str, given: Length | None) -> "Window | None":
        if given is None:
            return None
        if isinstance(given, str) and (written := _WRITTEN.fullmatch(given.strip().lower())):
            return cls(int(written[1] or 1) * _UNITS[written[2]])
        seconds = given.total_seconds() if isinstance(given, timedelta) else given
        if isinstance(seconds, str) or not SECONDS.test(seconds):
            raise SetupError(
                f'{option} must look like "30 days" or "2 hours", or be a timedelta, not {given!r}.'
            )
        return cls(seconds)

    def __str__(self) -> str:
        unit = next((it for it in list(_UNITS)[1:] if self.seconds % _UNITS[it] == 0), "second")
        number = self.seconds / _UNITS[unit]
        return f"{number:g} {unit}" if number == 1 else f"{number:g} {unit}s"
