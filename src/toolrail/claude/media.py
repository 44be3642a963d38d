"""The API's limits on images and documents, which hold for a request as a whole."""

import base64
import struct
from collections.abc import Sequence

from toolrail.core.vocabulary import Block

FEW_IMAGES = 20
"""With more than this many in a request, each may have only `SMALL_SIDE` pixels a side."""
SMALL_SIDE = 2_000
MAX_IMAGES = 100
_JPEG_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_HEAD = 400_000  # characters of base64; a JPEG's size comes after its metadata


def within_limits(media: Sequence[Block], max_bytes: int, *, share: float = 1) -> bool:
    """Whether one request may hold these images and documents, within a share of each limit."""
    images = [block for block in media if block["type"] == "image"]
    if sum(len(_data(block)) for block in media) > max_bytes * share or len(images) > MAX_IMAGES * share:
        return False
    return len(images) <= FEW_IMAGES * share or all(longest_side(image) <= SMALL_SIDE for image in images)


def longest_side(image: Block) -> int:
    """An image's width or height in pixels, whichever is more. It is 0 if only the API can see it."""
    try:
        return max(_sides(base64.b64decode(_data(image)[:_HEAD])))
    except (ValueError, IndexError, struct.error):
        return 0


def _data(block: Block) -> str:
    match block:
        case {"source": {"data": str(data)}}:
            return data
    return ""


def _sides(data: bytes) -> tuple[int, ...]:
    if data.startswith(b"\x89PNG"):
        return struct.unpack_from(">II", data, 16)
    if data.startswith(b"GIF"):
        return struct.unpack_from("<HH", data, 6)
    if data.startswith(b"RIFF"):
        return _webp_sides(data)
    at = 2
    while data[at] == 0xFF and data[at + 1] not in _JPEG_FRAMES:
        at += 2 + int.from_bytes(data[at + 2 : at + 4])
    return struct.unpack_from(">HH", data, at + 5) if data[at] == 0xFF else ()


def _webp_sides(data: bytes) -> tuple[int, ...]:
    match data[12:16]:
        case b"VP8X":
            return tuple(1 + int.from_bytes(data[at : at + 3], "little") for at in (24, 27))
        case b"VP8L":
            [bits] = struct.unpack_from("<I", data, 21)
            return 1 + (bits & 0x3FFF), 1 + (bits >> 14 & 0x3FFF)
    return tuple(side & 0x3FFF for side in struct.unpack_from("<HH", data, 26))
