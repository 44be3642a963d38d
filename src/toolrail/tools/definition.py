"""`Tool`, and the three ways to define one."""

import copy
import hashlib
import inspect
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Generic, Self, Unpack

from typing_extensions import ParamSpec, TypeVar

from toolrail.core.vocabulary import TOOL_NAME
from toolrail.display import clean_text
from toolrail.errors import SetupError
from toolrail.options import is_async, takes
from toolrail.tools.arguments import Arguments, SchemaInput, TypedInput
from toolrail.tools.command import Command, name_of_program
from toolrail.tools.context import Context
from toolrail.tools.failures import raising
from toolrail.tools.options import Effect, ToolOptions, check_options, rate_for
from toolrail.tools.predefined import predefined
from toolrail.tools.problems import InvalidArguments, InvalidResult, schema_problems, sentence, suggestion
from toolrail.tools.results import Output, SchemaResult, TypedResult
from toolrail.tools.schemas import Place, Schema, compile_schema, normalised, own_copy
from toolrail.tools.signature import Signature, name_of
from toolrail.tools.strict import Complexity, strict_schema
from toolrail.tools.typed import describing
from toolrail.tools.values import to_json
from toolrail.tools.wire import renamed_keys, wire_name, wire_schema, wire_value

P = ParamSpec("P", default=...)
R = TypeVar("R", default=Any)
# The same without defaults, which mypy would apply too early in a decorator.
Params = ParamSpec("Params")
Returns = TypeVar("Returns")
Handler = Callable[[Context, dict[str, Any]], Any]

_OPTION_FIELDS = ("name", "description", "strict", "input_examples")
_PASSED_ON = ("type", "cache_control", "defer_loading", "eager_input_streaming", "allowed_callers")


class Tool(Generic[P, R]):
    """A function that Claude may ask for, and the rules for running it.

    Make one with `@tool(...)`, `Tool.from_schema` or `Tool.from_command`. Calling it calls the plain
    function, with no guard.
    """

    def __init__(
        self,
        function: Callable[P, R],
        handler: Handler,
        inputs: TypedInput | SchemaInput | Command,
        results: TypedResult | SchemaResult,
        options: Mapping[str, Any],
        api_fields: Mapping[str, Any],
    ) -> None:
        self._function, self._handler = function, handler
        self._inputs, self._results, self._api_fields = inputs, results, api_fields
        self._wire_schema = wire_schema(inputs.schema)
        self.input_schema: Schema = inputs.schema
        self._input_place = Place.root(normalised(inputs.schema))
        self.output_schema: Schema | None = results.schema
        self.is_async = is_async(function)
        self.__doc__ = function.__doc__
        self.__name__ = name_of(function)
        self.__wrapped__ = function
        self._configure(options)

    def _configure(self, given: Mapping[str, Any]) -> None:
        check_options(given)
        self._options = given
        self.effect: Effect = given["effect"]
        options: ToolOptions = given  # type: ignore[assignment]
        self.name = wire_name(options["name"])
        self._family = predefined(self._api_fields)
        if self._family and self.name not in self._family.names:
            raise SetupError(f"the API fixes this tool's name, such as {self._family.names[0]!r}.")
        self.description = clean_text(options.get("description", ""))
        self.timeout = options.get("timeout", 30)
        self.attempts = options.get("attempts", 3)
        self.max_calls = options.get("max_calls")
        self.rate = rate_for(self.effect, options.get("rate"))
        self.approval = options.get("approval", False)
        self.confirm = options.get("confirm", False)
        self.rules = tuple(options.get("rules", ()))
        self.verify = options.get("verify")
        self.errors = tuple(options.get("errors", ()))
        self.repeatable = options.get("repeatable", False)
        self.untrusted = options.get("untrusted", False)
        self.summary = options.get("summary")
        self.quote = options.get("quote")
        self.receipt = options.get("receipt")
        self.slow_message = options.get("slow_message")
        self.group = options.get("group")
        self.example_queries = tuple(options.get("example_queries", ()))
        self.strict = options.get("strict", False)
        self.version = options.get("version")
        self.real_values = options.get("real_values", True)
        self._real_values_in_urls = options.get("real_values", False)
        identity = json.dumps([self.name, self.input_schema, self.version], sort_keys=True)
        self.fingerprint = hashlib.sha256(identity.encode()).hexdigest()[:32]
        self._sent_schema = self._wire_schema
        if self.strict and not self._family:
            self._sent_schema = strict_schema(self._wire_schema)
            Complexity.of(self._sent_schema).check()
        self.input_examples = tuple(self._example(example) for example in options.get("input_examples", ()))

    @staticmethod
    def from_schema(
        definition: Mapping[str, Any],
        handler: Handler,
        *,
        effect: Effect,
        output_schema: Schema | None = None,
        **options: Unpack[ToolOptions],
    ) -> "Tool":
        """A tool from the API's own dict. `handler(ctx, arguments)` may be sync or async."""
        if not isinstance(definition, Mapping):
            raise SetupError("A tool's definition must be a dict with name, description and input_schema.")
        with _defining(options.get("name", definition.get("name"))):
            if family := predefined(definition):
                passed_on = [key for key in definition if key not in _OPTION_FIELDS]
                if "input_schema" in passed_on:
                    raise SetupError(
                        f"the type {definition['type']!r} has its own input_schema. Remove yours."
                    )
                definition = {"description": family.description, **definition, "input_schema": family.schema}
            elif definition.get("type") in (None, "custom"):
                passed_on = list(_PASSED_ON)
            else:
                raise SetupError(
                    f"the type {definition['type']!r} is no custom tool, nor one that the application runs. "
                    "Put a server tool's dict straight into the agent's tools."
                )
            known = (*_OPTION_FIELDS, "input_schema", *passed_on)
            for key in definition:
                if key not in known:
                    raise SetupError(f"a definition has no field {key!r}{suggestion(key, known)}.")
            given = {key: definition[key] for key in _OPTION_FIELDS if definition.get(key) is not None}
            return Tool(
                _checked(handler),
                handler,
                SchemaInput(own_copy(definition.get("input_schema"), "input_schema")),
                SchemaResult(None if output_schema is None else own_copy(output_schema, "output_schema")),
                {"name": None, **given, **options, "effect": effect},
                {key: definition[key] for key in passed_on if definition.get(key) is not None},
            )

    @staticmethod
    def from_command(
        argv: Sequence[str | Path],
        parameters: Mapping[str, Any] | None = None,
        *,
        effect: Effect,
        success: Sequence[int] = (0,),
        nothing_happened: Sequence[int] = (),
        env: Mapping[str, str | Path] | None = None,
        cwd: str | Path | None = None,
        encoding: str = "utf-8",
        **options: Unpack[ToolOptions],
    ) -> "Tool":
        """A tool that runs a program, with no shell, and returns what it prints.

        Each `{slot}` in `argv` is filled from `parameters`, which is a dict of names and types, or a JSON
        Schema. For an exit code in `nothing_happened`, Claude reads the program's standard error.
        """
        name = options.get("name", name_of_program(argv))
        with _defining(name):
            command = Command(
                argv,
                parameters or {},
                success=success,
                nothing_happened=nothing_happened,
                env=env or {},
                cwd=cwd,
                encoding=encoding,
            )
            _check_name(name)
            given = {"name": name, **options, "effect": effect}
            return Tool(command, command, command, SchemaResult(None), given, {})

    def replace(
        self, *, handler: Handler | None = None, effect: Effect | None = None, **options: Unpack[ToolOptions]
    ) -> Self:
        """A copy with other options, or with `handler(ctx, arguments)` behind the same checks."""
        other = copy.copy(self)
        with _defining(self.name):
            other._configure({**self._options, **options, "effect": effect or self.effect})
            if handler is not None:
                other._handler, other.is_async = _checked(handler), is_async(handler)
        return other

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<Tool {self.name} ({self.effect})>"

    @property
    def definition(self) -> dict[str, Any]:
        """What the API is told about this tool."""
        return self._definition(None, unions=True)

    def validate(self, raw: object, like: Arguments | None = None) -> Arguments:
        """Checks a call's arguments and fills in their defaults.

        Raises `InvalidArguments` with a sentence for Claude. A validator's crash is passed on.
        Stored arguments hold their defaults; with `like`, those that it left out count as left out again.
        """
        return self._inputs.validate(raw, any_case=self.strict, like=like)

    def bind(self, ctx: Context, arguments: Arguments) -> Callable[[], Any]:
        """The call, ready to run. It returns an awaitable if the tool is async."""
        work = partial(self._handler, ctx, arguments.values)
        return partial(raising, work, self.errors, acts=self.effect != "read") if self.errors else work

    def check_result(self, value: object) -> Output:
        """Raises `InvalidResult` if the value breaks the tool's contract or has no JSON form."""
        return self._results.check(value)

    def _definition(self, placeholder: str | None, *, unions: bool) -> dict[str, Any]:
        optional = {
            "description": self.description,
            "strict": self.strict,
            "input_examples": [*self.input_examples],
        }
        fields = {key: value for key, value in optional.items() if value}
        if self._family:
            fields.pop("description", None)
            return copy.deepcopy({"name": self.name, **fields, **self._api_fields})
        schema = self._sent_schema
        if self.strict and placeholder and self.real_values:
            schema = strict_schema(self._wire_schema, placeholder, unions=unions)
        return copy.deepcopy({"name": self.name, **fields, "input_schema": schema, **self._api_fields})

    def _example(self, example: Mapping[str, Any]) -> dict[str, Any]:
        full = normalised(self.input_schema)
        try:
            sent: dict[str, Any] = wire_value(to_json(example), Place.root(full), renamed_keys(full))
            self.validate(sent)
        except (InvalidArguments, InvalidResult) as error:
            raise SetupError(f"one of the input_examples is not valid: {error}") from None
        # The API runs none of our validators, so an example must fit as it is written.
        if errors := list(compile_schema(self._sent_schema).iter_errors(sent)):
            problems = sentence(schema_problems(errors, Place.root(self._sent_schema)), "it")
            raise SetupError(f"one of the input_examples is not valid: {problems}")
        return sent


def tool(
    function: None = None, /, *, effect: Effect | None = None, **options: Unpack[ToolOptions]
) -> Callable[[Callable[Params, Returns]], Tool[Params, Returns]]:
    """Makes a tool of a typed function, sync or async. Its docstring tells Claude when to use it.

    `effect` is required. It is "read" if the function changes nothing, "idempotent" if running it twice
    with one `ctx.idempotency_key` is the same as running it once, and "write" otherwise.
    """
    if function is not None or effect is None:
        raise SetupError('A tool must state its effect: @tool(effect="read"), "idempotent" or "write".')

    def define(function: Callable[Params, Returns]) -> Tool[Params, Returns]:
        if isinstance(function, Tool):
            raise SetupError(f"{function.name} is a tool already. Change its options with .replace(...).")
        if not callable(function) or inspect.isclass(function):
            raise SetupError(f"A tool is made from a function, not from {function!r}.")
        name = options.get("name", name_of(function))
        frame = inspect.currentframe()
        with _defining(name):
            _check_name(name)
            signature = Signature(function, frame.f_back.f_locals if frame and frame.f_back else {})
            with describing("a parameter"):
                inputs = TypedInput(signature.adapter(), signature.infos())
            inputs.require_round_trip()
            results = (
                SchemaResult(None) if signature.returns in (Any, object) else TypedResult(signature.returns)
            )
            given = {"name": name, "description": signature.description, **options, "effect": effect}
            return Tool(function, signature, inputs, results, given, {})

    return define


def handler_of(tool: Tool) -> Handler:
    """What a call runs, which `replace` may have changed. For a typed function, that is its `Signature`."""
    return tool._handler


@contextmanager
def _defining(name: object) -> Iterator[None]:
    try:
        yield
    except SetupError as error:
        raise SetupError(f"Tool {name!r}: {error}") from None
    except RecursionError:
        raise SetupError(f"Tool {name!r}: the schema is nested too deeply. Flatten it.") from None


def _check_name(name: object) -> None:
    if not TOOL_NAME.fullmatch(str(name)):
        raise SetupError("a name has 1 to 64 ASCII letters, digits, _ or -. Give one with name=.")


def _checked(handler: Handler) -> Handler:
    if not callable(handler) or not takes(handler, 2):
        raise SetupError("the handler must be a function that takes (ctx, arguments).")
    return handler
