"""JSON Schema from Python types: pydantic's, tightened and without its noise."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pydantic
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode
from pydantic_core import PydanticSerializationError

from toolrail.errors import SetupError
from toolrail.tools.schemas import Schema, map_children, normalised, without

# Marks for what JSON Schema cannot say. They serve our own checks and are never published.
DECIMAL = "x-toolrail-decimal"
SET = "x-toolrail-set"
ONE_WAY = "x-toolrail-one-way"

_DECIMAL_PATTERN = r"^-?[0-9]+(\.[0-9]+)?$"


class _Generator(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default", "skipped-discriminator"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def sort(self, value: Schema, parent_key: str | None = None) -> Schema:
        return value

    def encode_default(self, dft: Any) -> Any:
        encoded = super().encode_default(dft)
        try:
            json.dumps(encoded, allow_nan=False)
        except ValueError as error:  # With this error, pydantic leaves the default out.
            raise PydanticSerializationError(str(error)) from None
        return encoded

    def chain_schema(self, schema: Any) -> Schema:
        # A pattern that follows a validator becomes a later step, which pydantic would not show.
        steps = [self.generate_inner(step) for step in schema["steps"]]
        if all(step.get("type") == "string" for step in steps):
            return {key: value for step in steps for key, value in step.items()}
        return super().chain_schema(schema)

    def decimal_schema(self, schema: Any) -> Schema:
        result = super().decimal_schema(schema)
        bounds = {key: str(schema[key]) for key in ("gt", "ge", "lt", "le") if schema.get(key) is not None}
        for branch in result.get("anyOf", [result]):
            if branch.get("type") == "string":
                branch[DECIMAL] = bounds
                if self.mode == "validation":
                    branch["pattern"] = _DECIMAL_PATTERN
        return result

    def set_schema(self, schema: Any) -> Schema:
        return {**super().set_schema(schema), SET: True}

    def frozenset_schema(self, schema: Any) -> Schema:
        return {**super().frozenset_schema(schema), SET: True}

    def ser_schema(self, schema: Any) -> Schema | None:
        # A serializer that does not say what it returns may return anything.
        result = super().ser_schema(schema)
        return {} if result is None and schema["type"] == "function-plain" else result

    def model_schema(self, schema: Any) -> Schema:
        return self._closed(super().model_schema(schema))

    def dataclass_schema(self, schema: Any) -> Schema:
        return self._closed(super().dataclass_schema(schema))

    def typed_dict_schema(self, schema: Any) -> Schema:
        return self._closed(super().typed_dict_schema(schema))

    def model_field_schema(self, schema: Any) -> Schema:
        return _marked_if_one_way(super().model_field_schema(schema), schema)

    def dataclass_field_schema(self, schema: Any) -> Schema:
        return _marked_if_one_way(super().dataclass_field_schema(schema), schema)

    def typed_dict_field_schema(self, schema: Any) -> Schema:
        return _marked_if_one_way(super().typed_dict_field_schema(schema), schema)

    def _closed(self, result: Schema) -> Schema:
        if self.mode == "validation" and "properties" in result:
            result.setdefault("additionalProperties", False)
        return result


def _marked_if_one_way(result: Schema, field: Any) -> Schema:
    renamed = field.get("validation_alias") != field.get("serialization_alias")
    return {**result, ONE_WAY: True} if renamed or field.get("serialization_exclude") else result


def marked_schema(adapter: pydantic.TypeAdapter[Any], mode: JsonSchemaMode) -> Schema:
    return normalised(adapter.json_schema(mode=mode, schema_generator=_Generator))


def published(schema: Schema) -> Schema:
    """Without our marks, titles that repeat a class name, and OpenAPI's table of references."""
    return map_children(without(schema, DECIMAL, SET, ONE_WAY, "title", "discriminator"), published)


@contextmanager
def describing(what: str) -> Iterator[None]:
    """Turns pydantic's complaint about a type into a set-up error."""
    try:
        yield
    except (pydantic.PydanticUserError, pydantic.PydanticUndefinedAnnotation) as error:
        cause = error.message.split(". Set `arbitrary_types_allowed")[0].splitlines()[0].rstrip(".")
        raise SetupError(f"{what} cannot be described as JSON: {cause}. Use plain types or models.") from None
