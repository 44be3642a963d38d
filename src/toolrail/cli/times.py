"""Times as people type them and read them. All are in UTC."""

import re
from datetime import UTC, datetime, timedelta

from toolrail.errors import SetupError

_SECONDS = {"s": 1, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}
_WORDS = {"second": "s", "sec": "s", "minute": "min", "min": "min", "hour": "h", "day": "d", "week": "w"}


def parse_time(option: str, text: str | None) -> datetime | None:
    """An age such as 90d, or an ISO date or time."""
    if text is None:
        return None
    try:
        if match := re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) *([a-z]+)", text.strip().lower()):
            if match[2] == "m":
                raise SetupError(f"{option} {text} could mean minutes or months. Write min, or count days.")
            unit = _WORDS.get(match[2].removesuffix("s"), match[2])
            return datetime.now(UTC) - timedelta(seconds=float(match[1]) * _SECONDS[unit])
        time = datetime.fromisoformat(text.strip())
        return time if time.tzinfo else time.replace(tzinfo=UTC)
    except (KeyError, ValueError, OverflowError):
        raise SetupError(
            f"{option} cannot read {text!r}. Write an age such as 30min, 12h or 90d, "
            "or a time such as 2026-03-01 or 2026-03-01T14:30+01:00."
        ) from None


def stamp(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M:%S}"
