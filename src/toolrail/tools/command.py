"""A program as a tool: its argument list with named slots, and its parameters."""

import os
import re
import shutil
import string
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pydantic
from typing_extensions import TypedDict

from toolrail.errors import SetupError, ToolError
from toolrail.options import Expected, instance, list_of
from toolrail.tools.arguments import Arguments, SchemaInput, TypedInput
from toolrail.tools.context import Context
from toolrail.tools.problems import InvalidArguments, InvalidResult, suggestion
from toolrail.tools.process import run_program
from toolrail.tools.schemas import Place, Schema, compile_schema, normalised, own_copy
from toolrail.tools.typed import describing
from toolrail.tools.values import to_json

MAX_VALUE_BYTES = 100_000  # Linux refuses an argument of 128 KiB.
INHERITED = ("PATH", "HOME", "LANG", "LC_ALL", "TZ", "TMPDIR")

_SHELL = re.compile(r"(a|ba|da|k|z|c|tc|fi)?sh|su|runuser")
_INTERPRETER = re.compile(r"(python|perl|ruby|node|php)[0-9.]*")
_SCRIPT = re.compile(r"/|\.[a-z]+$")
_CODE_OPTION = re.compile(r"-[a-zA-Z]*[ceEr]|--eval|--command")
_SHELL_CODE_OPTION = re.compile(r"-[a-z]*c[a-z]*|--command")

_WORD = Expected(lambda value: isinstance(value, str | Path) and "\0" not in str(value), "a string")
_ARGV = list_of(_WORD, 'a list with one item for each argument, such as ["df", "-h", "{folder}"]')
_CODE = Expected(lambda value: type(value) is int and 0 <= value <= 255, "an exit code")
_CODES = list_of(_CODE, "a list of exit codes from 0 to 255")
_ENV = Expected(
    lambda value: (
        isinstance(value, Mapping)
        and all(isinstance(name, str) and name.isidentifier() for name in value)
        and all(map(_WORD.test, value.values()))
    ),
    "a dict of names and strings",
)


class CommandFailed(Exception):
    """The program ended in a way that does not say whether it acted."""


class _Argument(NamedTuple):
    """One item of the argument list: stretches of fixed text, each followed by a slot's name or by None."""

    written: str
    parts: list[tuple[str, str | None]]

    @classmethod
    def parse(cls, word: str | Path) -> "_Argument":
        if isinstance(word, Path):
            return cls(str(word), [(str(word), None)])
        refusal = SetupError(
            f"{word!r} has braces that are no slot like {{name}}. For a brace itself, write it twice."
        )
        try:
            parsed = list(string.Formatter().parse(word))
        except ValueError:
            raise refusal from None
        for _, slot, style, conversion in parsed:
            if slot is not None and (style or conversion or not slot.isidentifier()):
                raise refusal
        return cls(word, [(text, slot) for text, slot, _, _ in parsed])

    @property
    def slots(self) -> list[str]:
        return [slot for _, slot in self.parts if slot]

    @property
    def prefix(self) -> str:
        """The fixed text before the first slot."""
        return self.written.partition("{")[0]

    @property
    def is_option(self) -> bool:
        return self.written.startswith("-")

    def filled(self, texts: Mapping[str, str]) -> str:
        return "".join(text + (texts[slot] if slot else "") for text, slot in self.parts)


class Command:
    """The input and the handler of a tool that runs a program."""

    def __init__(
        self,
        argv: Sequence[str | Path],
        parameters: Mapping[str, Any],
        *,
        success: Sequence[int],
        nothing_happened: Sequence[int],
        env: Mapping[str, str | Path],
        cwd: str | Path | None,
        encoding: str,
    ) -> None:
        _ARGV.check("argv", argv)
        instance(Mapping, "a dict of names and types, or a JSON Schema").check("parameters", parameters)
        _CODES.check("success", success)
        _CODES.check("nothing_happened", nothing_happened)
        _WORD.or_none().check("cwd", cwd)
        if not _ENV.test(env):  # The values may be secrets, so they are not shown.
            raise SetupError(f"env must be {_ENV.words}.")
        if not success or set(success) & set(nothing_happened):
            raise SetupError("success needs at least one exit code, and none that is in nothing_happened.")
        try:
            "a".encode(encoding)
        except (LookupError, TypeError, ValueError):
            raise SetupError(f'encoding must name one, such as "cp1252", not {encoding!r}.') from None
        self._encoding = encoding
        self._success, self._nothing_happened = set(success), set(nothing_happened)
        self._env = {name: str(value) for name, value in env.items()}
        self._cwd = Path(cwd or ".").expanduser().absolute()
        if not self._cwd.is_dir():
            raise SetupError(f"cwd must be a folder, and {self._cwd} is none.")
        arguments = [_Argument.parse(word) for word in argv]
        if not arguments or arguments[0].slots:
            raise SetupError("argv must start with the program, which cannot hold a slot.")
        _check_slots_stay_values(arguments)
        self._program = self._find(arguments[0].filled({}))
        self._arguments = arguments[1:]
        self._input = _input_for(parameters)
        self.schema = self._input.schema
        self._defaults = _defaults_of(self._input)
        self._check_parameters()

    def validate(self, raw: object, *, any_case: bool, like: Arguments | None = None) -> Arguments:
        """Also refuses a value that cannot be an argument, so that nobody is asked to approve it."""
        arguments = self._input.validate(raw, any_case=any_case, like=like)
        values = arguments.values
        for name in sorted(self._defaults.keys() - values.keys()):  # The other values rule its default out.
            raise InvalidArguments(f"`{name}` is required.")
        self._argv(values)
        return arguments

    async def __call__(self, ctx: Context, arguments: dict[str, Any]) -> str | InvalidResult:
        """Output that cannot be read is returned as a fault, not raised: the program did succeed."""
        env = {
            **self._environment(),
            "TOOLRAIL_USER": ctx.user or "",
            "TOOLRAIL_CONVERSATION": ctx.conversation,
            "TOOLRAIL_IDEMPOTENCY_KEY": ctx.idempotency_key,
        }
        argv = self._argv(self._defaults | arguments)  # A direct call has not been through `validate`.
        ended = await run_program(argv, env, self._cwd, self._success)
        try:
            if ended.code in self._success:
                return ended.stdout.text(self._encoding)
            said = ended.stderr.text(self._encoding).strip() or ended.stdout.text(self._encoding).strip()
        except UnicodeError:
            said = (
                f"What the program printed is not {self._encoding} text. Give from_command its encoding=, "
                'such as "cp1252", "utf-16" or "utf-16-le".'
            )
            if ended.code in self._success:
                return InvalidResult(said)
        if ended.code in self._nothing_happened:
            raise ToolError(said or f"The program refused, with exit code {ended.code} and no message.")
        how = f"exited with code {ended.code}" if ended.code >= 0 else f"was ended by signal {-ended.code}"
        raise CommandFailed(f"{Path(self._program).name} {how}. {said}".strip())

    def _environment(self) -> dict[str, str]:
        return {name: os.environ[name] for name in INHERITED if name in os.environ} | self._env

    def _find(self, program: str) -> str:
        wanted = str(self._cwd / Path(program).expanduser()) if "/" in program else program
        found = shutil.which(wanted, path=self._environment().get("PATH"))
        if found is None:
            raise SetupError(
                f"the program {program!r} is not found, or is not executable. Give its path as the "
                "first item of argv, and each argument as an item of its own."
            )
        return str(Path(found).absolute())

    def _check_parameters(self) -> None:
        fields = Place.root(normalised(self.schema)).fields
        slots = {slot for argument in self._arguments for slot in argument.slots}
        for name in sorted(slots - fields.keys()):
            raise SetupError(
                f"the slot {{{name}}} is not in parameters{suggestion(name, fields)}. "
                "For a brace itself, write it twice."
            )
        for name, place in fields.items():
            if name not in slots:
                raise SetupError(f"the parameter {name} fills no slot. Put {{{name}}} in argv, or remove it.")
            if not place.types or place.types & {"array", "object"}:
                raise SetupError(f"{name} must be a string, a number or a boolean, to fill one argument.")
            always_there = name in self.schema.get("required", ()) or name in self._defaults
            if always_there and "null" not in place.types:
                continue
            # Leaving out any other kind of argument would move the next one into its place.
            if not all(it.is_option and it.slots == [name] for it in self._arguments if name in it.slots):
                raise SetupError(
                    f"{name} may be missing, which only a slot like --option={{{name}}} allows. "
                    "Make it required, or give it a default."
                )

    def _argv(self, values: Mapping[str, Any]) -> list[str]:
        texts = {name: _text(name, value) for name, value in values.items() if value is not None}
        argv = [self._program]
        options_ended = False
        for argument in self._arguments:
            if any(slot not in texts for slot in argument.slots):
                continue
            word = argument.filled(texts)
            if word.startswith("-") and not argument.is_option and not options_ended:
                name = next((slot for slot in argument.slots if texts[slot]), argument.slots[0])
                raise InvalidArguments(f'`{name}` must not make an argument that starts with "-".')
            if not argument.slots:  # A fixed word after `--` may be another program, as with `sudo -- rm`.
                options_ended = word == "--"
            argv.append(word)
        return argv


def name_of_program(argv: Sequence[str | Path]) -> str:
    """The program's file name without its suffix, which is the tool's name unless another is given."""
    return Path(argv[0]).stem if _ARGV.test(argv) and argv else "command"


def _check_slots_stay_values(arguments: Sequence[_Argument]) -> None:
    """Refuses a slot that would be part of an option's name, or of a script that is given inline."""
    code_option: re.Pattern[str] | None = None
    is_code = False
    for argument in arguments:
        if argument.slots and argument.is_option and "=" not in argument.prefix:
            raise SetupError(
                f"in {argument.written!r} a value could become an option. "
                'Write "--option={name}", or two items, as in "-o", "{name}".'
            )
        if argument.is_option:
            is_code = is_code or bool(code_option and code_option.fullmatch(argument.prefix.rstrip("=")))
        if argument.slots and is_code:
            raise SetupError(
                f"in {argument.written!r} a value would run as code. Pass it after the script, "
                """as in ["sh", "-c", 'du -s -- "$1"', "sh", "{folder}"]."""
            )
        if argument.is_option:
            continue
        name = Path(argument.written).name
        if is_code or _SCRIPT.search(argument.written):  # Later options are the script's own.
            is_code, code_option = False, None
        if _SHELL.fullmatch(name):
            code_option = _SHELL_CODE_OPTION
        elif _INTERPRETER.fullmatch(name):
            code_option = _CODE_OPTION


def _input_for(parameters: Mapping[str, Any]) -> TypedInput | SchemaInput:
    if parameters.get("type") == "object":
        schema: Schema = own_copy(dict(parameters), "parameters")
        return SchemaInput({**schema, "additionalProperties": False})
    if parameters and all(isinstance(field, dict) for field in parameters.values()):
        required = [name for name, field in parameters.items() if "default" not in field]
        return _input_for({"type": "object", "properties": dict(parameters), "required": required})
    with describing("a parameter"):
        typed = TypedInput(pydantic.TypeAdapter(TypedDict("Arguments", dict(parameters))))  # type: ignore[operator]
    typed.require_round_trip()
    if typed.schema.get("properties", {}).keys() != parameters.keys():
        raise SetupError("a program's parameter cannot have an alias. Name it as Claude should see it.")
    return typed


def _defaults_of(parameters: TypedInput | SchemaInput) -> dict[str, Any]:
    """Refuses a default in a JSON Schema that could not be filled in, since no check would see it."""
    schema = normalised(parameters.schema)
    defaults = {}
    for name, place in Place.root(schema).fields.items():
        default = next((it["default"] for it in place.schemas if "default" in it), None)
        if default is None:
            continue
        own = compile_schema({**place.schemas[0], "$defs": schema.get("$defs", {})})
        if isinstance(parameters, SchemaInput) and not own.is_valid(default):
            raise SetupError(f"the default {default!r} is no valid value of {name}. Correct or remove it.")
        defaults[name] = default
    return defaults


def _text(name: str, value: object) -> str:
    plain = to_json(value)
    text = str(plain).lower() if isinstance(plain, bool) else str(plain)
    if "\0" in text:
        raise InvalidArguments(f"`{name}` must not hold a NUL character.")
    if len(text.encode()) > MAX_VALUE_BYTES:
        raise InvalidArguments(f"`{name}` must be at most {MAX_VALUE_BYTES:,} bytes long.")
    return text
