"""Images and documents that a tool returns."""

import base64
import re
from typing import Any

from pydantic_core import core_schema

from toolrail.tools.problems import InvalidResult

# Below the API's limits once base64 has added a third: 5 MB for an image, 32 MB for a request.
MAX_IMAGE_BYTES = 3_750_000
MAX_MEDIA_BYTES = 15_000_000
MAX_MEDIA = 20
MAX_PIXELS = 8_000

_IMAGE_STARTS = {
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
}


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
    """A PNG, JPEG, GIF or WebP image for Claude to look at. It is not redacted."""


class Document(_Media):
    """A PDF, or plain text in UTF-8, for Claude to read. A PDF is not redacted."""

    def __init__(self, data: bytes, media_type: str, title: str | None = None) -> None:
        super().__init__(data, media_type)
        self.title = title


def split(value: object) -> tuple[object, list[dict[str, Any]]]:
    """The value with a label in place of each image or document, and those as the API's blocks."""
    items = value if isinstance(value, list | tuple) else [value]
    media = [item for item in items if isinstance(item, Image | Document)]
    if not media:
        return value, []
    if not all(isinstance(item.data, bytes) and item.data for item in media):
        raise InvalidResult("The data of an image or a document must be bytes, and not empty.")
    if len(media) > MAX_MEDIA or sum(len(item.data) for item in media) > MAX_MEDIA_BYTES:
        raise InvalidResult(
            f"A result may hold {MAX_MEDIA} images and documents, of {MAX_MEDIA_BYTES:,} bytes in all."
        )
    blocks = [_image(item) if isinstance(item, Image) else _document(item) for item in media]
    labelled = [
        _Label(f"[{item.media_type} attached]") if isinstance(item, _Media) else item for item in items
    ]
    return (labelled if items is value else labelled[0]), blocks


def _image(image: Image) -> dict[str, Any]:
    if image.media_type not in _IMAGE_STARTS:
        raise InvalidResult(f"An image must be one of {', '.join(_IMAGE_STARTS)}, not {image.media_type!r}.")
    if not _IMAGE_STARTS[image.media_type].match(image.data):
        raise InvalidResult(f"The image's data is not {image.media_type}.")
    if len(image.data) > MAX_IMAGE_BYTES:
        raise InvalidResult(f"An image may have {MAX_IMAGE_BYTES:,} bytes, not {len(image.data):,}.")
    # Screenshots of whole pages are the usual way to be too tall in few bytes.
    sides = (int.from_bytes(image.data[start : start + 4]) for start in (16, 20))
    if image.media_type == "image/png" and image.data[12:16] == b"IHDR" and max(sides) > MAX_PIXELS:
        raise InvalidResult(f"An image may be {MAX_PIXELS:,} pixels wide and high.")
    return {"type": "image", "source": _base64(image)}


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
        source = _base64(document)
    title = str(document.title or "").encode(errors="replace").decode()[:500]
    return {"type": "document", "source": source, **({"title": title} if title else {})}


def _base64(item: _Media) -> dict[str, str]:
    return {"type": "base64", "media_type": item.media_type, "data": base64.b64encode(item.data).decode()}
