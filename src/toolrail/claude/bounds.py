"""An upper bound on a prompt's tokens, found without asking the API."""

import base64
import re
import unicodedata
import zlib
from collections.abc import Iterator
from typing import Any

REQUEST_OVERHEAD = 1_000  # the instructions that the API adds for tools and output formats
BUILT_IN_TOOL_TOKENS = 6_000  # the hidden definition of one of Anthropic's own tools
IMAGE_TOKENS = 5_000  # the API scales a larger image down
PDF_PAGE_TOKENS = IMAGE_TOKENS + 5_000  # a page is read both as an image and as text
UNSEEN_DOCUMENT_TOKENS = 1_000_000  # a URL, a file id or an unreadable PDF may fill the largest context

_BUILT_IN_TOOL = re.compile(r".+_\d{8}")
_PAGE = re.compile(rb"/Type\s*/Page\b")
_PACKED_OBJECTS = re.compile(rb"/ObjStm\b.{0,500}?stream\r?\n", re.DOTALL)
_MAX_UNPACKED = 32_000_000


def input_bound(value: Any) -> int:
    """The most tokens that messages, blocks or tool definitions can count as.

    A token is at least one byte, and JSON's own punctuation outweighs the API's framing of a block.
    """
    from pydantic_core import to_json

    encoded = to_json(value)
    size = len(encoded)
    if not encoded.isascii():  # a tokenizer may first expand ligatures and the like
        size = max(size, len(unicodedata.normalize("NFKC", encoded.decode()).encode()))
    return size + sum(_beyond_bytes(value))


def _beyond_bytes(value: Any) -> Iterator[int]:
    """Corrections for the parts whose size in JSON says nothing about their tokens."""
    match value:
        case list() | tuple():
            for item in value:
                yield from _beyond_bytes(item)
        case {"type": "image", "source": dict(source)}:
            yield IMAGE_TOKENS - len(source.get("data", ""))
        case {"type": "document", "source": {"type": "base64", "data": str(data)}}:
            yield (_pages(data) * PDF_PAGE_TOKENS or UNSEEN_DOCUMENT_TOKENS) - len(data)
        case {"type": "document", "source": {"type": "url" | "file"}}:
            yield UNSEEN_DOCUMENT_TOKENS
        case {"content": inner} | {"source": inner}:
            yield from _beyond_bytes(inner)
        case {"type": str(kind)} if _BUILT_IN_TOOL.fullmatch(kind):
            yield BUILT_IN_TOOL_TOKENS


def _pages(data: str) -> int:
    """The page objects in a base64 PDF, or 0 if they cannot be counted."""
    try:
        pdf = memoryview(base64.b64decode(data))
        pages, room = len(_PAGE.findall(pdf)), _MAX_UNPACKED
        for packed in _PACKED_OBJECTS.finditer(pdf):
            objects = zlib.decompressobj().decompress(pdf[packed.end() :], room)
            pages += len(_PAGE.findall(objects))
            if (room := room - len(objects)) <= 0:
                return 0
    except (ValueError, zlib.error):
        return 0
    return pages
