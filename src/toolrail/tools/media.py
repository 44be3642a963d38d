"""Images and documents, in a message or in a tool's result."""

import base64
import hashlib
from collections.abc import Iterable
from typing import Any

from pydantic_core import core_schema

from toolrail.tools.problems import InvalidResult

MAX_IMAGE_BYTES = 50_000_000
"""Of an image as it comes."""
MAX_MEDIA_BYTES = 15_000_000
"""Of the documents and the scaled images of one message or result, so that a request has room for them."""
MAX_MEDIA = 20


class _Label(str):
    """Stands in the result's data where an image or a document was."""


class _Media:
    # Not a dataclass: pydantic would quietly turn a misplaced one into a dict with its bytes as text.
    def __init__(self, data: bytes, media_type: str) -> None:
        self.data, self.media_type = data, media_type

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.media_type}>"

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> core_schema.CoreSchema:
        # A return type is checked after `split` has put labels in place of the media.
        label = core_schema.custom_error_schema(
            core_schema.is_instance_schema(_Label),
            custom_error_type="media",
            custom_error_message="expected an image or a document, alone or in the top-level list",
        )
        return core_schema.json_or_python_schema(
            core_schema.str_schema(), label, serialization=core_schema.simple_ser_schema("str")
        )


class Image(_Media):
    """An image for Claude to look at. It is scaled down and loses its metadata, but is not redacted."""

    _redrawn: tuple[bytes, tuple[str, bytes]] | None = None
    """The data that was last redrawn, and what came of it. A result may be checked more than once."""


class Document(_Media):
    """A PDF, or plain text in UTF-8, for Claude to read. A PDF is not redacted."""

    def __init__(self, data: bytes, media_type: str, title: str | None = None) -> None:
        super().__init__(data, media_type)
        self.title = title


def split(value: object) -> tuple[object, list[dict[str, Any]]]:
    """The value with a label in place of each image or document, and those as the API's blocks.

    An image takes up to seconds, so this is not for the event loop.
    """
    items = value if isinstance(value, list | tuple) else [value]
    media = [item for item in items if isinstance(item, Image | Document)]
    if not media:
        return value, []
    if not all(isinstance(item.data, bytes) and item.data for item in media):
        raise InvalidResult("The data of an image or a document must be bytes, and not empty.")
    too_much = InvalidResult(
        f"A result may hold {MAX_MEDIA} images and documents, of {MAX_MEDIA_BYTES:,} bytes in all "
        "once the images are scaled."
    )
    if len(media) > MAX_MEDIA:
        raise too_much
    sent = (_redrawn(item)[1] if isinstance(item, Image) else item.data for item in media)
    if sum(map(len, sent)) > MAX_MEDIA_BYTES:
        raise too_much
    blocks = [_image(item) if isinstance(item, Image) else _document(item) for item in media]
    labelled = [
        _Label(f"[{item.media_type} attached]") if isinstance(item, _Media) else item for item in items
    ]
    return (labelled if items is value else labelled[0]), blocks


def with_images_redrawn(part: Any) -> Any:
    """The API's own blocks, with each image in them treated as an `Image` is. Not for the event loop."""
    match part:
        case list() | tuple():
            return [with_images_redrawn(item) for item in part]
        case {"type": "image", "source": {"type": "base64", "data": str(data)}}:
            return {**part, **_image(Image(_decoded(data), "image"))}
        case {"type": "tool_result" | "content", "content": inner}:
            return {**part, "content": with_images_redrawn(inner)}
        case {"type": "document", "source": inner}:
            return {**part, "source": with_images_redrawn(inner)}
    return part


def digests(parts: Iterable[object]) -> list[str]:
    """Identifies the images among a message's parts. What is made of one varies with Pillow's version."""
    found = []
    for part in parts:
        match part:
            case Image():
                found.append(part.data)
            case {"type": "image", "source": {"type": "base64", "data": str(data)}}:
                found.append(_decoded(data))
    return [hashlib.sha256(data).hexdigest() for data in found]


def _decoded(data: str) -> bytes:
    try:
        return base64.b64decode(data)
    except ValueError:
        raise InvalidResult("The image's data is not base64.") from None


def _redrawn(image: Image) -> tuple[str, bytes]:
    from toolrail.tools import images  # most processes never need Pillow

    if len(image.data) > MAX_IMAGE_BYTES:
        raise InvalidResult(f"An image may have {MAX_IMAGE_BYTES:,} bytes, not {len(image.data):,}.")
    if image._redrawn is None or image._redrawn[0] is not image.data:
        image._redrawn = image.data, images.redrawn(image.data)
    return image._redrawn[1]


def _image(image: Image) -> dict[str, Any]:
    return {"type": "image", "source": _base64(*_redrawn(image))}


def _document(document: Document) -> dict[str, Any]:
    if document.media_type == "text/plain":
        source = {
            "type": "text",
            "media_type": "text/plain",
            "data": document.data.decode("utf-8-sig", "replace"),
        }
    elif document.media_type != "application/pdf":
        raise InvalidResult(f"A document must be application/pdf or text/plain, not {document.media_type!r}.")
    elif b"%PDF-" not in document.data[:1024]:
        raise InvalidResult("The document's data is not application/pdf.")
    else:
        source = _base64(document.media_type, document.data)
    title = str(document.title or "").encode(errors="replace").decode()[:500]
    return {"type": "document", "source": source, **({"title": title} if title else {})}


def _base64(media_type: str, data: bytes) -> dict[str, str]:
    return {"type": "base64", "media_type": media_type, "data": base64.b64encode(data).decode()}
