"""The `tools` of one request."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from toolrail.errors import SetupError
from toolrail.tools.definition import Tool
from toolrail.tools.strict import MAX_TOOLS, MAX_UNIONS, Complexity


def wire_definitions(tools: Iterable[Tool], *, placeholder: str | None = None) -> list[dict[str, Any]]:
    """What is sent to the API, in the given order. Raises `SetupError` for a set that it would refuse."""
    tools = list(tools)
    for item in tools:
        if not isinstance(item, Tool):
            raise SetupError(f"{item!r} is not a tool. Decorate it with @tool(effect=...).")
    for name, count in Counter(tool.name for tool in tools).items():
        if count > 1:
            raise SetupError(f"{count} tools are named {name!r}. Rename one with tool.replace(name=...).")
    if (strict := sum(tool.strict for tool in tools)) > MAX_TOOLS:
        raise SetupError(
            f"A request may have {MAX_TOOLS} strict tools, not {strict}. Leave strict off for some."
        )
    definitions = [tool._definition(placeholder, unions=True) for tool in tools]
    if _complexity(definitions).unions > MAX_UNIONS:
        definitions = [tool._definition(placeholder, unions=False) for tool in tools]
    try:
        _complexity(definitions).check()
    except SetupError as error:
        raise SetupError(f"The strict tools are too complex together: {error}") from None
    return definitions


def _complexity(definitions: list[dict[str, Any]]) -> Complexity:
    return Complexity.of(*(item.get("input_schema", {}) for item in definitions if item.get("strict")))
