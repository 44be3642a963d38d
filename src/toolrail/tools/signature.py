"""Reads a function: what Claude is told, which parameters are Claude's, and how to call it."""

import inspect
from collections.abc import Callable, Collection, Mapping
from functools import partial
from types import SimpleNamespace
from typing import Annotated, Any, NamedTuple, get_args, get_origin, get_type_hints

import pydantic
from pydantic.fields import FieldInfo
from typing_extensions import TypedDict

from toolrail.errors import SetupError
from toolrail.tools.context import Context
from toolrail.tools.docstrings import Docstring
from toolrail.tools.hints import joined, parameter_type, result_type


class Signature:
    """A function's parameters and docstring, as a tool needs them."""

    def __init__(self, function: Callable[..., Any], namespace: Mapping[str, Any]) -> None:
        """`namespace` holds the local names that postponed annotations may refer to."""
        source, signature, text = _unwrapped(function)
        if inspect.isgeneratorfunction(source) or inspect.isasyncgenfunction(source):
            raise SetupError("a generator cannot be a tool. Return a list, and report with ctx.progress().")
        resolve = partial(_resolve, global_names=getattr(source, "__globals__", {}), local_names=namespace)
        parameters = signature.parameters.values()
        hints = {p.name: resolve(_annotation(p)) for p in parameters}
        returns = signature.return_annotation
        self.returns = Any if returns is signature.empty else result_type(resolve(returns), namespace)
        self.function = function
        self._positional = [p.name for p in parameters if p.kind is p.POSITIONAL_ONLY]
        self.contexts = [name for name, hint in hints.items() if _is_context(hint)]
        offered = {name: hint for name, hint in hints.items() if name not in self.contexts}
        docstring = Docstring(text, offered, hidden=inspect.signature(source).parameters)
        self.description = docstring.description
        self._fields = {
            name: _field(
                parameter_type(hint, namespace), signature.parameters[name].default, docstring.notes.get(name)
            )
            for name, hint in offered.items()
        }

    def adapter(self) -> pydantic.TypeAdapter[Any]:
        # Unlike a model, a TypedDict can have fields named `json`, `copy` or `_id`.
        return pydantic.TypeAdapter(TypedDict("Arguments", self._fields))  # type: ignore[operator]

    def infos(self) -> dict[str, FieldInfo]:
        """What pydantic knows of each parameter, by name."""
        return {name: FieldInfo.from_annotation(hint) for name, hint in self._fields.items()}

    def __call__(self, ctx: Context, values: dict[str, Any]) -> Any:
        named = {**values, **dict.fromkeys(self.contexts, ctx)}
        positional = [named.pop(name) for name in self._positional]
        return self.function(*positional, **named)


def name_of(function: Callable[..., Any]) -> str:
    while isinstance(function, partial):
        function = function.func
    return getattr(function, "__name__", type(function).__name__)


class _Unwrapped(NamedTuple):
    """A callable, seen through its partials and decorators."""

    source: Any
    """The function as it was written."""
    signature: inspect.Signature
    """The parameters that are still open."""
    docstring: str

    def without(self, names: Collection[str], leading: int = 0) -> "_Unwrapped":
        """Closes the parameters with these names, and the first `leading` positional ones."""
        parameters = list(self.signature.parameters.values())
        positional = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        left = [p for p in parameters if p.name not in names and p.name not in positional[:leading]]
        return self._replace(signature=self.signature.replace(parameters=left))


def _unwrapped(function: Any) -> _Unwrapped:
    """Goes layer by layer, since `inspect` skips a partial that has been given a `__wrapped__`.

    What a layer has fixed is the application's choice, which Claude must neither see nor override.
    """
    if isinstance(function, partial):
        found = _unwrapped(function.func).without(function.keywords, len(function.args))
        text = vars(function).get("__doc__")
    elif inspect.ismethod(function):
        found, text = _unwrapped(function.__func__).without((), 1), inspect.getdoc(function)
    elif hasattr(function, "__wrapped__"):
        found, text = _through_decorator(function), function.__doc__
    elif inspect.isroutine(function):
        found, text = _Unwrapped(function, inspect.signature(function), ""), inspect.getdoc(function)
    else:
        found = _unwrapped(function.__call__)
        texts = (type(function).__doc__, function.__call__.__doc__)
        text = "\n\n".join(inspect.cleandoc(each) for each in texts if each)
        found = found._replace(docstring="")
    # Wrapping a partial copies the docstring of its class.
    return found._replace(docstring=inspect.cleandoc(text)) if text and text != partial.__doc__ else found


def _through_decorator(wrapper: Any) -> _Unwrapped:
    inner = _unwrapped(wrapper.__wrapped__)
    if getattr(wrapper, "__signature__", None):
        closed = inspect.signature(inner.source).parameters.keys() - inner.signature.parameters.keys()
        return inner._replace(signature=inspect.signature(wrapper)).without(closed)
    if not inspect.isfunction(wrapper):
        return inner
    own = inspect.signature(wrapper, follow_wrapped=False).parameters
    passes_all_on = any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in own.values())
    if passes_all_on or not own.keys() <= inner.signature.parameters.keys():
        return inner
    return inner.without(inner.signature.parameters.keys() - own.keys())


def _annotation(parameter: inspect.Parameter) -> Any:
    if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
        raise SetupError(f"{parameter} has no schema. Name each parameter, or use Tool.from_schema.")
    if parameter.annotation is not parameter.empty:
        return parameter.annotation
    if parameter.name == "self":
        raise SetupError("a method needs its object. Make the tool from one: tool(effect=...)(shop.method).")
    example = "Context" if parameter.name in ("ctx", "context") else "str"
    raise SetupError(f"{parameter.name} has no type. Annotate it, as in `{parameter.name}: {example}`.")


def _resolve(annotation: Any, global_names: dict[str, Any], local_names: Mapping[str, Any]) -> Any:
    holder = SimpleNamespace(__annotations__={"hint": annotation})
    try:
        return get_type_hints(holder, global_names, dict(local_names), include_extras=True)["hint"]
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        raise SetupError(
            f"the annotation {annotation!r} cannot be resolved: {error}. "
            "Define or import it before the tool, outside `if TYPE_CHECKING`."
        ) from None


def _is_context(hint: Any) -> bool:
    return hint is Context or (get_origin(hint) is not list and Context in get_args(hint))


def _field(hint: Any, default: Any, note: str | None) -> Any:
    extras = []
    if isinstance(default, FieldInfo):
        extras.append(default)
    elif default is not inspect.Parameter.empty:
        extras.append(pydantic.Field(default=default))
    hint = Annotated[hint, *extras] if extras else hint
    description = joined(FieldInfo.from_annotation(hint).description, note)
    return Annotated[hint, pydantic.Field(description=description)] if note else hint
