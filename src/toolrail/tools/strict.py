"""Reduces a schema to what strict mode can compile, and says the rest in words."""

import json
import re
from dataclasses import dataclass
from typing import Any

from toolrail.errors import SetupError
from toolrail.tools.problems import EXPECTATIONS
from toolrail.tools.schemas import Schema, referenced, subschemas, types_of, without
from toolrail.tools.wire import merged, noted

# The API's limits for one request.
MAX_TOOLS = 20
MAX_OPTIONAL = 24
MAX_UNIONS = 16

_MAX_PARTS = 2_000
_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid"}
# Lookaround, flags, named groups, backreferences, boundaries, Unicode classes and long repeats.
_HARD_PATTERN = re.compile(r"\(\?(?!:)|\\[1-9bBkpPAZz]|\{[0-9]*,?[0-9]{3,},?\}")
# A whole number under such a name may have been masked, as a phone number or a card.
_MAY_BE_MASKED = re.compile(
    r"(?:(?:(?<![a-z])id|Id|ID)|(?i:number|nummer|phone|mobile|card|account|_n[or]))s?(?:\[\])*\Z"
)
_NOTES = ("description", "default")
_RULES_BY_TYPE = {
    "string": ("minLength", "maxLength", "pattern", "format"),
    "integer": ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    "array": ("minItems", "maxItems", "uniqueItems"),
    "object": ("minProperties", "maxProperties"),
}
_RULES_BY_TYPE["number"] = _RULES_BY_TYPE["integer"]


class NotStrict(SetupError):
    """Strict mode has no way to say what the schema says."""

    def __init__(self, where: str, cause: str) -> None:
        super().__init__(
            f"strict mode cannot express {where or 'the input'}, which {cause}. "
            "Give it a fixed shape, or leave strict off."
        )


@dataclass(frozen=True, slots=True)
class Complexity:
    """What a schema counts towards the limits of strict mode."""

    optional: int
    unions: int

    @classmethod
    def of(cls, *schemas: Schema) -> "Complexity":
        parts = [part for schema in schemas for part in subschemas(schema)]
        optional = sum(
            len(part["properties"]) - len(part["required"]) for part in parts if "properties" in part
        )
        return cls(optional, sum("anyOf" in part for part in parts))

    def check(self) -> None:
        if self.optional > MAX_OPTIONAL:
            raise SetupError(
                f"strict mode allows {MAX_OPTIONAL} optional parameters in a request, not {self.optional}. "
                "Make some required, or leave strict off."
            )
        if self.unions > MAX_UNIONS:
            raise SetupError(
                f"strict mode allows {MAX_UNIONS} parameters with a union type in a request, not "
                f"{self.unions} (`X | None` and Decimal count). Narrow some, or leave strict off."
            )


def strict_schema(schema: Schema, placeholder: str | None = None, *, unions: bool = True) -> Schema:
    """Takes a wire schema. `placeholder` is a pattern that may stand in for an email, a pattern or an id.

    That costs a union each time. With `unions=False` those rules move into the description instead.
    """
    return _Reducer(schema, placeholder, unions).reduce(schema, "", ())


class _Reducer:
    def __init__(self, root: Schema, placeholder: str | None, unions: bool) -> None:
        self._root, self._placeholder, self._unions = root, placeholder, unions
        self._parts = 0

    def reduce(self, schema: Any, where: str, trail: tuple[str, ...]) -> Schema:
        self._parts += 1
        if self._parts > _MAX_PARTS:
            raise NotStrict("", f"has over {_MAX_PARTS:,} parts")
        if not isinstance(schema, dict):
            raise NotStrict(where, "has no type")
        schema, trail = self._inlined(schema, where, trail)
        notes = {key: schema[key] for key in _NOTES if key in schema}
        rest = without(schema, *_NOTES)
        kinds = types_of(schema)
        if keyword := next((key for key in ("anyOf", "oneOf") if key in schema), None):
            shared = without(rest, keyword)
            branches = [merged(shared, b) if isinstance(b, dict) else b for b in schema[keyword]]
        elif len(kinds) > 1:
            branches = [b for kind in kinds if (b := _narrowed(rest, kind))]
        elif kinds:
            return self._single(schema, kinds[0], where, trail)
        else:
            raise NotStrict(where, "has no type")
        return _union([self.reduce(branch, where, trail) for branch in branches], notes)

    def _inlined(self, schema: Schema, where: str, trail: tuple[str, ...]) -> tuple[Schema, tuple[str, ...]]:
        result, inside = without(schema, "$ref", "allOf"), trail
        parts = [(part, trail) for part in schema.get("allOf", ()) if isinstance(part, dict)]
        if "$ref" in schema:
            if schema["$ref"] in trail:
                raise NotStrict(where, "is recursive")
            parts.append((referenced(schema, self._root), (*trail, schema["$ref"])))
        for part, part_trail in parts:
            part, part_trail = self._inlined(part, where, part_trail)
            result, inside = merged(part, result), (*inside, *part_trail[len(trail) :])
        return result, inside

    def _single(self, schema: Schema, kind: str, where: str, trail: tuple[str, ...]) -> Schema:
        result = {"type": kind, **{key: schema[key] for key in ("enum", "const", *_NOTES) if key in schema}}
        if any(isinstance(value, dict | list) for value in schema.get("enum", [schema.get("const")])):
            raise NotStrict(where, "lists arrays or objects as its values")
        if kind == "object":
            result |= self._fields(schema, where, trail)
        if kind == "array":
            result |= self._items(schema, where, trail)
            if "prefixItems" in schema:
                order = ", ".join(
                    "/".join(types_of(s)) or "object" for s in schema["prefixItems"] if isinstance(s, dict)
                )
                result = noted(result, f"In this order: {order}.")
        for keyword in _RULES_BY_TYPE.get(kind, ()):
            if (rule := schema.get(keyword)) is None or rule is False:
                continue
            if _supported(keyword, rule) and (self._unions or not self._blocks_placeholder({keyword: rule})):
                result[keyword] = rule
            else:
                result = noted(result, f"Must {EXPECTATIONS[keyword].format(rule)}.")
        if "not" in schema:
            result = noted(result, f"Must not fit {json.dumps(schema['not'], ensure_ascii=False)}.")
        is_id = kind == "integer" and _MAY_BE_MASKED.search(where) and not result.keys() & {"enum", "const"}
        if self._blocks_placeholder(result) or (is_id and self._placeholder and self._unions):
            notes = {key: result[key] for key in _NOTES if key in result}
            return _union([without(result, *_NOTES), {"type": "string", "pattern": self._placeholder}], notes)
        return result

    def _blocks_placeholder(self, schema: Schema) -> bool:
        return self._placeholder is not None and ("pattern" in schema or schema.get("format") == "email")

    def _fields(self, schema: Schema, where: str, trail: tuple[str, ...]) -> Schema:
        fields = {key: child for key, child in schema.get("properties", {}).items() if child is not False}
        # An object that lists its fields, and is silent about others, is taken to mean just those.
        others = schema.get("additionalProperties", bool(where) and not fields)
        if others is not False or schema.get("patternProperties"):
            raise NotStrict(where, "is an object with free keys")
        required = list(dict.fromkeys(schema.get("required", ())))
        return {
            "properties": {
                key: self.reduce(fields.get(key), f"{where}.{key}".removeprefix("."), trail)
                for key in dict.fromkeys([*fields, *required])
            },
            "required": required,
            "additionalProperties": False,
        }

    def _items(self, schema: Schema, where: str, trail: tuple[str, ...]) -> Schema:
        items = [*schema.get("prefixItems", ()), *([schema["items"]] if schema.get("items") else [])]
        return {"items": _union([self.reduce(item, f"{where}[]", trail) for item in items or [None]], {})}


def _supported(keyword: str, rule: Any) -> bool:
    if keyword == "pattern":
        return not _HARD_PATTERN.search(rule)
    return (keyword == "format" and rule in _FORMATS) or (keyword == "minItems" and rule <= 1)


def _narrowed(schema: Schema, kind: str) -> Schema | None:
    """The part of a schema with several types that is about one of them."""
    if "enum" not in schema:
        return {**schema, "type": kind}
    kinds = (["integer"], ["number"]) if kind == "number" else ([kind],)
    values = [value for value in schema["enum"] if types_of({"const": value}) in kinds]
    return {**schema, "type": kind, "enum": values} if values else None


def _union(branches: list[Schema], notes: Schema) -> Schema:
    flat: list[Schema] = []
    for branch in branches:
        inner = [{**without(branch, "anyOf"), **option} for option in branch.get("anyOf", [branch])]
        flat += [option for option in inner if option not in flat]
    if len(flat) != 1:
        return {"anyOf": flat, **notes}
    return (
        noted(flat[0] | notes, flat[0].get("description", "")) if "description" in notes else flat[0] | notes
    )
