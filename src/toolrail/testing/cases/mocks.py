"""A case's mocks, as functions for one run."""

import copy
from collections.abc import Sequence
from typing import Any

from toolrail.errors import ToolError
from toolrail.money import Quote, from_stored
from toolrail.rules.paths import with_numbers
from toolrail.testing.cases.matching import Comparison
from toolrail.testing.cases.model import ANSWERS, Case
from toolrail.testing.sandbox import Mock
from toolrail.tools import Context, Tool, to_json
from toolrail.tools.definition import Handler

Item = dict[str, Any]


def mock_for(case: Case, tool: Tool) -> Mock | None:
    given: Handler | list[Item] | None = (case.mocks or {}).get(tool.name)
    if given is None:
        return None
    items = given if isinstance(given, list) else []
    answers, quoted = [it for it in items if it.keys() & ANSWERS], [it for it in items if "quote" in it]

    async def quote(ctx: Context, arguments: dict[str, Any]) -> Quote | None:
        first = quoted[_fitting(tool, quoted, arguments)[0]]
        return from_stored({"pays": None, "charges": None, **first["quote"]})

    if callable(given):
        return Mock(given, quote)
    return Mock(_in_turn(tool, answers) if answers else None, quote)


def _in_turn(tool: Tool, answers: Sequence[Item]) -> Handler:
    """Gives the first unused answer whose `when` fits, and once those are used up the last one again."""
    used: set[int] = set()

    async def answer(ctx: Context, arguments: dict[str, Any]) -> Any:
        fitting = _fitting(tool, answers, arguments)
        index = next((index for index in fitting if index not in used), fitting[-1])
        used.add(index)
        match answers[index]:
            case {"error": text}:
                raise ToolError(text)
            case {"crash": text}:
                raise RuntimeError(text)
        return copy.deepcopy(answers[index]["result"])

    return answer


def _fitting(tool: Tool, items: Sequence[Item], arguments: dict[str, Any]) -> list[int]:
    given, differs = with_numbers(tool, to_json(arguments)), Comparison().difference
    fitting = [index for index, it in enumerate(items) if not differs(it.get("when", {}), given)]
    if not fitting:
        raise ToolError("Nothing was found for these arguments.")
    return fitting
