"""Paths such as "flights.date" into JSON, where a step into a list takes every item."""

from typing import Any

from toolrail.tools.problems import shown, suggestion
from toolrail.tools.schemas import Place, Schema, normalised


def values_at(value: Any, path: str) -> list[Any]:
    """The values that a path leads to. A list at its end gives its items, and a null gives nothing."""
    if isinstance(value, list):
        step, _, rest = path.partition(".")
        if step.isdecimal():
            return values_at(value[int(step)], rest) if int(step) < len(value) else []
        return [found for item in value for found in values_at(item, path)]
    if not path:
        return [] if value is None else [value]
    step, _, rest = path.partition(".")
    return values_at(value.get(step), rest) if isinstance(value, dict) else []


def mistake(schema: Schema, path: str) -> str | None:
    """The end of a sentence that says which step the schema does not have, if that can be known."""
    place = Place.root(normalised(schema))
    for number, step in enumerate(filter(None, path.split("."))):
        if "array" in place.types:
            place = place.child(0)
            if step.isdecimal():
                continue
        is_described = place.fields or (number == 0 and "properties" in schema)
        if is_described and step not in place.fields and not place.child(step).types:
            advice = suggestion(step, place.fields) or f". It has: {', '.join(place.fields) or 'none'}"
            return f"has no field {shown(step)}{advice}."
        place = place.child(step)
    return None
