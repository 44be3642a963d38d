"""Finds places in a transcript: where its turns begin, where it may be cut, and where its media are."""

import re
from collections.abc import Iterator, Sequence

from toolrail.core.transcript import Part
from toolrail.core.vocabulary import Block

MEDIA = ("image", "document", "container_upload")
_BEFORE_A_MESSAGE = ("note", "briefing")


def openings(parts: Sequence[Part]) -> list[int]:
    """The parts with which a run, or an exchange of given history, begins."""
    found = []
    for index, part in enumerate(parts):
        if part.source == "history":
            opens = part.role == "user" and not any(map(is_result, part.blocks))
        else:
            continues = index > 0 and parts[index - 1].source in _BEFORE_A_MESSAGE
            opens = part.source in (*_BEFORE_A_MESSAGE, "message") and not continues
        if opens:
            found.append(index)
    return found


def cuts(parts: Sequence[Part]) -> list[int]:
    """The parts before which every call has its result. The end counts as one."""
    found: list[int] = []
    waiting: set[str] = set()
    for index, part in enumerate(parts):
        if not waiting:
            found.append(index)
        waiting.update(block["id"] for block in part.blocks if block["type"].endswith("tool_use"))
        waiting.difference_update(block.get("tool_use_id") for block in part.blocks)
    return found if waiting else [*found, len(parts)]


def is_result(block: Block) -> bool:
    return bool(block["type"] == "tool_result")


def is_fetched(block: Block) -> bool:
    """Whether it is an image, a document or a file that the API gets by its URL or its id."""
    return block["type"] in MEDIA and address(block) is not None


def address(media: Block) -> str | None:
    source = media.get("source", media)
    found: str | None = source.get("url") or source.get("file_id")
    return found


def media(parts: Sequence[Part]) -> Iterator[tuple[str, Block]]:
    """Each image, document and file with its place, oldest first."""
    for index, part in enumerate(parts):
        for position, block in enumerate(part.blocks):
            if block["type"] in MEDIA:
                yield f"{index}.{position}", block
            elif is_result(block) and isinstance(block.get("content"), list):
                for inside, inner in enumerate(block["content"]):
                    if inner["type"] in MEDIA:
                        yield f"{index}.{position}.{inside}", inner


def part_of(place: str) -> int:
    return int(place.partition(".")[0])


def place_of(parts: Sequence[Part], path: str) -> str | None:
    """The place of what the API calls "messages.2.content.1", or of that message's first block."""
    message, *inside = map(int, re.findall(r"\d+", path))
    position, *nested = inside or [0]
    for index, part in enumerate(parts):
        message -= index > 0 and part.role != parts[index - 1].role
        if message == 0:
            if position < len(part.blocks):
                return ".".join(map(str, [index, position, *nested]))
            position -= len(part.blocks)
    return None
