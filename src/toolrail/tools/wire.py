"""Adapts names and schemas to what the API accepts. What is left out here is still checked locally."""

import hashlib
import json
import re
import unicodedata
from collections.abc import Mapping
from typing import Any

from toolrail.core.vocabulary import TOOL_NAME
from toolrail.errors import SetupError
from toolrail.tools.schemas import (
    COMBINATORS,
    Place,
    Schema,
    map_children,
    normalised,
    referenced,
    subschemas,
    types_of,
    unused,
    without,
)

_KEY = re.compile(r"[a-zA-Z0-9_.-]{1,64}")


def wire_name(name: str) -> str:
    """The hash keeps `a.b` apart from `a_b`, whichever other tools there are."""
    if TOOL_NAME.fullmatch(name):
        return name
    return f"{_ascii(name)[:55]}_{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:8]}"


def renamed_keys(schema: Schema) -> dict[str, str]:
    """The property keys that the API would refuse, each with the key that is sent in its place."""
    keys = {key for part in subschemas(schema) for key in part.get("properties", {})}
    renames: dict[str, str] = {}
    for key in sorted(key for key in keys if not _KEY.fullmatch(key)):
        renames[key] = unused(_ascii(key)[:60] or "field", [*keys, *renames.values()])
    return renames


def _ascii(text: str) -> str:
    letters = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return re.sub(r"[^a-zA-Z0-9_-]+", "_", letters).strip("_")


def wire_schema(full: Schema) -> Schema:
    schema = normalised(full)
    schema = _with_keys(schema, renamed_keys(schema))
    root = _flat(schema, schema, ())
    if "object" not in (types_of(root) or ["object"]):
        raise SetupError('input_schema must have "type": "object". Put the value in a property.')
    # Normalising again drops the definitions that only the old root referred to.
    return normalised({"type": "object", "properties": {}, **without(root, "type", "enum", "not")})


def wire_value(value: Any, place: Place, renames: Mapping[str, str]) -> Any:
    """An example of arguments, under the keys that are sent."""
    if isinstance(value, list):
        return [wire_value(item, place.child(i), renames) for i, item in enumerate(value)]
    if isinstance(value, dict):
        return {
            renames.get(key, key) if key in place.fields else key: wire_value(item, place.child(key), renames)
            for key, item in value.items()
        }
    return value


def _with_keys(schema: Schema, renames: Mapping[str, str]) -> Schema:
    schema = map_children(schema, lambda child: _with_keys(child, renames))
    for keyword in ("properties", "dependentSchemas"):
        if keyword in schema:
            schema[keyword] = {renames.get(key, key): child for key, child in schema[keyword].items()}
    if "required" in schema:
        schema["required"] = [renames.get(key, key) for key in schema["required"]]
    if "dependentRequired" in schema:
        schema["dependentRequired"] = {
            renames.get(key, key): [renames.get(other, other) for other in others]
            for key, others in schema["dependentRequired"].items()
        }
    return schema


def _flat(schema: Any, root: Schema, trail: tuple[str, ...]) -> Schema:
    """One plain object that admits all that the schema does, with its alternatives put into words."""
    if not isinstance(schema, dict):
        return {}
    flat = without(schema, "$ref", *COMBINATORS)
    if "$ref" in schema:
        if schema["$ref"] in trail:
            raise SetupError("the root of the schema refers to itself without end. Remove that $ref.")
        flat = merged(_flat(referenced(schema, root), root, (*trail, schema["$ref"])), flat)
    for part in schema.get("allOf", ()):
        flat = merged(_flat(part, root, trail), flat)
    for keyword, amount in (("anyOf", "at least"), ("oneOf", "exactly")):
        branches = [_flat(branch, root, trail) for branch in schema.get(keyword, ())]
        if objects := [branch for branch in branches if "object" in (types_of(branch) or ["object"])]:
            forms = " | ".join(map(_form, objects))
            flat = noted(
                merged(_either(objects), flat), f"Give {amount} one of these sets of fields: {forms}."
            )
        elif branches:
            flat["type"] = types_of(branches[0])
    return flat


def _either(branches: list[Schema]) -> Schema:
    choices: dict[str, list[Any]] = {}
    for branch in branches:
        for key, child in branch.get("properties", {}).items():
            if child not in choices.setdefault(key, []):
                choices[key].append(child)
    required = [branch.get("required", []) for branch in branches]
    return {
        "properties": {
            key: found[0] if len(found) == 1 else {"anyOf": found} for key, found in choices.items()
        },
        "required": [key for key in required[0] if all(key in keys for keys in required)],
    }


def _form(branch: Schema) -> str:
    fields = branch.get("properties", {})
    names = [
        f"{key}={json.dumps(fields[key]['const'])}"
        if isinstance(fields.get(key), dict) and "const" in fields[key]
        else key
        for key in branch.get("required") or fields
    ]
    return " + ".join(names) or "none"


def merged(first: Schema, second: Schema) -> Schema:
    """Both schemas in one. Where they disagree the second wins, which can only admit more."""
    result = {**first, **second}
    if "properties" in first and "properties" in second:
        result["properties"] = {**first["properties"], **second["properties"]}
        for key, child in first["properties"].items():
            if isinstance(child, dict) and isinstance(other := second["properties"].get(key), dict):
                result["properties"][key] = merged(child, other)
    if "required" in first and "required" in second:
        result["required"] = list(dict.fromkeys([*first["required"], *second["required"]]))
    return result


def noted(schema: Schema, note: str) -> Schema:
    return {**schema, "description": f"{schema.get('description', '')} {note}".strip()}
