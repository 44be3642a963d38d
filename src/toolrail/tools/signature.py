"""Reads a function: what Claude is told, which parameters are Claude's, and how to call it."""

import inspect
import re
from collections.abc import Callable, Mapping
from functools import partial
from types import SimpleNamespace
from typing import Annotated, Any, get_args, get_origin, get_type_hints

import docstring_parser
import pydantic
from pydantic.fields import FieldInfo
from typing_extensions import TypedDict

from toolrail.errors import SetupError
from toolrail.tools.context import Context

# Only these sections move into the schema. All else in a docstring is advice that Claude should read.
_PARAMETER_SECTIONS = re.compile(
    r"^(?:Args|Arguments|Parameters|Params):[ \t]*\n(?:[ \t]+.*\n|\n)*"  # Google
    r"|^Parameters\n-+\n(?:(?!.*\n-+\n).*\n)*"  # NumPy
    r"|^[:@](?:param|type) .*\n(?:[ \t]+.*\n)*",  # Sphinx
    re.MULTILINE,
)


class Signature:
    """A function's parameters and docstring, as a tool needs them."""

    def __init__(self, function: Callable[..., Any], namespace: Mapping[str, Any]) -> None:
        """`namespace` holds the local names that postponed annotations may refer to."""
        source, fixed = _source(function)
        if inspect.isgeneratorfunction(source) or inspect.isasyncgenfunction(source):
            raise SetupError("a generator cannot be a tool. Return a list, and report with ctx.progress().")
        resolve = partial(_resolve, global_names=getattr(source, "__globals__", {}), local_names=namespace)
        signature = inspect.signature(function)
        # What a partial has fixed is the application's choice, which Claude must not override.
        parameters = [p for p in signature.parameters.values() if p.name not in fixed]
        hints = {p.name: resolve(_annotation(p)) for p in parameters}
        self.description, notes = _read_docstring(inspect.getdoc(source) or "")
        returns = signature.return_annotation
        self.returns = Any if returns is signature.empty else resolve(returns)
        self._function = function
        self._positional = [p.name for p in parameters if p.kind is p.POSITIONAL_ONLY]
        self._contexts = [name for name, hint in hints.items() if _is_context(hint)]
        self._fields = {
            p.name: _field(hints[p.name], p.default, notes.get(p.name))
            for p in parameters
            if p.name not in self._contexts
        }

    def adapter(self) -> pydantic.TypeAdapter[Any]:
        # Unlike a model, a TypedDict can have fields named `json`, `copy` or `_id`.
        return pydantic.TypeAdapter(TypedDict("Arguments", self._fields))  # type: ignore[operator]

    def private_defaults(self) -> dict[str, str]:
        """Parameters whose default Claude could not have sent (a factory's, a sentinel), by JSON key."""
        infos = {name: FieldInfo.from_annotation(hint) for name, hint in self._fields.items()}
        return {
            info.alias or name: name
            for name, info in infos.items()
            if not info.is_required() and not _has_plain_default(info)
        }

    def call(self, ctx: Context, values: dict[str, Any]) -> Any:
        named = {**values, **dict.fromkeys(self._contexts, ctx)}
        positional = [named.pop(name) for name in self._positional]
        return self._function(*positional, **named)


def name_of(function: Callable[..., Any]) -> str:
    while isinstance(function, partial):
        function = function.func
    return getattr(function, "__name__", type(function).__name__)


def _source(function: Any) -> tuple[Any, set[str]]:
    """The function as it was written, and the keywords that partials have fixed."""
    function = inspect.unwrap(function)
    if isinstance(function, partial):
        source, fixed = _source(function.func)
        return source, fixed | set(function.keywords)
    return (function if inspect.isroutine(function) else function.__call__), set()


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
    if note and not FieldInfo.from_annotation(hint).description:
        return Annotated[hint, pydantic.Field(description=note)]
    return hint


def _has_plain_default(info: FieldInfo) -> bool:
    if info.default_factory is not None:
        return False
    hint: Any = Annotated[info.annotation, *info.metadata] if info.metadata else info.annotation
    try:
        adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(hint)
        text = adapter.dump_json(
            info.default, by_alias=True, round_trip=True, exclude_unset=True, warnings=False
        )
        return bool(adapter.validate_json(text, strict=True) == info.default)
    except Exception:  # The user's validators never expected to see the default.
        return False


def _read_docstring(text: str) -> tuple[str, dict[str, str]]:
    description, sections = _PARAMETER_SECTIONS.subn("", text + "\n")
    # The parser takes the first line for a summary and strips the indentation of the rest.
    parameters = docstring_parser.parse(f"Summary.\n\n{text}").params if sections else []
    notes = {p.arg_name: " ".join(p.description.split()) for p in parameters if p.description}
    return (description if notes else text).strip(), notes
