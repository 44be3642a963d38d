"""Makes every `Personal` mark count, wherever in a result it sits.

A mark acts when pydantic serialises its field. But in a slot typed `Any`, pydantic writes a plain dataclass
out without a look at its annotations. And a field has only one serializer, so a later one replaces the mark.
"""

import contextlib
import dataclasses
from collections import deque
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Annotated, Any, cast, get_args, get_origin, get_type_hints

import pydantic
from typing_extensions import TypedDict, is_typeddict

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
                if isinstance(value, pydantic.BaseModel):  # its serializer may have reworded the value
                    written = value.model_dump(mode="json", include={name}, by_alias=False, warnings=False)
                    adapter.dump_python(written, warnings=False)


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
    if issubclass(kind, pydantic.BaseModel):
        return _replaced_marks_of(kind)
    if not dataclasses.is_dataclass(kind):
        return []
    try:
        hints = get_type_hints(kind, include_extras=True)
    except (NameError, TypeError):  # A postponed annotation may name something local.
        hints = {field.name: field.type for field in dataclasses.fields(kind)}
    for name, hint in hints.items():
        if mark := replaced_mark(hint):
            hints[name] = Annotated[hint, mark]
    adapters = ((field.name, _adapter(field.name, hints[field.name])) for field in dataclasses.fields(kind))
    return [(name, each) for name, each in adapters if each and has_marks(each)]


def _replaced_marks_of(
    model: type[pydantic.BaseModel],
) -> list[tuple[str, pydantic.TypeAdapter[Any]]]:
    decorators = model.__pydantic_decorators__
    serialised = {name for it in decorators.field_serializers.values() for name in it.info.fields}
    found = []
    for name, field in model.model_fields.items():
        has_serializer = bool(decorators.model_serializers or serialised & {name, "*"})
        mark = replaced_mark(field.rebuild_annotation(), under_serializer=has_serializer)
        if mark and (adapter := _adapter(name, Annotated[Any, mark])):
            found.append((name, adapter))
    return found


def replaced_mark(hint: Any, *, under_serializer: bool = False) -> object | None:
    """A mark in a type that a later serializer replaces. Models and dataclasses in it are not looked into."""
    pending, seen = [(hint, under_serializer)], set()
    for part, is_replaced in pending:  # it grows meanwhile
        inner = list(get_args(part))
        if get_origin(part) is Annotated:
            for extra in reversed(inner[1:]):
                if is_replaced and type(extra).__module__.startswith("toolrail."):
                    return cast(object, extra)
                is_replaced |= isinstance(extra, pydantic.PlainSerializer | pydantic.WrapSerializer)
        elif is_typeddict(part) and part not in seen:
            seen.add(part)
            with contextlib.suppress(NameError):  # A postponed annotation may name something local.
                inner = list(get_type_hints(part, include_extras=True).values())
        pending += [(it, is_replaced) for it in inner]
    return None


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
