"""Type annotations as people write them, put into the form that pydantic takes."""

import operator
import types
import typing
from collections.abc import Iterator, Mapping, Set
from functools import partial, reduce
from typing import Annotated, Any, Generic, Literal, Union, get_args, get_origin, get_type_hints

import pydantic
import typing_extensions

from toolrail.errors import SetupError
from toolrail.tools.deferred import Deferred
from toolrail.tools.tables import is_tabular

_UNIONS = (Union, types.UnionType)


def parameter_type(hint: Any, namespace: Mapping[str, Any]) -> Any:
    """`namespace` holds the local names that postponed annotations may refer to."""
    return _Rewriter(namespace, for_result=False).rewrite(hint)


def result_type(hint: Any, namespace: Mapping[str, Any]) -> Any:
    """The contract in a return annotation. The class of a table or a row says nothing of its columns."""
    return _Rewriter(namespace, for_result=True).rewrite(_final(hint))


def _final(hint: Any) -> Any:
    """`Export | Deferred` promises an `Export`, now or later. `Deferred` alone promises nothing."""
    if get_origin(hint) is Annotated:
        inner = _final(hint.__origin__)
        return hint if inner is hint.__origin__ else Annotated[inner, *hint.__metadata__]
    members = get_args(hint) if get_origin(hint) in _UNIONS else (hint,)
    if Deferred not in members:
        return hint
    others = [member for member in members if member is not Deferred]
    return reduce(operator.or_, others) if others else Any


def remarks(hint: Any) -> Iterator[str]:
    """The texts in an annotation such as `Annotated[int, "In cents"]`, also inside unions and containers."""
    if get_origin(hint) is Annotated:
        yield from remarks(hint.__origin__)
        for item in hint.__metadata__:
            if isinstance(item, str):
                yield item
            elif isinstance(item, typing_extensions.Doc):
                yield item.documentation
    else:
        for argument in get_args(hint):
            yield from remarks(argument)


def joined(*texts: str | None) -> str:
    """Several descriptions of one thing, each once."""
    return "\n".join(dict.fromkeys(text.strip() for text in texts if text and text.strip()))


class _Rewriter:
    """Replaces types inside an annotation with twins that are made with `typing_extensions.TypedDict`.

    Pydantic refuses a `typing.TypedDict` on Python 3.11, and writes a named tuple without its names.
    """

    def __init__(self, namespace: Mapping[str, Any], *, for_result: bool) -> None:
        self._namespace, self._for_result = namespace, for_result
        self._twins: dict[type, Any] = {}

    def rewrite(self, hint: Any) -> Any:
        origin = get_origin(hint)
        kind = origin or hint
        if self._for_result and isinstance(kind, type):
            if kind is Deferred:
                raise SetupError(
                    "Deferred must be the whole result. Write the return type as `X | Deferred`."
                )
            if is_tabular(kind):
                return Any
            if issubclass(kind, tuple) and hasattr(kind, "_fields"):
                return Annotated[self._twin(kind), pydantic.BeforeValidator(partial(_by_field, kind))]
        if origin is Annotated:
            inner = self.rewrite(hint.__origin__)
            return hint if inner is hint.__origin__ else Annotated[inner, *hint.__metadata__]
        if typing.is_typeddict(kind):
            kind = self._twin(kind)
        if origin is None:
            return kind
        # A twin is a dict, so it cannot be an item of a set, or a key.
        hashed = get_args(hint)[:1] if origin in (set, frozenset, Set, dict, Mapping) else ()
        arguments = (*hashed, *map(self.rewrite, get_args(hint)[len(hashed) :]))
        if origin is Literal or (kind is origin and arguments == get_args(hint)):
            return hint
        if origin in _UNIONS:
            return reduce(operator.or_, arguments)
        return kind[arguments[0] if len(arguments) == 1 else arguments]

    def _twin(self, kind: Any) -> Any:
        if kind in self._twins:
            return self._twins[kind]
        variables = getattr(kind, "__parameters__", ())
        bases = (typing_extensions.TypedDict, *([Generic[variables]] if variables else []))  # type: ignore[index]
        twin: Any = types.new_class(kind.__name__, bases)
        self._twins[kind] = twin  # before its fields, which may refer to it
        for name in (
            "__doc__",
            "__module__",
            "__required_keys__",
            "__optional_keys__",
            "__pydantic_config__",
        ):
            if hasattr(kind, name):
                setattr(twin, name, getattr(kind, name))
        local_names = {**self._namespace, kind.__name__: kind}
        try:
            fields = get_type_hints(kind, localns=local_names, include_extras=True)
        except NameError as error:
            raise SetupError(
                f"{kind.__name__} cannot be resolved: {error}. Define it before the tool."
            ) from None
        if issubclass(kind, tuple):
            fields = {name: fields.get(name, Any) for name in kind._fields}
            twin.__required_keys__ = frozenset(fields)
        twin.__annotations__ = {name: self.rewrite(field) for name, field in fields.items()}
        return twin


def _by_field(kind: Any, value: object) -> object:
    if isinstance(value, list | tuple) and len(value) <= len(kind._fields):
        return {**kind._field_defaults, **dict(zip(kind._fields, value, strict=False))}
    return value
