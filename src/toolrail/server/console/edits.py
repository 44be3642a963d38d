"""A call's arguments as form fields, and back."""

from collections.abc import Mapping
from typing import Any

from toolrail.server.bodies import parse_json
from toolrail.server.console import wording


def edited(arguments: Mapping[str, Any], form: Mapping[str, str]) -> dict[str, Any] | None:
    """None if nothing was changed. A field that was left alone keeps its value exactly."""
    changes = {}
    for number, (name, value) in enumerate(arguments.items(), 1):
        shown = wording.visible(wording.value(value)).replace("\r\n", "\n").replace("\r", "\n")
        if (typed := form.get(f"argument-{number}", shown)) != shown:
            changes[name] = typed if isinstance(value, str) else _as_json(typed)
    return {**arguments, **changes} if changes else None


def _as_json(typed: str) -> Any:
    """What is not JSON is passed on as text, and the tool's schema says what is wrong with that."""
    try:
        return parse_json(typed)
    except ValueError:
        return typed
