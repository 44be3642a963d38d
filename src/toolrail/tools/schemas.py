"""Reading JSON Schema: compiling it, walking it, and finding what it says about a place in a value."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any
from urllib.parse import unquote

import jsonschema_rs

from toolrail.errors import SetupError

Schema = dict[str, Any]

COMBINATORS = ("allOf", "anyOf", "oneOf")
_BY_NAME = {"properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions"}
_NESTED = {
    *COMBINATORS,
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains", "contentSchema"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames", "not", "if", "then", "else"),
}


def own_copy(schema: object, what: str) -> Schema:
    if not isinstance(schema, dict):
        raise SetupError(f"{what} must be a JSON Schema as a dict, not {type(schema).__name__}.")
    try:
        copy: Schema = json.loads(json.dumps(schema, allow_nan=False, ensure_ascii=False).encode())
    except (TypeError, ValueError) as error:
        raise SetupError(f"{what} is not plain JSON: {error}.") from None
    return copy


def compile_schema(schema: Schema, *, formats: bool = True, **options: Any) -> jsonschema_rs.Validator:
    try:
        return jsonschema_rs.validator_for(schema, validate_formats=formats, offline=True, **options)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        where = "/".join(map(str, getattr(error, "instance_path", ()))) or "its root"
        raise SetupError(f"the schema is not valid at {where}: {str(error).splitlines()[0]}.") from None


def map_children(schema: Schema, change: Callable[[Schema], Any]) -> Schema:
    """A copy with `change` applied to each direct subschema, and never to data such as a default."""

    def each(child: Any) -> Any:
        if isinstance(child, list):
            return [each(item) for item in child]
        return change(child) if isinstance(child, dict) else child

    copy = dict(schema)
    for key, child in schema.items():
        if key in _BY_NAME and isinstance(child, dict):
            copy[key] = {name: each(item) for name, item in child.items()}
        elif key in _NESTED:
            copy[key] = each(child)
    return copy


def subschemas(schema: Schema) -> Iterator[Schema]:
    """The schema and everything nested in it. References are not followed."""
    pending = [schema]
    for current in pending:
        yield current
        map_children(current, pending.append)


def without(schema: Schema, *keywords: str) -> Schema:
    return {key: value for key, value in schema.items() if key not in keywords}


def normalised(root: Schema) -> Schema:
    """The schema in draft 2020-12, with every reference pointing into the root's `$defs`."""
    names: dict[str, str] = {}
    definitions: Schema = {}

    def convert(schema: Schema) -> Schema:
        schema = without(schema, "$defs", "definitions", "$schema", "$id", "$anchor")
        schema = map_children(_modernised(schema), convert)
        if (reference := schema.get("$ref")) is not None:
            if reference not in names:
                wanted = re.sub(r"[^a-zA-Z0-9_-]", "", reference.rpartition("/")[2]) or "Root"
                name = names[reference] = unused(wanted, names.values())
                target = _target(root, reference)
                definitions[name] = convert(target) if isinstance(target, dict) else {}
            schema["$ref"] = f"#/$defs/{names[reference]}"
        return schema

    result = convert(root)
    return {**result, "$defs": definitions} if definitions else result


def unused(name: str, taken: Iterable[str]) -> str:
    used = set(taken)
    return next(n for n in (name, *(f"{name}_{i}" for i in range(2, len(used) + 3))) if n not in used)


def _modernised(schema: Schema) -> Schema:
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema.pop("items")
        if "additionalItems" in schema:
            schema["items"] = schema.pop("additionalItems")
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(flag), bool) and schema.pop(flag):
            schema[flag] = schema.pop(bound)
    return schema


def _target(root: Schema, reference: str) -> Any:
    document, _, fragment = unquote(reference).partition("#")
    try:
        target: Any = next(s for s in subschemas(root) if not document or s.get("$id") == document)
        if fragment and not fragment.startswith("/"):
            return next(s for s in subschemas(target) if s.get("$anchor") == fragment)
        for step in fragment.split("/")[1:]:
            key = step.replace("~1", "/").replace("~0", "~")
            target = target[int(key) if isinstance(target, list) else key]
    except (LookupError, StopIteration, TypeError, ValueError):
        raise SetupError(f"$ref {reference!r} points to nothing in the schema. Put it in $defs.") from None
    return target


def referenced(schema: Schema, root: Schema) -> Schema:
    """What the `$ref` of a normalised schema points to."""
    target: Schema = root["$defs"][schema["$ref"].rpartition("/")[2]]
    return target


def types_of(schema: Schema) -> list[str]:
    """The JSON types that a schema names, or else implies."""
    if "type" in schema:
        return [schema["type"]] if isinstance(schema["type"], str) else list(schema["type"])
    if "enum" in schema or "const" in schema:
        names = {
            str: "string",
            bool: "boolean",
            int: "integer",
            float: "number",
            list: "array",
            dict: "object",
        }
        values = schema.get("enum", [schema.get("const")])
        return list(dict.fromkeys(names.get(type(value), "null") for value in values))
    return ["object"] if "properties" in schema else ["array"] if "items" in schema else []


class Place:
    """All the subschemas that may apply at one place in a value, across references and alternatives."""

    def __init__(self, root: Schema, schemas: list[Schema], known: dict[tuple[int, ...], "Place"]) -> None:
        self._root, self._known = root, known
        self.schemas: list[Schema] = []
        for schema in schemas:
            self._add(schema)

    @classmethod
    def root(cls, schema: Schema) -> "Place":
        """The place of the whole value, given a normalised schema."""
        return cls(schema, [schema], {})

    @cached_property
    def types(self) -> set[str]:
        return {name for schema in self.schemas for name in types_of(schema)}

    @cached_property
    def fields(self) -> dict[str, "Place"]:
        declared = [schema.get("properties", {}) for schema in self.schemas]
        return {key: self._place(p.get(key) for p in declared) for fields in declared for key in fields}

    def child(self, step: str | int) -> "Place":
        if isinstance(step, str):
            return self.fields.get(step) or self._other_fields
        return self._items[min(step, len(self._items) - 1)]

    def at(self, path: Iterable[str | int]) -> "Place":
        place = self
        for step in path:
            place = place.child(step)
        return place

    @cached_property
    def _other_fields(self) -> "Place":
        patterned = [child for s in self.schemas for child in s.get("patternProperties", {}).values()]
        return self._place([*patterned, *(schema.get("additionalProperties") for schema in self.schemas)])

    @cached_property
    def _items(self) -> list["Place"]:
        """One place for each position of a tuple, then one for all later items."""
        rows = [[*schema.get("prefixItems", ()), schema.get("items")] for schema in self.schemas]
        width = max(map(len, rows), default=1)
        return [self._place(row[min(i, len(row) - 1)] for row in rows) for i in range(width)]

    def _place(self, candidates: Iterable[Any]) -> "Place":
        # Sharing places keeps their number finite for a recursive schema.
        schemas = [schema for schema in candidates if isinstance(schema, dict)]
        key = tuple(map(id, schemas))
        if key not in self._known:
            self._known[key] = Place(self._root, schemas, self._known)
        return self._known[key]

    def _add(self, schema: Any) -> None:
        if not isinstance(schema, dict) or any(schema is seen for seen in self.schemas):
            return
        self.schemas.append(schema)
        if "$ref" in schema:
            self._add(referenced(schema, self._root))
        for branch in (
            schema.get("then"),
            schema.get("else"),
            *(b for k in COMBINATORS for b in schema.get(k, ())),
        ):
            self._add(branch)
