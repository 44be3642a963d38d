"""Reads and rewrites the strings, numbers and keys of a JSON value."""

import re
from collections.abc import Callable, Set
from typing import Any, NamedTuple

from toolrail.privacy import codes
from toolrail.privacy.context import Label, key_label

_CONTAINERS = (dict, list, tuple)

CUT_NOTICE = "\n[Result truncated: it had {:,} characters. Ask for less to see the rest.]"
_CUT_JSON = re.compile(r"([\[{].*)" + re.escape(CUT_NOTICE).replace(re.escape("{:,}"), "[0-9,]+"))

Rewrite = Callable[[str, str | None, Label], Any]
"""Takes a leaf's text, the key that it is under (None for a key itself), and that key's label."""


def rewrite(value: Any, change: Rewrite, only: Set[str] | None = None) -> Any:
    """A changed copy. A number keeps its type unless its text changes. Loops, so that any depth works.

    With `only`, `change` is asked about no other texts.
    """
    root: list[Any] = [value]
    todo: list[tuple[Any, str, Label]] = [(root, "", None)]
    numbers_matter = only is None or any(text[:1] in "-0123456789" for text in only)
    while todo:
        copy, outer_key, outer = todo.pop()
        named = isinstance(copy, dict)
        for place, item in copy.items() if named else enumerate(copy):
            if isinstance(item, str):
                text: str | None = item
            elif isinstance(item, _CONTAINERS):
                text = None
            elif not numbers_matter or (text := number_text(item)) is None:
                continue
            if text is not None and only is not None and text not in only:
                continue
            key, label = (str(place), key_label(str(place), outer)) if named else (outer_key, outer)
            if label == "security_code" and named and (outer == "card" or codes.holds_card(copy)):
                label = "cvc"
            if text is not None:
                if (new := change(text, key, label)) != text:
                    copy[place] = new
            elif isinstance(item, dict):
                same_keys = only is not None and only.isdisjoint(map(str, item))
                copy[place] = dict(item) if same_keys else _with_new_keys(item, change)
                todo.append((copy[place], key, label))
            else:
                copy[place] = list(item)
                todo.append((copy[place], key, label))
    return root[0]


class Texts(NamedTuple):
    """The text of every key and leaf. Digits that their key calls an id or a security code stand apart."""

    plain: set[str]
    ids: set[str]
    codes: set[str]


def texts(value: Any) -> Texts:
    found = Texts(set(), set(), set())
    apart: dict[Label, set[str]] = {"id": found.ids, "cvc": found.codes, "security_code": found.codes}
    todo = [("", value)]
    for key, item in todo:  # it grows meanwhile
        if isinstance(item, str):
            (apart.get(key_label(str(key)), found.plain) if item.isdigit() else found.plain).add(item)
        elif isinstance(item, dict):
            found.plain.update(map(str, item))
            todo += item.items()
        elif isinstance(item, (list, tuple)):
            todo += [(key, inner) for inner in item]
        elif text := number_text(item):
            todo.append((key, text))
    return found


def cut_json(value: object) -> str | None:
    """The JSON text before the notice, if this is a result that was cut."""
    found = _CUT_JSON.fullmatch(value) if isinstance(value, str) and value.endswith(CUT_NOTICE[-9:]) else None
    return found[1] if found else None


def number_text(item: object) -> str | None:
    if isinstance(item, bool) or not isinstance(item, (int, float)):
        return None
    return str(item).removesuffix(".0")


def _with_new_keys(mapping: dict[Any, Any], change: Rewrite) -> dict[Any, Any]:
    copy: dict[Any, Any] = {}
    for key, item in mapping.items():
        text = str(key)
        new = change(text, None, None)
        if new in copy:  # two spellings of one address must not cost a value
            new = f"{new} ({len(copy) + 1})"
        copy[key if new == text else new] = item
    return copy
