"""How values are spelt on a page."""

import json
import re
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Any

from toolrail import display
from toolrail.core.lifecycle import outcomes
from toolrail.core.limits import to_usd
from toolrail.journal.queries.measures import Spend
from toolrail.money import Money
from toolrail.privacy import placeholders

# Control characters, and those that hide or reorder text: a reviewer must see what a value really holds.
_UNSEEN = re.compile(
    "[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2060-\u2069\ufeff\ud800-\udfff]"
)

_TONES = {
    "good": ("completed", "done", "signed", "passed", *outcomes(lambda stage: stage.succeeded)),
    "waiting": (
        *(
            "pending",
            "waiting",
            "limit_reached",
            "truncated",
            "unfinished",
            "with_staff",
            "approval",
            "confirm",
        ),
        *outcomes(lambda stage: stage.is_open and not stage.failed),
    ),
    "bad": ("needs_review", "in_doubt", "failed", "refuse", *outcomes(lambda stage: stage.failed)),
}
_VOID = outcomes(lambda stage: not stage.is_open and not stage.is_done)
_LABELS = {
    "signed": "Approved, as one of several",
    "ok": "Succeeded",
    "unknown": "Outcome unknown",
    "not_happened": "Did not happen",
}

_HIDDEN = {
    "CARD": "card number",
    "CVC": "security code",
    "IBAN": "IBAN",
    "PERSONAL": "value",
    "PHONE": "number",
}

_SPEAKERS = {"user": "Customer", "assistant": "Claude", "staff": "Staff", "parent": "The calling agent"}
_RULINGS = {
    "passed": "Passed",
    "refuse": "Refused",
    "approval": "Sent for approval",
    "confirm": "Sent for confirmation",
    "log": "Logged",
}
_RULES = {
    "After": "Only after {}",
    "Check": "The check “{}”",
    "From": "The source of {}",
    "Once": "Only once for each {}",
    "Signoff": "Sign-off by {}",
    "Total": "The limit on {}",
    "Untainted": "No untrusted text",
}
_RULE = re.compile(rf"({'|'.join(_RULES)})\(([^()]*)\)( #\d+)?")
_CODE_NAME = re.compile(r"(?<=[a-z])[_.](?=[a-z])")


def visible(text: str) -> str:
    return _UNSEEN.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def label(word: str) -> str:
    return _LABELS.get(word) or word.replace("_", " ").capitalize()


def speaker(role: str) -> str:
    return _SPEAKERS[role]


def ruling(result: str) -> str:
    return _RULINGS[result]


def rule(name: str) -> str:
    """What a rule is about. A name that its author gave it stays as it is."""
    if not (found := _RULE.fullmatch(name)):
        return name
    about = field_name(found[2]).replace(".", " ")
    if found.group(1, 2) == ("Total", "pays"):
        about = "payments"
    return _RULES[found[1]].format(about).removesuffix(" “”") + (found[3] or "")


def cause(text: str, limit: int = 2_000) -> str:
    """A stored cause, with words for the rules that it names, and for their tools and arguments."""

    def in_words(found: re.Match[str]) -> str:
        # A check's detail is its author's own text.
        detail = found["detail"] if found[1] == "Check" else _CODE_NAME.sub(" ", found["detail"])
        return f"{rule(found[0].partition(': ')[0])}: {detail}"

    return readable(re.sub(rf"\b{_RULE.pattern}: (?P<detail>[^;]*)", in_words, text), limit)


def labelled(words: Iterable[str]) -> list[tuple[str, str]]:
    """The choices of a list, each with its label."""
    return [(word, label(word)) for word in words]


def paired(names: Iterable[str]) -> list[tuple[str, str]]:
    """The choices of a list, each its own label."""
    return [(name, name) for name in names]


def tone(word: str) -> str:
    return next((name for name, words in _TONES.items() if word in words), "plain")


def is_void(outcome: str) -> bool:
    """Whether a call has ended without success."""
    return outcome in _VOID


def value(given: Any) -> str:
    if isinstance(given, str):
        return given
    return line if len(line := one_line(given)) <= 50 else json.dumps(given, ensure_ascii=False, indent=2)


def one_line(given: Any) -> str:
    return json.dumps(given, ensure_ascii=False)


def field_name(key: object) -> str:
    return unmasked(str(key)).replace("_", " ")


def unmasked(text: str) -> str:
    """Says in words what a placeholder hides."""

    def hidden(match: re.Match[str]) -> str:
        kind = match[0][1:].rpartition("_")[0]
        return f"(hidden {_HIDDEN.get(kind) or kind.replace('_', ' ').lower()})"

    return placeholders.EXACT.sub(hidden, text)


def readable(given: Any, limit: int = 2_000) -> str:
    """Any JSON value as a person would write it down, in about so many characters."""
    text = _in_words(given)
    if len(text) <= limit:
        return text
    whole_words = text[: limit + 1].rpartition(" ")[0]
    return (whole_words if len(whole_words) > limit // 2 else text[:limit]).rstrip(",;:") + " …"


def _in_words(given: Any, *, is_part: bool = False) -> str:
    match given:
        case None:
            return "no value"
        case bool():
            return "yes" if given else "no"
        case dict() if given:
            text = ", ".join(f"{field_name(key)}: {_in_words(it, is_part=True)}" for key, it in given.items())
            return f"({text})" if is_part else text
        case list() if given:
            return "; ".join(_in_words(it, is_part=True) for it in given)
        case dict() | list():
            return "none"
    return unmasked(str(given))


def money(given: Money) -> str:
    return f"{given.amount:,f} {given.currency}"


def sums(given: Iterable[Money | None]) -> list[str]:
    """One for each currency."""
    found: dict[str, Money] = {}
    for it in given:
        if it is not None:
            found[it.currency] = found[it.currency] + it if it.currency in found else it
    return [money(found[currency]) for currency in sorted(found)]


def dollars(cost: Decimal | float | None) -> str:
    if cost is None:
        return "unpriced"
    if 0 < cost < 0.00005:
        return "under $0.0001"
    return f"${cost:,.2f}" if cost >= 1 or not cost else f"${cost:.4f}"


def billionths(cost: int) -> str:
    return dollars(to_usd(cost))


def spent(spend: Spend) -> str:
    """Never passes a sum off as the whole while some of it has no price."""
    if not spend.unpriced:
        return billionths(spend.cost)
    return f"at least {billionths(spend.cost)}" if spend.cost else "unpriced"


def duration(ms: float) -> str:
    return f"{ms:,.0f} ms" if ms < 10_000 else span(ms / 1000)


def span(seconds: float) -> str:
    """In its two largest units."""
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days} d {hours} h"
    if hours:
        return f"{hours} h {minutes} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def percent(share: float | None) -> str:
    return "–" if share is None else f"{share:.1%}".replace(".0%", "%")


def count(number: int, noun: str = "", plural: str = "") -> str:
    return display.count(number, noun, plural) if noun else f"{number:,}"


_WORDS = (
    label,
    speaker,
    ruling,
    rule,
    cause,
    labelled,
    paired,
    tone,
    is_void,
    value,
    one_line,
    field_name,
    unmasked,
    readable,
)
_NUMBERS = (money, sums, dollars, billionths, spent, duration, span, percent, count)
FILTERS: dict[str, Callable[..., object]] = {spell.__name__: spell for spell in (*_WORDS, *_NUMBERS)}
