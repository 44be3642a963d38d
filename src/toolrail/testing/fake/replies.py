"""Turns a step into a message, and a message into the events of its stream."""

import json
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import pydantic_core

from toolrail.testing.fake.prompt import estimate
from toolrail.testing.fake.script import Block, Call, Reply
from toolrail.testing.fake.thinking import SIGNED_FIELD, Prefix
from toolrail.testing.fake.wire import Json

DEFAULT_CHUNK = 24
_CALLS = ("tool_use", "server_tool_use", "mcp_tool_use")


@dataclass
class Draft:
    """A reply that is ready to send. `texts` has what each block's deltas spell out."""

    message: Json
    texts: list[str]
    chunk: int


def new_id(kind: str) -> str:
    # Letters only, so that no id ever looks like a card or a phone number to the code under test.
    return f"{kind}_{uuid.uuid4().hex[:24].translate(_LETTERS)}"


_LETTERS = str.maketrans("0123456789", "GHJKLMNPQR")


def draft(reply: Reply, request: Json, usage: Json, prefix: Callable[[], Prefix]) -> Draft:
    many = isinstance(reply.content, Sequence) and not isinstance(reply.content, str)
    parts: list[Block] = list(reply.content) if many else [reply.content]  # type: ignore[arg-type, list-item]
    parts = [part for part in parts if part != ""]
    if reply.thinking is not None:
        parts.insert(0, {"type": "thinking", "thinking": reply.thinking})
    content = [_block(part) for part in parts]
    if any(map(_unsigned, content)):
        content = list(_signed(content, prefix()))
    texts = [_text(part, block) for part, block in zip(parts, content, strict=True)]
    output = min(sum(1 + estimate(len(text)) for text in texts) or 1, request["max_tokens"])
    calls = any(block["type"] == "tool_use" for block in content)
    message = {
        "id": new_id("msg"),
        "type": "message",
        "role": "assistant",
        "model": request["model"],
        "content": content,
        "stop_reason": reply.stop_reason or ("tool_use" if calls else "end_turn"),
        "stop_sequence": None,
        "stop_details": reply.stop_details,
        "usage": _overridden({**usage, "output_tokens": output}, reply.usage or {}),
    }
    if reply.container:
        message["container"] = {"id": reply.container, "expires_at": "2100-01-01T00:00:00Z"}
    return Draft(message, texts, reply.chunk or DEFAULT_CHUNK)


def _block(part: Block) -> Json:
    match part:
        case str():
            return {"type": "text", "text": part}
        case Call():
            arguments = part.input if part.raw is None else _salvage(part.raw)
            return {
                "type": "tool_use",
                "id": part.id or new_id("toolu"),
                "name": part.name,
                "input": arguments,
            }
        case {"type": str()}:
            return part
    raise TypeError(f"{part!r} is not content: use a str, a Call, or a dict with a 'type'")


def _salvage(raw: str) -> Json:
    """Without a stream, a cut call arrives as the part of it that parses."""
    try:
        value = pydantic_core.from_json(raw, allow_partial=True)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def _unsigned(block: Json) -> bool:
    return block["type"] in SIGNED_FIELD and SIGNED_FIELD[block["type"]] not in block


def _signed(content: list[Json], prefix: Prefix) -> Iterator[Json]:
    for block in content:
        block = prefix.sign(block) if _unsigned(block) else block
        prefix.add("assistant", block)
        yield block


def _text(part: Block, block: Json) -> str:
    if isinstance(part, Call) and part.raw is not None:
        return part.raw
    if block["type"] in _CALLS:
        return json.dumps(block["input"], ensure_ascii=False) if block["input"] != {} else ""
    return block[block["type"]] if block["type"] in ("text", "thinking") else ""


def _overridden(usage: Json, given: Json) -> Json:
    """Whichever of the cache writes' total and split is given, the other follows."""
    if split := given.get("cache_creation"):
        usage["cache_creation_input_tokens"] = sum(split.values())
    elif "cache_creation_input_tokens" in given:
        total = given["cache_creation_input_tokens"] or 0
        usage["cache_creation"] = {"ephemeral_5m_input_tokens": total, "ephemeral_1h_input_tokens": 0}
    return usage | given


def events(reply: Draft, deltas: int | None = None) -> list[Json]:
    """The whole stream, or its beginning up to so many deltas."""
    message = reply.message
    usage = message["usage"]
    opening = {**usage, "output_tokens": usage["output_tokens"] and 1}
    empty: Json = {**message, "content": [], "stop_reason": None, "stop_details": None, "usage": opening}
    stream: list[Json] = [{"type": "message_start", "message": empty}]
    for index, (block, text) in enumerate(zip(message["content"], reply.texts, strict=True)):
        start, changes = _split(block, text, reply.chunk)
        stream.append({"type": "content_block_start", "index": index, "content_block": start})
        stream += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in changes]
        stream.append({"type": "content_block_stop", "index": index})
    if deltas is not None:
        ends = [1, *(i + 1 for i, event in enumerate(stream) if event["type"] == "content_block_delta")]
        return stream[: ends[deltas]] if deltas < len(ends) else stream
    stop = {key: message[key] for key in ("stop_reason", "stop_sequence", "stop_details")}
    totals = {key: value for key, value in usage.items() if key.endswith(("_tokens", "_use"))}
    return [*stream, {"type": "message_delta", "delta": stop, "usage": totals}, {"type": "message_stop"}]


def _split(block: Json, text: str, size: int) -> tuple[Json, list[Json]]:
    """A block as it opens, and the deltas that complete it."""
    chunks = [text[i : i + size] for i in range(0, len(text), size)]
    if block["type"] in _CALLS:
        return {**block, "input": {}}, [
            {"type": "input_json_delta", "partial_json": c} for c in chunks or [""]
        ]
    if block["type"] == "thinking":
        deltas = [{"type": "thinking_delta", "thinking": chunk} for chunk in chunks]
        signature = {"type": "signature_delta", "signature": block["signature"]}
        return {**block, "thinking": "", "signature": ""}, [*deltas, signature]
    if block["type"] == "text":
        cited = [{"type": "citations_delta", "citation": c} for c in block.get("citations") or []]
        start = {**block, "text": "", **({"citations": []} if cited else {})}
        return start, [*cited, *({"type": "text_delta", "text": chunk} for chunk in chunks)]
    return block, []
