"""An upper bound on a prompt's tokens, and an estimate of them, found without asking the API."""

import base64
import re
import unicodedata
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

REQUEST_OVERHEAD = 1_000  # the instructions that the API adds for tools and output formats
BUILT_IN_TOOL_TOKENS = 6_000  # the hidden definition of one of Anthropic's own tools
IMAGE_TOKENS = 5_000  # the API scales a larger image down
PDF_PAGE_TOKENS = IMAGE_TOKENS + 5_000  # a page is read both as an image and as text
UNSEEN_DOCUMENT_TOKENS = 1_000_000  # a URL, a file id or an unreadable PDF may fill the largest context
BYTES_PER_TOKEN = 4  # in ordinary text

_BUILT_IN_TOOL = re.compile(r".+_\d{8}")
_PAGE = re.compile(rb"/Type\s*/Page\b")
_PACKED_OBJECTS = re.compile(rb"/ObjStm\b.{0,500}?stream\r?\n", re.DOTALL)
_MAX_UNPACKED = 32_000_000


class _Rates(NamedTuple):
    """What the parts of a prompt that are not text count as, in bytes of text."""

    image: int
    page: int
    unseen_document: int
    built_in_tool: int


_AT_MOST = _Rates(IMAGE_TOKENS, PDF_PAGE_TOKENS, UNSEEN_DOCUMENT_TOKENS, BUILT_IN_TOOL_TOKENS)
_TYPICAL = _Rates(*(tokens * BYTES_PER_TOKEN for tokens in (1_600, 2_500, 10_000, 1_000)))


def input_estimate(value: Any) -> int:
    """The tokens that messages, blocks or tool definitions probably count as. No cap may rest on this."""
    from pydantic_core import to_json

    return (len(to_json(value)) + sum(_beyond_bytes(value, _TYPICAL))) // BYTES_PER_TOKEN


def input_bound(value: Any) -> int:
    """The most tokens that messages, blocks or tool definitions can count as.

    A token is at least one byte, and JSON's own punctuation outweighs the API's framing of a block.
    """
    from pydantic_core import to_json

    encoded = to_json(value)
    size = len(encoded)
    if not encoded.isascii():  # a tokenizer may first expand ligatures and the like
        size = max(size, len(unicodedata.normalize("NFKC", encoded.decode()).encode()))
    return size + sum(_beyond_bytes(value, _AT_MOST))


def _beyond_bytes(value: Any, rates: _Rates) -> Iterator[int]:
    """Corrections for the parts whose size in JSON says nothing about their tokens."""
    match value:
        case list() | tuple():
            for item in value:
                yield from _beyond_bytes(item, rates)
        case {"type": "image", "source": dict(source)}:
            yield rates.image - len(source.get("data", ""))
        case {"type": "document", "source": {"type": "base64", "data": str(data)}}:
            yield (_pages(data) * rates.page or rates.unseen_document) - len(data)
        case {"type": "document", "source": {"type": "url" | "file"}}:
            yield rates.unseen_document
        case {"content": inner} | {"source": inner}:
            yield from _beyond_bytes(inner, rates)
        case {"type": str(kind)} if _BUILT_IN_TOOL.fullmatch(kind):
            yield rates.built_in_tool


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
