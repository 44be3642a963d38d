"""Events to rows and back, and new ids."""

import json
import os
import time
from dataclasses import MISSING, fields
from typing import Any

from toolrail.core.events import KINDS, VERSION, Event
from toolrail.errors import JournalError

dumps = json.JSONEncoder(
    ensure_ascii=False, separators=(",", ":"), allow_nan=False, check_circular=False
).encode

_DEFAULTS = {
    kind: {f.name: f.default if f.default_factory is MISSING else f.default_factory() for f in fields(kind)}
    for kind in KINDS.values()
}
_FIELDS = {name: frozenset(_DEFAULTS[kind]) for name, kind in KINDS.items()}


def new_id(prefix: str) -> str:
    """Time first, so that an index on ids grows at its end."""
    return f"{prefix}_{time.time_ns() // 1000:013x}{os.urandom(6).hex()}"


def encode(event: Event, at: float) -> dict[str, Any]:
    """Fields at their default are left out, so a default is part of the format."""
    defaults = _DEFAULTS[type(event)]
    payload = {name: value for name, value in vars(event).items() if value != defaults[name]}
    if payload.pop("is_json", False):  # the result stands as itself, since escaping it would add a sixth
        result = payload.pop("text")
        text = f'{dumps(payload)[:-1]},"json":{result}}}'
    else:
        text = dumps(payload)
    return {"version": VERSION, "kind": type(event).__name__, "at": at, "payload": text}


def decode(version: int, kind: str, payload: str) -> Event:
    values = json.loads(payload)
    if "json" in values:
        values.update(text=dumps(values.pop("json")), is_json=True)
    if version > VERSION or kind not in KINDS or not values.keys() <= _FIELDS[kind]:
        raise JournalError("This conversation holds events from a newer toolrail. Upgrade this one.")
    return KINDS[kind](**values)
