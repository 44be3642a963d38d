"""A case's mocks, as handlers for one run."""

import copy
from collections.abc import Sequence
from typing import Any

from toolrail.errors import ToolError
from toolrail.rules.paths import with_numbers
from toolrail.testing.cases.matching import Comparison
from toolrail.testing.cases.model import Case
from toolrail.tools import Context, Tool, to_json
from toolrail.tools.definition import Handler


def handler_for(case: Case, tool: Tool) -> Handler | None:
    mock: Handler | list[Any] | None = (case.mocks or {}).get(tool.name)
    return _in_turn(tool, mock) if isinstance(mock, list) else mock


def _in_turn(tool: Tool, answers: Sequence[dict[str, Any]]) -> Handler:
    """Gives the first unused answer whose `when` fits, and once those are used up the last one again."""
    used: set[int] = set()

    async def answer(ctx: Context, arguments: dict[str, Any]) -> Any:
        given, differs = with_numbers(tool.input_schema, to_json(arguments)), Comparison().difference
        fitting = [index for index, it in enumerate(answers) if not differs(it.get("when", {}), given)]
        if not fitting:
            raise ToolError("Nothing was found for these arguments.")
        index = next((index for index in fitting if index not in used), fitting[-1])
        used.add(index)
        match answers[index]:
            case {"error": text}:
                raise ToolError(text)
            case {"crash": text}:
                raise RuntimeError(text)
        return copy.deepcopy(answers[index]["result"])

    return answer
