"""Holds a case's names and values against the agent's tools. A misspelt one would pass for ever."""

from collections.abc import Collection, Mapping
from typing import Any

from toolrail.core.values import are_same, exact
from toolrail.options import takes
from toolrail.privacy.vault import has_placeholder
from toolrail.rules.paths import mistake
from toolrail.testing.cases.model import Case, Expected, Mistake, Where, matchers
from toolrail.tools import InvalidResult, Tool
from toolrail.tools.problems import shown, suggestion
from toolrail.tools.schemas import Place, Schema, compile_schema, normalised

_SHAPE = ("type", "enum", "const", "pattern", "format")
_BRANCHES = ("anyOf", "oneOf", "allOf", "$ref")
_NEEDS_QUOTE = "has a quote, so its mock needs one, as in `quote: {text: Refund the lamp, pays: 89.90 EUR}`."


def check_references(case: Case, tools: Collection[str]) -> None:
    """If `tools` maps names to tools, it also checks the names of fields, and the mocked results."""
    for key in ("must_call", "must_not_call"):
        for index, item in enumerate(getattr(case, key)):
            name, arguments = Expected.of(item)
            _check_arguments(_find(name, tools, (key, index)), arguments, tools, (key, index, name))
    for name, answers in (case.mocks or {}).items():
        tool = _find(name, tools, ("mocks", name))
        if callable(answers) and not takes(answers, 2):
            raise Mistake(("mocks", name), "A mock that is a function takes (ctx, arguments).")
        if tool and bool(tool.quote) != (not callable(answers) and any("quote" in it for it in answers)):
            raise Mistake(
                ("mocks", name), f"{name} {_NEEDS_QUOTE if tool.quote else 'has no quote to mock.'}"
            )
        for index, answer in enumerate(() if callable(answers) else answers):
            _check_arguments(tool, answer.get("when", {}), tools, ("mocks", name, index, "when"))
            if tool and "result" in answer:
                _check_result(tool, answer["result"], ("mocks", name, index, "result"))


def check_rule_names(case: Case, rules: Collection[str]) -> None:
    for name in case.expect_rules or ():
        if name not in rules:
            advice = suggestion(name, rules) or f". It has: {', '.join(sorted(rules)) or 'none'}"
            raise Mistake(("expect_rules", name), f"The agent has no rule {shown(name)}{advice}.")


def _find(name: str, tools: Collection[str], where: Where) -> Tool | None:
    if name not in tools:
        advice = suggestion(name, tools) or f". It has: {', '.join(list(tools)[:20]) or 'none'}"
        raise Mistake(where, f"The agent has no tool {shown(name)}{advice}.")
    return tools[name] if isinstance(tools, Mapping) else None


def _check_arguments(tool: Tool | None, arguments: Any, tools: Collection[str], where: Where) -> None:
    if tool:
        _check_fields(arguments, _root(tool.input_schema), f"The input of {tool.name}", where)
    for place, matcher, value in matchers(arguments, where):
        if matcher == "$from":
            name, _, path = value.partition(".")
            source = _find(name, tools, place)
            if source and source.output_schema and (problem := mistake(source.output_schema, path)):
                raise Mistake(place, f"The result of {name} {problem}")


def _check_fields(value: Any, place: Place, what: str, where: Where) -> None:
    if (problem := _misfit(value, place)) is not None:
        field = next(step for step in reversed(where) if isinstance(step, str))
        raise Mistake(where, f"{what} never has {shown(value)} as {field}, so this cannot match. {problem}")
    if isinstance(value, list):
        for index, item in enumerate(value):
            _check_fields(item, place.child(index), what, (*where, index))
    elif isinstance(value, dict):
        for key, item in value.items():
            if item is None and _is_always_given(place, key):
                raise Mistake(
                    (*where, key), f"{key} is empty, so this cannot match. Fill it in, or remove it."
                )
            if not key.startswith("$"):
                _check_fields(item, _field(place, key, what, (*where, key)), what, (*where, key))


def _is_always_given(place: Place, key: str) -> bool:
    objects, types = [it for it in place.schemas if "properties" in it], place.child(key).types
    return (
        bool(types) and "null" not in types and all(key in it.get("required", ()) for it in objects or [{}])
    )


def _misfit(value: Any, place: Place) -> str | None:
    """What a place takes, if that is never this value. Bounds are left out: a case may forbid passing one."""
    is_matcher = isinstance(value, dict) and any(key.startswith("$") for key in value)
    if value is None or is_matcher or (isinstance(value, str) and has_placeholder(value)):
        return None
    shapes = [{key: it[key] for key in _SHAPE if key in it} for it in place.schemas if it.keys() & _SHAPE]
    may_be_anything = any(not it.keys() & {*_SHAPE, *_BRANCHES} for it in place.schemas)
    if may_be_anything or not shapes:
        return None
    if any(compile_schema(shape).is_valid(it) for shape in shapes for it in _spellings(value)):
        return None
    choices = [it["const"] for it in shapes if "const" in it]
    choices += [choice for it in shapes for choice in it.get("enum", ())]
    if choices:
        return f"It takes: {', '.join(map(shown, choices))}."
    if place.types & {"number", "integer"}:
        return "Write a number as 1249.90 or 20, with no currency."
    forms = [it[key] for it in shapes for key in ("pattern", "format") if key in it]
    return f"It takes: {', '.join(forms or sorted(place.types)).replace('boolean', 'true or false')}."


def _spellings(value: Any) -> list[Any]:
    """A number matches its plain spelling as text."""
    number = exact(value) if isinstance(value, str | int | float) else None
    if number is None or not are_same(value, number):
        return [value]
    return [value, f"{number:f}", f"{number:.2f}", float(number)]


def _field(place: Place, key: str, what: str, where: Where) -> Place:
    if place.fields and key not in place.fields and not place.child(key).types:
        advice = suggestion(key, place.fields) or f". It has: {', '.join(place.fields)}"
        raise Mistake(where, f"{what} has no field {shown(key)}{advice}.")
    return place.child(key)


def _check_result(tool: Tool, result: object, where: Where) -> None:
    try:
        tool.check_result(result)
    except InvalidResult as error:
        raise Mistake(where, f"{tool.name} could not return this. {error}") from None


def _root(schema: Schema) -> Place:
    return Place.root(normalised(schema))
