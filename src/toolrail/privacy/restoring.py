"""Gives a tool the real values behind placeholders, each in a form that the tool accepts."""

import contextlib
import json
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from itertools import islice, product
from typing import Any, TypeVar

from toolrail.privacy import codes
from toolrail.privacy.context import Label
from toolrail.privacy.leaves import rewrite
from toolrail.privacy.placeholders import EXACT
from toolrail.privacy.vault import Vault
from toolrail.tools import InvalidArguments

T = TypeVar("T")

_WRITTEN, _NUMBER, _COMPACT = range(3)
_MAX_READINGS = 243  # every choice for five fields
_JSON_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,99})(\.[0-9]{1,99})?")

# Placeholders with no word between them are one gap, since nothing tells where the first value ends.
_GAP = re.compile(rf'({EXACT.pattern}(?:[^A-Za-z"\[]*+{EXACT.pattern})*)')


def restored(vault: Vault, value: Any, validate: Callable[[Any], T]) -> T:
    """Validates a JSON value with its real values, exactly as they were written.

    If that is refused, other forms of them are tried, field by field: a JSON number, then the compact
    spelling. If none passes, the first refusal is raised.
    """
    try:
        return validate(vault.restore(value))
    except InvalidArguments:
        for reading in islice(_readings(vault, value), 1, _MAX_READINGS):
            with contextlib.suppress(InvalidArguments):
                return validate(reading)
        raise


def could_be(revealed: Any, actual: Any) -> bool:
    """Whether a stored JSON value, with the real values put back, may once have been `actual`.

    A number that was masked comes back as text, and a value that was not kept does not come back at all.
    """

    def as_text(value: Any) -> str:
        plain = json.loads(json.dumps(value), parse_int=str, parse_float=str)
        return json.dumps(plain, sort_keys=True, ensure_ascii=False)

    stored, real = as_text(revealed), as_text(actual)
    first, *rest = _GAP.split(stored)
    if stored == real or not real.startswith(first):
        return stored == real
    position = len(first)
    for number, (gap, part) in enumerate(zip(rest[::2], rest[1::2], strict=True), 1):
        end = real.rfind(part) if 2 * number == len(rest) else real.find(part, position + 1)
        if end <= position or not _may_fill(gap, real[position:end]):
            return False
        position = end + len(part)
    return position == len(real)


def _may_fill(gap: str, text: str) -> bool:
    digits = sum(map(str.isdigit, text))
    if gap == codes.REMOVED:
        return 3 <= digits <= 4 and len(text) <= 7
    return digits >= 12 or not gap.startswith("[CARD_")


def _readings(vault: Vault, value: Any) -> Iterator[Any]:
    """The value with each choice of forms. The first is as written, and a list's items choose together."""
    forms: dict[str, tuple[Any, Any, Any]] = {}
    choices: dict[str | None, set[int]] = {}

    def note(text: str, key: str | None, label: Label) -> str:
        if EXACT.search(text):
            written = vault.restore(text)
            number = _as_number(written) if key is not None and EXACT.fullmatch(text) else written
            forms[text] = (written, number, vault.restore(text, compact=True))
            others = {form for form in (_NUMBER, _COMPACT) if forms[text][form] != written}
            choices.setdefault(key, {_WRITTEN}).update(others)
        return text

    def reading(chosen: dict[str | None, int]) -> Any:
        return rewrite(value, lambda text, key, label: forms[text][chosen[key]] if text in forms else text)

    rewrite(value, note)
    for choice in product(*map(sorted, choices.values())):
        yield reading(dict(zip(choices, choice, strict=True)))


def _as_number(text: str) -> int | float | str:
    """The text stays where a number would lose something, such as a leading zero or a last digit."""
    match = _JSON_NUMBER.fullmatch(text.replace(" ", ""))
    if match is None:
        return text
    if match[1] is None:
        return int(match[0])
    return float(match[0]) if Decimal(repr(float(match[0]))) == Decimal(match[0]) else text
