"""Text for people to read, in a terminal or a report."""

import dataclasses
import json
import re
from datetime import datetime
from decimal import Decimal
from typing import Any

_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_LONGEST_VALUE = 300


def plain(text: str) -> str:
    """What would steer a terminal, or cannot stand in XML, becomes an escape. Tabs and line breaks stay."""
    return _UNPRINTABLE.sub(lambda it: it[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))


def clean_text(text: str) -> str:
    """Joins surrogate pairs, and replaces lone halves, which UTF-8 cannot encode, with U+FFFD."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or f'{noun}s'}"


def call_in_words(tool: str, arguments: Any) -> str:
    """For a call whose tool has no quote, such as "Refund order (order id: A-1, euros: 20)"."""
    name = " ".join(re.sub(r"[_-]|(?<=[a-z])(?=[A-Z][a-z])", " ", tool).split()).capitalize()
    details = _value_in_words(arguments or {})
    return f"{name} ({details})" if details else name


def _value_in_words(value: Any, *, nested: bool = False) -> str:
    if isinstance(value, dict):
        text = ", ".join(  # a key with a bracket may be a placeholder, which must stay as it is
            f"{key if '[' in key else key.replace('_', ' ')}: {_value_in_words(item, nested=True)}"
            for key, item in value.items()
            if item not in (None, "", [], {})
        )
        return f"({text})" if nested else text
    if isinstance(value, list):
        text = "; ".join(_value_in_words(item, nested=True) for item in value)
    else:
        text = {True: "yes", False: "no"}[value] if isinstance(value, bool) else str(value)
    # Not cut, since that could leave half of a placeholder.
    return one_line(text) if len(text) <= _LONGEST_VALUE else f"{len(text):,} characters"


def one_line(text: str) -> str:
    return " ".join("".join(char if char.isprintable() else " " for char in text).split())


def as_json(value: Any) -> str:
    """One line for programs. It is ASCII, so it is safe in a terminal too."""
    return json.dumps(value, default=_encode)


def _encode(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, Decimal):
        return f"{value:f}"
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
