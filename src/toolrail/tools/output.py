"""A type for Claude's final answer."""

from typing import Any, Generic, TypeVar

import pydantic
from typing_extensions import TypedDict

from toolrail.errors import SetupError
from toolrail.tools.arguments import TypedInput
from toolrail.tools.hints import parameter_type
from toolrail.tools.schemas import referenced
from toolrail.tools.strict import MAX_UNIONS, Complexity, strict_schema
from toolrail.tools.typed import describing, marked_schema
from toolrail.tools.wire import wire_schema

T = TypeVar("T")


class OutputFormat(Generic[T]):
    """`schema` is for `output_config.format` if `strict` is true, and for an instruction otherwise."""

    def __init__(self, kind: type[T], placeholder: str | None) -> None:
        with describing(f"output={kind!r}"):
            kind = parameter_type(kind, {})
            adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(kind)
            schema = marked_schema(adapter, "validation")
            root = referenced(schema, schema) if "$ref" in schema else schema
            self._wrapped = root.get("type") != "object"
            if self._wrapped:
                adapter = pydantic.TypeAdapter(TypedDict("Answer", {"value": kind}))  # type: ignore[operator]
            self._input = TypedInput(adapter, whole="The answer")
        self.schema = wire_schema(self._input.schema)
        try:
            reduced = strict_schema(self.schema, placeholder)
            if Complexity.of(reduced).unions > MAX_UNIONS:
                reduced = strict_schema(self.schema, placeholder, unions=False)
            Complexity.of(reduced).check()
        except SetupError:
            self.strict = False
        else:
            self.schema, self.strict = reduced, True

    def parse(self, value: object) -> T:
        """The validated instance, or `InvalidArguments` with a sentence for Claude."""
        parsed: Any = self._input.validate(value, any_case=self.strict).values
        result: T = parsed["value"] if self._wrapped else parsed
        return result


def output_format(kind: type[T], *, placeholder: str | None = None) -> OutputFormat[T]:
    return OutputFormat(kind, placeholder)
