"""What an MCP server returns, as the result of a tool."""

from __future__ import annotations

import base64
import json
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from toolrail.errors import ToolError
from toolrail.tools import Document, Image, InvalidResult, Output
from toolrail.tools.media import split
from toolrail.tools.results import SchemaResult
from toolrail.tools.schemas import Schema

if TYPE_CHECKING:
    from mcp import types


class _Accompanied(list[Any]):
    """A structured result, then the content that says something more."""


class StructuredResult(SchemaResult):
    """In MCP an output schema describes the structured result alone, not the text and images beside it."""

    def __init__(self, schema: Schema | None) -> None:
        # Servers' own libraries call a time without a zone a "date-time", and do not check formats.
        super().__init__(schema, formats=False)

    def check(self, value: object) -> Output:
        usable = [*map(_usable, value)] if isinstance(value, list) else _usable(value)
        if not isinstance(value, _Accompanied):
            return super().check(usable)
        super().check(value[0])
        return SchemaResult(None).check(usable)


def _usable(part: object) -> object:
    """A note in the place of a file that Claude could not read. This is not for the event loop."""
    if isinstance(part, Image | Document):
        try:
            split(part)
        except InvalidResult as problem:
            return f"[{part.media_type} left out. {problem}]"
    return part


def result_value(result: types.CallToolResult, *, has_schema: bool) -> Any:
    """Raises only what the server reported: the tool has run, so a part that is unusable becomes a note."""
    parts = [part for block in result.content if (part := _part(block))]
    structured = result.structured_content
    if structured is None and has_schema and not result.is_error:
        structured = _json_among(parts)
    if structured is not None:
        parts = [structured, *_without_copy(parts, structured)]
    if result.is_error:
        raise ToolError("\n".join(map(_as_text, parts)).strip() or "The tool failed and gave no reason.")
    if len(parts) <= 1:
        return parts[0] if parts else None
    return parts if structured is None else _Accompanied(parts)


def _part(block: types.ContentBlock) -> str | Image | Document:
    match block.type:
        case "text":
            return block.text
        case "image" | "audio":
            return _binary(block.data, block.mime_type, None)
        case "resource_link":
            return f"[Link to {block.name}: {block.uri}] {block.description or ''}".strip()
    resource = block.resource
    if hasattr(resource, "text"):
        return f"[{resource.uri}]\n{resource.text}"
    return _binary(resource.blob, resource.mime_type or "application/octet-stream", resource.uri)


def _binary(encoded: str, declared: str, uri: str | None) -> str | Image | Document:
    media_type = declared.partition(";")[0].strip().lower()
    what = f"{uri} ({media_type})" if uri else media_type
    try:
        data = base64.b64decode(encoded)
    except ValueError:
        return f"[{what} left out. Its data is not base64.]"
    if media_type.startswith("text/") or media_type == "application/json":
        # Not a Document, which would go to Claude unredacted.
        return f"[{uri or media_type}]\n{data.decode('utf-8-sig', 'replace')}"
    if not media_type.startswith("image/") and media_type != "application/pdf":
        return f"[{what} left out. You cannot be shown this kind of data.]"
    return Image(data, media_type) if media_type.startswith("image/") else Document(data, media_type)


def _json_among(parts: list[Any]) -> Any:
    """The first object or array that is written as text. Some servers send their result in no other way."""
    for part in parts:
        if isinstance(part, str) and part.lstrip().startswith(("{", "[")):
            with suppress(ValueError, RecursionError):
                return json.loads(part)
    return None


def _without_copy(parts: list[Any], structured: Any) -> list[Any]:
    """Servers repeat a structured result as text for older clients, and Claude should not pay for both."""
    wrapped = isinstance(structured, dict) and structured.keys() == {"result"}
    inner = structured["result"] if wrapped else structured
    copies = [structured, inner, *(inner if isinstance(inner, list) else [])]
    known = {json.dumps(copy, sort_keys=True) for copy in copies}
    return [part for part in parts if not (isinstance(part, str) and known & _readings(part))]


def _readings(text: str) -> set[str]:
    """The text as a JSON string and, if it is JSON itself, in one canonical spelling."""
    try:
        return {json.dumps(text), json.dumps(json.loads(text), sort_keys=True)}
    except (ValueError, RecursionError):
        return {json.dumps(text)}


def _as_text(part: Any) -> str:
    if isinstance(part, Image | Document):
        return f"[{part.media_type} left out. An error holds only text.]"
    return part if isinstance(part, str) else json.dumps(part, ensure_ascii=False)
