"""Finds the defaults of what a call left out, so that checks and the log see what the tool will get.

Only a default that Claude could have sent is filled in, because stored arguments are validated again.
A null is not filled in either: to a tool that patches a record, it differs from a field that is left out.
"""

import copy
import json
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import jsonschema_rs
import pydantic
from pydantic.fields import FieldInfo

from toolrail.tools.marked import parts_of
from toolrail.tools.schemas import Place, Schema, compile_schema, referenced, subschemas
from toolrail.tools.typed import marked_schema, published


class _Gap(NamedTuple):
    """A key that an object lacks, and the schema that has a default for it."""

    holder: dict[str, Any]
    key: str
    source: Schema


class SchemaDefaults:
    """The defaults of a normalised JSON Schema. `validator` judges the whole value."""

    def __init__(self, root: Schema, validator: jsonschema_rs.Validator) -> None:
        self._root, self._validator = root, validator
        self._branches: dict[int, jsonschema_rs.Validator] = {}

    def fill(self, value: dict[str, Any], room: int) -> None:
        """Fills a valid value in place, and keeps it valid. Raises `OverflowError` past `room` bytes."""
        unusable: set[int] = set()
        # A default can hold further gaps, or decide which branch applies.
        while gaps := self._gaps_by_source(value, unusable):
            for source, group in gaps.items():
                text = json.dumps(group[0].source["default"], ensure_ascii=False)
                room -= len(group) * len(f'"{group[0].key}":{text},'.encode())
                if room < 0:
                    raise OverflowError
                for gap in group:
                    gap.holder[gap.key] = json.loads(text)
                if not self._validator.is_valid(value):
                    unusable.add(source)
                    for gap in group:
                        del gap.holder[gap.key]

    def _gaps_by_source(self, value: dict[str, Any], unusable: set[int]) -> dict[int, list[_Gap]]:
        groups = defaultdict(list)
        for gap in self._gaps(value, [self._root]):
            if id(gap.source) not in unusable:
                groups[id(gap.source)].append(gap)
        return groups

    def _gaps(self, value: Any, schemas: list[Schema]) -> Iterator[_Gap]:
        if not schemas or not isinstance(value, dict | list):
            return
        applying: dict[int, Schema] = {}
        for schema in schemas:
            self._collect(schema, value, applying)
        if isinstance(value, list):
            for index, item in enumerate(value):
                yield from self._gaps(item, _for_item(list(applying.values()), index))
            return
        fields = defaultdict(list)
        for schema in applying.values():
            for key, field in schema.get("properties", {}).items():
                if isinstance(field, dict):
                    fields[key].append(field)
        for key, item in value.items():
            own = fields.get(key) or _for_other_key(list(applying.values()), key)
            yield from self._gaps(item, own)
        for key in fields:
            if key not in value and (source := self._source(fields[key])):
                yield _Gap(value, key, source)

    def _source(self, field: list[Schema]) -> Schema | None:
        """The nearest of a field's schemas that has a default, if that is one to fill in."""
        source = next((it for it in Place(self._root, field, {}).schemas if "default" in it), {})
        default = source.get("default")
        # In a recursive schema, an object would get the same default inside it, without end.
        if default is None or (_holds_object(default) and self._is_recursive(source)):
            return None
        return source

    def _is_recursive(self, schema: Schema) -> bool:
        reached, references = list(subschemas(schema)), set()
        for part in reached:
            if "$ref" in part and part["$ref"] not in references:
                references.add(part["$ref"])
                reached += subschemas(referenced(part, self._root))
        return any(part is schema for part in reached[1:])

    def _collect(self, schema: Any, value: Any, applying: dict[int, Schema]) -> None:
        """Adds a schema and those of its parts that hold for this value. Another branch's defaults do not."""
        if not isinstance(schema, dict) or id(schema) in applying:
            return
        applying[id(schema)] = schema
        parts = list(schema.get("allOf", ()))
        if "$ref" in schema:
            parts.append(referenced(schema, self._root))
        for keyword in ("anyOf", "oneOf"):
            parts.append(next((it for it in schema.get(keyword, ()) if self._fits(it, value)), None))
        if "if" in schema:
            parts.append(schema.get("then" if self._fits(schema["if"], value) else "else"))
        for keyword in ("dependentSchemas", "dependencies"):
            parts += [part for key, part in schema.get(keyword, {}).items() if key in value]
        for part in parts:
            self._collect(part, value, applying)

    def _fits(self, branch: Schema | bool, value: Any) -> bool:
        if isinstance(branch, bool):
            return branch
        if id(branch) not in self._branches:
            self._branches[id(branch)] = compile_schema({**branch, "$defs": self._root.get("$defs", {})})
        return self._branches[id(branch)].is_valid(value)


def _for_item(schemas: list[Schema], index: int) -> list[Schema]:
    rows = [[*schema.get("prefixItems", ()), schema.get("items")] for schema in schemas]
    return [it for row in rows if isinstance(it := row[min(index, len(row) - 1)], dict)]


def _for_other_key(schemas: list[Schema], key: str) -> list[Schema]:
    found = []
    for schema in schemas:
        patterns = schema.get("patternProperties", {})
        matching = [patterns[it] for it in patterns if _pattern(it).is_valid(key)]
        found += matching or [schema.get("additionalProperties")]
    return [it for it in found if isinstance(it, dict)]


@lru_cache(maxsize=256)
def _pattern(pattern: str) -> jsonschema_rs.Validator:
    """JSON Schema's patterns are not Python's."""
    return compile_schema({"pattern": pattern})


def _holds_object(value: Any) -> bool:
    return isinstance(value, dict) or (isinstance(value, list) and any(map(_holds_object, value)))


class FieldDefault:
    """The default of a parameter, or of a model's field."""

    def __init__(self, info: FieldInfo) -> None:
        self._info = info
        self.is_generated = info.default_factory is not None

    @cached_property
    def is_plain(self) -> bool:
        """Whether it is the same in every call, and Claude could have sent it."""
        return not self.is_generated and self._could_be_sent(self._info.default)

    def is_shown(self, value: object) -> bool:
        """Whether the value that it gave belongs in a call's JSON."""
        if value is None:
            return False
        if self.is_generated:
            return self._could_be_sent(value)
        return self.is_plain

    def _could_be_sent(self, value: object) -> bool:
        try:
            adapter, validator = self._checks
            text = adapter.dump_json(
                value, by_alias=True, round_trip=True, exclude_unset=True, warnings=False
            )
            read = adapter.validate_json(text, strict=True)
            # A bare number or text may stand for a Decimal or a date. A sentinel only looks like a value.
            return validator.is_valid(json.loads(text)) and (type(value) in (str, float) or read == value)
        except Exception:  # The user's validators never expected to see the default.
            return False

    @cached_property
    def _checks(self) -> tuple[pydantic.TypeAdapter[Any], jsonschema_rs.Validator]:
        adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(self._info.rebuild_annotation())
        return adapter, compile_schema(published(marked_schema(adapter, "validation")))


def with_defaults_set(values: Any, declared: tuple[Any, ...]) -> Any:
    """A copy in which the models' defaults count as set, or `values` itself if there are none to show.

    `declared` has the objects that are declared as defaults, which need not allow a copy.
    """
    if not any(any(_defaulted(model)) for model in models_in(values)):
        return values
    shown = copy.deepcopy(values, {id(it): it for it in declared if not list(models_in(it))})
    for model in models_in(shown):
        model.model_fields_set.update(list(_defaulted(model)))
    return shown


def unset_as_in(example: Any, values: Any) -> None:
    """Lets each field of a model in `values` count as unset again, if it is unset in `example`."""
    for first, second in zip(models_in(example), models_in(values), strict=False):
        if type(first) is type(second):
            second.model_fields_set.intersection_update(first.model_fields_set)


def _defaulted(model: pydantic.BaseModel) -> Iterator[str]:
    for name, default in _defaults_of(type(model)).items():
        if name not in model.model_fields_set and default.is_shown(getattr(model, name)):
            yield name


@lru_cache(maxsize=1024)
def _defaults_of(kind: type[pydantic.BaseModel]) -> dict[str, FieldDefault]:
    return {name: FieldDefault(info) for name, info in kind.model_fields.items() if not info.is_required()}


def models_in(value: Any) -> Iterator[pydantic.BaseModel]:
    """The models in a validated value, at any depth, outer ones first."""
    if isinstance(value, pydantic.BaseModel):
        yield value
    for part in parts_of(value):
        yield from models_in(part)
