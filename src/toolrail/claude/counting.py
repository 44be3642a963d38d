"""Makes a request fit for `count_tokens`, which refuses server tools and media that it must fetch."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from toolrail.core.outline import is_fetched
from toolrail.core.transcript import text_block
from toolrail.core.vocabulary import THINKING, Block

_COUNTED_TOOL = re.compile(r"custom|(advisor|bash|computer|memory|text_editor)_.+")


class Countable(NamedTuple):
    """A request that the API can count, and what was taken out of it, whose tokens must be added."""

    request: dict[str, Any]
    left_out: list[Block]


def countable(request: Mapping[str, Any]) -> Countable | None:
    """None if it has a document by URL or file id, of whose size nothing is known."""
    tools = request.get("tools", [])
    left_out = [tool for tool in tools if not _COUNTED_TOOL.fullmatch(tool.get("type") or "custom")]
    fit = dict(request)
    if left_out:
        fit["tools"] = [tool for tool in tools if tool not in left_out]
        fit.pop("tool_choice", None)
    fit["messages"] = [_without_fetched(message, left_out) for message in request["messages"]]
    if any(block["type"] == "document" for block in left_out):
        return None
    if left_out:  # a count checks too that thinking stands behind the prefix which it is bound to
        fit["messages"] = [_without_thinking(message, left_out) for message in fit["messages"]]
    return Countable(fit, left_out)


def _without_fetched(holder: Block, left_out: list[Block]) -> Block:
    """A message or a result in which each block keeps its place, so that the paths in an error hold."""
    content = []
    for block in holder["content"]:
        if is_fetched(block):
            left_out.append(block)
            content.append(text_block(block["type"]))
        elif block["type"] == "tool_result" and isinstance(block.get("content"), list):
            content.append(_without_fetched(block, left_out))
        else:
            content.append(block)
    return {**holder, "content": content}


def _without_thinking(message: Block, left_out: list[Block]) -> Block:
    left_out += [block for block in message["content"] if block["type"] in THINKING]
    return {**message, "content": [block for block in message["content"] if block["type"] not in THINKING]}
