"""Rules for one message or one block, taken alone."""

import re
from typing import Any

from toolrail.testing.fake.prompt import blocks_of
from toolrail.testing.fake.rules.fields import MARK, TYPED, Fields, Types
from toolrail.testing.fake.wire import Json, Refusal

_CALL_ID = re.compile(r"[a-zA-Z0-9_-]+")
_MESSAGE = Fields({"role": str, "content": str | list})
_CALL: Types = {"type": str, "id": str, "name": str, "input": dict}
_FIELDS = {
    "text": Fields({"type": str, "text": str}, {**MARK, "citations": list | None}),
    "image": Fields({"type": str, "source": dict}, {**MARK, "transformations": object}),
    "document": Fields(
        {"type": str, "source": dict},
        {**MARK, "citations": dict | None, "context": str | None, "title": str | None},
    ),
    "thinking": Fields({"type": str, "thinking": str, "signature": str}),
    "redacted_thinking": Fields({"type": str, "data": str}),
    "tool_use": Fields(_CALL, {**MARK, "caller": dict, "toolset_name": str | None}),
    "server_tool_use": Fields(_CALL, {**MARK, "caller": dict}),
    "tool_result": Fields(
        {"type": str, "tool_use_id": str},
        {**MARK, "content": str | list, "is_error": bool, "status": str, "toolset_name": str | None},
    ),
    "tool_reference": Fields({"type": str, "tool_name": str}, MARK),
}
_MEDIA = {"text", "image", "document", "search_result"}
_ALLOWED = {
    "system prompt": {"text"},
    "system": {"text", "tool_addition", "tool_removal"},
    "user": _MEDIA | {"tool_result", "container_upload"},
    "tool_result": _MEDIA | {"tool_reference", "browser_state"},
}
# Claude may write kinds of block that are newer than this table, and they must come back as they were.
_NOT_FROM_CLAUDE = set().union(*_ALLOWED.values()) - {"text", "container_upload"}
_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")


def check_message(message: Any, path: str) -> None:
    _MESSAGE.check(message, path)
    if message["role"] not in ("user", "assistant", "system"):
        raise Refusal(f"{path}.role: must be user, assistant or system")
    blocks = blocks_of(message["content"])
    for i, block in enumerate(blocks):
        check_block(block, message["role"], f"{path}.content.{i}")
    if all(block["type"] == "text" and block["text"].isspace() for block in blocks):
        raise Refusal(f"{path}: all messages must have non-empty content")


def check_block(block: Any, place: str, path: str) -> None:
    kind = block.get("type") if isinstance(block, dict) else None
    _FIELDS.get(str(kind), TYPED).check(block, path)
    if kind in _NOT_FROM_CLAUDE if place == "assistant" else kind not in _ALLOWED[place]:
        raise Refusal(f"{path}: `{kind}` blocks are not allowed in {place} content")
    if kind == "text":
        if not block["text"]:
            raise Refusal(f"{path}: text content blocks must be non-empty")
        if block.get("citations") and place != "assistant":
            raise Refusal(f"{path}.citations: only assistant text can have citations")
    elif kind == "tool_use" and not _CALL_ID.fullmatch(block["id"]):
        raise Refusal(f"{path}.id: String should match pattern '^{_CALL_ID.pattern}$'")
    elif kind == "tool_result":
        _check_result(block, path)
    elif kind == "thinking" and not block["signature"]:
        raise Refusal(f"{path}: Invalid `signature` in `thinking` block: it is empty")
    elif kind == "image" and block["source"].get("media_type", "image/png") not in _IMAGE_TYPES:
        raise Refusal(f"{path}.source.media_type: must be one of {', '.join(_IMAGE_TYPES)}")


def _check_result(result: Json, path: str) -> None:
    if "status" in result and "is_error" in result:
        raise Refusal(f"{path}: `status` and `is_error` cannot be sent together")
    if result.get("status", "completed") not in ("running", "completed", "failed"):
        raise Refusal(f"{path}.status: must be running, completed or failed")
    parts = result["content"] if isinstance(result.get("content"), list) else []
    for i, part in enumerate(parts):
        check_block(part, "tool_result", f"{path}.content.{i}")
        if part.get("cache_control") is not None:
            raise Refusal(f"{path}.content.{i}: cache_control belongs on the result, not inside its content")
    if result.get("is_error") or result.get("status") == "failed":
        if not result.get("content"):
            raise Refusal(f"{path}: content cannot be empty if `is_error` is true")
        if any(part["type"] != "text" for part in parts):
            raise Refusal(f"{path}: all content must be text if `is_error` is true")
