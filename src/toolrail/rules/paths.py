"""Holds a path such as "flights.date" against a schema. `core/values.py` walks one through a value."""

import re
from collections.abc import Iterator
from typing import Any

from toolrail.core.values import exact
from toolrail.tools import Tool
from toolrail.tools.problems import shown, suggestion
from toolrail.tools.schemas import Place, Schema, normalised


def mistake(schema: Schema, path: str) -> str | None:
    """The end of a sentence that says which step the schema does not have, if that can be known."""
    place = Place.root(normalised(schema))
    for number, step in enumerate(filter(None, path.split("."))):
        if step.isdecimal() and "array" in place.types:
            place = place.child(0)
            continue
        place = _item(place)
        has_no_fields = bool(place.types) and "object" not in place.types
        is_described = place.fields or has_no_fields or (number == 0 and "properties" in schema)
        if is_described and step not in place.fields and not place.child(step).types:
            advice = suggestion(step, place.fields) or f". It has: {', '.join(place.fields) or 'none'}"
            return f"has no field {shown(step)}{advice}."
        place = place.child(step)
    return None


def types_at(tool: Tool, path: str) -> set[str]:
    """The JSON types of the values that a path leads to. It is empty if the schema does not say."""
    place = tool._input_place
    for step in path.split("."):
        is_index = step.isdecimal() and "array" in place.types
        place = place.child(0) if is_index else _item(place).child(step)
    return set(_item(place).types)


def varying_beside(tool: Tool, path: str, names: re.Pattern[str]) -> Iterator[str]:
    """The paths of the fields with such a name, beside or above a value, that can vary."""
    place, steps = tool._input_place, path.split(".")
    for number, step in enumerate(steps):
        for name in filter(names.fullmatch, (place := _item(place)).fields):
            schemas = place.child(name).schemas
            choices = [it.get("enum") or [it["const"]] for it in schemas if it.keys() & {"enum", "const"}]
            if sum(map(len, choices)) != 1:
                yield ".".join([*steps[:number], name])
        place = place.child(step)


def _item(place: Place) -> Place:
    for _ in range(8):  # a list of lists, which a recursive schema can make endless
        if "array" in place.types:
            place = place.child(0)
    return place


def with_numbers(tool: Tool, value: Any) -> Any:
    """Arguments with a Decimal wherever the schema has a number that JSON holds as text."""

    def convert(value: Any, place: Place) -> Any:
        if isinstance(value, dict):
            return {key: convert(item, place.child(key)) for key, item in value.items()}
        if isinstance(value, list):
            return [convert(item, place.child(index)) for index, item in enumerate(value)]
        number = exact(value) if isinstance(value, str) and "number" in place.types else None
        return value if number is None else number

    return convert(value, tool._input_place)
