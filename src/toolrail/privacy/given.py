"""Checks the personal values that an application names for a conversation, such as its customer's name."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from toolrail.display import clean_text
from toolrail.errors import SetupError
from toolrail.privacy.escapes import Unescaped
from toolrail.privacy.known import MAX_LENGTH, MAX_TOKENS, words_of
from toolrail.privacy.spans import check_kind

PersonalValues = Mapping[str, str | Sequence[str | None] | None]

MAX_VALUES = 200
_EXAMPLE = '{"name": ["Erika Muster", "Erika"]}'


def check_personal(personal: PersonalValues | None) -> dict[str, list[str]]:
    """The values by kind, for `Vault.learn`. Empty ones are left out, and no error quotes a value."""
    if personal is None:
        return {}
    if not isinstance(personal, Mapping):
        raise SetupError(f"`personal` gives the values for each kind, such as {_EXAMPLE}.")
    given = {check_kind(kind): _texts(kind, values) for kind, values in personal.items()}
    if (count := sum(map(len, given.values()))) > MAX_VALUES:
        raise SetupError(f"`personal` has {count:,} values; the limit is {MAX_VALUES}.")
    return {kind: [part for text in texts for part in _parts(kind, text)] for kind, texts in given.items()}


def _texts(kind: str, values: object) -> list[str]:
    listed: list[Any] = list(values) if isinstance(values, list | tuple | set) else [values]
    if not all(isinstance(value, str | None) for value in listed):
        raise SetupError(f"The values for {kind!r} in `personal` must be texts, such as {_EXAMPLE}.")
    return [clean_text(value).strip() for value in listed if value and any(map(str.isalnum, value))]


def _parts(kind: str, value: str) -> list[str]:
    """People write a line of their address alone, so each line of several words counts too."""
    if not words_of(Unescaped(value).text):
        raise SetupError(
            f"A value for {kind!r} in `personal` is too long: at most {MAX_TOKENS} words and punctuation "
            f"marks, 64 characters in a word and {MAX_LENGTH} in all. Give its parts as a list."
        )
    lines = (line.strip() for line in re.split(r"[,\n]", value))
    return list(dict.fromkeys([value, *(line for line in lines if len(line.split()) > 1)]))
