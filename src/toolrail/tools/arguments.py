"""Checks what Claude sent against the full schema, and makes Python values of it."""

import copy
import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import pydantic
from pydantic.fields import FieldInfo

from toolrail.errors import SetupError
from toolrail.tools.defaults import FieldDefault, SchemaDefaults, unset_as_in, with_defaults_set
from toolrail.tools.problems import InvalidArguments, Problem, pydantic_problems, schema_problems, sentence
from toolrail.tools.schemas import Place, Schema, compile_schema, map_children, normalised, subschemas
from toolrail.tools.typed import (
    ALIASES,
    DECIMAL,
    GENERATED,
    NONE_DEFAULT,
    ONE_WAY,
    SET,
    core_parts,
    marked_schema,
    published,
)
from toolrail.tools.wire import renamed_keys

MAX_DEPTH = 32
MAX_ITEMS = 10_000
MAX_BYTES = 1_000_000

_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode
_SHAPE = {"type", "properties", "additionalProperties", "items", "prefixItems", "anyOf", "$ref", "$defs"}


@dataclass(frozen=True, slots=True)
class Arguments:
    """A call's arguments, once they are valid."""

    data: dict[str, Any]
    """Strict JSON in one canonical spelling, with the defaults: what is stored, judged and approved."""
    identity: dict[str, Any] = field(compare=False)
    """What makes two calls the same one: `data` without generated defaults, and without a model's unset
    fields. With a new UUID in it, a repeat would pass for another call."""
    _values: dict[str, Any]
    _defaults: tuple[Any, ...] = ()
    """The objects that the function declares as defaults. A copy of a sentinel would not be one."""

    @property
    def values(self) -> dict[str, Any]:
        """What a function receives. It is a new copy each time, so that nobody can change the next one."""
        return copy.deepcopy(self._values, {id(it): it for it in self._defaults})


class _Reader:
    """Undoes the harmless ways in which a model's JSON differs from what the schema asks for."""

    def __init__(self, schema: Schema, whole: str) -> None:
        self.root = Place.root(schema)
        self._whole = whole
        self._renames = renamed_keys(schema)
        self._originals = {sent: key for key, sent in self._renames.items()}

    def read(self, raw: object, any_case: bool) -> tuple[Any, bytes]:
        """A copy of `raw` and its JSON text."""
        value = self._copy(raw, self.root, any_case, MAX_DEPTH)
        if not isinstance(value, dict):
            raise self.refusal([Problem((), "must be a JSON object")])
        try:
            text = _encode(value).encode()
        except (TypeError, ValueError):
            raise self.refusal([Problem((), "must be plain JSON, with valid Unicode and no NaN")]) from None
        if len(text) > MAX_BYTES:
            raise self.refusal([Problem((), f"must be at most {MAX_BYTES:,} bytes of JSON")])
        return value, text

    def refusal(self, problems: Iterable[Problem]) -> InvalidArguments:
        return InvalidArguments(sentence(problems, self._whole, self._renames))

    def _copy(self, value: Any, place: Place, any_case: bool, room: int) -> Any:
        if isinstance(value, str):
            if "string" in place.types:
                return _enum_member(value, place) if any_case else value
            value = _decoded(value, place)
        if isinstance(value, float) and value.is_integer() and "number" not in place.types:
            return int(value) if "integer" in place.types else value
        if not isinstance(value, dict | list):
            return value
        if room == 0:
            raise self.refusal([Problem((), f"must be nested at most {MAX_DEPTH} levels deep")])
        if len(value) > MAX_ITEMS:
            raise self.refusal([Problem((), f"must have at most {MAX_ITEMS:,} items in an array or object")])
        if isinstance(value, list):
            return [self._copy(item, place.child(i), any_case, room - 1) for i, item in enumerate(value)]
        copy = {}
        for sent, item in value.items():
            if not isinstance(sent, str):
                raise self.refusal([Problem((), "must have only strings as keys")])
            key = self._key(sent, place)
            if item is None and _null_is_the_default(place.child(key)):
                continue
            if key in copy:
                raise self.refusal([Problem((key,), "is given twice")])
            copy[key] = self._copy(item, place.child(key), any_case, room - 1)
        return copy

    def _key(self, sent: str, place: Place) -> str:
        """The field that a key stands for, which may have been renamed for the API, or have aliases."""
        if sent in place.fields:
            return sent
        if self._originals.get(sent) in place.fields:
            return self._originals[sent]
        for key, child in place.fields.items():
            if any(sent in schema.get(ALIASES, ()) for schema in child.schemas):
                return key
        return sent


def _null_is_the_default(place: Place) -> bool:
    """With `category: str = None` the schema shows null as the default, so null means "left out"."""
    return (
        any(NONE_DEFAULT in schema for schema in place.schemas)
        and bool(place.types)
        and "null" not in place.types
    )


def _decoded(text: str, place: Place) -> Any:
    kind = {"[": "array", "{": "object"}.get(text.lstrip()[:1])
    if kind not in place.types or len(text) > MAX_BYTES:
        return text
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _enum_member(text: str, place: Place) -> str:
    """Strict mode may change the letter case of an enum's value."""
    members = {m for s in place.schemas for m in s.get("enum", [s.get("const")]) if isinstance(m, str)}
    matches = [member for member in members if member.casefold() == text.casefold()]
    return matches[0] if len(matches) == 1 else text


class SchemaInput:
    """The input of a tool that is defined by JSON Schema."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self._validator = compile_schema(schema)
        modern = normalised(schema)
        self._reader = _Reader(modern, "The arguments")
        self._defaults = None
        if any(part.get("default") is not None for part in subschemas(modern)):
            self._defaults = SchemaDefaults(modern, self._validator)

    def validate(self, raw: object, *, any_case: bool, like: Arguments | None = None) -> Arguments:
        value, text = self._reader.read(raw, any_case)
        if not self._validator.is_valid(value):
            raise self._reader.refusal(schema_problems(self._validator.iter_errors(value), self._reader.root))
        if self._defaults:
            try:
                self._defaults.fill(value, room=MAX_BYTES - len(text))
            except OverflowError:
                problem = Problem((), f"must be at most {MAX_BYTES:,} bytes of JSON, with their defaults")
                raise self._reader.refusal([problem]) from None
            value, _ = self._reader.read(value, any_case)  # as a stored call will be read
        data = _canonical(value, self._reader.root)
        return Arguments(data, data, value)


class TypedInput:
    """An input that is defined by Python types.

    JSON types and field names are checked first, so pydantic never reads `true` as 1. All other rules
    come after the user's validators, so that those can normalise.
    """

    def __init__(
        self,
        adapter: pydantic.TypeAdapter[Any],
        parameters: Mapping[str, FieldInfo] | None = None,
        whole: str = "The arguments",
    ) -> None:
        self._marked = marked_schema(adapter, "validation")
        self.schema = published(self._marked)
        self._adapter = adapter
        self._optional = {
            name: (info.serialization_alias or name, FieldDefault(info))
            for name, info in (parameters or {}).items()
            if not info.is_required()
        }
        parts = list(core_parts(adapter))
        # Pydantic hands these out as they are, or copies a mutable one.
        self._declared = tuple(
            it["default"] for it in parts if it.get("type") == "default" and "default" in it
        )
        self._has_models = any(it.get("type") == "model" for it in parts)
        self._generates = any(GENERATED in it for it in subschemas(self._marked))
        self._reader = _Reader(self._marked, whole)
        self._shape = compile_schema(_shape(self.schema))
        self._full = compile_schema(self.schema)

    def require_round_trip(self) -> None:
        """An approved or resumed call runs from its stored JSON, so no field may get lost on the way."""
        for schema in subschemas(self._marked):
            for key, child in schema.get("properties", {}).items():
                if any(ONE_WAY in part or part.get("writeOnly") for part in subschemas(child)):
                    raise SetupError(
                        f"{key} could not be read back from a stored call. Use alias= in place of a one-way "
                        "alias, do not exclude the field, and pass secrets through ctx.deps."
                    )

    def validate(self, raw: object, *, any_case: bool, like: Arguments | None = None) -> Arguments:
        value, text = self._reader.read(raw, any_case)
        root = self._reader.root
        if not self._shape.is_valid(value):
            raise self._reader.refusal(schema_problems(self._shape.iter_errors(value), root))
        problems = [] if self._full.is_valid(value) else self._problems(value)
        try:
            values = self._adapter.validate_json(text)
        except pydantic.ValidationError as error:
            raise self._reader.refusal(_best_worded(pydantic_problems(error, value), problems)) from None
        if like:
            unset_as_in(like._values, values)
        given = like.identity if like else value
        left_out = {name: it for name, (key, it) in self._optional.items() if key not in given}
        private = {name for name, default in left_out.items() if not default.is_plain}
        hidden = {name for name in private if not left_out[name].is_shown(values[name])}
        shown = with_defaults_set(values, self._declared) if self._has_models else values
        data = identity = self._dump(values, private)
        if shown is not values or hidden != private:
            data = self._dump(shown, hidden)
        if self._generates:
            identity = _canonical(_without_generated(identity, [given], root), root)
        if problems:  # They stand unless a validator has put the value right.
            unmended = {problem.path for problem in self._problems(data)}
            if problems := [problem for problem in problems if problem.path in unmended]:
                raise self._reader.refusal(problems)
        return Arguments(data, identity, values, self._declared)

    def _dump(self, values: Any, hidden: set[str]) -> Any:
        """Canonical JSON, without the `hidden` parameters and the unset fields of models."""
        dumped = self._adapter.dump_python(
            values,
            mode="json",
            by_alias=True,
            round_trip=True,
            exclude_unset=True,
            exclude=hidden or None,
            warnings=False,
        )
        try:
            return _canonical(dumped, self._reader.root)
        except OverflowError:
            raise self._reader.refusal([Problem((), "must hold only finite numbers")]) from None

    def _problems(self, value: Any) -> list[Problem]:
        return list(schema_problems(self._full.iter_errors(value), self._reader.root))


def _without_generated(value: Any, given: list[Any], place: Place) -> Any:
    """Without what a default factory made. `given` has what Claude may have sent in this place."""
    if isinstance(value, list):
        lists = [it for it in given if isinstance(it, list)]
        # Which item of a set came from which is not known, so any of them may have.
        in_order = len(lists) == 1 and len(lists[0]) == len(value) and not _always(place, "array", SET)
        every = [item for it in lists for item in it]
        sources = [[item] for item in every] if in_order else [_one_of_each_shape(every)] * len(value)
        return [_without_generated(it, sources[i], place.child(i)) for i, it in enumerate(value)]
    objects = [it for it in given if isinstance(it, dict)]
    if not isinstance(value, dict) or (given and not objects):  # a validator may have made it of a text
        return value
    return {
        key: _without_generated(item, sent, place.child(key))
        for key, item in value.items()
        if (sent := [it[key] for it in objects if key in it])
        or not any(GENERATED in it for it in place.child(key).schemas)
    }


def _one_of_each_shape(items: list[Any]) -> list[Any]:
    def shape(value: Any) -> Any:
        if isinstance(value, dict):
            return frozenset((key, shape(item)) for key, item in value.items())
        return (frozenset(map(shape, value)),) if isinstance(value, list) else None

    return list({shape(item): item for item in items}.values())


def _best_worded(found: Iterable[Problem], by_schema: list[Problem]) -> list[Problem]:
    """The schema's wording is the one that Claude has read, and it names the nearest enum value."""
    wording = {problem.path: problem for problem in reversed(by_schema)}
    best: dict[object, Problem] = {}
    for problem in found:
        best.setdefault(problem.path, problem if problem.custom else wording.get(problem.path, problem))
    return list(best.values())


def _shape(schema: Schema) -> Schema:
    """Only the JSON types and the field names."""
    kept = {key: value for key, value in schema.items() if key in _SHAPE}
    if "oneOf" in schema:
        kept["anyOf"] = schema["oneOf"]
    if "enum" in schema and "type" not in schema:  # Mixed values, where pydantic would take true for 1.
        kept["enum"] = schema["enum"]
    return map_children(kept, _shape)


def _canonical(value: Any, place: Place) -> Any:
    """One spelling for equal values, since repeated calls are found by comparing them."""
    if isinstance(value, dict):
        return {key: _canonical(item, place.child(key)) for key, item in value.items()}
    if isinstance(value, list):
        items = [_canonical(item, place.child(i)) for i, item in enumerate(value)]
        return sorted(items, key=_encode) if _always(place, "array", SET) else items
    if isinstance(value, float):
        if not math.isfinite(value):
            raise OverflowError(value)
        return int(value) if value.is_integer() and abs(value) < 2**53 else value
    if isinstance(value, str) and _always(place, "string", DECIMAL):
        return _plain_decimal(value)
    return value


def _always(place: Place, kind: str, mark: str) -> bool:
    marked = [mark in schema for schema in place.schemas if schema.get("type") == kind]
    return bool(marked) and all(marked)


def _plain_decimal(text: str) -> str:
    try:
        number = Decimal(text)
    except ArithmeticError:  # A serializer has written something else.
        return text
    if abs(number.adjusted()) > 100:  # Written out, 1e999999999 would fill the memory.
        return text
    digits = f"{number:f}" if number else "0"
    return digits.rstrip("0").rstrip(".") if "." in digits else digits
