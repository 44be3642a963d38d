"""Fields that the application marks as personal."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from toolrail.privacy.context import Label
from toolrail.privacy.leaves import rewrite
from toolrail.privacy.spans import check_kind

if TYPE_CHECKING:
    from pydantic import GetCoreSchemaHandler
    from pydantic_core import CoreSchema


class Marked(NamedTuple):
    """A value of a personal field, and the field's name."""

    kind: str
    value: str
    key: str


_collected: ContextVar[list[Marked] | None] = ContextVar("toolrail_marked", default=None)


@contextmanager
def collect_marked() -> Iterator[list[Marked]]:
    """Gathers the values of the `Personal` fields that pydantic serialises meanwhile."""
    marked: list[Marked] = []
    token = _collected.set(marked)
    try:
        yield marked
    finally:
        _collected.reset(token)


@dataclass(frozen=True)
class Personal:
    """Marks a field of a tool's result as personal: `Annotated[str, Personal("name")]`.

    On a list or a nested model, it marks every string and number inside.
    """

    kind: str = "personal"

    def __post_init__(self) -> None:
        check_kind(self.kind)

    def __get_pydantic_core_schema__(self, source: Any, handler: "GetCoreSchemaHandler") -> "CoreSchema":
        from pydantic_core import core_schema, to_jsonable_python

        schema, field = handler(source), handler.field_name or ""

        def serialize(value: Any, inner: core_schema.SerializerFunctionWrapHandler) -> Any:
            output = inner(value)
            if (marked := _collected.get()) is not None:

                def note(text: str, key: str | None, label: Label) -> str:
                    if key is not None and text.strip():
                        marked.append(Marked(self.kind, text, key or field))
                    return text

                rewrite(to_jsonable_python(output, fallback=str), note)
            return output

        returns = schema.get("serialization", {}).get("return_schema")  # the JSON schema is read from it
        hook = core_schema.wrap_serializer_function_ser_schema(
            serialize, schema=schema, return_schema=returns
        )
        return {**schema, "serialization": hook}
