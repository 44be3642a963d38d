"""Tables and database rows as lists and dicts with named fields.

Iterating a table gives its columns, and iterating a row gives bare values, which redaction cannot tell
apart. Classes are recognised by name, so that none of their libraries has to be installed.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any

from toolrail.tools.schemas import unused

_SCALARS = frozenset({str, int, float, bool, type(None)})


def is_tabular(kind: type) -> bool:
    """Whether this is another library's class for a table, a column or a row."""
    is_row = _is_from("sqlalchemy", kind, "RowMapping") or (_is_row(kind) and not issubclass(kind, tuple))
    is_stored = _is_from("django", kind, "QuerySet", "Model") or _is_from("sqlalchemy", kind, "Query")
    return is_row or is_stored or _is_table(kind) or _is_from("pandas", kind, "Series")


def _is_table(kind: type) -> bool:
    return (
        _is_from("pandas", kind, "DataFrame")
        or _is_from("polars", kind, "DataFrame")
        or _is_from("pyarrow", kind, "Table", "RecordBatch")
    )


def named(value: Any) -> Any:
    """A table as a list of dicts, a row as a dict, and pandas' own scalars as plain ones. Else `value`."""
    convert = _converter(value.__class__)
    return convert(value) if convert else value


def named_if_table(value: Any) -> Any:
    return named(value) if _is_table(type(value)) else value


def named_or_stored(value: Any) -> Any:
    """Like `named`, and a Django object as the fields that were loaded. A password's hash stays out."""
    if _is_from("django", type(value), "FieldFile"):
        return value.name
    if not _is_from("django", type(value), "Model"):
        return named(value)
    return {key: it for key, it in vars(value).items() if not key.startswith("_") and key != "password"}


@lru_cache(maxsize=1024)
def _converter(kind: type) -> Callable[[Any], Any] | None:
    if _is_from("pandas", kind, "DataFrame"):
        return _records
    if _is_from("pandas", kind, "Series"):
        return _series
    if _is_from("pandas", kind, "NaTType", "NAType"):
        return lambda missing: None
    if _is_from("pandas", kind, "Period", "Interval"):
        return str
    if _is_from("polars", kind, "DataFrame"):
        return lambda frame: frame.to_dicts()
    if _is_from("pyarrow", kind, "Table", "RecordBatch"):
        return _arrow_records
    if _is_from("numpy", kind, "ndarray", "generic"):
        return _array
    if _is_from("django", kind, "QuerySet", "RawQuerySet"):
        return _queried
    if _is_from("sqlalchemy", kind, "Query"):
        return list
    if _is_row(kind):
        return lambda row: _row(row._fields if hasattr(kind, "_fields") else row.keys(), row)
    return None


def with_names(value: Any, room: int, convert: Callable[[Any], Any]) -> Any:
    """Applies `convert` inside plain containers, to `room` levels. What has no table or row is not copied."""
    kind = type(value)
    if kind in _SCALARS or room < 0:
        return value
    if kind not in (dict, list, tuple):
        plain = convert(value)
        return value if plain is value else with_names(plain, room - 1, convert)
    before = value.values() if kind is dict else value
    if _SCALARS.issuperset(map(type, before)):
        return value
    after = [with_names(item, room - 1, convert) for item in before]
    if all(new is old for new, old in zip(after, before, strict=True)):
        return value
    return dict(zip(value, after, strict=True)) if kind is dict else kind(after)


def _is_from(library: str, kind: type, *names: str) -> bool:
    """Whether a class is, or extends, one of these classes of a library."""
    return any(
        base.__name__ in names and base.__module__.partition(".")[0] == library for base in kind.__mro__
    )


def _is_row(kind: type) -> bool:
    """Named tuples and SQLAlchemy's rows have `_fields`. Those of sqlite3 and asyncpg have `keys()`."""
    if issubclass(kind, Mapping) or not hasattr(kind, "__getitem__"):
        return False
    return hasattr(kind, "_fields") or (hasattr(kind, "keys") and kind.__name__ in ("Row", "Record"))


def _records(frame: Any) -> list[dict[str, Any]]:
    names = [_label(column) for column in frame.columns]
    columns = [frame.iloc[:, i].tolist() for i in range(len(names))]
    if _has_labels(frame.index):
        levels = range(frame.index.nlevels)
        taken = list(names)
        for name in frame.index.names:
            taken.append(unused("index" if name is None else _label(name), taken))
        names = taken[len(names) :] + names
        columns = [frame.index.get_level_values(level).tolist() for level in levels] + columns
    return _rows(names, zip(*columns, strict=True))


def _queried(query: Any) -> list[Any]:
    """`values_list` gives bare values, so its query is run for their names."""
    fields = getattr(query, "_fields", None)
    if fields is None:
        return list(query)
    return list(query.values(*fields))


def _arrow_records(table: Any) -> list[dict[str, Any]]:
    return _rows(table.column_names, zip(*(column.to_pylist() for column in table.columns), strict=True))


def _series(series: Any) -> Any:
    if not _has_labels(series.index):
        return series.tolist()
    if series.index.is_unique and series.index.names == [None]:  # such as one row of a table
        return _row(map(_label, series.index), series.tolist())
    return _records(series.to_frame("value" if series.name is None else series.name))


def _has_labels(index: Any) -> bool:
    """An index holds data unless it only counts the rows."""
    return bool(index.names != [None] or index.tolist() != list(range(len(index))))


def _label(label: object) -> str:
    return ".".join(str(part) for part in label if part != "") if isinstance(label, tuple) else str(label)


def _array(array: Any) -> Any:
    if array.dtype.names:
        return (
            list(array)
            if array.ndim
            else _row(array.dtype.names, (array[name] for name in array.dtype.names))
        )
    if array.dtype.kind in "mM":  # A time in nanoseconds would come out as a bare number.
        return array.astype(str).tolist()
    return array.astype(float).tolist() if array.dtype.kind == "f" else array.tolist()


def _row(names: Iterable[str], values: Iterable[Any]) -> dict[str, Any]:
    return _rows(names, [values])[0]


def _rows(names: Iterable[str], rows: Iterable[Iterable[Any]]) -> list[dict[str, Any]]:
    """A join can give two columns one name. The second then gets a number, as in `id_2`."""
    keys = list(names)
    if len(set(keys)) < len(keys):
        for i, key in enumerate(keys):
            if key in keys[:i]:
                keys[i] = unused(key, keys)
    return [dict(zip(keys, row, strict=True)) for row in rows]
