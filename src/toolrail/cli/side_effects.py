"""Reads side effects from a CSV or JSON Lines file, as a spreadsheet or another system has saved it."""

import contextlib
import csv
import io
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache
from typing import Any

from toolrail.core import values
from toolrail.errors import SetupError
from toolrail.money import Money
from toolrail.rules import reading
from toolrail.runtime.recording import MAX_AT_ONCE, SideEffect
from toolrail.tools import Tool
from toolrail.tools.schemas import Place, normalised

_OWN = {field.name for field in fields(SideEffect)} | {"currency"}
_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
Row = dict[str, Any]


class Cell(str):
    """Text from a CSV file, which has no types."""


@dataclass
class Reader:
    """`defaults` hold for each row that leaves them out, and `mark` is the decimal one, if it is known."""

    find_tool: Callable[[str], Tool]
    defaults: Mapping[str, Any]
    ignored: Sequence[str] = ()
    date_format: str | None = None
    mark: str | None = None

    def __post_init__(self) -> None:
        self._parameters = cache(self._read_parameters)

    def read(self, text: str) -> dict[str, SideEffect]:
        """By their places, such as "Line 3: "."""
        text, rows = text.removeprefix("\ufeff"), {}
        for number, row in _json_lines(text) if text.lstrip()[:1] in ("{", "[") else self._table(text):
            rows[f"Line {number}: "] = row
            if len(rows) > MAX_AT_ONCE:
                raise SetupError(f"The file has more than {MAX_AT_ONCE:,} entries. Split it.")
        if not rows:
            raise SetupError("The file has no entries. A CSV file needs a header, and rows below it.")
        self.mark = self.mark or self._mark_in(rows)
        effects = {}
        for place, row in rows.items():
            with _naming(place):
                effects[place] = self.side_effect(row)
        return effects

    def side_effect(self, row: Row) -> SideEffect:
        """A name that the tool has is an argument. If it is one of the entry's own too, it is both."""
        own, parameters = self._own(row), self._parameters_of(row)
        objects = {name: _object(name, own.get(name)) for name in ("arguments", "data")}
        for given, value in row.items():
            prefix, _, rest = given.partition(".")
            name, parameter = (
                _plain(given),
                parameters.get(_plain(rest if _plain(prefix) == "arguments" else given)),
            )
            if value is None or name in map(_plain, self.ignored):
                continue
            if parameter:
                objects["arguments"][parameter[0]] = self._typed(given, value, parameter[1])
            elif _plain(prefix) in objects and rest:
                objects[_plain(prefix)][rest] = value
            elif name not in _OWN:
                known = ", ".join(name for name, _ in parameters.values())
                raise SetupError(
                    f"{own['tool']} has no argument {given[:60]!r}; it has {known or 'none'}. "
                    "Rename that column, or leave it out with --ignore."
                )
        if "by" not in own:
            raise SetupError("Say who made or entered it, with --by or a column `by`.")
        names = {name: _name(own.get(name)) for name in ("tool", "by", "user", "id")}
        pays, charges = (self._money(it, own.get(it), own.get("currency")) for it in ("pays", "charges"))
        at, data = self._time(own.get("at")), objects["data"] or None
        return SideEffect(
            arguments=objects["arguments"], at=at, data=data, pays=pays, charges=charges, **names
        )

    def _own(self, row: Row) -> Row:
        kept = _OWN.difference(map(_plain, self.ignored))
        found = {_plain(name): it for name, it in row.items() if it is not None and _plain(name) in kept}
        return {**self.defaults, **found}

    def _parameters_of(self, row: Row) -> dict[str, tuple[str, set[str]]]:
        if not isinstance(tool := self._own(row).get("tool"), str):
            raise SetupError("Name the tool, with --tool or a column `tool`.")
        return self._parameters(str(tool))

    def _read_parameters(self, tool: str) -> dict[str, tuple[str, set[str]]]:
        """Each one's name and JSON types, by its plain spelling."""
        root = Place.root(normalised(self.find_tool(tool).input_schema))
        return {_plain(name): (name, set(root.child(name).types) - {"null"}) for name in root.fields}

    def _table(self, text: str) -> Iterator[tuple[int, Row]]:
        """The header is the first line that has a known name, so titles may stand above it."""
        known = _OWN | (self._parameters_of({}).keys() if "tool" in self.defaults else set())
        lines = io.StringIO(text, newline="").readlines()
        for start, line in enumerate(lines[:50]):
            splits = {it: [_plain(cell.strip().strip('"')) for cell in line.split(it)] for it in ",;\t|"}
            delimiter = max(splits, key=lambda it: len(known.intersection(splits[it])))
            if known.intersection(splits[delimiter]):
                return _rows(lines, start, delimiter)
        raise SetupError(
            f"The file has no header. Name its columns in the first line: {', '.join(sorted(known))}."
        )

    def _mark_in(self, rows: Mapping[str, Row]) -> str | None:
        """The decimal mark, if the file's amounts allow only one."""
        marks = {".", ","}
        for place, row in rows.items():
            with _naming(place):
                parameters = self._parameters_of(row)
            for name, value in row.items():
                _, types = parameters.get(_plain(name), ("", set()))
                is_amount = "number" in types or _plain(name) in ("pays", "charges")
                if is_amount and isinstance(value, Cell) and (number := reading.only_number(value)):
                    marks &= number.readings.keys()
        return marks.pop() if len(marks) == 1 else None

    def _typed(self, name: str, value: Any, types: set[str]) -> Any:
        if not isinstance(value, Cell):
            return value
        if types & {"number", "integer"} and ("number" in types or "string" not in types):
            number, _ = self._amount(name, value)
            is_whole = number == number.to_integral_value()
            return (
                values.canonical(number) if "string" in types else int(number) if is_whole else float(number)
            )
        if "string" in types or not types:
            return str(value)
        if "boolean" in types:
            return _FLAGS.get(value.casefold(), value)
        return _json(name, value)

    def _amount(self, name: str, text: str) -> tuple[Decimal, frozenset[str]]:
        """Its value, and the currencies that a sign beside it can mean."""
        digits = re.sub(r"\A[-−+]", "", text)
        if (written := reading.only_number(digits)) is None:
            raise SetupError(f"{name} is {text[:40]!r}, which is no number.")
        number = written.readings.get(self.mark) if self.mark else written.value()
        if number is None:
            raise SetupError(
                f"{name} is {text[:40]!r}. Say which mark its decimals have, with --decimal . or ,"
            )
        return -number if written.is_negative or text[0] in "-−" else number, written.currencies

    def _money(self, name: str, given: Any, currency: Any) -> Money | None:
        if given is None:
            return None
        if isinstance(given, dict):
            given, currency = given.get("amount"), given.get("currency")
        if isinstance(given, str) and (isinstance(given, Cell) or values.exact(given) is None):
            text, (given, currencies) = given, self._amount(name, given)
            if len(currencies) == 1:
                [currency] = currencies
            elif currencies and str(currency).upper() not in currencies:
                raise SetupError(f"{name} is {text[:40]!r}. Say which currency that is, with --currency.")
        if currency is None:
            raise SetupError(
                f"{name} has no currency. Write 89.90 EUR, or use --currency or a column `currency`."
            )
        try:
            return Money(given, currency)
        except ValueError as error:
            raise SetupError(f"{name}: {str(error).removeprefix('Money: ')}") from None

    def _time(self, given: Any) -> datetime | None:
        if given is None:
            return None
        text = str(given).strip()
        try:
            if self.date_format:
                at = datetime.strptime(text, self.date_format)  # noqa: DTZ007
            else:
                at = datetime.fromisoformat(
                    re.sub(r"\A(\d{4})/(\d\d)/", r"\1-\2-", text).replace(" UTC", "Z")
                )
        except (ValueError, re.error):
            raise SetupError(
                f"at is {text[:40]!r}. Write 2026-03-01 or 2026-03-01T14:30+01:00, "
                "or say how it is written, as in --date-format %d.%m.%Y."
            ) from None
        return at if at.tzinfo else at.replace(tzinfo=UTC)


def _json_lines(text: str) -> Iterator[tuple[int, Row]]:
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if line.strip():
            with _naming(f"Line {number}: "):
                row = _json("It", line)
                if not isinstance(row, dict):
                    raise SetupError("It is no JSON object. Write one on each line.")
            yield number, row


def _rows(lines: list[str], start: int, delimiter: str) -> Iterator[tuple[int, Row]]:
    """Each with the line that it begins on. An empty cell is left out."""
    table = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    header: list[str] = []
    number = start + 1
    try:
        for row in table:
            cells = [cell.strip() for cell in row]
            if not header:
                header = cells
                if len({_plain(it) for it in cells if it}) < sum(map(bool, cells)):
                    raise SetupError(f"Line {number}: Two columns have the same name. Rename one.")
            elif any(cells) and cells != header:
                found = {name: Cell(cell) for name, cell in zip(header, cells, strict=False) if name and cell}
                if len(found) < sum(map(bool, cells)):
                    raise SetupError(
                        f"Line {number}: A value stands in a column without a name. "
                        f"Name that, or put quotes around values that contain {delimiter!r}."
                    )
                yield number, found
            number = start + table.line_num + 1
    except csv.Error as error:
        raise SetupError(f"Line {number}: It is not CSV ({error}). Check its quotes.") from None


@contextlib.contextmanager
def _naming(place: str) -> Iterator[None]:
    try:
        yield
    except SetupError as error:
        raise SetupError(f"{place}{error}") from None


def _plain(name: str) -> str:
    """A column "Order ID" is the argument `order_id`."""
    return re.sub(r"[\s_-]", "", name).casefold()


def _name(given: Any) -> Any:
    """Other systems number their users and entries."""
    return str(given) if isinstance(given, str) or type(given) is int else given


def _json(name: str, text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise SetupError(f"{name} is not JSON: {getattr(error, 'msg', error)}.") from None


def _object(name: str, given: Any) -> Row:
    value = _json(name, given) if isinstance(given, str) else given
    if not isinstance(value, dict | None):
        raise SetupError(f"{name} must be a JSON object.")
    return dict(value or {})
