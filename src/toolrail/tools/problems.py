"""Turns a failed check into one sentence that says what to change."""

import difflib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import jsonschema_rs
import pydantic

from toolrail.errors import ToolError
from toolrail.tools.schemas import Place

Path = tuple[str | int, ...]

_PROBLEMS_SHOWN = 3
_NAMES_SHOWN = 20
_VALUE_SHOWN = 60


class InvalidArguments(ToolError):
    """The arguments do not fit the tool. The text is written for Claude."""


class InvalidResult(Exception):
    """The tool ran, but what it returned breaks its contract or cannot be sent."""


@dataclass(frozen=True, slots=True)
class Problem:
    path: Path
    text: str
    custom: bool = False
    """Found by one of the user's validators."""


EXPECTATIONS = {
    "minimum": "be at least {}",
    "maximum": "be at most {}",
    "exclusiveMinimum": "be greater than {}",
    "exclusiveMaximum": "be less than {}",
    "multipleOf": "be a multiple of {}",
    "minLength": "have at least {} characters",
    "maxLength": "have at most {} characters",
    "minItems": "have at least {} items",
    "maxItems": "have at most {} items",
    "minProperties": "have at least {} fields",
    "maxProperties": "have at most {} fields",
    "uniqueItems": "have no repeated items",
    "pattern": "match the pattern {}",
    "format": "be a valid {}",
}
_FORMAT_EXAMPLES = {
    "date": "2030-01-31",
    "date-time": "2030-01-31T09:30:00Z, with its time zone",
    "time": "09:30:00Z, with its time zone",
    "duration": "P1DT2H",
}


def sentence(problems: Iterable[Problem], whole: str, renames: Mapping[str, str] | None = None) -> str:
    """`whole` names the value itself; `renames` gives fields the names that Claude knows them by."""
    first = islice(problems, _NAMES_SHOWN)
    parts = list(dict.fromkeys(f"{_field(p.path, renames or {}) or whole} {p.text}" for p in first))
    return "; ".join(parts[:_PROBLEMS_SHOWN]) + ("; and more." if len(parts) > _PROBLEMS_SHOWN else ".")


def unknown_tool(name: str, known_names: Iterable[str]) -> str:
    known = list(known_names)
    hint = suggestion(name, known) or (f" (the tools are {_listed(known)})" if known else "")
    return f"There is no tool named {shown(name)}{hint}."


def suggestion(word: object, known: Iterable[object]) -> str:
    names = {name.casefold(): name for name in known if isinstance(name, str)}
    close = difflib.get_close_matches(word[:200].casefold(), names, n=1) if isinstance(word, str) else []
    return f" (did you mean {_json(names[close[0]])}?)" if close else ""


def shown(value: object) -> str:
    """A long value is described, not cut: half an email address would get past redaction."""
    if isinstance(value, dict):
        return "an object"
    if isinstance(value, list | tuple):
        return f"an array of {len(value)} items"
    if not isinstance(value, str | int | float | None):
        return f"a value of type {type(value).__name__}"
    text = _json(value)
    return text if len(text) <= _VALUE_SHOWN else f"a value of {len(str(value))} characters"


def schema_problems(errors: Iterable[jsonschema_rs.ValidationError], root: Place) -> Iterator[Problem]:
    for error in errors:
        path, keyword, detail = tuple(error.instance_path), error.kind.name, error.kind.as_dict()
        if keyword == "required":
            yield Problem((*path, detail["property"]), "is required")
        elif "unexpected" in detail and isinstance(error.instance, dict):
            known = list(root.at(path).fields)
            hint = f" (the fields are {_listed(known)})" if known else ""
            for key in detail["unexpected"][:_NAMES_SHOWN]:
                yield Problem((*path, key), f"is not a known field{suggestion(key, known) or hint}")
        elif keyword in ("anyOf", "oneOf", "oneOfNotValid") and not all(detail.get("context") or [None]):
            yield Problem(path, "must fit exactly one of its alternatives, but fits several")
        elif keyword in ("anyOf", "oneOf", "oneOfNotValid"):
            yield from _alternatives(error, detail["context"], root)
        else:
            yield Problem(path, _expectation(error, keyword, detail))


def _alternatives(error: Any, branches: Sequence[Sequence[Any]], root: Place) -> Iterator[Problem]:
    """Reports on the alternative that the value comes closest to."""
    path = tuple(error.instance_path)

    def wrong_type(branch: Sequence[Any]) -> list[Any]:
        return [e for e in branch if e.kind.name == "type" and tuple(e.instance_path) == path]

    def distance(branch: Sequence[Any]) -> tuple[int, int]:
        return sum(e.kind.name == "const" for e in branch), len(branch)

    near = sorted((branch for branch in branches if not wrong_type(branch)), key=distance)
    if not near:
        types = [name for branch in branches for name in wrong_type(branch)[0].kind.as_dict()["types"]]
        yield Problem(path, f"must be {_types(types)}, not {shown(error.instance)}")
        return
    tied = [list(schema_problems(b, root)) for b in near if distance(b) == distance(near[0])]
    if len(tied) == 1:
        yield from tied[0]
        return
    options = [f"{_field(first.path[len(path) :], {}) or 'it'} {first.text}" for first, *_ in tied]
    yield Problem(path, "must fit one alternative: " + ", or ".join(list(dict.fromkeys(options))[:5]))


def _expectation(error: Any, keyword: str, detail: Mapping[str, Any]) -> str:
    value = error.instance
    rule: Any = next(iter(detail.values()), None)
    if keyword == "type":
        return f"must be {_types(rule)}, not {shown(value)}"
    if keyword == "enum":
        return f"must be one of {_listed(rule)}, not {shown(value)}{suggestion(value, rule)}"
    if keyword == "const":
        return f"must be {_json(rule)}, not {shown(value)}"
    if keyword == "format" and rule in _FORMAT_EXAMPLES:
        return f"must be a valid {rule} such as {_FORMAT_EXAMPLES[rule]}, not {shown(value)}"
    if keyword in EXPECTATIONS:
        return f"must {EXPECTATIONS[keyword].format(rule)}, not {shown(value)}"
    if isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Custom):
        return str(error.message)
    if keyword == "falseSchema":
        return "is not allowed"
    return f'must follow the "{keyword}" rule of the schema'


def pydantic_problems(
    error: pydantic.ValidationError, value: object, *, discreet: bool = False
) -> Iterator[Problem]:
    """`discreet` quotes no value but a wrong choice, and no validator, which might quote one."""
    for item in error.errors(include_url=False)[:_NAMES_SHOWN]:
        missing = item["type"] == "missing"
        path = (
            _path_in(value, item["loc"][:-1]) + item["loc"][-1:] if missing else _path_in(value, item["loc"])
        )
        text = item["msg"].rstrip(".")
        subject, should, rule = text.partition(" should ")
        if missing:
            yield Problem(path, "is required")
        elif item["type"] == "assertion_error":  # A failed assert is a crash, with text not meant for Claude.
            yield Problem(path, "is not valid", custom=True)
        elif should and "," not in subject and item["type"] != "value_error":
            quoted = not discreet or item["type"] in ("enum", "literal_error")
            yield Problem(path, f"must {rule}, not {shown(item['input'])}" if quoted else f"must {rule}")
        else:
            reason = text.removeprefix("Value error, ")
            quoted = not discreet and len(reason) < 1_000
            yield Problem(path, f"is not valid: {reason}" if quoted else "is not valid", reason != text)


def _path_in(value: Any, location: Path) -> Path:
    """Leaves out the labels of union members, which pydantic mixes in with the field names."""
    path = []
    for step in location:
        in_list = isinstance(value, list | tuple) and isinstance(step, int) and step < len(value)
        if in_list or (isinstance(value, Mapping) and step in value):
            path.append(step)
            value = value[step]
    return tuple(path)


def _field(path: Path, renames: Mapping[str, str]) -> str:
    steps = (
        f"[{step}]" if isinstance(step, int) else "." + (renames.get(step, step) if len(step) <= 200 else "…")
        for step in path
    )
    return f"`{''.join(steps).removeprefix('.')}`" if path else ""


def _types(names: Iterable[str]) -> str:
    articles = {"null": "", "array": "an ", "object": "an ", "integer": "an "}
    return " or ".join(articles.get(name, "a ") + name for name in dict.fromkeys(names))


def _listed(values: Sequence[object]) -> str:
    more = len(values) - _NAMES_SHOWN
    return ", ".join(map(_json, values[:_NAMES_SHOWN])) + (f" and {more} more" if more > 0 else "")


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str).encode(errors="replace").decode()
