"""Ordinary Python values as strict JSON."""

import dataclasses
import json
import math
from collections import deque
from collections.abc import Collection, Iterable, Mapping, Set
from enum import Enum
from functools import lru_cache
from pathlib import PurePath
from typing import Any

import pydantic
import pydantic_core

from toolrail.display import clean_text
from toolrail.tools.media import Document, Image
from toolrail.tools.problems import InvalidResult
from toolrail.tools.tables import named_or_stored

MAX_DEPTH = 64
_TOO_DEEP = f"The result contains itself, or is nested over {MAX_DEPTH} levels deep."
_CONTAINERS = (dict, list, tuple)
_ITEMISED = (list, tuple, set, frozenset, deque)
_PLAIN = (str, int, float)


def to_json(value: object, *, nan: float | None = None) -> Any:
    """A copy made of dicts, lists and JSON's scalars. `nan` takes the place of NaN and infinity."""
    return _convert(value, nan, MAX_DEPTH)


def dump(adapter: pydantic.TypeAdapter[Any], value: object) -> Any:
    """Serialises through pydantic, so that a type's own serializers apply. `to_json` finishes the job."""
    options: dict[str, Any] = {"by_alias": True, "warnings": False}
    try:
        dumped = adapter.dump_python(value, mode="json", fallback=to_json, **options)
    except (ValueError, TypeError):  # Pydantic's JSON has no room for raw bytes or for some keys.
        try:
            dumped = adapter.dump_python(value, **options)
        except (ValueError, TypeError) as error:
            raise InvalidResult(f"The result cannot be serialised ({type(error).__name__}).") from error
    return _with_tuple_names(value, dumped, MAX_DEPTH)


def _with_tuple_names(value: Any, dumped: Any, room: int) -> Any:
    """Pydantic writes a named tuple as a bare list, in which redaction cannot tell what a value is."""
    if not isinstance(dumped, _CONTAINERS):
        return dumped
    if room < 0:
        raise InvalidResult(_TOO_DEEP)
    if isinstance(value, pydantic.RootModel):
        value = value.root
    if type(dumped) is dict:
        parts = _parts_by_key(value, dumped)
        return dumped | {key: _with_tuple_names(part, dumped[key], room - 1) for key, part in parts}
    if isinstance(dumped, list | tuple) and isinstance(value, _ITEMISED) and len(value) == len(dumped):
        pairs = list(zip(value, dumped, strict=True))
        dumped = [_with_tuple_names(old, new, room - 1) for old, new in pairs]
        # A serializer of the application's may have put the values in another order.
        if hasattr(value, "_fields") and not any(
            new != old and new in value for old, new in pairs if type(old) in _PLAIN
        ):
            return dict(zip(value._fields, dumped, strict=True))
    return dumped


def _parts_by_key(value: Any, dumped: dict[Any, Any]) -> Iterable[tuple[Any, Any]]:
    """The parts of a mapping, a model or a dataclass, under the keys that pydantic has written."""
    if not any(isinstance(item, _CONTAINERS) for item in dumped.values()):
        return ()
    if isinstance(value, Mapping):
        return zip(dumped, value.values(), strict=True) if len(value) == len(dumped) else ()
    if not isinstance(value, pydantic.BaseModel) and not dataclasses.is_dataclass(value):
        return ()
    fields = getattr(type(value), "__pydantic_fields__", {})
    names = {info.serialization_alias: name for name, info in fields.items()}
    return [(key, getattr(value, names.get(key, str(key)), None)) for key in dumped]


def _convert(value: Any, nan: float | None, room: int) -> Any:
    kind = type(value)
    if kind is str:
        return clean_text(value)
    if value is None or kind is bool:
        return value
    if kind is int:
        if value.bit_length() > 10_000:  # Python refuses to print much longer ones.
            raise InvalidResult("The result holds a whole number of over 3,000 digits.")
        return value
    if kind is float:
        return value if math.isfinite(value) else nan
    if room < 0:
        raise InvalidResult(_TOO_DEEP)
    if kind is list:
        return [_convert(item, nan, room - 1) for item in value]
    if kind is not dict:
        return _convert(_simpler(value), nan, room - isinstance(value, Enum))
    result = {_key(key): _convert(item, nan, room - 1) for key, item in value.items()}
    if len(result) < len(value):
        raise InvalidResult('The result has keys that are the same in JSON, as 1 and "1" are.')
    return result


def _key(key: object) -> str:
    plain = clean_text(key) if type(key) is str else to_json(key)
    return plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)


def _simpler(value: Any) -> Any:
    if isinstance(value, Image | Document):
        raise InvalidResult("An image or a document must be the result itself, or an item of its list.")
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value).decode(errors="backslashreplace")
    if isinstance(value, pydantic.BaseModel) or dataclasses.is_dataclass(type(value)):
        adapter = _adapter(value.__class__)
        return (
            dump(adapter, value)
            if adapter
            else {f.name: getattr(value, f.name) for f in dataclasses.fields(value)}
        )
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Set):  # Sorted, so that the same result has the same bytes in every process.
        items = [to_json(item) for item in value]
        return sorted(items, key=lambda item: (0, item) if isinstance(item, int | float) else (1, str(item)))
    if (plain := named_or_stored(value)) is not value:
        return plain
    if hasattr(type(value), "tolist"):
        return value.tolist()
    # Another kind of table, or a mapping that does not say so, would give its keys and lose its values.
    if any(hasattr(type(value), name) for name in ("columns", "keys")):
        raise _no_json_form(value)
    if isinstance(value, Collection):
        return list(value)
    if not hasattr(value, "__next__"):  # Reading an iterator would run the tool's code outside its timeout.
        try:
            return pydantic_core.to_jsonable_python(value)
        except ValueError:
            pass
    raise _no_json_form(value)


def _no_json_form(value: object) -> InvalidResult:
    return InvalidResult(
        f"The result holds a {type(value).__name__}, which has no JSON form. Return lists, dicts or models."
    )


@lru_cache(maxsize=256)
def _adapter(kind: type) -> pydantic.TypeAdapter[Any] | None:
    try:
        adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(kind)
        adapter.rebuild()
    except (pydantic.PydanticUserError, NameError):  # A dataclass may have annotations of any kind.
        return None
    return adapter
