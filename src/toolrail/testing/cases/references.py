"""Holds the names in a case against the agent's tools. A misspelt one would otherwise pass for ever."""

from collections.abc import Collection, Mapping
from typing import Any

from toolrail.options import takes
from toolrail.rules.paths import mistake
from toolrail.testing.cases.model import Case, Expected, Mistake, Where, matchers
from toolrail.tools import InvalidResult, Tool
from toolrail.tools.problems import shown, suggestion
from toolrail.tools.schemas import Place, Schema, normalised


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
    if isinstance(value, list):
        for index, item in enumerate(value):
            _check_fields(item, place.child(index), what, (*where, index))
    elif isinstance(value, dict):
        for key, item in value.items():
            if not key.startswith("$"):
                _check_fields(item, _field(place, key, what, (*where, key)), what, (*where, key))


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
