"""How values are spelt on a page."""

import json
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from toolrail.core.lifecycle import outcomes

# Control characters, and those that hide or reorder text: a reviewer must see what a value really holds.
_UNSEEN = re.compile(
    "[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2060-\u2069\ufeff\ud800-\udfff]"
)

_TONES = {
    "good": ("completed", *outcomes(lambda stage: stage.succeeded)),
    "waiting": ("pending", "limit_reached", "truncated", *outcomes(lambda it: it.is_open and not it.failed)),
    "bad": ("needs_review", "failed", *outcomes(lambda stage: stage.failed)),
}
_LABELS = {"ok": "Succeeded", "unknown": "Outcome unknown", "not_happened": "Did not happen"}


def visible(text: str) -> str:
    return _UNSEEN.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def label(word: str) -> str:
    return _LABELS.get(word) or word.replace("_", " ").capitalize()


def tone(word: str) -> str:
    return next((name for name, words in _TONES.items() if word in words), "plain")


def value(given: Any) -> str:
    return given if isinstance(given, str) else json.dumps(given, ensure_ascii=False, indent=2)


def one_line(given: Any) -> str:
    return json.dumps(given, ensure_ascii=False)


def dollars(cost: Decimal | float | None) -> str:
    if cost is None:
        return "unpriced"
    return f"${cost:,.2f}" if cost >= 1 or not cost else f"${cost:.4f}"


def duration(ms: float) -> str:
    return f"{ms:.0f} ms" if ms < 1000 else f"{ms / 1000:.1f} s"


def percent(share: float | None) -> str:
    return "–" if share is None else f"{share:.1%}".replace(".0%", "%")


def count(number: int, noun: str = "") -> str:
    return f"{number:,} {noun}{'s' if noun and number != 1 else ''}".strip()


FILTERS: dict[str, Callable[..., str]] = {
    spell.__name__: spell for spell in (label, tone, value, one_line, dollars, duration, percent, count)
}
