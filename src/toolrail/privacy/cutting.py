"""Redacts only as much of a large value as will be shown, and keeps the work off the event loop."""

import asyncio
import json
import re
from collections.abc import Callable, Iterable
from datetime import date
from decimal import Decimal
from enum import Enum
from typing import Any, NamedTuple, TypeVar

import pydantic
import pydantic_core

from toolrail.core.terminal_codes import without_escapes
from toolrail.privacy.known import tokens_in
from toolrail.privacy.leaves import CUT_NOTICE, cut_json, texts
from toolrail.privacy.marks import Marked
from toolrail.privacy.vault import Vault

T = TypeVar("T")

QUICK = 3_000
"""So many characters are redacted on the event loop."""
_COSTLY = re.compile(r"[0-9](?:[0-9]{5}|[ ./()-]{1,3}(?=[0-9]))")
_COST = 30  # each of these may be looked up in numbering plans, and counts as so many characters
_SAFE_LIMIT = 10 * QUICK  # a small value stays under it, also with placeholders
_MARGIN = 4_000  # the longest value that a cut cannot split
_LONGEST = 1_100_000  # what is read of one string, escape sequences included
_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False, check_circular=False)
_HALF_A_PLACEHOLDER = re.compile(r"\[(?:[A-Z][A-Z0-9_]{0,32}[a-z0-9]{0,8})?\Z")
_SCALARS = (int, float, type(None), Decimal, date, Enum)
_PER_ITEM = 8
_MOST_FIELDS = 200  # an object with more is a table


class Shown(NamedTuple):
    """A redacted value as text: a string as it is, and anything else as JSON."""

    text: str
    is_whole: bool


def redact_within(vault: Vault, value: Any, limit: int, marked: Iterable[Marked] = ()) -> Shown:
    """A JSON value, redacted and cut to `limit` characters. The vault keeps only the values that are shown.

    More than the limit is redacted, and the end of that is dropped, since a value may have been split there.
    """
    marked = [it._replace(value=without_escapes(it.value)) for it in marked]
    small = _strings_if_small(value) if limit >= _SAFE_LIMIT else None
    if small is not None and all(without_escapes(text) == text for text in small):
        text = _as_text(vault.redact(value, marked))
        return Shown(shortened(text, limit), len(text) <= limit)
    trial = _Head(limit)
    trial.take(value)
    head = _Head(limit + 2 * _MARGIN, small_first=trial.is_cut)
    start = head.take(value)
    if head.is_cut or isinstance(value, str):
        marked = _mentioned(marked, start)
    draft = vault.draft()
    text = _as_text(draft.redact(start, marked))
    is_whole = not head.is_cut and len(text) <= limit
    text = _with_notice(text[:-_MARGIN], limit, _size(value)) if head.is_cut else shortened(text, limit)
    vault.adopt(draft, text)
    return Shown(text, is_whole)


def redact_whole(vault: Vault, value: Any, limit: int, marked: Iterable[Marked] = ()) -> str | None:
    """All of a value, redacted and as JSON, or None if it has more than `limit` characters."""
    head = _Head(limit)
    whole = head.take(value)
    if head.is_cut:
        return None
    marked = [it._replace(value=without_escapes(it.value)) for it in marked]
    return _ENCODER.encode(vault.redact(whole, marked))


def is_cut(output: Any) -> bool:
    return isinstance(output, str) and output.endswith(CUT_NOTICE.partition("}")[2])


def as_shown(output: Any) -> Any:
    """A stored result as data. Of one that was cut, it has the values that Claude was shown whole."""
    if (text := cut_json(output)) is None:
        return output
    try:  # the parser drops a string that is not closed, but would take the start of a number
        return pydantic_core.from_json(text.rstrip("0123456789+-.eE"), allow_partial=True)
    except ValueError:
        return output


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else _ENCODER.encode(value)


def shortened(text: str, limit: int) -> str:
    """A redacted text in at most `limit` characters, with a notice of the cut. It splits no placeholder."""
    return text if len(text) <= limit else _with_notice(text, limit, len(text))


def _with_notice(text: str, limit: int, size: int) -> str:
    notice = CUT_NOTICE.format(size)
    kept = text[: max(limit - len(notice), 0)]
    if half := _HALF_A_PLACEHOLDER.search(kept, max(len(kept) - 43, 0)):
        kept = kept[: half.start()]
    return kept + notice if kept else notice.lstrip()


class _Head:
    """Copies the start of a JSON value, up to about `room` characters, without escape sequences."""

    def __init__(self, room: int, *, small_first: bool = False) -> None:
        """With `small_first`, an object's short fields come first, so that a long list cuts off no total."""
        self._room, self._small_first = room, small_first
        self.is_cut = False

    def take(self, value: Any) -> Any:
        if isinstance(value, str):
            whole = without_escapes(value[:_LONGEST])
            kept = whole[: max(self._room, 0)]
            self.is_cut |= len(kept) < len(whole) or len(value) > _LONGEST
            self._room -= len(kept) + 2
            return kept
        if isinstance(value, dict):
            keys: Iterable[Any] = value
            if self._small_first and len(value) <= _MOST_FIELDS:
                keys = sorted(value, key=lambda key: _bulk(value[key]))
            return {self.take(key): self.take(value[key]) for key in self._while_there_is_room(keys)}
        if isinstance(value, list):
            return [self.take(item) for item in self._while_there_is_room(value)]
        self._room -= len(str(value))
        return value

    def _while_there_is_room(self, items: Iterable[T]) -> Iterable[T]:
        for item in items:
            if self._room <= 0:
                self.is_cut = True
                return
            self._room -= 1
            yield item


def _bulk(value: Any) -> int:
    """0 for a small value, 1 for a large object, which may have short fields of its own, and else 2."""
    if _strings_if_small(value) is not None:
        return 0
    return 1 if isinstance(value, dict) else 2


def _mentioned(marked: Iterable[Marked], start: Any) -> list[Marked]:
    """The marked values whose first words stand in `start`. The field of one may lie beyond the cut."""
    if not marked:
        return []
    present = set(tokens_in(" ".join(set().union(*texts(start)))))
    return [mark for mark in marked if present.issuperset(tokens_in(mark.value[:_MARGIN])[:4])]


def _size(value: Any) -> int:
    """Piece by piece, since no other thread can run while one call encodes all of it."""
    return len(value) if isinstance(value, str) else sum(map(len, _ENCODER.iterencode(value)))


def is_quick(value: object) -> bool:
    """Whether a Python value is known to be small, and to hold few numbers."""
    strings = _strings_if_small(value)
    if strings is None:
        return False
    text = "\n".join(strings)
    return len(text) + _COST * len(_COSTLY.findall(text)) <= QUICK


def _strings_if_small(value: object) -> list[str] | None:
    """It looks at no more of a value than `QUICK` allows. Exact types come first, since they are quickest."""
    room, strings = QUICK, []
    todo: list[Any] = [value]
    for item in todo:  # it grows meanwhile
        kind = type(item)
        if kind is str:
            strings.append(item)
        elif kind is dict or kind is list or kind is tuple:
            room -= _PER_ITEM * len(item)
            if room < 0:
                return None
            todo += item
            todo += item.values() if kind is dict else ()
        elif isinstance(item, _SCALARS):
            continue
        elif isinstance(item, pydantic.BaseModel):
            todo += [vars(item), item.model_extra]
        else:
            return None
    return strings if sum(map(len, strings)) <= room else None


async def off_loop_if_large(value: object, work: Callable[[], T]) -> T:
    """Does `work` on `value` at once if that is small, and otherwise in a thread."""
    return work() if is_quick(value) else await asyncio.to_thread(work)
