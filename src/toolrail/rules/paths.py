"""Paths such as "flights.date" into JSON, where a step into a list takes every item."""

from typing import Any

from toolrail.tools.problems import shown, suggestion
from toolrail.tools.schemas import Place, Schema, normalised


def values_at(value: Any, path: str) -> list[Any]:
    """The values that a path leads to. A list at its end gives its items, and a null gives nothing."""
    return [found for found in slots_at(value, path) if found is not None]


def slots_at(value: Any, path: str) -> list[Any]:
    """Like `values_at`, with None wherever a value is null or missing."""
    step, _, rest = path.partition(".")
    if isinstance(value, list):
        if step.isdecimal():
            return slots_at(value[int(step)], rest) if int(step) < len(value) else [None]
        return [found for item in value for found in slots_at(item, path)]
    if not path:
        return [value]
    return slots_at(value.get(step), rest) if isinstance(value, dict) else [None]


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


def types_at(schema: Schema, path: str) -> set[str]:
    """The JSON types of the values that a path leads to. It is empty if the schema does not say."""
    place = Place.root(normalised(schema))
    for step in path.split("."):
        is_index = step.isdecimal() and "array" in place.types
        place = place.child(0) if is_index else _item(place).child(step)
    return set(_item(place).types)


def _item(place: Place) -> Place:
    for _ in range(8):  # a list of lists, which a recursive schema can make endless
        if "array" in place.types:
            place = place.child(0)
    return place
