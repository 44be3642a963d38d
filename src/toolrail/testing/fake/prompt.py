"""A request as the model reads it: one sequence of blocks, in the order tools, system, messages."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from toolrail.testing.fake.wire import Json

_encode = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False, check_circular=False).encode


class Piece(NamedTuple):
    path: str
    role: str
    block: Json  # without its cache mark, which is no part of the prompt
    mark: Json | None
    text: bytes
    tokens: int


def blocks_of(content: str | list[Json] | None) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def estimate(size: int) -> int:
    """Tokens for so many bytes. No tokenizer is public, so this is only deterministic, not right."""
    return (size + 3) // 4


def references(value: Any) -> Iterator[str]:
    """The names of the tools that a block loads."""
    if isinstance(value, list):
        for item in value:
            yield from references(item)
    elif isinstance(value, dict):
        if value.get("type") == "tool_reference":
            yield value.get("tool_name") or value.get("name", "")
        for key in ("content", "tool_references", "tool"):
            if isinstance(value.get(key), list | dict):
                yield from references(value[key])


def read_prompt(request: Json) -> list[Piece]:
    """A deferred tool is absent until a block refers to it, and then stands at that place."""
    pieces, deferred = [], {}
    for i, tool in enumerate(request.get("tools") or []):
        if tool.get("defer_loading"):
            deferred[tool.get("name")] = tool
        else:
            pieces.append(piece(f"tools.{i}", "tools", tool))
    for i, block in enumerate(blocks_of(request.get("system") or None)):
        pieces.append(piece(f"system.{i}", "instructions", block))
    for i, message in enumerate(request["messages"]):
        for j, block in enumerate(blocks_of(message["content"])):
            path = f"messages.{i}.content.{j}"
            for name in references(block) if deferred else ():
                if name in deferred:
                    pieces.append(piece(path, "loaded", deferred.pop(name)))
            pieces.append(piece(path, message["role"], block))
    return pieces


def piece(path: str, role: str, block: Json) -> Piece:
    mark = block.get("cache_control")
    if "cache_control" in block:
        block = {key: value for key, value in block.items() if key != "cache_control"}
    if block.get("type") == "text":
        # The same prompt whether it came as a string or as a block, in any key order.
        text = block["text"].encode(errors="surrogatepass")
    else:
        text = _encode(block).encode(errors="surrogatepass")
    return Piece(path, role, block, mark, text, estimate(len(text) - _unread(block)))


def _unread(block: Json) -> int:
    """Bytes that are not charged as text: signatures, and all but a flat allowance of an attachment."""
    match block:
        case {"type": "thinking", "signature": str(signature)}:
            return len(signature)
        case {"source": {"type": "base64", "data": str(data)}}:
            return max(0, len(data) - 6400)
        case {"type": "tool_result", "content": list(parts)}:
            return sum(_unread(part) for part in parts)
    return 0
