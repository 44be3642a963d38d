"""Times as people type them and read them. All are in UTC."""

import re
from datetime import UTC, datetime, timedelta

from toolrail.core import durations
from toolrail.errors import SetupError


def parse_time(option: str, text: str | None) -> datetime | None:
    """An age such as 90d, or an ISO date or time."""
    if text is None:
        return None
    try:
        if re.fullmatch(r"[0-9.]+ *m", text.strip().lower()):
            raise SetupError(f"{option} {text} could mean minutes or months. Write min, or count days.")
        if (age := durations.seconds(text)) is not None:
            return datetime.now(UTC) - timedelta(seconds=age)
        time = datetime.fromisoformat(text.strip())
        return time if time.tzinfo else time.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise SetupError(
            f"{option} cannot read {text!r}. Write an age such as 30min, 12h or 90d, "
            "or a time such as 2026-03-01 or 2026-03-01T14:30+01:00."
        ) from None


def stamp(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M:%S}"
