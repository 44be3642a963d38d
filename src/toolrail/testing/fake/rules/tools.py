"""Rules for tool definitions, the output format, and deferred loading."""

import json
import re
from collections import Counter
from functools import lru_cache

from toolrail.testing.fake.models import Model
from toolrail.testing.fake.prompt import Piece, references
from toolrail.testing.fake.rules.fields import MARK, TYPED, Fields
from toolrail.testing.fake.rules.schemas import check_schema, check_strict
from toolrail.testing.fake.wire import Json, Refusal

_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_SERVER_TOOL = re.compile(r"web_search|web_fetch|code_execution|tool_search|mcp_toolset")
_CUSTOM = Fields(
    {"name": str, "input_schema": dict},
    {
        **MARK,
        "type": str | None,
        "description": str,
        "strict": bool,
        "defer_loading": bool,
        "input_examples": list,
        "eager_input_streaming": bool | None,
        "allowed_callers": list,
    },
)
_FORMAT = Fields({"type": str, "schema": dict})
_STRICT_LIMITS = {"strict tools": 20, "optional parameters": 24, "parameters with union types": 16}


def check_tools(request: Json, model: Model, *, counting: bool) -> None:
    for i, tool in enumerate(request.get("tools", []) if counting else ()):
        if isinstance(tool, dict) and _SERVER_TOOL.match(str(tool.get("type"))):
            raise Refusal(f"tools.{i}: count_tokens does not take server tools")
    output = request.get("output_config", {}).get("format") or request.get("output_format")
    _check_definitions(json.dumps([request.get("tools", []), output]), model)


@lru_cache(maxsize=64)  # every request of a conversation repeats them
def _check_definitions(definitions: str, model: Model) -> None:
    tools, output = json.loads(definitions)
    used: Counter[str] = Counter()
    for i, tool in enumerate(tools):
        used += _check_tool(tool, f"tools.{i}", model)
    if output:
        _FORMAT.check(output, "output_config.format")
        used += check_strict(output["schema"], "output_config.format.schema", model)
    for what, limit in _STRICT_LIMITS.items():
        if used[what] > limit:
            raise Refusal(f"Too many {what} ({used[what]}) to compile. The limit is {limit} a request.")
    for name, count in Counter(tool["name"] for tool in tools if "name" in tool).items():
        if count > 1:
            raise Refusal(f"tools: Tool names must be unique: {name}")
    if tools and all(tool.get("defer_loading") for tool in tools):
        raise Refusal("tools: At least one tool must have defer_loading=false.")


def _check_tool(tool: Json, path: str, model: Model) -> Counter[str]:
    custom = not isinstance(tool, dict) or tool.get("type") in (None, "custom")
    (_CUSTOM if custom else TYPED).check(tool, path)
    if tool.get("defer_loading") and tool.get("cache_control") is not None:
        raise Refusal(f"{path}: a tool with defer_loading cannot have cache_control")
    if not custom:
        return Counter()
    if not _NAME.fullmatch(tool["name"]):
        raise Refusal(f"{path}.name: String should match pattern '^{_NAME.pattern}$'")
    check_schema(tool["input_schema"], tool.get("input_examples", []), path)
    if not tool.get("strict"):
        return Counter()
    return check_strict(tool["input_schema"], f"{path}.input_schema", model) + Counter(["strict tools"])


def check_references(request: Json, prompt: list[Piece], supported: bool) -> None:
    tools = request.get("tools", [])
    for i, tool in enumerate([] if supported else tools):
        if "defer_loading" in tool:
            raise Refusal(f"tools.{i}.defer_loading: Extra inputs are not permitted")
    names = {tool.get("name") for tool in tools}
    for piece in prompt:
        for name in references(piece.block) if b'"tool_reference"' in piece.text else ():
            if not supported:
                raise Refusal(f"{piece.path}: this server does not support `tool_reference` blocks")
            if name not in names:
                raise Refusal(f"{piece.path}: Tool reference {name!r} not found in available tools")
