"""Makes the `Personal` marks of plain dataclasses count, wherever in a result they sit.

A mark acts when pydantic serialises its field. But in a slot typed `Any`, pydantic writes a plain dataclass
out without a look at its annotations.
"""

import dataclasses
from collections import deque
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, get_type_hints

import pydantic
from typing_extensions import TypedDict

from toolrail.tools.deferred import Deferred
from toolrail.tools.problems import InvalidResult
from toolrail.tools.typed import core_parts

_SCALARS = frozenset({str, int, float, bool, type(None)})
_SEQUENCES = (list, tuple, set, frozenset, deque)


def announce_marks(result: object) -> None:
    """Visits every part of a result, and lets each marked field note its value."""
    pending: list[Any] = [result]
    seen = {}
    for value in pending:
        if id(value) not in seen:
            seen[id(value)] = value
            if isinstance(value, Deferred):  # As a dataclass, it would pass for a finished result.
                raise InvalidResult("Deferred must be the whole result, and not a part of one.")
            pending += [part for part in parts_of(value) if type(part) not in _SCALARS]
            for name, adapter in _marked_fields(value.__class__):
                adapter.dump_python({name: getattr(value, name, None)}, warnings=False)


def parts_of(value: Any) -> Iterable[Any]:
    """The items of a container, or the values of a model's or a dataclass's fields."""
    if isinstance(value, _SEQUENCES):
        return value
    if type(value) is dict or isinstance(value, Mapping):
        return value.values()
    if isinstance(value, pydantic.BaseModel):
        return [*vars(value).values(), value.model_extra]
    if dataclasses.is_dataclass(type(value)):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    return ()


@lru_cache(maxsize=1024)
def _marked_fields(kind: type) -> list[tuple[str, pydantic.TypeAdapter[Any]]]:
    """Field by field, so that one whose type pydantic cannot describe does not hide the others."""
    if not dataclasses.is_dataclass(kind):
        return []
    try:
        hints = get_type_hints(kind, include_extras=True)
    except (NameError, TypeError):  # A postponed annotation may name something local.
        hints = {field.name: field.type for field in dataclasses.fields(kind)}
    adapters = ((field.name, _adapter(field.name, hints[field.name])) for field in dataclasses.fields(kind))
    return [(name, each) for name, each in adapters if each and has_marks(each)]


def has_marks(adapter: pydantic.TypeAdapter[Any]) -> bool:
    """Whether a type has a marked field, however deep in aliases and containers it is."""
    functions = (part["function"] for part in core_parts(adapter) if part.get("type") == "function-wrap")
    # A mark is a serializer, and toolrail puts no other into a type.
    return any(str(getattr(it, "__module__", "")).startswith("toolrail.") for it in functions)


def _adapter(name: str, hint: Any) -> pydantic.TypeAdapter[Any] | None:
    try:
        adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(TypedDict("Field", {name: hint}))  # type: ignore[operator]
        adapter.rebuild()
    except (pydantic.PydanticUserError, NameError):
        return None
    return adapter
