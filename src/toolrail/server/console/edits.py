"""A call's arguments as form fields that follow the tool's schema, and what a reviewer typed into them."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Final, Literal

from toolrail.server.bodies import parse_json
from toolrail.server.console import wording
from toolrail.tools.schemas import Place, Schema, normalised

ABSENT: Final[Any] = object()
"""In place of the value of an argument that is not given."""

MAX_ITEMS = 30
MAX_EMPTY_DEPTH = 3
"""A longer list is edited as JSON. So is what lies deeper in a part that has no value yet."""

Kind = Literal["text", "number", "integer", "switch", "choice", "group", "list", "json"]

_NUMBER = re.compile(r"-?[0-9]{1,40}(\.[0-9]{1,40})?")
_MAY_BE_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2}\.[0-9]{3}")
_TYPES = {bool: "boolean", int: "number", float: "number", str: "string", dict: "object", list: "array"}


@dataclass
class Field:
    """One argument, or one part of it."""

    name: str
    """In the form. It counts positions, since a key can be any text."""
    key: str | int
    label: str
    value: Any
    place: Place
    kind: Kind = "json"
    when_empty: Any = ""
    """What an empty field stands for: `None`, `ABSENT`, or "" if it needs a value."""
    choices: list[Any] = field(default_factory=list)
    parts: list["Field"] = field(default_factory=list)

    @property
    def is_optional(self) -> bool:
        return self.when_empty is None or self.when_empty is ABSENT

    @property
    def is_given(self) -> bool:
        return self.value is not ABSENT and not (self.value is None and self.is_optional)

    @property
    def has_toggle(self) -> bool:
        """Whether a switch says if it is there at all. Anything else is left out by emptying it."""
        return isinstance(self.key, int) or (self.is_optional and self.kind in ("group", "list"))

    @property
    def may_be_blank(self) -> bool:
        return self.kind == "text" and self._keyword("default") == ""

    @property
    def help(self) -> str:
        return str(self._keyword("description") or "")

    @property
    def default(self) -> str:
        default = self._keyword("default")
        return "" if default is None or self.when_empty is not ABSENT else wording.readable(default)

    @property
    def shown(self) -> str:
        """What its control holds until someone changes it."""
        if self.kind == "switch":
            return "yes" if self.value is True else "no"
        if not self.is_given:
            return ""
        if self.kind == "choice":
            return str(self.choices.index(self.value))
        text = (
            wording.one_line(self.value)
            if self.kind == "json" and isinstance(self.value, str)
            else self.value
        )
        return wording.visible(wording.value(text)).replace("\r\n", "\n").replace("\r", "\n")

    def _keyword(self, name: str) -> Any:
        return next((schema[name] for schema in self.place.schemas if name in schema), None)


class Mistake(Exception):
    """Something typed that cannot be taken. `advice` has a sentence for each wrong field, by its name."""

    def __init__(self, advice: Mapping[str, str]) -> None:
        super().__init__(" ".join(advice.values()))
        self.advice = advice

    @classmethod
    def at(cls, where: Field, advice: str) -> "Mistake":
        return cls({where.name: f"{where.label}: {advice}"})


def fields(schema: Schema, arguments: Mapping[str, Any]) -> list[Field]:
    """Where the schema says nothing, as for a tool that is gone, the values' own types decide."""
    return _members(Place.root(normalised(schema)), arguments, "argument", "", 0)


def shape(form_fields: list[Field]) -> str:
    """A mark that differs if the same form would be read differently."""
    parts = [
        (it.name, it.key, it.kind, it.shown, it.is_optional, it.choices, shape(it.parts))
        for it in form_fields
    ]
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


def edited(form_fields: list[Field], form: Mapping[str, str]) -> dict[str, Any] | None:
    """None if nothing was changed. A field that was left alone keeps its value exactly."""
    read = {it.key: _read(it, form) for it in form_fields}
    if all(read[it.key] == it.value for it in form_fields):
        return None
    return {str(key): value for key, value in read.items() if value is not ABSENT}


def located(refusal: str, form_fields: list[Field], form: Mapping[str, str]) -> Mistake | None:
    """The tool's refusal at the fields that it names, and in their words. None if it names none.

    It is written for Claude: it counts from 0 and without the removed lines, and may quote a pattern.
    """
    by_path = {f"`{path}`": it for path, it in _paths(form_fields, form, "")}
    _, *found = re.split(f"({'|'.join(map(re.escape, by_path))}) ", refusal) if by_path else [refusal]
    advice = {}
    for path, text in zip(found[::2], found[1::2], strict=True):
        it = by_path[path]
        for pattern in (schema["pattern"] for schema in it.place.schemas if "pattern" in schema):
            like = f", such as {it.shown}" if it.shown else ""
            text = text.replace(f"match the pattern {pattern}", f"have the usual form{like}")
        text = text.removesuffix("; and more.").rstrip(";. ").replace("`", "")
        advice[it.name] = f"{it.label} {text}."
    return Mistake(advice) if advice else None


def _paths(parts: list[Field], form: Mapping[str, str], path: str) -> Iterator[tuple[str, Field]]:
    """Each field, by its place in the value that was read from the form."""
    kept = [it for it in parts if isinstance(it.key, str) or _is_on(it, form)]
    for index, it in enumerate(kept):
        own = f"{path}[{index}]" if isinstance(it.key, int) else f"{path}.{it.key}".removeprefix(".")
        yield own, it
        yield from _paths(it.parts, form, own)


def _members(place: Place, given: Mapping[str, Any], name: str, label: str, empty_depth: int) -> list[Field]:
    shapes = [schema for schema in place.schemas if "properties" in schema]
    found = []
    for number, key in enumerate(dict.fromkeys([*given, *place.fields]), 1):
        it = Field(
            f"{name}-{number}", key, label + wording.field_name(key), given.get(key, ABSENT), place.child(key)
        )
        is_required = all(key in shape.get("required", ()) for shape in shapes)
        has_default = any("default" in schema for schema in it.place.schemas)
        if not is_required and it.value is ABSENT:
            it.when_empty = ABSENT
        elif "null" in it.place.types or it.value is None:
            it.when_empty = None
        elif not is_required and not has_default:
            it.when_empty = ABSENT
        found.append(_filled_in(it, empty_depth))
    return found


def _filled_in(it: Field, empty_depth: int) -> Field:
    """Gives a field its kind, and with that its choices or its parts."""
    types = it.place.types - {"null"}
    empty_depth += not it.is_given
    if _is_decimal(it.place) or types == {"number", "integer"}:
        types = {"number"}
    elif len(types) != 1 and type(it.value) in _TYPES:
        types = {_TYPES[type(it.value)]}
    if choices := _choices(it.place):
        it.kind = "choice"
        it.choices = [*choices, it.value] if it.is_given and it.value not in choices else choices
    elif types == {"boolean"}:
        it.kind, it.choices = "choice" if it.is_optional else "switch", [True, False]
    elif types == {"string"}:
        it.kind = "text"
    elif types in ({"number"}, {"integer"}):
        it.kind = "number" if "number" in types else "integer"
    elif empty_depth <= MAX_EMPTY_DEPTH:
        _add_parts(it, types, empty_depth)
    return it


def _add_parts(it: Field, types: set[str], empty_depth: int) -> None:
    if types == {"object"} and it.place.fields:
        given = it.value if isinstance(it.value, dict) else {}
        it.kind, it.parts = "group", _members(it.place, given, it.name, f"{it.label}, ", empty_depth)
    items = it.value if isinstance(it.value, list) else []
    if types == {"array"} and len(items) <= MAX_ITEMS:
        it.kind = "list"
        for index, value in enumerate([*items, ABSENT]):  # the last one is there to be added
            part = Field(
                f"{it.name}-{index + 1}", index, f"{it.label} {index + 1}", value, it.place.child(index)
            )
            it.parts.append(_filled_in(part, empty_depth))


def _is_decimal(place: Place) -> bool:
    """A `Decimal` is published as a number, or a text that has the pattern of one."""
    texts = [schema for schema in place.schemas if schema.get("type") == "string"]
    return "number" in place.types and bool(texts) and all("pattern" in schema for schema in texts)


def _choices(place: Place) -> list[Any]:
    """Empty unless the schema allows only certain values."""
    closed = [schema for schema in place.schemas if "enum" in schema or "const" in schema]
    if any(schema.get("type", "null") != "null" for schema in place.schemas if schema not in closed):
        return []
    values = [value for schema in closed for value in schema.get("enum", [schema.get("const")])]
    return [value for value in values if value is not None]


def _is_on(it: Field, form: Mapping[str, str]) -> bool:
    return form.get(f"{it.name}-given", "yes" if it.is_given else "no") == "yes"


def _read(it: Field, form: Mapping[str, str]) -> Any:
    if it.has_toggle and not _is_on(it, form):
        if isinstance(it.key, int):
            return ABSENT
        return it.when_empty if it.is_given else it.value
    if it.kind in ("group", "list"):
        parts = {part.key: value for part in it.parts if (value := _read(part, form)) is not ABSENT}
        if it.has_toggle and not it.is_given and all(value is None for value in parts.values()):
            raise Mistake.at(it, "fill it in, or switch it off again.")
        return parts if it.kind == "group" else list(parts.values())
    typed = form.get(it.name, it.shown)
    if typed == it.shown and it.value is not ABSENT:
        return it.value
    if it.is_optional and not typed.strip():
        return it.when_empty
    if not typed.strip() and not it.may_be_blank:
        raise Mistake.at(it, "this needs a value.")
    return _value(it, typed)


def _value(it: Field, typed: str) -> Any:
    if it.is_optional and typed.strip() in ("null", "None"):
        raise Mistake.at(
            it, f"to give no value, leave the field empty. “{typed.strip()}” would be sent as a word."
        )
    match it.kind:
        case "text":
            return typed
        case "switch":
            return typed == "yes"
        case "choice":
            if typed not in map(str, range(len(it.choices))):
                raise Mistake.at(it, "choose one of the values.")
            return it.choices[int(typed)]
        case "number" | "integer":
            return _number(it, typed.strip())
    try:
        return parse_json(typed)
    except ValueError:
        raise Mistake.at(it, 'write this as JSON, such as "text", 12.5, ["a", "b"] or {"key": 1}.') from None


def _number(it: Field, typed: str) -> int | float | str:
    if _MAY_BE_THOUSANDS.fullmatch(typed):
        whole = typed.replace(".", "")
        small = f"{Decimal(typed).normalize():f}" if typed.endswith("0") else f"{typed}0"
        raise Mistake.at(it, f"{typed} can be read in two ways. Write {whole} or {small}.")
    if not _NUMBER.fullmatch(typed) and it.kind == "number":
        raise Mistake.at(
            it, "write a number with a point for decimals and nothing between thousands, such as 1250.50."
        )
    if it.kind == "integer":
        if not _NUMBER.fullmatch(typed) or "." in typed:
            raise Mistake.at(it, "write a whole number in digits only, such as 1250.")
        return int(typed)
    if _is_decimal(it.place):
        return typed
    number = float(typed) if "." in typed else int(typed)
    if Decimal(str(number)) != Decimal(typed):
        raise Mistake.at(it, "this has more digits than the tool can take exactly. Round it.")
    return number
