"""Holds what a tool returns to its contract."""

import contextlib
import operator
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, get_origin

import pydantic

from toolrail.display import clean_text
from toolrail.errors import SetupError
from toolrail.tools.marked import announce_marks, has_marks, replaced_mark
from toolrail.tools.media import split
from toolrail.tools.problems import InvalidResult, pydantic_problems, schema_problems, sentence
from toolrail.tools.schemas import Place, Schema, compile_schema, normalised
from toolrail.tools.tables import named, named_if_table, named_or_stored, with_names
from toolrail.tools.typed import DECIMAL, describing, marked_schema, published
from toolrail.tools.values import MAX_DEPTH, dump, to_json

RESULT_LIMIT = 50_000
"""Characters in one result."""
TURN_LIMIT = 150_000
"""Characters in all the results of one turn."""
_SLICE = 100


@dataclass(frozen=True, slots=True)
class Output:
    """A tool's result, once it has met its contract."""

    data: Any
    """Strict JSON. An image or a document leaves a short label in its place."""
    media: list[dict[str, Any]] = field(default_factory=list)
    """The API's image and document blocks."""


class SchemaResult:
    """A result with an `output_schema`, or with no contract."""

    def __init__(self, schema: Schema | None, *, formats: bool = True) -> None:
        self.schema = schema
        self._validator = compile_schema(schema or {}, formats=formats)
        self._root = Place.root(normalised(schema or {}))

    def check(self, value: object) -> Output:
        if isinstance(value, InvalidResult):
            raise value
        value, media = split(value)
        data = to_json(value)
        announce_marks(value)
        if self.schema and not self._validator.is_valid(data):
            raise InvalidResult(
                sentence(schema_problems(self._validator.iter_errors(data), self._root), "The result")
            )
        return Output(data, media)

    def as_declared(self, value: object) -> object:
        return value


class TypedResult:
    """A result with a return type.

    Pydantic trusts instances, so the JSON is checked against the type's schema as well. That catches a
    model that was changed or built unchecked, without running its validators on their own output.
    """

    def __init__(self, returns: Any) -> None:
        if replaced_mark(returns):
            raise SetupError("a serializer in the return type replaces a Personal mark. Put the mark last.")
        with describing("the return type"):
            self._adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(returns)
            marked = marked_schema(self._adapter, "serialization")
        self.schema = published(marked)
        self._root = Place.root(marked)
        # Formats are the types' own affair: a datetime without a zone is a datetime, but no "date-time".
        self._validator = compile_schema(marked, formats=False, keywords={DECIMAL: _DecimalBounds})
        self._is_plain_list = get_origin(returns) is list
        self._is_open_dict = returns in (dict, dict[str, Any], dict[str, object])

    def check(self, value: object) -> Output:
        """A long list is checked in slices, since no other thread can run while pydantic does."""
        if self._is_plain_list and type(value) is list and len(value) > _SLICE:
            with contextlib.suppress(InvalidResult):  # checking the whole names the right index
                parts = [self._check(value[at : at + _SLICE]) for at in range(0, len(value), _SLICE)]
                if all(type(part.data) is list and not part.media for part in parts):
                    return Output([item for part in parts for item in part.data])
        if self._is_open_dict and type(value) is dict:
            return self._check_open_dict(value)
        return self._check(value)

    def _check_open_dict(self, value: dict[Any, Any]) -> Output:
        """Checks the long lists in a dict whose values may be anything, slice by slice."""
        long = [
            key for key, it in value.items() if type(key) is str and type(it) is list and len(it) > _SLICE
        ]
        output = self._check({**value, **dict.fromkeys(long)})
        for key in long:
            slices = ({"rows": value[key][at : at + _SLICE]} for at in range(0, len(value[key]), _SLICE))
            output.data[clean_text(key)] = [
                item for part in slices for item in self._check(part).data["rows"]
            ]
        return output

    def _check(self, value: object) -> Output:
        value, media = split(value)
        dumped = dump(self._adapter, self._validated_with_names(value))
        data = to_json(dumped)
        announce_marks(value)
        # NaN is sent as null, but it was a number.
        if not self._validator.is_valid(data) and not self._validator.is_valid(to_json(dumped, nan=0.0)):
            raise InvalidResult(
                sentence(schema_problems(self._validator.iter_errors(data), self._root), "The result")
            )
        return Output(data, media)

    def as_declared(self, value: object) -> object:
        return self._validated(value)

    def _validated_with_names(self, value: object) -> object:
        """Rows get their names, unless the return type asks for bare values, as `list[tuple]` does.

        An ORM's objects become dicts last, since a model with `from_attributes` can read more of them.
        """
        first = with_names(value, MAX_DEPTH, named)
        try:
            return self._validated(first)
        except InvalidResult:
            for convert in (named_if_table, named_or_stored):
                if (other := with_names(value, MAX_DEPTH, convert)) is not first:
                    with contextlib.suppress(InvalidResult):
                        return self._validated(other)
            raise

    def _validated(self, value: object) -> object:
        if isinstance(value, Iterator):
            raise InvalidResult("The result is an iterator. Return a list.")
        try:
            return self._adapter.validate_python(value, by_name=True)
        except pydantic.ValidationError as error:
            if (
                any(item["type"] == "string_unicode" for item in error.errors())
                and (clean := to_json(value)) != value
            ):
                return self._validated(clean)
            # Marks act on serialising, so the vault never learns the values of a result that fails here.
            problems = pydantic_problems(error, value, discreet=has_marks(self._adapter))
            raise InvalidResult(sentence(problems, "The result")) from None


_BOUNDS = {"gt": "greater than", "ge": "at least", "lt": "less than", "le": "at most"}


class _DecimalBounds:
    """A Decimal is a string in JSON, where `minimum` and `maximum` do not reach it."""

    def __init__(self, parent_schema: Schema, value: dict[str, str], schema_path: list[str | int]) -> None:
        self._bounds = {name: Decimal(bound) for name, bound in value.items()}

    def validate(self, instance: Any) -> None:
        if not isinstance(instance, str):
            return
        try:
            number = Decimal(instance)
            broken = [
                name for name, bound in self._bounds.items() if not getattr(operator, name)(number, bound)
            ]
        except ArithmeticError:
            raise ValueError("must be a decimal number") from None
        if broken:
            raise ValueError(f"must be {_BOUNDS[broken[0]]} {self._bounds[broken[0]]}")
