"""JSON Schema from Python types: pydantic's, tightened and without its noise."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, get_type_hints

import pydantic
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode
from pydantic_core import PydanticSerializationError

from toolrail.errors import SetupError
from toolrail.tools.hints import joined, remarks
from toolrail.tools.schemas import Schema, map_children, normalised, without

# Marks for what JSON Schema cannot say. They serve our own checks and are never published.
DECIMAL = "x-toolrail-decimal"
SET = "x-toolrail-set"
ONE_WAY = "x-toolrail-one-way"
ALIASES = "x-toolrail-aliases"
FIELD = "x-toolrail-field"
NONE_DEFAULT = "x-toolrail-none-default"
GENERATED = "x-toolrail-generated"
_MARKS = (DECIMAL, SET, GENERATED, ONE_WAY, ALIASES, FIELD, NONE_DEFAULT)

_DECIMAL_PATTERN = r"^-?[0-9]+(\.[0-9]+)?$"


class _Generator(GenerateJsonSchema):
    """Pydantic's schema generator, with our marks and without titles."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default", "skipped-discriminator"}  # noqa: RUF012
    _class_settings: Mapping[str, Any] = {}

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

    def default_schema(self, schema: Any) -> Schema:
        result = super().default_schema(schema)
        if schema.get("default_factory", list) not in (list, dict, set, frozenset, tuple):
            result = {**result, GENERATED: True}
        if schema.get("default", ...) is not None or schema["schema"]["type"] in ("nullable", "none", "any"):
            return result
        # This is `note: str = None`, whose type does not admit its own default.
        if self.mode == "validation":
            return {**result, NONE_DEFAULT: True}
        return {"anyOf": [without(result, "default"), {"type": "null"}], "default": None}

    def generate_inner(self, schema: Any) -> Schema:
        """A named tuple in a result is written as an object."""
        result = super().generate_inner(schema)
        kind = schema.get("cls") or schema.get("function")
        if self.mode == "serialization" and isinstance(kind, type) and hasattr(kind, "_fields"):
            described = self.resolve_ref_schema(result)
            if "prefixItems" in described:
                fields = dict(zip(kind._fields, described.pop("prefixItems"), strict=True))
                described.clear()
                described.update(type="object", properties=fields, required=list(fields))
        return result

    def model_schema(self, schema: Any) -> Schema:
        with self._inside(schema):
            return self._object(super().model_schema(schema), schema["cls"])

    def dataclass_schema(self, schema: Any) -> Schema:
        with self._inside(schema):
            return self._object(super().dataclass_schema(schema), schema["cls"])

    def typed_dict_schema(self, schema: Any) -> Schema:
        with self._inside(schema):
            fields, marks = self._offered(schema["fields"])
            result = _with_marks(super().typed_dict_schema(schema | {"fields": fields}), marks)
        return self._object(result, schema.get("cls"))

    def model_fields_schema(self, schema: Any) -> Schema:
        fields, marks = self._offered(schema["fields"])
        return _with_marks(super().model_fields_schema(schema | {"fields": fields}), marks)

    def dataclass_args_schema(self, schema: Any) -> Schema:
        fields, marks = self._offered({field["name"]: field for field in schema["fields"]})
        return _with_marks(super().dataclass_args_schema(schema | {"fields": [*fields.values()]}), marks)

    @contextmanager
    def _inside(self, schema: Any) -> Iterator[None]:
        """Keeps a class's settings at hand while its fields are described."""
        outer, self._class_settings = self._class_settings, schema.get("config", {})
        try:
            yield
        finally:
            self._class_settings = outer

    def _offered(self, fields: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Schema]]:
        """Offers each field under the key that it is stored with, if it can be read from that key.

        Returns the fields by name, and their marks by the key that is offered.
        """
        if self.mode != "validation":
            return fields, {}
        offered, marks = {}, {}
        for name, field in fields.items():
            accepted = _input_keys(name, field, self._class_settings)
            key = field.get("serialization_alias", name)
            mark: Schema = {FIELD: name}
            if key in accepted and not field.get("serialization_exclude"):
                mark[ALIASES] = [other for other in accepted if other != key]
            else:
                key, mark[ONE_WAY] = next(iter(accepted), name), True
            offered[name], marks[key] = {**field, "validation_alias": key}, mark
        return offered, marks

    def _object(self, result: Schema, kind: type | None) -> Schema:
        """Closes an input object to unknown keys, and describes its fields with the texts in their types."""
        if self.mode != "validation" or "properties" not in result:
            return result
        result.setdefault("additionalProperties", False)
        hints = _field_types(kind)
        for field in result["properties"].values():
            if texts := list(remarks(hints.get(field.pop(FIELD, None)))):
                field["description"] = joined(field.get("description"), *texts)
        return result


def _with_marks(result: Schema, marks: dict[str, Schema]) -> Schema:
    if marks:
        result["properties"] = {key: it | marks.get(key, {}) for key, it in result["properties"].items()}
    return result


def _input_keys(name: str, field: Any, settings: Mapping[str, Any]) -> list[str]:
    if not settings.get("validate_by_alias", True):
        return [name]
    alias = field.get("validation_alias", name)
    if isinstance(alias, str):
        keys = [alias]
    else:  # AliasChoices is a list of paths, and an AliasPath is one path.
        paths = alias if isinstance(alias[0], list) else [alias]
        keys = [path[0] for path in paths if len(path) == 1]
    return [*keys, name] if settings.get("validate_by_name") else keys


def _field_types(kind: type | None) -> dict[str, Any]:
    if kind and issubclass(kind, pydantic.BaseModel):
        return {name: info.rebuild_annotation() for name, info in kind.model_fields.items()}
    try:
        return get_type_hints(kind, include_extras=True)
    except (NameError, TypeError):  # A postponed annotation may name something local.
        return dict(getattr(kind, "__annotations__", {}))


def core_parts(adapter: pydantic.TypeAdapter[Any]) -> Iterator[dict[str, Any]]:
    """Every dict in a type's core schema, which is how pydantic describes validators and serializers."""
    pending: list[Any] = [adapter.core_schema]
    seen = set()
    for part in pending:
        if isinstance(part, dict | list | tuple) and id(part) not in seen:
            seen.add(id(part))
            if isinstance(part, dict):
                yield part
                pending += part.values()
            else:
                pending += part


def marked_schema(adapter: pydantic.TypeAdapter[Any], mode: JsonSchemaMode) -> Schema:
    return normalised(adapter.json_schema(mode=mode, schema_generator=_Generator))


def published(schema: Schema) -> Schema:
    """Without our marks, titles that repeat a class name, and OpenAPI's table of references."""
    return map_children(without(schema, *_MARKS, "title", "discriminator"), published)


@contextmanager
def describing(what: str) -> Iterator[None]:
    """Turns pydantic's complaint about a type into a set-up error."""
    try:
        yield
    except (pydantic.PydanticUserError, pydantic.PydanticUndefinedAnnotation) as error:
        cause = error.message.split(". Set `arbitrary_types_allowed")[0].splitlines()[0].rstrip(".")
        raise SetupError(f"{what} cannot be described as JSON: {cause}. Use plain types or models.") from None
