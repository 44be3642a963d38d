"""Rules for JSON Schemas: a few for every tool, and the subset that strict mode can compile."""

import re
from collections import Counter
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any
from urllib.parse import unquote

import jsonschema_rs

from toolrail.testing.fake.models import Model
from toolrail.testing.fake.wire import Json, Refusal

_KEY = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid"}
_STRICT = {
    *("type", "properties", "required", "additionalProperties", "items", "minItems", "enum", "const"),
    *("anyOf", "allOf", "$ref", "$defs", "definitions", "default", "pattern", "format"),
    *(
        "title",
        "description",
        "examples",
        "deprecated",
        "readOnly",
        "writeOnly",
        "$schema",
        "$id",
        "$comment",
    ),
}
_NOT_STRICT = {
    *("minLength", "maxLength", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("maxItems", "uniqueItems", "prefixItems", "contains", "minContains", "maxContains", "unevaluatedItems"),
    *("minProperties", "maxProperties", "patternProperties", "propertyNames", "unevaluatedProperties"),
    *("oneOf", "not", "if", "then", "else", "dependentRequired", "dependentSchemas"),
}
# Escapes and character classes are matched too, so that what is inside them is skipped.
_REGEX_PARTS = re.compile(r"(\\[1-9bBk]|\(\?<?[=!]|\(\?P=)|\\.|\[(?:\\.|[^\]\\])*\]")


def check_schema(schema: Json, examples: list[Any], tool: str) -> None:
    path = f"{tool}.input_schema"
    if schema.get("type") != "object":
        raise Refusal(
            f"{path}.type: " + ("Input should be 'object'" if "type" in schema else "Field required")
        )
    if schema.keys() & {"anyOf", "oneOf", "allOf"}:
        raise Refusal(f"{path}: does not support oneOf, allOf, or anyOf at the top level")
    _check_well_formed(schema, path)
    for where, node in _nodes(schema, path):
        for key in node.get("properties", {}):
            if not _KEY.fullmatch(key):
                raise Refusal(f"{where}.properties: key {key!r} should match pattern '^{_KEY.pattern}$'")
    for i, example in enumerate(examples):
        try:
            jsonschema_rs.Draft202012Validator(schema, offline=True).validate(example)
        except jsonschema_rs.ValidationError as error:
            raise Refusal(f"{tool}.input_examples.{i}: {error.message}") from None


def check_strict(schema: Json, path: str, model: Model) -> Counter[str]:
    """Gives what the schema uses of the limits that a request's strict schemas share."""
    _check_well_formed(schema, path)
    used: Counter[str] = Counter()
    for where, node in _nodes(schema, path):
        if fault := _strict_fault(node, model):
            raise Refusal(f"{where}: {fault} is not supported in a strict schema")
        for name, value in node.get("properties", {}).items():
            used["optional parameters"] += name not in node.get("required", [])
            used["parameters with union types"] += "anyOf" in value or isinstance(value.get("type"), list)
    _check_refs(schema, path)
    return used


def _check_well_formed(schema: Json, path: str) -> None:
    try:
        # Without `$schema`, so that no other draft is chosen and none is fetched.
        jsonschema_rs.meta.validate({key: value for key, value in schema.items() if key != "$schema"})
    except jsonschema_rs.ValidationError as error:
        raise Refusal(f"{path}: not a valid JSON Schema of draft 2020-12: {error.message}") from None


def _strict_fault(node: Json, model: Model) -> str | None:
    refused = node.keys() - _STRICT if model.standard_keywords_only else node.keys() & _NOT_STRICT
    if refused:
        return repr(min(refused))
    is_object = "object" in node.get("type", "") or "properties" in node
    values = [*node.get("enum", []), node.get("const")]
    faults = {
        "an object without 'additionalProperties': false": (
            is_object and node.get("additionalProperties") is not False
        ),
        "true or false as a property's schema": bool in map(type, node.get("properties", {}).values()),
        "'anyOf' next to 'type' or 'properties'": "anyOf" in node and node.keys() & {"type", "properties"},
        "an 'enum' or 'const' that is not scalar": any(isinstance(value, list | dict) for value in values),
        "'minItems' above 1": node.get("minItems", 0) > 1,
        f"format {node.get('format')!r}": "format" in node and node["format"] not in _FORMATS,
        "a 'pattern' with lookaround, a backreference or a word boundary": any(
            _REGEX_PARTS.findall(node.get("pattern", ""))
        ),
    }
    return next((fault for fault, found in faults.items() if found), None)


def _check_refs(schema: Json, path: str) -> None:
    def refs_in(node: Json) -> set[str]:
        return {inner["$ref"] for _, inner in _nodes(node, path) if "$ref" in inner}

    graph = {ref: refs_in(_follow(schema, ref, path)) for ref in refs_in(schema)}
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        raise Refusal(f"{path}: a strict schema cannot be recursive: {' -> '.join(error.args[1])}") from None


def _follow(schema: Json, ref: str, path: str) -> Json:
    document, *steps = unquote(ref).split("/")
    target: Any = schema if document == "#" else None
    for step in steps:
        if isinstance(target, list):
            target = {str(i): item for i, item in enumerate(target)}
        target = target.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(target, dict) else None
    if not isinstance(target, dict):
        raise Refusal(f"{path}: '$ref' {ref!r} does not point to a part of this schema")
    return target


def _nodes(node: Any, path: str) -> Iterator[tuple[str, Json]]:
    if not isinstance(node, dict):
        return
    yield path, node
    for key in ("properties", "$defs", "definitions"):
        for name, child in node.get(key, {}).items():
            yield from _nodes(child, f"{path}.{key}.{name}")
    for key in ("anyOf", "allOf", "oneOf", "prefixItems"):
        for i, child in enumerate(node.get(key, [])):
            yield from _nodes(child, f"{path}.{key}.{i}")
    for key in ("items", "additionalProperties"):
        yield from _nodes(node.get(key), f"{path}.{key}")
