"""Rules for the images, documents and files of a whole request."""

import base64
import io
import re
from collections.abc import Container, Iterator

from toolrail.testing.fake.models import Model
from toolrail.testing.fake.prompt import Piece
from toolrail.testing.fake.wire import Json, Refusal

_FORMATS = ("JPEG", "PNG", "GIF", "WEBP")


def check_media(prompt: list[Piece], model: Model, gone: Container[str], *, counting: bool) -> None:
    """`gone` has the URLs and the file ids that no longer work."""
    media = dict(_media(prompt))
    sources = {path: block.get("source", block) for path, block in media.items()}
    for path, source in sources.items():
        if counting and ("file_id" in source or "url" in source):
            raise Refusal(f"{path}: count_tokens does not take media by URL or by file id")
        if source.get("file_id") in gone:
            raise Refusal("The file has expired.", 404, error_code="file_expired")
    if paths := [path for path, source in sources.items() if source.get("url") in gone]:
        raise Refusal("Unable to download the file.", error_code="media_download_failed", paths=paths)
    images = [path for path, block in media.items() if block["type"] == "image"]
    if len(images) > (most := 100 if model.context <= 200_000 else 600):
        raise Refusal(f"A request may have at most {most} images")
    if sum(map(_pages, sources.values())) > most:
        raise Refusal(f"A maximum of {most} PDF pages may be provided.")
    side = 2000 if len(images) > 20 else 8000
    if paths := [path for path in images if _longest_side(sources[path]) > side]:
        raise Refusal(
            f"At least one of the image dimensions exceeds {side} pixels",
            error_code="image_dimensions_too_large",
            paths=paths,
            max_side_length_pixels=side,
        )


def _media(prompt: list[Piece]) -> Iterator[tuple[str, Json]]:
    for piece in prompt:
        inside = piece.block.get("content") if piece.block.get("type") == "tool_result" else None
        if isinstance(inside, list):
            blocks = [(f"{piece.path}.content.{i}", block) for i, block in enumerate(inside)]
        else:
            blocks = [(piece.path, piece.block)]
        for path, block in blocks:
            if block.get("type") in ("image", "document", "container_upload"):
                yield path, block


def _pages(source: Json) -> int:
    """Only pages whose objects are not compressed are seen."""
    if source.get("media_type") != "application/pdf":
        return 0
    return len(re.findall(rb"/Type\s*/Page\b", base64.b64decode(source.get("data", ""))))


def _longest_side(source: Json) -> int:
    """0 for an image by URL or file id, and for bytes that only stand for one in a test."""
    from PIL import Image

    try:
        with Image.open(io.BytesIO(base64.b64decode(source.get("data", ""))), formats=_FORMATS) as image:
            return max(image.size)
    except (OSError, ValueError):
        return 0
